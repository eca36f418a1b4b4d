"""The baseline `mvp`: the Modified Voltage Potential resolver (Hoekstra et al., 2002), with BlueSky's default settings.

Vectors are complex numbers in the ownship's frame: the real axis points ahead, and the imaginary axis to the right.
Distances are in NM, times in hours, and speeds in kt.
"""

from typing import Any

import numpy as np

from cavok.policy.base import Policy
from sepenv.free_flight.baselines.base import create_baseline
from sepenv.free_flight.dynamics.motion import INITIAL_TAS_M_S, MAX_CAS_CHANGE_KT
from sepenv.free_flight.dynamics.observation import (
    AHEAD,
    PRESENT,
    RIGHT,
    ROUTE_TURN,
    SPEED,
    VELOCITY_AHEAD,
    VELOCITY_RIGHT,
)
from sepenv.free_flight.features import View
from sepenv.free_flight.tables import SEPARATION_NM
from sepenv.geometry.atmosphere import M_S_PER_KT, METERS_PER_NM

_LOOKAHEAD_H = 300 / 3600
_RESOLUTION_NM = 1.05 * SEPARATION_NM
"""The miss distance that a resolution aims for."""
_HEAD_ON_MISS_NM = 10 / METERS_PER_NM
"""Below this miss distance, both aircraft turn right."""
_CRUISE_SPEED_KT = INITIAL_TAS_M_S / M_S_PER_KT
_EPSILON = 1e-9


def _compute_velocity_changes(view: View, velocities: np.ndarray) -> np.ndarray:
    """Sum, over each aircraft's predicted conflicts, the least change of velocity that resolves that one.

    Args:
        view: The observations of `n` aircraft.
        velocities: Complex `[n]`: the ownship's velocity with which conflicts are predicted.

    Returns:
        Complex `[n]`, which is 0 for an aircraft without a conflict.
    """
    intruders = view.intruders.astype(np.float64)
    positions = intruders[..., AHEAD] + 1j * intruders[..., RIGHT]
    relative_velocities = intruders[..., VELOCITY_AHEAD] + 1j * intruders[..., VELOCITY_RIGHT] - velocities[:, None]
    distances = np.maximum(np.abs(positions), _EPSILON)
    closing_speeds = np.maximum(np.abs(relative_velocities), _EPSILON)
    approach_times = -(positions * relative_velocities.conj()).real / closing_speeds**2
    miss_vectors = positions + relative_velocities * approach_times
    misses = np.abs(miss_vectors)
    half_durations = np.sqrt(np.maximum(SEPARATION_NM**2 - misses**2, 0)) / closing_speeds
    is_conflict = (
        (intruders[..., PRESENT] > 0.5)
        & (misses < SEPARATION_NM)
        & (approach_times + half_durations > 0)
        & (approach_times - half_durations < _LOOKAHEAD_H)
    )

    is_head_on = misses <= _HEAD_ON_MISS_NM
    misses = np.maximum(misses, _HEAD_ON_MISS_NM)
    directions = np.where(is_head_on, -1j * positions / distances, miss_vectors / misses)
    # From outside the zone, the new path must be tangent to it. That needs more than `_RESOLUTION_NM` at the old time.
    is_outside = (distances > _RESOLUTION_NM) & is_conflict
    tangent_angles = np.arcsin(np.where(is_outside, _RESOLUTION_NM / distances, 0))
    miss_angles = np.arcsin(np.where(is_outside, misses / distances, 0))
    shortfalls = _RESOLUTION_NM / np.cos(tangent_angles - miss_angles) - misses
    changes = -directions * shortfalls / np.maximum(np.abs(approach_times), _EPSILON)
    total_changes: np.ndarray = np.where(is_conflict, changes, 0).sum(1)
    return total_changes


def _resolve_conflicts(view: View) -> tuple[np.ndarray, np.ndarray]:
    speeds_kt = view.ownship[:, SPEED].astype(np.float64)
    route_velocities = _CRUISE_SPEED_KT * np.exp(1j * np.radians(view.ownship[:, ROUTE_TURN]))
    changes = _compute_velocity_changes(view, speeds_kt)
    route_changes = _compute_velocity_changes(view, route_velocities)
    # BlueSky remembers a conflict until it has passed. Without memory, the test is whether the route is clear again.
    velocities = np.where((changes != 0) | (route_changes != 0), speeds_kt + changes, route_velocities)
    return np.angle(velocities, deg=True), np.clip((np.abs(velocities) - speeds_kt) / MAX_CAS_CHANGE_KT, -1, 1)


def create_mvp_policy(env: Any) -> Policy:
    """Create the baseline `mvp`, which follows the route and resolves conflicts by heading and speed.

    Like BlueSky's resolver, it ignores restricted areas and the sector's edge while it avoids traffic.

    Args:
        env: A free-flight batch, which supplies the task.

    Returns:
        The scripted policy.
    """
    return create_baseline(env, _resolve_conflicts)
