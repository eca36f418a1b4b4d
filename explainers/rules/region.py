"""A single rule: a polytope with the network's affine map in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from explainers.rules.geometry.polytope import Polytope
from explainers.rules.labels import NetworkLabels


@dataclass(frozen=True, eq=False)
class Region(Polytope):
    """A linear region: where `A @ x <= b`, the network's outputs are `weight @ x + bias`.

    Attributes:
        weight: The weights of the affine map, `[num_outputs, num_inputs]`.
        bias: The biases of the affine map, `[num_outputs]`.
        actions: The best action of each control throughout the region, or None if it was not split by action.
        labels: The names of the inputs and outputs.
    """

    weight: np.ndarray
    bias: np.ndarray
    actions: tuple[int, ...] | None
    labels: NetworkLabels

    def __str__(self) -> str:
        return self.sentence("\n")

    def format_conditions(self) -> list[str]:
        """Return each inequality in physical units, except the faces of the box."""
        is_face = (self.halfspaces[:, None] == self.box.faces).all(-1).any(-1)
        return [self.labels.format_inequality(halfspace, self.box) for halfspace in self.halfspaces[~is_face]]

    def sentence(self, separator: str = " ") -> str:
        """Format the rule.

        Args:
            separator: The text before each AND and before THEN.

        Returns:
            Text of the form `IF ... AND ... THEN ...`.
        """
        conclusion = "the outputs are linear" if self.actions is None else self.labels.format_actions(self.actions)
        conditions = f"{separator}AND ".join(self.format_conditions()) or "anywhere in the box"
        return f"IF {conditions}{separator}THEN {conclusion}"

    def to_dict(self) -> dict[str, Any]:
        """Return the rule's text, actions, inequalities and affine map as JSON-serializable values."""
        return {
            "text": self.sentence(),
            "actions": None if self.actions is None else list(self.actions),
            "A": self.A.tolist(),
            "b": self.b.tolist(),
            "weight": self.weight.tolist(),
            "bias": self.bias.tolist(),
        }
