"""Predicted paths, at constant speed, from which the default observation is computed.

A path is sampled at `SAMPLE_TIMES_S`, and holds true north and east displacements in NM from the aircraft's position.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.records import create_record_dtype
from cavok.jit.simd import WIDTH, SimdVector, any_set, broadcast, load, minimum, store, where
from sepenv.free_flight.geometry.polygons import compute_bearing, find_nearest_offsets, wrap_degrees
from sepenv.free_flight.geometry.routes import MAX_PASSAGE_WIDTH_NM, get_waypoint
from sepenv.free_flight.tables import (
    ARRIVAL_RADIUS_NM,
    CANDIDATE_COUNT,
    CANDIDATE_OFFSETS_DEG,
    DELTA_EAST,
    DELTA_NORTH,
    EAST,
    GOAL,
    HOLD_CANDIDATE,
    NORTH,
    ROUTE_CANDIDATE,
    STEP_S,
    TURN_ACCELERATION_M_S2,
    Record,
    StateArrays,
)
from sepenv.geometry.atmosphere import METERS_PER_NM

SAMPLE_TIMES_S = (0.0, 20.0, 40.0, 70.0, 110.0, 160.0, 240.0)
SAMPLE_COUNT = len(SAMPLE_TIMES_S)
HORIZON_S = SAMPLE_TIMES_S[-1]
PASSAGE_RANGE_NM = 40.0

_PASSAGE_DISTANCE_WEIGHT = 0.2
"""Of several passages ahead, the one with the least width plus this fraction of its distance is reported."""
_OFFSET_COSINES = np.cos(np.radians(CANDIDATE_OFFSETS_DEG)).astype(np.float32)
_OFFSET_SINES = np.sin(np.radians(CANDIDATE_OFFSETS_DEG)).astype(np.float32)
_OFFSETS_DEG = CANDIDATE_OFFSETS_DEG.astype(np.float32)
_CANDIDATE_INDICES = np.arange(CANDIDATE_COUNT, dtype=np.float32)
_SUMMARY_DTYPE = create_record_dtype(f8="route_nm waypoint_nm waypoint_turn_deg passage_nm passage_width_nm")
_SAMPLE_STEPS = tuple(round(time_s / STEP_S) for time_s in SAMPLE_TIMES_S)
_ABSENT_NM = 1e6
EAST_SCALE, ARRIVAL_TIME = EAST + 1, EAST + 2
"""The rows of `Predictions.traffic` after `NORTH` and `EAST`."""


class Predictions(NamedTuple):
    """The predictions for the aircraft of one sub-environment. The arrays with a last axis of slots are padded.

    Attributes:
        turns_deg: The turn from the heading to each candidate, `[slots, candidates]`.
        paths: The paths of turning to each candidate and holding it, `[slots, samples, 2, candidates]`.
        routed_paths: The paths of turning to the route and following it, `[samples, 2, slots]`.
        traffic: The position in the plane, `east_scale` and the time until arrival, `[4, slots]`. An empty slot is far
            from all others.
        passages_nm: The distance along the route to each passage, negative if it is crossed from right to left, or 0
            if it is not crossed within `PASSAGE_RANGE_NM`, `[slots, passages]`.
        summaries: A record of each aircraft's route, `[slots]`.
    """

    turns_deg: np.ndarray
    paths: np.ndarray
    routed_paths: np.ndarray
    traffic: np.ndarray
    passages_nm: np.ndarray
    summaries: np.ndarray


@jit_kernel
def create_predictions(state: StateArrays) -> Predictions:
    """Allocate the predictions for one sub-environment of `state`."""
    slot_count = state.aircraft.shape[1]
    return Predictions(
        np.empty((slot_count, CANDIDATE_COUNT), np.float32),
        np.empty((slot_count, SAMPLE_COUNT, 2, CANDIDATE_COUNT), np.float32),
        np.zeros((SAMPLE_COUNT, 2, slot_count + WIDTH), np.float32),
        np.full((4, slot_count + WIDTH), _ABSENT_NM, np.float32),
        np.empty((slot_count, state.passages.shape[2])),
        np.empty(slot_count, _SUMMARY_DTYPE),
    )


@jit_inline
def _predict_candidate_paths(aircraft: Record, turns_deg: np.ndarray, paths: np.ndarray) -> None:
    """Write the paths that turn to each candidate at the maximum rate, and then continue straight."""
    cos_heading, sin_heading = aircraft.cos_heading, aircraft.sin_heading
    is_hold = load(_CANDIDATE_INDICES, 0) == HOLD_CANDIDATE
    angles_deg = load(_OFFSETS_DEG, 0) + wrap_degrees(aircraft.route_deg - aircraft.heading_deg)
    angles_deg = where(
        angles_deg > 180.0, angles_deg - 360.0, where(angles_deg < -180.0, angles_deg + 360.0, angles_deg)
    )
    angles_deg = where(is_hold, 0.0, angles_deg)
    store(turns_deg, 0, angles_deg)
    cosines, sines = load(_OFFSET_COSINES, 0), load(_OFFSET_SINES, 0)
    final_north = where(is_hold, cos_heading, cosines * aircraft.cos_route - sines * aircraft.sin_route)
    final_east = where(is_hold, sin_heading, cosines * aircraft.sin_route + sines * aircraft.cos_route)
    speed_nm_s = aircraft.tas_m_s / METERS_PER_NM
    turn_rate = TURN_ACCELERATION_M_S2 / aircraft.tas_m_s
    signs = where(angles_deg < 0.0, -1.0, 1.0)
    turn_times_s = angles_deg * signs * (math.radians(1.0) / turn_rate)
    radius_nm = speed_nm_s / turn_rate
    turn_end_north = (final_east - sin_heading) * signs * radius_nm
    turn_end_east = (cos_heading - final_north) * signs * radius_nm
    step_rotation = complex(math.cos(turn_rate * STEP_S), math.sin(turn_rate * STEP_S))
    rotation = complex(1, 0)
    for sample in range(SAMPLE_COUNT):
        time_s = SAMPLE_TIMES_S[sample]
        straight_nm = (time_s - turn_times_s) * speed_nm_s
        north = turn_end_north + final_north * straight_nm
        east = turn_end_east + final_east * straight_nm
        if any_set(straight_nm < 0.0):
            for _ in range(_SAMPLE_STEPS[max(sample - 1, 0)], _SAMPLE_STEPS[sample]):
                rotation *= step_rotation
            ahead_nm = radius_nm * rotation.imag
            right_nm = signs * (radius_nm * (1 - rotation.real))
            north = where(straight_nm < 0.0, ahead_nm * cos_heading - right_nm * sin_heading, north)
            east = where(straight_nm < 0.0, ahead_nm * sin_heading + right_nm * cos_heading, east)
        store(paths[sample, NORTH], 0, north)
        store(paths[sample, EAST], 0, east)


@jit_inline
def _record_passages(
    passages: np.ndarray, start: tuple[float, float], end: tuple[float, float], summary: Record, passages_nm: np.ndarray
) -> None:
    """Record the passages on the leg from `start` to `end` in `passages_nm`, and the tightest of them in `summary`."""
    leg_north, leg_east = end[0] - start[0], end[1] - start[1]
    for index in range(len(passages_nm)):
        north, east = passages[NORTH, index] - start[0], passages[EAST, index] - start[1]
        delta_north, delta_east = passages[DELTA_NORTH, index], passages[DELTA_EAST, index]
        determinant = delta_east * leg_north - delta_north * leg_east
        along_leg = north * delta_east - east * delta_north
        along_passage = north * leg_east - east * leg_north
        if min(along_leg * (determinant - along_leg), along_passage * (determinant - along_passage)) <= 0:
            continue
        distance_nm = summary.route_nm + along_leg / determinant * math.sqrt(leg_north**2 + leg_east**2)
        if distance_nm < PASSAGE_RANGE_NM:
            passages_nm[index] = math.copysign(distance_nm, -determinant)
            width_nm = compute_passage_width(passages, index)
            if width_nm - summary.passage_width_nm < _PASSAGE_DISTANCE_WEIGHT * (summary.passage_nm - distance_nm):
                summary.passage_nm = distance_nm
                summary.passage_width_nm = width_nm


@jit_inline
def compute_passage_width(passages: np.ndarray, index: int) -> float:
    """Return the width in NM of one of a sub-environment's passages."""
    return math.sqrt(passages[DELTA_NORTH, index] ** 2 + passages[DELTA_EAST, index] ** 2)


@jit_inline
def _follow_route(state: StateArrays, env_index: int, slot: int, predictions: Predictions) -> None:
    """Walk along an aircraft's route, and write its routed path, its passages and its summary."""
    episode = state.episodes[env_index]
    aircraft = state.aircraft[env_index, slot]
    summary = predictions.summaries[slot]
    path = predictions.routed_paths
    passages_nm = predictions.passages_nm[slot, : episode.passage_count]
    speed_nm_s = aircraft.tas_m_s / METERS_PER_NM
    summary.route_nm = summary.waypoint_turn_deg = 0.0
    summary.passage_nm = PASSAGE_RANGE_NM
    summary.passage_width_nm = MAX_PASSAGE_WIDTH_NM
    for index in range(len(passages_nm)):
        passages_nm[index] = 0.0
    for sample in range(SAMPLE_COUNT):
        for axis in range(2):
            path[sample, axis, slot] = predictions.paths[slot, sample, axis, ROUTE_CANDIDATE]
    start = aircraft.north_nm, aircraft.east_nm
    direction = aircraft.cos_route, aircraft.sin_route
    waypoint = aircraft.waypoint
    # The bound on the legs ends a cycle of successors, which only a corrupt snapshot can hold.
    for leg in range(episode.waypoint_count + 1):
        end = get_waypoint(state.waypoints[env_index], aircraft, waypoint)
        leg_north, leg_east = end[0] - start[0], (end[1] - start[1]) * aircraft.east_scale
        length_nm = math.sqrt(leg_north * leg_north + leg_east * leg_east) + 1e-9
        if leg == 0:
            summary.waypoint_nm = length_nm
        elif summary.route_nm < HORIZON_S * speed_nm_s:
            next_direction = leg_north / length_nm, leg_east / length_nm
            for sample in range(1, SAMPLE_COUNT):
                beyond_nm = max(SAMPLE_TIMES_S[sample] * speed_nm_s - summary.route_nm, 0.0)
                path[sample, NORTH, slot] += beyond_nm * (next_direction[0] - direction[0])
                path[sample, EAST, slot] += beyond_nm * (next_direction[1] - direction[1])
            direction = next_direction
            if leg == 1:
                bearing_deg = compute_bearing(leg_north, leg_east)
                summary.waypoint_turn_deg = wrap_degrees(bearing_deg - aircraft.route_deg)
        if summary.route_nm < PASSAGE_RANGE_NM:
            _record_passages(state.passages[env_index], start, end, summary, passages_nm)
        summary.route_nm += length_nm
        if waypoint == GOAL:
            break
        start = end
        waypoint = state.successors[env_index, slot, waypoint]
    predictions.traffic[ARRIVAL_TIME, slot] = max(summary.route_nm - ARRIVAL_RADIUS_NM, 0.0) / speed_nm_s


@jit_inline
def predict_paths(state: StateArrays, env_index: int, predictions: Predictions) -> None:
    """Write the predictions for the active aircraft of one sub-environment."""
    traffic = predictions.traffic
    for slot in range(state.aircraft.shape[1]):
        traffic[NORTH, slot] = _ABSENT_NM
        if state.agent_ids[env_index, slot] >= 0:
            aircraft = state.aircraft[env_index, slot]
            traffic[NORTH, slot], traffic[EAST, slot] = aircraft.north_nm, aircraft.east_nm
            traffic[EAST_SCALE, slot] = aircraft.east_scale
            _predict_candidate_paths(aircraft, predictions.turns_deg[slot], predictions.paths[slot])
            _follow_route(state, env_index, slot, predictions)


@jit_inline
def load_point(paths: np.ndarray, sample: int) -> tuple[SimdVector, SimdVector]:
    """Return the north and east displacements of all candidates at one sample of a row of `Predictions.paths`."""
    return load(paths[sample, NORTH], 0), load(paths[sample, EAST], 0)


@jit_inline
def compute_relative_position(ownship: Record, intruder: Record) -> tuple[float, float]:
    """Return the true north and east offsets in NM of `intruder` from `ownship`."""
    east_scale = (ownship.east_scale + intruder.east_scale) / 2
    return intruder.north_nm - ownship.north_nm, (intruder.east_nm - ownship.east_nm) * east_scale


@jit_inline
def compute_relative_positions(predictions: Predictions, slot: int, start: int) -> tuple[SimdVector, SimdVector]:
    """Return the results of `compute_relative_position` for the block of slots from `start`."""
    traffic = predictions.traffic
    east_scales = (load(traffic[EAST_SCALE], start) + traffic[EAST_SCALE, slot]) * 0.5
    east = (load(traffic[EAST], start) - traffic[EAST, slot]) * east_scales
    return load(traffic[NORTH], start) - traffic[NORTH, slot], east


@jit_inline
def predict_routed_encounters(
    predictions: Predictions, slot: int, start: int
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Predict an aircraft's closest approach to each of a block of others, if all follow their routes to arrival.

    Args:
        predictions: The result of `predict_paths`.
        slot: The ownship.
        start: The first slot of the block.

    Returns:
        The other aircraft's north and east offsets in NM at that time, and the time in seconds.
    """
    path = predictions.routed_paths
    offset_north, offset_east = compute_relative_positions(predictions, slot, start)
    end_s = minimum(load(predictions.traffic[ARRIVAL_TIME], start), predictions.traffic[ARRIVAL_TIME, slot])
    north, east = offset_north, offset_east
    closest_north, closest_east, closest_s = north, east, broadcast(0.0)
    for sample in range(1, SAMPLE_COUNT):
        start_s = SAMPLE_TIMES_S[sample - 1]
        duration_s = SAMPLE_TIMES_S[sample] - start_s
        delta_north = offset_north + load(path[sample, NORTH], start) - path[sample, NORTH, slot] - north
        delta_east = offset_east + load(path[sample, EAST], start) - path[sample, EAST, slot] - east
        max_fractions = minimum((end_s - start_s) * (1 / duration_s), 1.0)
        near_north, near_east, fractions = find_nearest_offsets(north, east, delta_north, delta_east, max_fractions)
        is_closer = (fractions > 0.0) & (
            near_north * near_north + near_east * near_east
            < closest_north * closest_north + closest_east * closest_east
        )
        closest_north = where(is_closer, near_north, closest_north)
        closest_east = where(is_closer, near_east, closest_east)
        closest_s = where(is_closer, fractions * duration_s + start_s, closest_s)
        north += delta_north
        east += delta_east
    return closest_north, closest_east, closest_s


@jit_kernel
def compute_candidate_paths(aircraft: np.ndarray, slot: int) -> np.ndarray:
    """Return the row of `Predictions.paths`, `[samples, 2, candidates]`, for one of the records `aircraft`."""
    paths = np.empty((SAMPLE_COUNT, 2, CANDIDATE_COUNT), np.float32)
    _predict_candidate_paths(aircraft[slot], np.empty(CANDIDATE_COUNT, np.float32), paths)
    return paths
