"""The conversion between an RLModule's continuous outputs and the environment's actions."""

from typing import NamedTuple

import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from torch import nn

from cavok.env.spaces import ContinuousActions


class ActionScaling(NamedTuple):
    """The affine map `action = output * scale + offset`. The environment then clips the action.

    Attributes:
        scale: `[controls]`.
        offset: `[controls]`.
    """

    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_config(cls, config: AlgorithmConfig, continuous_actions: ContinuousActions) -> ActionScaling:
        """Return the map that RLlib's `NormalizeAndClipActions` connector applies.

        Args:
            config: With `normalize_actions`, outputs in [-1, 1] span the bounds, if all of them are finite.
            continuous_actions: The environment's controls.
        """
        if config.normalize_actions and np.isfinite([continuous_actions.low, continuous_actions.high]).all():
            return cls(continuous_actions.half_ranges, continuous_actions.centers)
        control_count = len(continuous_actions.features)
        return cls(np.ones(control_count), np.zeros(control_count))

    def apply(self, outputs: np.ndarray) -> np.ndarray:
        """Return the actions for `outputs`, both `[..., controls]`."""
        actions: np.ndarray = outputs * self.scale + self.offset
        return actions

    def invert(self) -> ActionScaling:
        """Return the map from actions to outputs. The output for a control whose bounds are equal is 0."""
        inverse_scale = np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale != 0)
        return ActionScaling(inverse_scale, -self.offset * inverse_scale)

    @torch.no_grad()
    def merge_into(self, layer: nn.Linear) -> None:
        """Change the weights of a CPU layer with one output for each control, so that it also applies this map."""
        layer.weight.mul_(torch.from_numpy(self.scale)[:, None])
        layer.bias.copy_(torch.from_numpy(self.apply(layer.bias.numpy())))
