"""Repair: training on the counterexamples of an audit, alongside ordinary episodes."""
