"""The causes of an action, found by intervention: the smallest set of entities whose removal changes it."""

from explainers.causal.advisories import Advisory, compute_advisories, find_maneuvers
from explainers.causal.search import CausalSet, find_causes

__all__ = ["Advisory", "CausalSet", "compute_advisories", "find_causes", "find_maneuvers"]
