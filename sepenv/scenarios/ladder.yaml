description: Two opposite parallel routes, and a third across both.
routes:
  - [[41.0144, -92.564], [41.0144, -95.0246]]
  - [[41.592, -95.0246], [41.592, -92.564]]
  - [[42.2628, -93.79429], [40.3548, -93.79429]]
