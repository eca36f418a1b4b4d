"""Benchmarks of the training algorithms."""
