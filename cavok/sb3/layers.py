"""Torch layers for what Stable-Baselines3 does outside its network: normalization, and action offsets and scales."""

from collections.abc import Sequence

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from cavok.env.spaces import ContinuousActions
from cavok.errors import CavokError

_MAX_RELU_CLIP = 100.0
"""Adding a larger `clip_obs` to a normalized value would lose its digits in float32."""


def build_normalization(normalizer: VecNormalize, feature_count: int) -> nn.Sequential:
    """Build `VecNormalize.normalize_obs` from Linear and ReLU layers, so that exact rules apply to the result.

    Args:
        normalizer: The wrapper whose statistics are copied.
        feature_count: The size of the model's observations.

    Returns:
        A module from raw to normalized observations, both `[n, features]`.

    Raises:
        CavokError: If the statistics are for observations of another shape.
    """
    statistics = normalizer.obs_rms
    if isinstance(statistics, dict) or statistics.mean.shape != (feature_count,):
        raise CavokError(f"The VecNormalize statistics are not for the model's {feature_count} features.")
    scales = 1 / np.sqrt(statistics.var + normalizer.epsilon)
    offsets = -statistics.mean * scales
    ones = np.ones(feature_count)
    limit = normalizer.clip_obs
    if limit > _MAX_RELU_CLIP:
        return nn.Sequential(_build_diagonal_layer(scales, offsets), nn.Hardtanh(-limit, limit))
    # clip(z, -c, c) = c - relu(2c - relu(z + c))
    return nn.Sequential(
        _build_diagonal_layer(scales, offsets + limit),
        nn.ReLU(),
        _build_diagonal_layer(-ones, 2 * limit * ones),
        nn.ReLU(),
        _build_diagonal_layer(-ones, limit * ones),
    )


def build_action_scaling(continuous_actions: ContinuousActions) -> nn.Module:
    """Build `BasePolicy.unscale_action` as a layer.

    Args:
        continuous_actions: The controls, with finite bounds.

    Returns:
        A module from outputs in [-1, 1] to actions within the bounds, both `[n, controls]`.
    """
    return _build_diagonal_layer(continuous_actions.half_ranges, continuous_actions.centers)


def _build_diagonal_layer(scales: np.ndarray, offsets: np.ndarray) -> nn.Module:
    # `skip_init` leaves torch's random state unchanged.
    layer: nn.Module = nn.utils.skip_init(nn.Linear, len(scales), len(scales))
    layer.load_state_dict({"weight": torch.tensor(np.diag(scales)), "bias": torch.tensor(offsets)})
    return layer


class ActionOffset(nn.Module):
    """Reorders scores for an action space whose `start` is not 0.

    Stable-Baselines3 ignores `start` and sends output `i` to the environment as action `i`, whereas cavok's index `i`
    is action `start + i`. An action that the model has no output for scores -inf.

    Args:
        action_sizes: The number of actions of each control.
        starts: The first action of each control.
    """

    def __init__(self, action_sizes: Sequence[int], starts: Sequence[int]) -> None:
        super().__init__()
        self.action_sizes = list(action_sizes)
        self.starts = list(starts)

    def forward(self, scores: Tensor) -> Tensor:
        """Reorder the model's outputs.

        Args:
            scores: `[n, actions]`, by the model's output index.

        Returns:
            `[n, actions]`, by cavok's action index.

        Raises:
            CavokError: If the model's best action is outside the action space.
        """
        controls = zip(scores.split(self.action_sizes, -1), self.starts, strict=True)
        return torch.cat([_shift_scores(control_scores, start) for control_scores, start in controls], -1)


def _shift_scores(scores: Tensor, start: int) -> Tensor:
    size = scores.shape[-1]
    best_actions = scores.argmax(-1)
    invalid_actions = best_actions[(best_actions < start) | (best_actions >= start + size)]
    if len(invalid_actions):
        raise CavokError(
            f"The model chose action {int(invalid_actions[0])}, outside its action space of {start} to "
            f"{start + size - 1}: Stable-Baselines3 ignores `start`. Train it on actions that start at 0."
        )
    actions = torch.arange(start, start + size)
    return scores[..., actions.clamp(0, size - 1)].masked_fill((actions < 0) | (actions >= size), -torch.inf)
