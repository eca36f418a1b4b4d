"""Stable-Baselines3's `VecEnv` over a batch, and its models as policies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
