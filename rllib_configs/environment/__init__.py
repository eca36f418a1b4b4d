"""Environments for RLlib: configuration, the `MultiAgentEnv` adapter, and corrections to the stock env runners."""

from cavok.checkpoint_aliases import create_alias_getattr

__getattr__ = create_alias_getattr(__name__)
