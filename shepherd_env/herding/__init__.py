"""The herding environment: a team of dogs pens several groups of sheep. `shepherd_env.herding_v0` specifies it."""
