description: A group of sheep in each corner, with an obstacle between it and the pen.
pen: [60, 60]
obstacles:
  - [38, 36]
  - [84, 38]
  - [82, 84]
  - [36, 82]
groups:
  - [15, 15]
  - [105, 15]
  - [105, 105]
  - [15, 105]
