description: Two routes that cross at a shallow angle.
routes:
  - [[41.0144, -95.0246], [41.5919, -90.1034]]
  - [[41.5919, -95.0246], [41.0144, -90.1034]]
