"""Closed-loop evaluation: running episodes, estimating their metrics, and testing claims about a policy's behavior."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
