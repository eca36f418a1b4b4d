"""The smallest change of one physical quantity that changes a decision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.description import format_action
from cavok.env.features import Factors
from cavok.errors import CavokError
from cavok.evaluation.determinism import check_deterministic_on
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy

STEPS_PER_RADIUS = 20
MAX_RADII = 150
_MAX_STEP_COUNT = MAX_RADII * STEPS_PER_RADIUS


@dataclass(frozen=True)
class Counterfactual:
    """A change of one factor after which the policy takes another action.

    Attributes:
        factors: The factors of the decision, before the change.
        factor_index: The factor that is changed.
        change: The signed change, in the factor's unit.
        action: The action that the policy took when it was run on the changed state: an integer, or a list with one
            value for each control.
        action_name: That action in words.
    """

    factors: Factors
    factor_index: int
    change: float
    action: Any
    action_name: str

    @property
    def values(self) -> np.ndarray:
        """`[factors]`: the values after the change."""
        values = self.factors.values.copy()
        values[self.factor_index] += self.change
        return values

    def sentence(self) -> str:
        """Return the counterfactual as a sentence."""
        return f"It would be “{self.action_name}” if {self.factors.describe(self.factor_index, self.change)}."

    def to_dict(self) -> dict[str, Any]:
        """Return the counterfactual as JSON-serializable values."""
        feature = self.factors.features[self.factor_index]
        return {
            "group": feature.group,
            "factor": feature.name,
            "change": self.change,
            "unit": feature.unit,
            "action": self.action,
        }


def _list_valid_changes(factors: Factors, step_counts: range) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor indices and changes of these sizes that stay in the valid ranges, smallest first."""
    grids = np.meshgrid(step_counts, range(len(factors.values)), (1, -1), indexing="ij")
    steps, factor_indices, signs = (grid.ravel() for grid in grids)
    changes = steps * signs * factors.radius[factor_indices] / STEPS_PER_RADIUS
    changed_values = factors.values[factor_indices] + changes
    is_valid = (changed_values >= factors.low[factor_indices]) & (changed_values <= factors.high[factor_indices])
    return factor_indices[is_valid], changes[is_valid]


def find_counterfactual(
    policy: Policy, factors: Factors, describe_action: Callable[[Any], str] | None = None
) -> Counterfactual | None:
    """Find the smallest change of one factor that changes the policy's action.

    Sizes are compared in units of each factor's `radius`. The search is exhaustive, on a grid of `STEPS_PER_RADIUS`
    steps for each radius up to `MAX_RADII` radii, because bisection could skip a narrow interval. A continuous
    action changes if a control moves by more than `cavok.policy.action_change.CONTINUOUS_TOLERANCE` of its range.

    Args:
        policy: A deterministic policy.
        factors: The factors of the decision.
        describe_action: Puts an action in words, as `BatchEnv.describe_action` does. By default, its names are used.

    Returns:
        The counterfactual, or None if no valid change of a single factor gives another action.

    Raises:
        CavokError: If the policy is not deterministic.
    """
    if policy.is_random:
        raise CavokError("A counterfactual requires a deterministic policy, and this one chooses at random.")
    original_action = policy.act(factors.observe(factors.values[None]))[0]
    start = 1
    # The batches double in size, because most counterfactuals are near.
    while start <= _MAX_STEP_COUNT:
        stop = min(2 * start + STEPS_PER_RADIUS, _MAX_STEP_COUNT + 1)
        factor_indices, changes = _list_valid_changes(factors, range(start, stop))
        if not len(changes):
            break
        values = np.tile(factors.values, (len(changes), 1))
        values[np.arange(len(changes)), factor_indices] = factors.values[factor_indices] + changes
        observations = factors.observe(values)
        check_deterministic_on(policy, observations, "A counterfactual")
        for row in np.flatnonzero(measure_action_changes(policy, policy.act(observations), original_action) > 1):
            # At a tie, a network's rounding depends on the batch size, so the row is confirmed alone.
            action = policy.act(factors.observe(values[row : row + 1]))[0]
            if measure_action_changes(policy, action, original_action) > 1:
                text = describe_action(action) if describe_action else format_action(action, policy)
                return Counterfactual(factors, int(factor_indices[row]), float(changes[row]), action.tolist(), text)
        start = stop
    return None
