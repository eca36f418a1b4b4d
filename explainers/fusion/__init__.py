"""Knowledge fusion: combining the exact rules of several policies into one policy.

`fuse` gives a receiver the rules of its senders wherever they do better. `WeakAreas` are the rules after which
episodes fail, and `Weighting` turns them into PoWSA's factors for replay priorities and exploration.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
