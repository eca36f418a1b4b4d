"""The baseline `velocity-obstacle`."""

from typing import Any

import numpy as np

from cavok.policy.base import Policy
from sepenv.free_flight.baselines.base import create_baseline
from sepenv.free_flight.dynamics.observation import (
    EDGE_CLEARANCE,
    EDGE_TIME,
    ROUTE_TURN,
    ROUTED_MISS,
    STRAIGHT_MISS,
    TURN,
)
from sepenv.free_flight.features import View

_PROTECTED_RADIUS_NM = 6.5
_EDGE_LOOKAHEAD_S = 100.0
_MIN_EDGE_CLEARANCE_NM = 0.6
_SLOW_TURN_DEG = 40.0
# Costs are in degrees of deviation from the route.
_TURN_COST = 0.3
_MISS_COSTS_PER_NM = np.array([250.0, 70.0], np.float32)
"""The cost of a straight miss distance below `_PROTECTED_RADIUS_NM`, in each window of time."""
_EDGE_CROSSING_COST = 900.0
_EDGE_GRAZING_COST = 50.0
"""A higher cost would keep an aircraft that has left the sector from crossing back."""


def _select_cheapest_heading(view: View) -> tuple[np.ndarray, np.ndarray]:
    candidates = view.candidates
    turns_deg = candidates[:, TURN]
    deviations_deg = np.abs((turns_deg - view.ownship[:, ROUTE_TURN, None] + 180) % 360 - 180)
    costs = deviations_deg + _TURN_COST * np.abs(turns_deg)
    costs += _MISS_COSTS_PER_NM @ np.maximum(_PROTECTED_RADIUS_NM - candidates[:, STRAIGHT_MISS:ROUTED_MISS], 0)
    costs += _EDGE_CROSSING_COST * np.maximum(1 - candidates[:, EDGE_TIME] / _EDGE_LOOKAHEAD_S, 0)
    costs += _EDGE_GRAZING_COST * np.maximum(1 - candidates[:, EDGE_CLEARANCE] / _MIN_EDGE_CLEARANCE_NM, 0)
    selected_turns_deg = np.take_along_axis(turns_deg, costs.argmin(1)[:, None], 1)[:, 0]
    return selected_turns_deg, np.where(np.abs(selected_turns_deg) > _SLOW_TURN_DEG, -1.0, 1.0)


def create_velocity_obstacle_policy(env: Any) -> Policy:
    """Create the baseline `velocity-obstacle`.

    Each aircraft takes the candidate heading with the least cost for leaving its route, turning, passing close to
    traffic that holds its heading, and approaching an edge. It slows down in a large turn, and otherwise
    flies at full speed.

    Args:
        env: A free-flight batch, which supplies the task.

    Returns:
        The scripted policy.
    """
    return create_baseline(env, _select_cheapest_heading)
