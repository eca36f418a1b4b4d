"""Descriptions of the traffic: factors, phrases, decision patterns and scenario diagnostics."""
