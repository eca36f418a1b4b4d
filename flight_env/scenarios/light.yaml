description: Wind up to 5 kt from any direction, and slight turbulence.
wind_kt: [0, 5]
turbulence_ft_s: 5
turbulence_severity: 1
fuel_lb: [100, 300]
heading_deg: [-2, 2]
