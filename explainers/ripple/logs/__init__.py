"""Logs of cases and actions: recording from a policy, CSV files, and preprocessing for the learners."""
