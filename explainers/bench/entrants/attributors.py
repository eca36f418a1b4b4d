"""Attributors that need no other library: three references, SmoothGrad and LIME."""

import numpy as np

from cavok.policy.base import Policy
from explainers.bench.entrants.sensitivity import compute_action_probabilities, compute_gradients, compute_occlusions
from explainers.bench.protocol import Decisions, NotApplicable

_SMOOTHGRAD_SAMPLE_COUNT = 50
_SMOOTHGRAD_NOISE_FRACTION = 0.1
"""The standard deviation of the noise, as a fraction of each feature's range."""
_LIME_SAMPLE_COUNT = 500
_LIME_KERNEL_WIDTH = 0.75
"""In units of the square root of the number of features."""
_LIME_RIDGE_PENALTY = 1.0


def _spread_over_features(group_scores: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Divide scores `[n, groups]` equally among each group's features."""
    scores: np.ndarray = (group_scores / np.bincount(decisions.feature_groups))[:, decisions.feature_groups]
    return scores


def attribute_by_position(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Rank the groups in their order in the observation, which often is their order of distance.

    Args:
        policy: The policy to explain. It is not used.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    group_scores = 1 / np.arange(1, len(decisions.groups) + 1)
    return _spread_over_features(np.tile(group_scores, (len(decisions), 1)), decisions)


def attribute_with_gradient(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with the gradient of its action's probability.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    return compute_gradients(policy, decisions.observations, decisions.actions)


def attribute_with_occlusion(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with the fall of its action's probability when each group is set to its mean.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    falls = compute_occlusions(
        policy, decisions.observations, decisions.actions, decisions.features, decisions.background
    )
    return _spread_over_features(falls, decisions)


def attribute_with_smoothgrad(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with SmoothGrad: the mean gradient under Gaussian noise.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.

    Raises:
        NotApplicable: If `policy` has no torch module.
    """
    if policy.module is None:
        raise NotApplicable("The policy must have a torch module.")
    shape = (_SMOOTHGRAD_SAMPLE_COUNT, *decisions.observations.shape)
    scales = _SMOOTHGRAD_NOISE_FRACTION * np.ptp(decisions.background, axis=0)
    samples = decisions.observations + np.random.default_rng(decisions.seed).normal(0, scales, shape)
    gradients = compute_gradients(policy, np.concatenate(samples), np.tile(decisions.actions, len(samples)))
    scores: np.ndarray = gradients.reshape(shape).mean(0)
    return scores


def attribute_with_lime(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with LIME for continuous features, sampled around the observation.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The coefficients of a weighted ridge regression of the action's probability on the standardized features,
        `[n, features]`.
    """
    scales = decisions.background.std(0)
    offsets = np.random.default_rng(decisions.seed).normal(size=(_LIME_SAMPLE_COUNT, len(scales))) * (scales > 0)
    weights = np.exp(-np.square(offsets).mean(1) / (2 * _LIME_KERNEL_WIDTH**2))
    design = offsets - np.average(offsets, 0, weights)
    weighted_design = design.T * weights
    projection = np.linalg.solve(weighted_design @ design + _LIME_RIDGE_PENALTY * np.eye(len(scales)), weighted_design)
    samples = decisions.observations[:, None] + (offsets * scales).astype(np.float32)
    scores: np.ndarray = compute_action_probabilities(policy, samples, decisions.actions) @ projection.T
    return scores
