"""Algorithms that learn ripple-down rules from logs."""
