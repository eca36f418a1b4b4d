"""Safety audits: how often a policy fails, in which episodes, and which decision would have avoided each failure.

`audit` does all of it and writes a directory. `estimate_failure_probability` and `analyze_failure` are its first and
last parts. The subpackages hold the shield and the comparison of policies.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
