"""The kernels of a step: motion, scoring, prediction and observation."""
