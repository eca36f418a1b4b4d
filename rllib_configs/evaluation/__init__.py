"""Scoring of checkpoints for `rllib evaluate`."""
