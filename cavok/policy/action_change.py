"""The definition of a changed action, which causes and counterfactuals share."""

from typing import Any

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.spaces import ContinuousActions
from cavok.policy.base import Policy

CONTINUOUS_TOLERANCE = 0.05
"""A continuous action has changed if a control moves by more than this fraction of its range."""


def get_control_ranges(actions: ContinuousActions) -> np.ndarray:
    """Return `[controls]`: the distance between each control's bounds, or 2 if that is infinite or 0.

    Args:
        actions: The description of continuous actions.
    """
    half_ranges = actions.half_ranges
    return 2 * np.where(half_ranges > 0, half_ranges, 1.0)


def measure_action_changes(source: BatchEnv | Policy, actions: Any, reference_actions: Any) -> np.ndarray:
    """Measure how far actions are from others, on a scale on which more than 1 is a change.

    Args:
        source: The environment or policy whose actions they are.
        actions: `[...]` for one discrete control, and otherwise `[..., controls]`.
        reference_actions: The actions to compare with, which broadcast with `actions`.

    Returns:
        `[...]`. For discrete actions, 0 if all controls are equal, and otherwise infinity. For continuous actions,
        the largest difference of a control, in units of `CONTINUOUS_TOLERANCE` times its range.
    """
    if source.continuous_actions is None:
        changes = np.where(np.not_equal(actions, reference_actions), np.inf, 0.0)
        return np.asarray(changes.max(-1)) if len(source.action_sizes) > 1 else changes
    differences = np.abs(np.subtract(actions, reference_actions, dtype=np.float64))
    return np.asarray((differences / (CONTINUOUS_TOLERANCE * get_control_ranges(source.continuous_actions))).max(-1))
