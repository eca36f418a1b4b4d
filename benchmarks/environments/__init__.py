"""Benchmarks of the environments, their wrappers and their rendering."""
