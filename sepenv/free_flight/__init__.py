"""Free flight: aircraft steer to their own goals around restricted areas. `sepenv.free_flight_v0` specifies it."""
