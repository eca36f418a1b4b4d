description: Two obstacles on the straight way to the target.
obstacles:
  - [20, 20]
  - [40, 40]
