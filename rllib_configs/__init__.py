"""Training under RLlib: algorithms, callbacks, recipes and run directories. No other package imports Ray."""

from pathlib import Path

import lazy_loader

from cavok.checkpoint_aliases import install_alias_finder

RECIPES = Path(__file__).parent / "recipes"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# This may be the first package that a released checkpoint imports.
install_alias_finder()
