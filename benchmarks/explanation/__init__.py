"""Benchmarks of the explainers and of the attribution metrics."""
