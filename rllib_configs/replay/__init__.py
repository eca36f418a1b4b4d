"""A prioritized replay buffer in arrays, shared by the stock and the compiled DQN updates."""

from cavok.checkpoint_aliases import create_alias_getattr

__getattr__ = create_alias_getattr(__name__)
