description: Wind up to 15 kt from any direction, and rough turbulence.
wind_kt: [0, 15]
turbulence_ft_s: 25
turbulence_severity: 3
fuel_lb: [100, 300]
heading_deg: [-2, 2]
