"""Decision trees distilled from a policy.

A tree is itself a policy: each observation follows one root-to-leaf path. `distil` fits a tree with DAgger and
evaluates it, and `TreeFitter` fits one to a fixed dataset.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
