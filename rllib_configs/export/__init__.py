"""Conversion of RLlib algorithms and checkpoints to cavok policies."""

from cavok.checkpoint_aliases import create_alias_getattr

__getattr__ = create_alias_getattr(__name__)
