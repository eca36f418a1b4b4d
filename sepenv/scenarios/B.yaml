description: The routes of A, and a fourth that crosses two of them soon after their entries.
routes:
  - [[40.5144, -95.0246], [42.5919, -90.1034]]
  - [[41.5919, -95.0246], [41.0144, -90.1034]]
  - [[40.0, -90.5], [43.0, -91.8]]
  - [[40.0, -94.0], [43.0, -95.0246]]
