"""Proximal policy optimization (PPO) on the array path."""
