"""Policies made from another by an affine map of its observations or of its scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from cavok.env.spaces import ContinuousActions
from cavok.networks import TorchPolicy
from cavok.policy.action_change import get_control_ranges
from cavok.policy.base import Policy
from cavok.policy.basic import FunctionPolicy

BIN_COUNT = 5
"""The number of equal bins into which the range of a continuous control is divided."""
_BIN_CENTERS = np.arange(BIN_COUNT) - (BIN_COUNT - 1) / 2
"""Relative to the center of the range, in units of a bin's width."""
_BIN_SHARPNESS = 4.0
_MIN_SCORE = -1e30
"""Replaces the score -inf of a masked action, which a product with 0 would turn into NaN."""


class Distortion(NamedTuple):
    """An affine map of each feature, as by a miscalibrated sensor. Both arrays are float32 `[features]`."""

    gains: np.ndarray
    shifts: np.ndarray

    def apply(self, observations: np.ndarray) -> np.ndarray:
        """Map observations `[..., features]`."""
        return np.asarray(observations * self.gains + self.shifts)


@dataclass(frozen=True)
class _DistortedInputs:
    """A picklable function from observations to the scores of `policy` on their distortion."""

    policy: Policy
    distortion: Distortion

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.policy(self.distortion.apply(observations))


@dataclass(frozen=True)
class _MappedScores:
    """A picklable function from observations to an affine map of the scores of `policy`."""

    policy: Policy
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        scores: np.ndarray = np.maximum(self.policy(observations), _MIN_SCORE) @ self.weight.T + self.bias
        return scores


def _create_linear_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    layer = nn.utils.skip_init(nn.Linear, weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return layer


def distort_observations(policy: Policy, distortion: Distortion) -> Policy:
    """Create a policy that distorts each observation, and then acts as `policy` does.

    Args:
        policy: A policy with discrete actions.
        distortion: The map of the observations.

    Returns:
        The new policy. It has a torch module if `policy` has one.
    """
    if policy.module is None:
        return _declare_deterministic(
            FunctionPolicy(_DistortedInputs(policy, distortion), policy.action_sizes, policy.task)
        )
    module = nn.Sequential(_create_linear_layer(np.diag(distortion.gains), distortion.shifts), policy.module)
    return TorchPolicy(module, policy.action_sizes, len(distortion.gains), policy.task)


def as_single_control(policy: Policy) -> Policy:
    """Reduce a policy to its first control, which is divided into `BIN_COUNT` actions if it is continuous.

    Args:
        policy: Any deterministic policy.

    Returns:
        A policy with one discrete control: `policy` itself, if it is one. It has a torch module if `policy` has one.
    """
    controls = policy.continuous_actions
    if controls is None and len(policy.action_sizes) == 1:
        return policy
    score_count = sum(policy.action_sizes)
    if controls is None:
        weight = np.eye(policy.action_sizes[0], score_count)
        bias = np.zeros(len(weight))
    else:
        # The scores are the negative squared distances to the bins' centers, less the term that all of them share.
        width = get_control_ranges(controls)[0] / BIN_COUNT
        slopes = 2 * _BIN_SHARPNESS * _BIN_CENTERS / width
        weight = slopes[:, None] * np.eye(1, score_count)
        bias = -slopes * controls.centers[0] - _BIN_SHARPNESS * _BIN_CENTERS**2
    if policy.module is None:
        return _declare_deterministic(FunctionPolicy(_MappedScores(policy, weight, bias), [len(bias)]))
    module = nn.Sequential(policy.module, _create_linear_layer(weight, bias))
    return TorchPolicy(module, [len(bias)], policy.num_features)


def _declare_deterministic(policy: Policy) -> Policy:
    policy.is_deterministic = True
    return policy


def convert_to_bins(actions: np.ndarray, controls: ContinuousActions) -> np.ndarray:
    """Find the bin of each continuous action.

    Args:
        actions: `[..., controls]`.
        controls: Their description.

    Returns:
        Integers from 0 to `BIN_COUNT - 1`, of the same shape.
    """
    positions = (actions - controls.centers) / get_control_ranges(controls) + 0.5
    bins: np.ndarray = np.floor(positions * BIN_COUNT).clip(0, BIN_COUNT - 1).astype(np.int64)
    return bins


def select_actions(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Select the same actions as `policy.act`, with the policy's fastest implementation.

    Args:
        policy: A deterministic policy.
        observations: `[n, features]`.
    """
    return policy.convert_scores_to_actions(policy.approximate_scores(observations))
