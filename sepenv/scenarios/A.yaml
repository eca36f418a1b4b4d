description: Three routes and three crossings.
routes:  # each a list of [latitude, longitude], from entry to exit
  - [[40.5144, -95.0246], [42.5919, -90.1034]]
  - [[41.5919, -95.0246], [41.0144, -90.1034]]
  - [[40.0, -90.5], [43.0, -91.8]]
