"""The saliency of one decision, and the sentence that reports it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cavok.env.features import Factors
from cavok.env.spaces import ContinuousActions, get_control_slices, require_discrete_actions
from cavok.policy.action_change import get_control_ranges

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_SIGNIFICANT_Z_SCORE = 3
_MIN_RESPONSE = 1e-9
_MIN_QUOTED_RESPONSE = 1e-3
"""A smaller change of an output, as a fraction of its range, would be lost in the sentence's rounding."""


class Response(NamedTuple):
    """The policy's output after a change of one factor. It is measured, not extrapolated from the gradient.

    Attributes:
        factor_index: The factor.
        change: Its signed change, in its unit.
        output_index: The action or continuous control.
        output: That action's probability, or that control's value, after the change.
    """

    factor_index: int
    change: float
    output_index: int
    output: float


@dataclass(frozen=True)
class Saliency:
    """The result of `leg`. An output is an action's probability, or a continuous control in the action space's units.

    Attributes:
        factors: The factors of the decision.
        gradient: `[outputs, factors]`, the change of each output per unit of each factor.
        standard_error: `[outputs, factors]`, of `gradient`.
        radius: `[factors]`, the largest perturbation. It is 0 for a factor at the end of its range, which scores 0.
        outputs: `[outputs]`, at the decision itself.
        action_names: The name of each output.
        action_sizes: The number of outputs of each control.
        continuous_actions: The controls, or None if the actions are discrete.
        compute_outputs: The function from observations `[n, features]` to `[n, outputs]`.
    """

    factors: Factors
    gradient: np.ndarray
    standard_error: np.ndarray
    radius: np.ndarray
    outputs: np.ndarray
    action_names: tuple[str, ...]
    action_sizes: tuple[int, ...]
    continuous_actions: ContinuousActions | None
    compute_outputs: Callable[[np.ndarray], np.ndarray] = field(repr=False)

    @property
    def probabilities(self) -> np.ndarray:
        """`[actions]`: the `outputs` of a policy with discrete actions."""
        require_discrete_actions(self, "Saliency.probabilities")
        return self.outputs

    @property
    def scores(self) -> np.ndarray:
        """`[outputs, factors]`: the change of each output per `factors.radius`, which is comparable across units."""
        scores: np.ndarray = self.gradient * self.factors.radius
        return scores

    @property
    def is_significant(self) -> np.ndarray:
        """bool `[outputs, factors]`: whether the gradient is more than three standard errors from zero."""
        is_significant: np.ndarray = np.abs(self.gradient) > _MIN_SIGNIFICANT_Z_SCORE * self.standard_error
        return is_significant

    @property
    def output_ranges(self) -> np.ndarray:
        """`[outputs]`: 1 for a probability, and the width of a continuous control's range."""
        return (
            np.ones(len(self.outputs))
            if self.continuous_actions is None
            else get_control_ranges(self.continuous_actions)
        )

    @cached_property
    def largest_response(self) -> Response:
        """The change of one factor, by its radius or to the end of its range, that moves the action most.

        Of each discrete control, only the most probable action is considered.
        """
        factors = self.factors
        count = len(factors.values)
        increases = np.clip(factors.high - factors.values, 0, factors.radius)
        decreases = np.clip(factors.values - factors.low, 0, factors.radius)
        changes = np.concatenate([increases, -decreases])
        values = np.tile(factors.values.astype(np.float64), (2 * count, 1))
        values[np.arange(2 * count), np.arange(2 * count) % count] += changes
        outputs = self.compute_outputs(factors.observe(values))
        indices = self._select_outputs()
        responses = (np.abs(outputs - self.outputs) / self.output_ranges)[:, indices]
        row, column = divmod(int(responses.argmax()), len(indices))
        return Response(row % count, float(changes[row]), indices[column], float(outputs[row, indices[column]]))

    def sentence(self) -> str:
        """Return a sentence that quotes `largest_response`."""
        factor_index, change, index, output = self.largest_response
        response = abs(output - self.outputs[index]) / self.output_ranges[index]
        if response < _MIN_QUOTED_RESPONSE and len(self.action_sizes) > 1:
            subject = "The action"
        else:
            kind = "probability of" if self.continuous_actions is None else "control"
            subject = f"The {kind} “{self.action_names[index]}”"
        if response < _MIN_RESPONSE:
            return f"{subject} does not respond to any small change of one quantity."
        if response < _MIN_QUOTED_RESPONSE:
            limit = "0.1 points" if self.continuous_actions is None else "0.1% of its range"
            return f"{subject} moves by less than {limit} with any small change of one quantity."
        return (
            f"{subject} is {self._format_output(index, self.outputs[index])}, and would be "
            f"{self._format_output(index, output)} if {self.factors.describe(factor_index, change)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the saliency as JSON-serializable values."""
        return {
            "factors": self.factors.features.to_list(),
            "values": self.factors.values.tolist(),
            "radius": self.radius.tolist(),
            "actions": list(self.action_names),
            "probabilities" if self.continuous_actions is None else "mean_action": self.outputs.tolist(),
            "gradient": self.gradient.tolist(),
            "standard_error": self.standard_error.tolist(),
            "largest_response": self.largest_response._asdict(),
        }

    def figure(self) -> "Figure":
        """Return the saliency map, with one heatmap for each action, or for each control if there are several."""
        from explainers.saliency.figures import plot_saliency_map

        scores = self.scores * self.is_significant / self.output_ranges[:, None]
        is_single_choice = self.continuous_actions is None and len(self.action_sizes) == 1
        indices = range(len(self.outputs)) if is_single_choice else self._select_outputs()
        titles = [f"{self.action_names[index]}\n{self._format_output(index, self.outputs[index])}" for index in indices]
        return plot_saliency_map(
            self.factors,
            scores[indices],
            self.radius,
            titles,
            selected_action=int(self.outputs.argmax()) if is_single_choice else None,
            is_continuous=self.continuous_actions is not None,
        )

    def _select_outputs(self) -> list[int]:
        """Return the index of each control's largest output. A continuous control has only one."""
        return [
            control.start + int(self.outputs[control].argmax()) for control in get_control_slices(self.action_sizes)
        ]

    def _format_output(self, index: int, output: float) -> str:
        if self.continuous_actions is None:
            return f"{output:.1%}"
        control = self.continuous_actions.features[index]
        return f"{output * control.scale + control.offset + 0.0:.4g} {control.unit}".strip()
