"""The default observation: the ownship, what it would meet on each candidate heading, and its intruders.

The kernel writes physical quantities, and then scales and clips them by a table from `sepenv.free_flight.features`.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import (
    WIDTH,
    any_set,
    broadcast,
    clear_first_set,
    find_first_set,
    load,
    minimum,
    sqrt,
    store,
)
from sepenv.free_flight.dynamics.edges import predict_edge_encounters
from sepenv.free_flight.dynamics.prediction import (
    ARRIVAL_TIME,
    SAMPLE_COUNT,
    SAMPLE_TIMES_S,
    Predictions,
    compute_passage_width,
    compute_relative_position,
    compute_relative_positions,
    create_predictions,
    load_point,
    predict_paths,
    predict_routed_encounters,
)
from sepenv.free_flight.geometry.polygons import compute_bearing, compute_squared_distances, wrap_degrees
from sepenv.free_flight.geometry.routes import MAX_PASSAGE_WIDTH_NM
from sepenv.free_flight.tables import (
    CANDIDATE_COUNT,
    EAST,
    HOLD_CANDIDATE,
    NORTH,
    ROUTE_CANDIDATE,
    Record,
    StateArrays,
)
from sepenv.geometry.atmosphere import M_S_PER_KT, METERS_PER_NM

OWNSHIP_SIZE = 8
SPEED, ROUTE_TURN, ROUTE_LENGTH = range(3)
"""The first columns of the ownship and of an intruder's row."""
WAYPOINT_DISTANCE, WAYPOINT_TURN, GOAL_TURN, PASSAGE_DISTANCE, PASSAGE_WIDTH = range(3, OWNSHIP_SIZE)
INTRUDER_SIZE = 16
AHEAD, RIGHT, DISTANCE, VELOCITY_AHEAD, VELOCITY_RIGHT, MISS, MISS_TIME, MISS_AHEAD, MISS_RIGHT = range(3, 12)
SHARED_WIDTH, SHARED_LEAD, OPPOSING, PRESENT = range(12, INTRUDER_SIZE)
STRAIGHT_WINDOW_COUNT = 2
ROUTED_WINDOW_COUNT = 3
"""A miss distance is the least within a window of time, each of which is two intervals of `SAMPLE_TIMES_S`."""
TURN, EDGE_TIME, EDGE_CLEARANCE, STRAIGHT_MISS = range(4)
ROUTED_MISS = STRAIGHT_MISS + STRAIGHT_WINDOW_COUNT
CANDIDATE_SIZE = ROUTED_MISS + ROUTED_WINDOW_COUNT
"""The quantities of the candidates follow the ownship's. Each has one column for every candidate."""
FIRST_INTRUDER_COLUMN = OWNSHIP_SIZE + CANDIDATE_SIZE * CANDIDATE_COUNT

TRAFFIC_RANGE_NM = 50.0
MAX_INTRUDER_MISS_NM = 13.0
"""An aircraft within `TRAFFIC_RANGE_NM` is an intruder if, on both routes, it would come within this distance."""
MAX_MISS_NM = 9.0
MIN_INTRUDER_COUNT = 6
"""The candidates' miss distances cover this many intruders, or one for each intruder row if that is more."""

_THREAT_NM_PER_S = 0.02
"""Intruders are sorted by their miss distance plus this multiple of the time until it."""


class Scaling(NamedTuple):
    """For each column, float32 `[features]`: the bounds of its quantity, and the map from that to the observation."""

    low: np.ndarray
    high: np.ndarray
    offsets: np.ndarray
    inverse_scales: np.ndarray


@jit_inline
def _get_column(quantity: int) -> int:
    return OWNSHIP_SIZE + quantity * CANDIDATE_COUNT


@jit_inline
def insert_sorted(keys: np.ndarray, values: np.ndarray, count: int, key: float, value: int) -> int:
    """Insert into the first `count` entries of two arrays that are sorted by `keys`, and return the new count.

    If the arrays are full, the entry with the largest key is dropped.
    """
    index = count
    while index > 0 and keys[index - 1] > key:
        if index < len(keys):
            keys[index] = keys[index - 1]
            values[index] = values[index - 1]
        index -= 1
    if index < len(keys):
        keys[index] = key
        values[index] = value
    return min(count + 1, len(keys))


@jit_inline
def _lower_miss_distances(
    aircraft: np.ndarray, predictions: Predictions, slot: int, other: int, row: np.ndarray
) -> None:
    """Lower the squared miss distances in `row` to those from one intruder.

    A straight miss distance assumes that both aircraft hold their headings. A routed one assumes that the intruder
    follows its route, that the ownship turns as its own route does, and that the first to arrive disappears.
    """
    paths = predictions.paths[slot]
    routed_paths = predictions.routed_paths
    offset_north, offset_east = compute_relative_position(aircraft[slot], aircraft[other])
    closing_nm_s = (aircraft[slot].tas_m_s + aircraft[other].tas_m_s) / METERS_PER_NM
    earliest_s = (math.sqrt(offset_north**2 + offset_east**2) - MAX_MISS_NM) / closing_nm_s
    for is_routed in (False, True):
        end_s = SAMPLE_TIMES_S[2 * STRAIGHT_WINDOW_COUNT]
        if is_routed:
            end_s = min(predictions.traffic[ARRIVAL_TIME, slot], predictions.traffic[ARRIVAL_TIME, other])
        north, east = broadcast(offset_north), broadcast(offset_east)
        for sample in range(1, SAMPLE_COUNT):
            start_s = SAMPLE_TIMES_S[sample - 1]
            if start_s >= end_s or earliest_s >= end_s:
                break
            if is_routed:
                shift_north = routed_paths[sample, NORTH, other] - routed_paths[sample, NORTH, slot]
                shift_east = routed_paths[sample, EAST, other] - routed_paths[sample, EAST, slot]
                shift_north += paths[sample, NORTH, ROUTE_CANDIDATE]
                shift_east += paths[sample, EAST, ROUTE_CANDIDATE]
            else:
                shift_north = predictions.paths[other, sample, NORTH, HOLD_CANDIDATE]
                shift_east = predictions.paths[other, sample, EAST, HOLD_CANDIDATE]
            path_north, path_east = load_point(paths, sample)
            next_north, next_east = (offset_north + shift_north) - path_north, (offset_east + shift_east) - path_east
            if earliest_s < SAMPLE_TIMES_S[sample]:
                max_fraction = min((end_s - start_s) / (SAMPLE_TIMES_S[sample] - start_s), 1.0)
                column = _get_column((ROUTED_MISS if is_routed else STRAIGHT_MISS) + (sample - 1) // 2)
                misses = compute_squared_distances(north, east, next_north - north, next_east - east, max_fraction)
                store(row, column, minimum(load(row, column), misses))
            north, east = next_north, next_east


class _Scratch(NamedTuple):
    """One ownship's intruders.

    Attributes:
        keys: The sort keys of the intruders.
        intruders: Their slots, most threatening first.
        encounters: The results of `predict_routed_encounters`, `[3, slots + WIDTH]`.
    """

    keys: np.ndarray
    intruders: np.ndarray
    encounters: np.ndarray


@jit_inline
def _find_intruders(predictions: Predictions, slot: int, scratch: _Scratch) -> int:
    """Fill `scratch` for one ownship, and return the number of its intruders."""
    keys, intruders, encounters = scratch
    count = 0
    for start in range(0, len(predictions.summaries), WIDTH):
        north, east = compute_relative_positions(predictions, slot, start)
        is_intruder = north * north + east * east < TRAFFIC_RANGE_NM**2
        if not any_set(is_intruder):
            continue
        north, east, times_s = predict_routed_encounters(predictions, slot, start)
        store(encounters[NORTH], start, north)
        store(encounters[EAST], start, east)
        store(encounters[-1], start, times_s)
        is_intruder = is_intruder & (north * north + east * east < MAX_INTRUDER_MISS_NM**2)
        while any_set(is_intruder):
            other = start + find_first_set(is_intruder)
            is_intruder = clear_first_set(is_intruder)
            if other != slot:
                miss_nm = math.sqrt(encounters[NORTH, other] ** 2 + encounters[EAST, other] ** 2)
                count = insert_sorted(keys, intruders, count, miss_nm + _THREAT_NM_PER_S * encounters[-1, other], other)
    return count


@jit_inline
def _write_flight_columns(aircraft: np.ndarray, predictions: Predictions, slot: int, row: np.ndarray) -> None:
    """Write the columns that the ownship and an intruder have in common."""
    row[SPEED] = aircraft[slot].tas_m_s * (1 / M_S_PER_KT)
    row[ROUTE_TURN] = predictions.turns_deg[slot, ROUTE_CANDIDATE]
    row[ROUTE_LENGTH] = predictions.summaries[slot].route_nm


@jit_inline
def _write_intruder_geometry(ownship: Record, intruder: Record, encounter: np.ndarray, row: np.ndarray) -> None:
    north_nm, east_nm = compute_relative_position(ownship, intruder)
    row[AHEAD] = north_nm * ownship.cos_heading + east_nm * ownship.sin_heading
    row[RIGHT] = east_nm * ownship.cos_heading - north_nm * ownship.sin_heading
    row[DISTANCE] = math.sqrt(north_nm * north_nm + east_nm * east_nm)
    north_kt, east_kt = row[SPEED] * intruder.cos_heading, row[SPEED] * intruder.sin_heading
    row[VELOCITY_AHEAD] = north_kt * ownship.cos_heading + east_kt * ownship.sin_heading
    row[VELOCITY_RIGHT] = east_kt * ownship.cos_heading - north_kt * ownship.sin_heading
    north_nm, east_nm = encounter[NORTH], encounter[EAST]
    row[MISS] = math.sqrt(north_nm * north_nm + east_nm * east_nm)
    row[MISS_TIME] = encounter[-1]
    row[MISS_AHEAD] = north_nm * ownship.cos_route + east_nm * ownship.sin_route
    row[MISS_RIGHT] = east_nm * ownship.cos_route - north_nm * ownship.sin_route
    row[PRESENT] = 1.0


@jit_inline
def _write_shared_passage(
    passages: np.ndarray, ownship_nm: np.ndarray, intruder_nm: np.ndarray, row: np.ndarray
) -> None:
    """Describe the narrowest passage on both routes, given both aircraft's rows of `Predictions.passages_nm`."""
    row[SHARED_WIDTH] = MAX_PASSAGE_WIDTH_NM
    row[SHARED_LEAD] = row[OPPOSING] = 0.0
    for index in range(len(ownship_nm)):
        if ownship_nm[index] * intruder_nm[index] != 0 and compute_passage_width(passages, index) < row[SHARED_WIDTH]:
            row[SHARED_WIDTH] = compute_passage_width(passages, index)
            row[SHARED_LEAD] = abs(intruder_nm[index]) - abs(ownship_nm[index])
            row[OPPOSING] = ownship_nm[index] * intruder_nm[index] < 0


@jit_inline
def _write_observation(
    state: StateArrays, env_index: int, slot: int, predictions: Predictions, scratch: _Scratch, row: np.ndarray
) -> int:
    """Write one aircraft's quantities to `row` and its intruders to `scratch`. Return the number of intruder rows."""
    aircraft = state.aircraft[env_index]
    ownship = aircraft[slot]
    summary = predictions.summaries[slot]
    _write_flight_columns(aircraft, predictions, slot, row)
    row[WAYPOINT_DISTANCE] = summary.waypoint_nm
    row[WAYPOINT_TURN] = summary.waypoint_turn_deg
    goal_east_nm = (ownship.goal_east_nm - ownship.east_nm) * ownship.east_scale
    goal_deg = compute_bearing(ownship.goal_north_nm - ownship.north_nm, goal_east_nm)
    row[GOAL_TURN] = wrap_degrees(goal_deg - ownship.heading_deg)
    row[PASSAGE_DISTANCE] = summary.passage_nm
    row[PASSAGE_WIDTH] = summary.passage_width_nm
    # The columns of TURN are written next, so they serve as a scratch array.
    times_s, clearances_nm = predict_edge_encounters(
        state, env_index, slot, predictions.paths[slot], row[_get_column(TURN) :]
    )
    store(row, _get_column(EDGE_TIME), times_s)
    store(row, _get_column(EDGE_CLEARANCE), clearances_nm)
    store(row, _get_column(TURN), load(predictions.turns_deg[slot], 0))

    intruder_count = _find_intruders(predictions, slot, scratch)
    for quantity in range(STRAIGHT_MISS, CANDIDATE_SIZE):
        store(row, _get_column(quantity), broadcast(MAX_MISS_NM**2))
    for other in scratch.intruders[:intruder_count]:
        _lower_miss_distances(aircraft, predictions, slot, other, row)
    for quantity in range(STRAIGHT_MISS, CANDIDATE_SIZE):
        store(row, _get_column(quantity), sqrt(load(row, _get_column(quantity))))

    row_count = min(intruder_count, (len(row) - FIRST_INTRUDER_COLUMN) // INTRUDER_SIZE)
    passages_nm = predictions.passages_nm[slot, : state.episodes[env_index].passage_count]
    for index in range(row_count):
        other = scratch.intruders[index]
        intruder_row = row[FIRST_INTRUDER_COLUMN + index * INTRUDER_SIZE :]
        _write_flight_columns(aircraft, predictions, other, intruder_row)
        _write_intruder_geometry(ownship, aircraft[other], scratch.encounters[:, other], intruder_row)
        _write_shared_passage(state.passages[env_index], passages_nm, predictions.passages_nm[other], intruder_row)
    return row_count


@jit_inline
def _scale_row(scaling: Scaling, filled_count: int, row: np.ndarray) -> None:
    """Clip and scale the first `filled_count` quantities of `row`, and set the others to zero."""
    low, high, offsets, inverse_scales = scaling
    for column in range(filled_count):
        row[column] = (min(max(row[column], low[column]), high[column]) - offsets[column]) * inverse_scales[column]
    empty_columns = row[filled_count:]
    for column in range(len(empty_columns)):
        empty_columns[column] = 0


@jit_kernel
def write_observations(
    env_indices: np.ndarray,
    mask: np.ndarray,
    scaling: Scaling,
    state: StateArrays,
    observations: np.ndarray,
    intruder_slots: np.ndarray,
) -> None:
    """Write the default observations.

    Args:
        env_indices: The sub-environments, after `update_routes`.
        mask: bool `[envs, slots]`: the active aircraft whose observations to compute. The other rows become zero.
        scaling: The table of the features.
        state: The state.
        observations: float32 `[envs, slots, features]`, which receives the result.
        intruder_slots: `[envs, slots, intruders]`, which receives the slot in each intruder row, or -1.
    """
    predictions = create_predictions(state)
    capacity = max(MIN_INTRUDER_COUNT, intruder_slots.shape[2])
    encounters = np.empty((3, mask.shape[1] + WIDTH), np.float32)
    scratch = _Scratch(np.empty(capacity), np.empty(capacity, np.int64), encounters)
    for env_index in env_indices:
        _write_env_observations(env_index, mask, scaling, state, predictions, scratch, observations, intruder_slots)


@jit_inline
def _write_env_observations(
    env_index: int,
    mask: np.ndarray,
    scaling: Scaling,
    state: StateArrays,
    predictions: Predictions,
    scratch: _Scratch,
    observations: np.ndarray,
    intruder_slots: np.ndarray,
) -> None:
    predict_paths(state, env_index, predictions)
    for slot in range(mask.shape[1]):
        row = observations[env_index, slot]
        filled_count = intruder_count = 0
        if mask[env_index, slot]:
            intruder_count = _write_observation(state, env_index, slot, predictions, scratch, row)
            filled_count = FIRST_INTRUDER_COLUMN + intruder_count * INTRUDER_SIZE
        _scale_row(scaling, filled_count, row)
        for index in range(intruder_slots.shape[2]):
            intruder_slots[env_index, slot, index] = scratch.intruders[index] if index < intruder_count else -1
