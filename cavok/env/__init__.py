"""The batch environment interface, and everything that the author of an environment needs.

`BatchEnv` documents the subclass contract, and `cavok.testing.check_batch_env` verifies it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
