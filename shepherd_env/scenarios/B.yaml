description: One obstacle on the straight way to the target.
obstacles:
  - [30, 30]
