# Positions are the VORs' in the OurAirports data (ourairports.com/data, October 2022), which is in the
# public domain. The airways are as they ran in 2013. Not for navigation.
description: Four US jet routes west of Chicago. Three meet over Joliet, and two go on together.
route_names: [J87, J35, J60, J64]
routes:
  - [[40.1350, -92.5917], [41.3211, -90.6381], [41.5464, -88.3184], [42.2215, -87.9518]]  # IRK MZV JOT OBK
  - [[39.8397, -89.6777], [40.8212, -88.7335], [41.5464, -88.3184], [42.2215, -87.9518]]  # SPI PNT JOT OBK
  - [[41.5190, -91.6133], [41.5464, -88.3184], [41.5252, -86.0280]]  # IOW JOT GSH
  - [[40.5967, -93.9676], [41.1597, -89.5879]]  # LMN BDF
