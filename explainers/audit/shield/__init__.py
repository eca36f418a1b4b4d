"""A shield: it replaces the actions of any policy that the environment's `SafetyModel` does not allow.

`Shield` wraps a policy, `ShieldWrapper` wraps a PettingZoo environment, and `ActionFilter` serves a batch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
