"""The core of cavok: batched environments, policies and evaluation."""

import lazy_loader

from cavok.checkpoint_aliases import install_alias_finder

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

install_alias_finder()
