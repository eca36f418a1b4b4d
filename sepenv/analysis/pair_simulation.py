"""A compiled test of whether constant actions can keep two aircraft separated."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.dynamics.motion import (
    Record,
    compute_closest_approach,
    compute_squared_distance,
    is_at_exit,
    move_aircraft,
    update_position,
)
from sepenv.tables import ACCELERATE, DECELERATE, HOLD, TRACK_DTYPE

_ACTIONS = (DECELERATE, ACCELERATE, HOLD)


@jit_inline
def _simulate_pair(
    params: Record, routes: np.ndarray, legs: np.ndarray, tracks: np.ndarray, actions: tuple[int, int], end_nm: float
) -> float:
    """Return the first track's distance flown when separation is lost, or infinity if it is kept up to `end_nm`."""
    first = tracks[0]
    second = tracks[1]
    # Aircraft that end a step further apart than this were separated throughout the step.
    max_conflict_nm = params.separation_nm + 2 * params.max_kt * params.step_s / 3600
    while True:
        has_exited = False
        for index in range(2):
            track = tracks[index]
            move_aircraft(params, routes, legs, track, actions[index])
            update_position(params, routes, legs, track)
            has_exited |= is_at_exit(params, routes, track)
        if (
            compute_squared_distance(first, second) < max_conflict_nm**2
            and compute_closest_approach(params, routes, legs, first, second) < params.separation_nm
        ):
            return float(first.flown_nm)
        if has_exited or first.flown_nm >= end_nm:
            return math.inf


@jit_kernel
def compute_conflict_distance(
    params: np.ndarray, routes: np.ndarray, legs: np.ndarray, states: np.ndarray, end_nm: float
) -> float:
    """Simulate two aircraft with each of the nine pairs of constant actions.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route table.
        legs: The leg table.
        states: `[2, 3]`: each aircraft's route index, distance flown in NM and true airspeed in kt.
        end_nm: The distance along the first aircraft's route at which a simulation ends.

    Returns:
        The greatest distance along its route that the first aircraft reaches before separation is lost. Infinity if
        a pair of actions keeps separation.
    """
    tracks = np.empty(2, TRACK_DTYPE)
    max_distance_nm = 0.0
    # Opposite actions come first, because they are the most likely to end the search.
    for offset in (1, 2, 0):
        for first_index in range(3):
            for index in range(2):
                tracks[index].route = int(states[index, 0])
                tracks[index].flown_nm = states[index, 1]
                tracks[index].tas_kt = states[index, 2]
            actions = (_ACTIONS[first_index], _ACTIONS[(first_index + offset) % 3])
            max_distance_nm = max(max_distance_nm, _simulate_pair(params[0], routes, legs, tracks, actions, end_nm))
            if max_distance_nm == math.inf:
                return math.inf
    return max_distance_nm
