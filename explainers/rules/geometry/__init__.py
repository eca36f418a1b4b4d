"""Convex geometry in a box: polytopes, binary space partitions, and the linear programs that they need.

A halfspace is stored as one row `r` of length `num_inputs + 1`, which means `r[:-1] @ x + r[-1] <= 0`. The kernels
work in the unit box, where rows are normalized so that their values are signed distances.
"""
