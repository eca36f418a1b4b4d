"""Ripple-down rules: learned from logs, corrected one case at a time, or applied as a patch over another policy.

A *case* is one row of attribute values. A *knowledge base* is a tree of rules and their exceptions that selects the
action of one control in one stage of a task. A rule's *cornerstone* is the case for which it was added.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
