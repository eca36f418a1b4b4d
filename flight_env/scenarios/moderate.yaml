description: Wind up to 10 kt from any direction, and some turbulence.
wind_kt: [0, 10]
turbulence_ft_s: 15
turbulence_severity: 2
fuel_lb: [100, 300]
heading_deg: [-2, 2]
