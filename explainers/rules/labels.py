"""The names of a network's inputs and outputs, and the formatting of rules with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.features import Feature, Features
from cavok.env.spaces import get_control_slices, get_default_action_names
from cavok.policy.base import Policy
from explainers.rules.geometry.box import Box


def format_feature_label(feature: Feature) -> str:
    """Format a feature's label with its unit.

    Args:
        feature: The feature.

    Returns:
        Text such as `dog: distance to flock [m]`.
    """
    return f"{feature.label} [{feature.unit}]" if feature.unit else feature.label


@dataclass(frozen=True)
class NetworkLabels:
    """The names of a network's inputs and outputs.

    Attributes:
        features: The name and unit of each input.
        action_names: The name of each output.
        action_sizes: The number of outputs of each control.
    """

    features: Features
    action_names: tuple[str, ...]
    action_sizes: tuple[int, ...]

    @classmethod
    def from_network(cls, network: Any, num_inputs: int, num_outputs: int) -> NetworkLabels:
        """Read the labels of a policy, or generate default ones for a bare network.

        Args:
            network: A policy or a network.
            num_inputs: The number of inputs.
            num_outputs: The number of outputs.

        Returns:
            The labels.
        """
        if not isinstance(network, Policy):
            return cls(Features.create_generic(num_inputs), get_default_action_names(num_outputs), (num_outputs,))
        features = network.task.get_spec().features if network.task else Features.create_generic(num_inputs)
        return cls(features, network.action_names, network.action_sizes)

    def format_actions(self, actions: Sequence[int]) -> str:
        """Format a joint action.

        Args:
            actions: The action index of each control.

        Returns:
            The actions' names, separated by commas.
        """
        control_slices = get_control_slices(self.action_sizes)
        return ", ".join(
            self.action_names[control_slice][action]
            for control_slice, action in zip(control_slices, actions, strict=True)
        )

    def format_inequality(self, halfspace: np.ndarray, box: Box) -> str:
        """Format the inequality `halfspace @ (x, 1) <= 0` in physical units.

        Args:
            halfspace: The coefficients followed by the constant, `[num_inputs + 1]`.
            box: The range of the inputs. Terms are ordered by how much they vary in it.

        Returns:
            Text such as `heat [°C] - 0.2 * gap [m] >= 30`, scaled so that the first coefficient is 1.
        """
        weights = halfspace[:-1] / self.features.scales
        bound = weights @ self.features.offsets - halfspace[-1]
        order = np.argsort(-np.abs(halfspace[:-1]) * box.width, kind="stable")
        axes = [axis for axis in order if halfspace[axis]]
        if not axes:
            return f"0 <= {bound:.4g}"
        leading_weight = weights[axes[0]]
        text = format_feature_label(self.features[axes[0]])
        for axis in axes[1:]:
            weight = weights[axis] / leading_weight
            sign = "+" if weight > 0 else "-"
            text += f" {sign} {abs(weight):.4g} * {format_feature_label(self.features[axis])}"
        operator = "<=" if leading_weight > 0 else ">="
        # Adding 0.0 converts -0.0 to 0.0.
        return f"{text} {operator} {bound / leading_weight + 0.0:.4g}"
