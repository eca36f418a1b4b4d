description: Four obstacles in a square.
obstacles:
  - [20, 40]
  - [20, 20]
  - [40, 40]
  - [40, 20]
