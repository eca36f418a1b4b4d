"""Compiled simulation of plans with the sector's own dynamics, and the closest approach of two plans."""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline
from sepenv.dynamics.motion import (
    Record,
    compute_closest_approach,
    compute_squared_distance,
    is_at_exit,
    move_aircraft,
    update_position,
)
from sepenv.tables import HOLD

ACTION_COUNT = 3
NOT_SIMULATED = -1
NO_VIOLATION = 1 << 30
"""The violation step of two plans that keep separation up to the horizon."""


class Paths(NamedTuple):
    """The aircraft of one sub-environment, and the plans that have been simulated. Step 0 is the present.

    Attributes:
        initial_tracks: Each aircraft's track now, or at its entry, `[aircraft]`.
        entry_steps: 0 for an active aircraft, and otherwise the step at which it enters, `[aircraft]`.
        drift_gains: Each aircraft's result of `compute_drift_gain`, or 0 if it has not entered, `[aircraft]`.
        tracks: By first action and escape, the track after each step, `[aircraft, 3, 3, horizon + 1]`.
        exit_steps: A plan's last step in the sector, or `NOT_SIMULATED`, `[aircraft, 3, 3]`.
    """

    initial_tracks: np.ndarray
    entry_steps: np.ndarray
    drift_gains: np.ndarray
    tracks: np.ndarray
    exit_steps: np.ndarray


class Approach(NamedTuple):
    """The closest approach of two plans.

    Attributes:
        clearance_nm: The minimum distance, which is exact if it is below the cutoff.
        step: The step of that minimum.
        violation_step: The first step with a loss of separation, or `NO_VIOLATION`.
        bound_nm: For two escapes, a lower bound on `clearance_nm` after any two first actions, if below the cutoff.
    """

    clearance_nm: float
    step: int
    violation_step: int
    bound_nm: float


@jit_inline
def compute_max_closure_nm(params: Record) -> float:
    """Return the most by which the distance between two aircraft can shrink in one step."""
    return float(2 * params.max_kt * params.step_s / 3600)


@jit_inline
def compute_drift_gain(params: Record, route: Record, legs: np.ndarray) -> float:
    """Bound the ratio of an offset along a route to the offset in air distance that causes it.

    Args:
        params: The kernel parameters.
        route: The route's record.
        legs: The leg table.

    Returns:
        1 in calm air. A crosswind amplifies a change of speed, and a faster leg stretches an earlier offset.
    """
    if not params.has_wind:
        return 1.0
    max_slope = 1.0
    slowest_kt = math.inf
    fastest_kt = 0.0
    for leg in legs[route.first_leg : route.last_leg + 1]:
        along_kt = math.sqrt(route.min_kt**2 - leg.crosswind_kt**2)
        max_slope = max(max_slope, route.min_kt / along_kt)
        slowest_kt = min(slowest_kt, along_kt + leg.tailwind_kt)
        fastest_kt = max(fastest_kt, along_kt + leg.tailwind_kt)
    # The second factor allows for a change of airspeed between the legs.
    return max_slope * (fastest_kt / slowest_kt) ** 2


@jit_inline
def _simulate_plan(
    params: Record, routes: np.ndarray, legs: np.ndarray, paths: Paths, index: int, action: int, escape: int
) -> None:
    """Fill the tracks and the exit step of one plan, unless that has been done."""
    if paths.exit_steps[index, action, escape] != NOT_SIMULATED:
        return
    tracks = paths.tracks[index, action, escape]
    entry_step = paths.entry_steps[index]
    exit_step = len(tracks) - 1
    tracks[entry_step] = paths.initial_tracks[index]
    for step in range(entry_step + 1, len(tracks)):
        tracks[step] = tracks[step - 1]
        track = tracks[step]
        move_aircraft(params, routes, legs, track, action if step == 1 else escape)
        update_position(params, routes, legs, track)
        if is_at_exit(params, routes, track):
            exit_step = min(exit_step, step)
    paths.exit_steps[index, action, escape] = exit_step


@jit_inline
def measure_approach(
    params: Record,
    routes: np.ndarray,
    legs: np.ndarray,
    paths: Paths,
    indices: tuple[int, int],
    actions: tuple[int, int],
    escapes: tuple[int, int],
    cutoff_nm: float,
) -> Approach:
    """Find the closest approach of two aircraft that follow one plan each.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        paths: The aircraft. The two plans are simulated if necessary.
        indices: The two aircraft's indices in `paths`.
        actions: Their first actions.
        escapes: Their escapes.
        cutoff_nm: Steps in which the distance is certain to exceed this are skipped.

    Returns:
        The approach.
    """
    # Another first action changes an aircraft's later speed by at most one speed change, or two if it is opposite.
    speed_change_count = 0.0
    for side in range(2):
        _simulate_plan(params, routes, legs, paths, indices[side], actions[side], escapes[side])
        speed_change_count += paths.drift_gains[indices[side]] * (1 if escapes[side] == HOLD else 2)
    drift_per_step_nm = speed_change_count * params.acceleration_kt_s * params.step_s**2 / 3600
    first = paths.tracks[indices[0], actions[0], escapes[0]]
    second = paths.tracks[indices[1], actions[1], escapes[1]]
    exit_step = min(
        paths.exit_steps[indices[0], actions[0], escapes[0]], paths.exit_steps[indices[1], actions[1], escapes[1]]
    )
    skip_distance_nm = cutoff_nm + drift_per_step_nm * len(first)
    closure_nm = compute_max_closure_nm(params)
    steps_per_nm = 1 / closure_nm
    clearance_nm = math.inf
    bound_nm = math.inf
    closest_step = 0
    violation_step = NO_VIOLATION
    step = max(paths.entry_steps[indices[0]], paths.entry_steps[indices[1]]) + 1
    while step < len(first):
        start_nm = math.sqrt(compute_squared_distance(first[step - 1], second[step - 1]))
        clear_step_count = int((start_nm - skip_distance_nm) * steps_per_nm)
        if clear_step_count > 0:
            step += clear_step_count
            continue
        end_nm = math.sqrt(compute_squared_distance(first[step], second[step]))
        if (start_nm + end_nm - closure_nm) / 2 > cutoff_nm + drift_per_step_nm * step:
            step += 1
            continue
        distance_nm = compute_closest_approach(params, routes, legs, first[step], second[step])
        # The bound includes the steps after an exit, which another first action can delay.
        bound_nm = min(bound_nm, distance_nm - drift_per_step_nm * step)
        if step <= exit_step and distance_nm < clearance_nm:
            clearance_nm = distance_nm
            closest_step = step
            if distance_nm < params.separation_nm:
                violation_step = min(violation_step, step)
        step += 1
    return Approach(clearance_nm, closest_step, violation_step, bound_nm)
