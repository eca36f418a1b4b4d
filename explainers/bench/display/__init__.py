"""Benchmark results as terminal tables and as an HTML page."""
