"""The compiled parts of a step: aircraft motion, intruder selection and observations."""
