description: Two rows of two obstacles, with a lane between them.
obstacles:
  - [20, 50]
  - [20, 20]
  - [40, 20]
  - [40, 50]
