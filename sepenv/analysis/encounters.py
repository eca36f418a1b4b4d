"""Compiled functions behind the causes of an action: observations without some aircraft, and closest approaches."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.records import create_record_dtype
from sepenv.dynamics.intruders import create_workspace, get_intruder_index
from sepenv.dynamics.motion import compute_closest_approach, compute_squared_distance, is_at_exit, update_tracks
from sepenv.dynamics.observation import write_observations
from sepenv.geometry.airspace import Airspace
from sepenv.tables import HOLD, TRACK_DTYPE

APPROACH_DTYPE = create_record_dtype(f8="distance_nm time_s ownship_flown_nm intruder_flown_nm")
"""The closest approach of two aircraft: its distance, the time until it, and where each is along its route."""

_ROUNDING_NM = 1e-4
"""A later approach must be closer by this much, so that aircraft at a constant distance are closest now."""


@jit_kernel
def write_observations_without(
    params: np.ndarray,
    airspace: Airspace,
    tracks: np.ndarray,
    ownship_indices: np.ndarray,
    removed: np.ndarray,
    observations: np.ndarray,
) -> np.ndarray:
    """Compute what aircraft would observe if some others did not exist.

    Args:
        params: The kernel parameters, `[1]`.
        airspace: The sub-environment's airspace.
        tracks: All tracks of the sub-environment. They are not modified.
        ownship_indices: The index of the track that observes in each query, `[n]`.
        removed: bool `[n, tracks]`: the tracks that each query omits. Its ownship is never omitted.
        observations: The output, `[n, features]`, which must hold zeros.

    Returns:
        bool `[n, tracks]`: the intruders of each observation.
    """
    workspace = create_workspace(params, airspace.routes, 0)
    remaining = np.empty_like(tracks)
    source_indices = np.empty(len(tracks), np.int64)
    lane_indices = np.empty(1, np.uint32)
    is_intruder = np.zeros(removed.shape, np.bool_)
    for query in range(len(ownship_indices)):
        count = 0
        for index in range(len(tracks)):
            remaining[count] = tracks[index]
            source_indices[count] = index
            if index == ownship_indices[query]:
                lane_indices[0] = count
                # The ownship's slot selects the output row.
                remaining[count].slot = query
                count += 1
            elif not removed[query, index]:
                count += 1
        write_observations(params[0], airspace, remaining[:count], lane_indices, workspace, observations)
        for row in range(params[0].intruders):
            index = get_intruder_index(workspace, row, 0)
            if index >= 0:
                is_intruder[query, source_indices[index]] = True
    return is_intruder


@jit_inline
def _find_closest_fraction(previous: np.ndarray, tracks: np.ndarray) -> float:
    """Return the fraction of a step at which two tracks were closest, if their relative motion was uniform."""
    x = previous[0].x - previous[1].x
    y = previous[0].y - previous[1].y
    z = previous[0].z - previous[1].z
    dx = tracks[0].x - tracks[1].x - x
    dy = tracks[0].y - tracks[1].y - y
    dz = tracks[0].z - tracks[1].z - z
    return float(min(max(-(x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + 1e-30), 0.0), 1.0))


@jit_kernel
def predict_closest_approaches(
    params: np.ndarray, routes: np.ndarray, legs: np.ndarray, pairs: np.ndarray, ownship_actions: np.ndarray
) -> np.ndarray:
    """Simulate pairs of aircraft, through the step in which the first of them exits.

    The ownship repeats one action at every step, and the intruder holds its speed. A conflict does not end the run.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route table.
        legs: The leg table.
        pairs: The `AIRCRAFT_DTYPE` records of each ownship and its intruder, `[n, 2]`. They are not modified.
        ownship_actions: `[n]`.

    Returns:
        `APPROACH_DTYPE` records, `[n]`.
    """
    approaches = np.empty(len(pairs), APPROACH_DTYPE)
    agent_ids = np.arange(2)
    actions = np.full(2, HOLD)
    tracks = np.empty(2, TRACK_DTYPE)
    previous = np.empty(2, TRACK_DTYPE)
    for index in range(len(pairs)):
        aircraft = pairs[index].copy()
        actions[0] = ownship_actions[index]
        approach = approaches[index]
        approach.distance_nm = math.inf
        update_tracks(params[0], routes, legs, agent_ids, aircraft, tracks)
        step_index = 0
        while True:
            previous[0] = tracks[0]
            previous[1] = tracks[1]
            update_tracks(params[0], routes, legs, agent_ids, aircraft, tracks, actions)
            distance_nm = compute_closest_approach(params[0], routes, legs, tracks[0], tracks[1])
            if distance_nm < approach.distance_nm - _ROUNDING_NM:
                start_nm = math.sqrt(compute_squared_distance(previous[0], previous[1]))
                fraction = _find_closest_fraction(previous, tracks) if distance_nm < start_nm - _ROUNDING_NM else 0.0
                approach.distance_nm = distance_nm
                approach.time_s = (step_index + fraction) * params[0].step_s
                approach.ownship_flown_nm = (1 - fraction) * previous[0].flown_nm + fraction * tracks[0].flown_nm
                approach.intruder_flown_nm = (1 - fraction) * previous[1].flown_nm + fraction * tracks[1].flown_nm
            if is_at_exit(params[0], routes, tracks[0]) or is_at_exit(params[0], routes, tracks[1]):
                break
            step_index += 1
    return approaches
