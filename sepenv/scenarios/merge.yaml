description: Two routes that merge, share a leg and part, and a third across both branches.
routes:
  - [[42.1, -95.0], [41.4, -93.3], [41.4, -92.0], [42.0, -90.4]]
  - [[40.7, -95.0], [41.4, -93.3], [41.4, -92.0], [40.8, -90.4]]
  - [[40.0, -91.2], [42.8, -90.9]]
