"""Each agent's contribution to a team's result, measured by replacing the agent in the same episodes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
