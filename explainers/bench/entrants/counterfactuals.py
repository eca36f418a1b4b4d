"""The references and the built-in explainers of the counterfactuals' track. Each returns factor values."""

import numpy as np

from cavok.policy.base import Policy
from explainers.bench.entrants.sensitivity import compute_gradients
from explainers.bench.protocol import Decisions
from explainers.bench.synthetic_policies import convert_gradient_to_factors
from explainers.saliency import find_counterfactual

_BLIND_SIZE = 5.0
"""The size of a change that is made without a query, in radii."""
_LINE_SIZES = np.geomspace(0.05, 50, 60)
_OCCLUSION_FRACTIONS = np.geomspace(0.01, 1, 20)
_SPHERE_SIZES = np.geomspace(0.1, 50, 25)
_SAMPLES_PER_SPHERE = 40


def _normalize_directions(directions: np.ndarray) -> np.ndarray:
    """Scale each row so that its absolute values sum to 1, unless all are 0."""
    sizes = np.abs(directions).sum(-1, keepdims=True)
    return np.asarray(directions / np.where(sizes > 0, sizes, 1))


def _select_first_valid(policy: Policy, originals: Decisions, candidates: np.ndarray) -> np.ndarray:
    """Return the first of each decision's `candidates` `[n, m, factors]` that changes the action, or else NaN."""
    is_valid = policy.act(originals.observe(candidates)) != originals.actions[:, None]
    values = candidates[np.arange(len(originals)), is_valid.argmax(1)]
    return np.where(is_valid.any(1)[:, None], values, np.nan)


def change_at_random(policy: Policy, originals: Decisions) -> np.ndarray:
    """Move the factors a fixed distance in a random direction, whatever their ranges.

    Args:
        policy: The policy to explain. It is not used.
        originals: The `n` decisions.
    """
    values = originals.stack_factor_attribute("values")
    directions = _normalize_directions(np.random.default_rng(originals.seed).normal(size=values.shape))
    return np.asarray(values + _BLIND_SIZE * directions * originals.stack_factor_attribute("radius"))


def change_first_factor(policy: Policy, originals: Decisions) -> np.ndarray:
    """Lower the first factor by a fixed distance, within its range.

    Args:
        policy: The policy to explain. It is not used.
        originals: The `n` decisions.
    """
    return originals.nearby(-_BLIND_SIZE * np.eye(1, len(originals.factor_groups)))[:, 0]


def change_along_gradient(policy: Policy, originals: Decisions) -> np.ndarray:
    """Move the factors against the gradient of the action's probability, until the action changes.

    Args:
        policy: The policy to explain.
        originals: The `n` decisions.
    """
    gradients = compute_gradients(policy, originals.observations, originals.actions)
    directions = _normalize_directions(-convert_gradient_to_factors(gradients, originals))
    return _select_first_valid(policy, originals, originals.nearby(_LINE_SIZES[:, None] * directions[:, None]))


def change_toward_mean(policy: Policy, originals: Decisions) -> np.ndarray:
    """Move one group's factors toward their means over all decisions, until the action changes.

    Args:
        policy: The policy to explain.
        originals: The `n` decisions.
    """
    values, low, high = (originals.stack_factor_attribute(name)[:, None] for name in ("values", "low", "high"))
    is_member = np.unique(originals.factor_groups)[:, None] == originals.factor_groups
    fractions = np.concatenate(_OCCLUSION_FRACTIONS[:, None, None] * is_member)
    return _select_first_valid(policy, originals, (values + fractions * (values.mean(0) - values)).clip(low, high))


def change_by_growing_spheres(policy: Policy, originals: Decisions) -> np.ndarray:
    """Sample ever larger spheres until the action changes, and then undo each change that is not needed.

    Args:
        policy: The policy to explain.
        originals: The `n` decisions.
    """
    original_values = originals.stack_factor_attribute("values")
    sizes = _SPHERE_SIZES.repeat(_SAMPLES_PER_SPHERE)[:, None]
    directions = np.random.default_rng(originals.seed).normal(size=(len(sizes), original_values.shape[1]))
    values = _select_first_valid(policy, originals, originals.nearby(sizes * _normalize_directions(directions)))
    has_counterfactual = ~np.isnan(values[:, :1])
    values = np.where(has_counterfactual, values, original_values)
    rows = np.arange(len(originals))
    changes = np.abs(values - original_values) / np.maximum(originals.stack_factor_attribute("radius"), 1e-12)
    for columns in changes.argsort(1).T:
        sparser_values = values.copy()
        sparser_values[rows, columns] = original_values[rows, columns]
        is_valid = policy.act(originals.observe(sparser_values[:, None])[:, 0]) != originals.actions
        values[is_valid] = sparser_values[is_valid]
    return np.where(has_counterfactual, values, np.nan)


def change_one_factor(policy: Policy, originals: Decisions) -> np.ndarray:
    """Find the smallest change of one factor, as `cavok explain` does.

    Args:
        policy: The policy to explain.
        originals: The `n` decisions.
    """
    values = np.full((len(originals), len(originals.factor_groups)), np.nan)
    for index, factors in enumerate(originals.factors):
        if counterfactual := find_counterfactual(policy, factors):
            values[index] = counterfactual.values
    return values
