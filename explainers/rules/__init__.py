"""Exact if-then rules of piecewise linear networks.

A ReLU network is affine on each of finitely many polytopes. `extract_rules` enumerates them in a box, `rule_around`
computes the one that contains a state, and `certify` proves in exact arithmetic that rules equal their network.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
