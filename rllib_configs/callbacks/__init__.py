"""RLlib callbacks that explain, evaluate or fuse policies during training."""

import lazy_loader

from cavok.checkpoint_aliases import create_alias_getattr

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = create_alias_getattr(__name__, __getattr__)
