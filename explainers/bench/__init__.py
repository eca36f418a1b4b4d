"""A benchmark that scores any explainer on fixed tasks. `run` scores five kinds of function.

| Kind | Signature | Returns |
|---|---|---|
| Attributor | `(policy, decisions)` | Scores `[n, features]` or `[n, factors]` |
| Surrogate | `(teacher, experience)` | A policy |
| Counterfactual | `(policy, originals)` | Factor values `[n, factors]` |
| Step ranker | `(policy, trajectories)` | Scores `[n, steps]` |
| Agent ranker | `(policy, teams)` | Scores `[n, agents]` |
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
