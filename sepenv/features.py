"""The meaning of the sector's observation: the feature table, its bounds, and the readings derived from it."""

import math

import numpy as np

from cavok.env.features import Feature, Features, Readings
from cavok.errors import CavokError
from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.dynamics.observation import (
    ACCELERATION,
    ALONG_SCALE_NM,
    DISTANCE,
    DISTANCE_SCALE_NM,
    INTRUDER_SIZE,
    INTRUDER_TO_CROSSING,
    OWNSHIP_SIZE,
    OWNSHIP_TO_CROSSING,
    PRESENT,
    ROUTE,
    ROUTE_SCALE,
    SPEED,
    SPEED_OFFSET_KT,
    SPEED_SCALE_KT,
    TO_EXIT,
)
from sepenv.scenario.layouts import Layouts

OWNSHIP_GROUP = "ownship"
TRAIL_GROUPS = ("ahead", "behind")
CROSSING_GROUPS = ("crossing 1", "crossing 2")
INTRUDER_READING_GROUPS = (*TRAIL_GROUPS, *CROSSING_GROUPS)
"""The groups of readings that describe an intruder."""

MAX_GAP_NM = 40.0
"""Gap readings are clipped to this value, which is also the gap to an absent aircraft."""
MAX_TIME_TO_GO_MINUTES = 20.0
_URGENCY_NM_PER_MINUTE = 0.7
"""Crossings are ranked by their gap plus this multiple of their time to go."""

# Columns of the readings. Each crossing has a block of CROSSING_SIZE columns, and the first starts at FIRST_CROSSING.
OWNSHIP_SPEED, OWNSHIP_ACCELERATION, AHEAD_GAP, AHEAD_CLOSING, BEHIND_GAP, BEHIND_CLOSING, FIRST_CROSSING = range(7)
GAP, OWNSHIP_FIRST, TIME_TO_GO, LEAD, SPEED_ADVANTAGE, CROSSING_SIZE = range(6)
# The extended readings add the ownship's distance to exit, and then a block of these columns for each crossing.
_MISS, _DISTANCE, _SIGNED_GAP, _ROUTE_ORDER, _EXTENSION_SIZE = range(5)
# Then come a block on the crossings that the ownship reaches first, and one on those that it reaches second.
_ORDER_MISS, ORDER_TIME_TO_GO, _ORDER_SPEED_ADVANTAGE, _CLOSE_COUNT, ORDER_SIZE = range(5)
FIRST_ORDER_BLOCK = FIRST_CROSSING + 2 * CROSSING_SIZE + 1 + 2 * _EXTENSION_SIZE
ORDER_GROUPS = ("going first", "going second")
_CLOSE_GAP_NM = 8.0
"""A crossing counts as exp(-gap / this) close crossings."""
_MAX_DISTANCE_NM = 60.0


def get_intruder_group(row: int) -> str:
    """Name the feature group of an intruder row.

    Args:
        row: The row index, from 0.

    Returns:
        The group name, such as "intruder 1" for row 0.
    """
    return f"intruder {row + 1}"


def _build_aircraft_features(group: str) -> list[Feature]:
    return [
        Feature("distance to exit", group, "NM", ALONG_SCALE_NM),
        Feature("speed", group, "kt", SPEED_SCALE_KT, SPEED_OFFSET_KT),
        Feature("route", group, "", ROUTE_SCALE),
        Feature("acceleration", group, "kt/s"),
    ]


def build_feature_table(intruder_count: int) -> Features:
    """Describe the columns of an observation.

    Args:
        intruder_count: The number of intruder rows.

    Returns:
        The ownship's features, followed by those of each intruder row.
    """
    features = _build_aircraft_features(OWNSHIP_GROUP)
    for group in map(get_intruder_group, range(intruder_count)):
        features += [
            *_build_aircraft_features(group),
            Feature("distance to ownship", group, "NM", DISTANCE_SCALE_NM),
            Feature("ownship to crossing", group, "NM", ALONG_SCALE_NM),
            Feature("intruder to crossing", group, "NM", ALONG_SCALE_NM),
            Feature("present", group),
        ]
    return Features(features)


def compute_observation_bounds(params: np.void, layouts: Layouts, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Compute the bounds of the observation space.

    Args:
        params: The kernel parameters.
        layouts: The airspaces that the bounds must cover.
        features: The feature table.

    Returns:
        The lower and upper bounds in scaled units, each `[features]`.
    """
    max_step_nm = params["max_kt"] * params["step_s"] / 3600
    max_along_nm = layouts.max_lengths_nm.max() + max_step_nm
    max_distance_nm = 2 * (layouts.extent_nm + max_along_nm)
    aircraft_bounds = [
        (-max_step_nm, max_along_nm),
        (params["min_kt"], params["max_kt"]),
        (0, layouts.max_route_count),
        (-params["acceleration_kt_s"], params["acceleration_kt_s"]),
    ]
    crossing_bounds = (-max_along_nm, 2 * max_along_nm)
    intruder_bounds = [*aircraft_bounds, (0, max_distance_nm), crossing_bounds, crossing_bounds, (0, 1)]
    bounds = np.array(aircraft_bounds + intruder_bounds * params["intruders"])
    low, high = (bounds.T - features.offsets) / features.scales
    # An empty row is all zeros, and rounding to float32 must not cross a bound.
    return np.minimum(low, 0) * (1 + 1e-6), np.maximum(high, 0) * (1 + 1e-6)


@jit_inline
def _compute_crossing_readings(observation: np.ndarray, offset: int) -> tuple[float, float, float, float, float]:
    """Return the five unclipped readings of the crossing with the intruder whose row starts at column `offset`."""
    ownship_kt = observation[SPEED] * SPEED_SCALE_KT + SPEED_OFFSET_KT
    intruder_kt = observation[offset + SPEED] * SPEED_SCALE_KT + SPEED_OFFSET_KT
    ownship_nm = observation[offset + OWNSHIP_TO_CROSSING] * ALONG_SCALE_NM
    intruder_nm = observation[offset + INTRUDER_TO_CROSSING] * ALONG_SCALE_NM
    hours = max(min(ownship_nm / ownship_kt, intruder_nm / intruder_kt), 0.0)
    predicted_lead_nm = (intruder_nm - intruder_kt * hours) - (ownship_nm - ownship_kt * hours)
    # The lower route index wins a tie, so that exactly one of the two aircraft is first.
    is_first = predicted_lead_nm > 0 if predicted_lead_nm != 0 else observation[ROUTE] < observation[offset + ROUTE]
    first_sign = 1.0 if is_first else -1.0
    return abs(predicted_lead_nm), first_sign, hours * 60, intruder_nm - ownship_nm, ownship_kt - intruder_kt


@jit_inline
def _write_readings(observation: np.ndarray, readings: np.ndarray, rows: np.ndarray) -> None:
    """Write one observation's `readings`, and in `rows` the intruder row of each of `INTRUDER_READING_GROUPS`."""
    readings[OWNSHIP_SPEED] = observation[SPEED] * SPEED_SCALE_KT + SPEED_OFFSET_KT
    readings[OWNSHIP_ACCELERATION] = observation[ACCELERATION]
    ahead_nm = behind_nm = min_slack_nm = second_slack_nm = math.inf
    for row in range((len(observation) - OWNSHIP_SIZE) // INTRUDER_SIZE):
        offset = OWNSHIP_SIZE + row * INTRUDER_SIZE
        if observation[offset + PRESENT] < 0.5:
            continue
        ownship_nm = observation[offset + OWNSHIP_TO_CROSSING] * ALONG_SCALE_NM
        intruder_nm = observation[offset + INTRUDER_TO_CROSSING] * ALONG_SCALE_NM
        advantage_kt = (observation[SPEED] - observation[offset + SPEED]) * SPEED_SCALE_KT
        if intruder_nm == 0 and ownship_nm >= 0:
            if ownship_nm < ahead_nm:
                ahead_nm = ownship_nm
                readings[AHEAD_CLOSING] = advantage_kt
                rows[0] = row
        elif ownship_nm == 0 and intruder_nm > 0:
            if intruder_nm < behind_nm:
                behind_nm = intruder_nm
                readings[BEHIND_CLOSING] = -advantage_kt
                rows[1] = row
        elif max(ownship_nm, intruder_nm) > 0:
            gap_nm, _, minutes, _, _ = _compute_crossing_readings(observation, offset)
            slack_nm = gap_nm + _URGENCY_NM_PER_MINUTE * minutes
            if slack_nm < min_slack_nm:
                second_slack_nm = min_slack_nm
                rows[3] = rows[2]
                min_slack_nm = slack_nm
                rows[2] = row
            elif slack_nm < second_slack_nm:
                second_slack_nm = slack_nm
                rows[3] = row
    readings[AHEAD_GAP] = min(ahead_nm, MAX_GAP_NM)
    readings[BEHIND_GAP] = min(behind_nm, MAX_GAP_NM)
    for crossing_index in range(2):
        crossing = (MAX_GAP_NM, 0.0, MAX_TIME_TO_GO_MINUTES, 0.0, 0.0)
        crossing_row = rows[2 + crossing_index]
        if crossing_row >= 0:
            crossing = _compute_crossing_readings(observation, OWNSHIP_SIZE + crossing_row * INTRUDER_SIZE)
        gap_nm, first_sign, minutes, lead_nm, advantage_kt = crossing
        offset = FIRST_CROSSING + crossing_index * CROSSING_SIZE
        readings[offset + GAP] = min(gap_nm, MAX_GAP_NM)
        readings[offset + OWNSHIP_FIRST] = first_sign
        readings[offset + TIME_TO_GO] = min(minutes, MAX_TIME_TO_GO_MINUTES)
        readings[offset + LEAD] = min(max(lead_nm, -MAX_GAP_NM), MAX_GAP_NM)
        readings[offset + SPEED_ADVANTAGE] = advantage_kt


@jit_kernel
def _compute_batch_readings(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    readings = np.zeros((len(observations), FIRST_CROSSING + 2 * CROSSING_SIZE), np.float32)
    rows = np.full((len(observations), len(INTRUDER_READING_GROUPS)), -1)
    for index in range(len(observations)):
        _write_readings(observations[index], readings[index], rows[index])
    return readings, rows


def compute_readings_and_rows(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the readings, and find the intruder that each group of readings describes.

    Args:
        observations: Sector observations, `[n, features]`.

    Returns:
        The readings `[n, 16]`, and the intruder row of each of `INTRUDER_READING_GROUPS` `[n, 4]`, with -1 for none.

    Raises:
        CavokError: If `observations` does not have the shape of sector observations.
    """
    array = np.require(observations, np.float32, ["C", "W"])
    if array.ndim != 2 or array.shape[1] % INTRUDER_SIZE != OWNSHIP_SIZE:
        raise CavokError(
            f"Readings need sector observations of shape [n, {OWNSHIP_SIZE} + {INTRUDER_SIZE} × intruders], "
            f"not {array.shape}."
        )
    return _compute_batch_readings(array)


def compute_readings(observations: np.ndarray) -> np.ndarray:
    """Compute the quantities that an air traffic controller works with.

    Args:
        observations: Sector observations, `[n, features]`.

    Returns:
        The readings `[n, 16]`, whose columns `READINGS.features` describes.

    Raises:
        CavokError: If `observations` does not have the shape of sector observations.
    """
    return compute_readings_and_rows(observations)[0]


@jit_inline
def _compute_miss_distance(observation: np.ndarray, offset: int) -> float:
    """Return the least distance in NM to the intruder at `offset`, if both fly straight through their crossing."""
    ownship_kt = observation[SPEED] * SPEED_SCALE_KT + SPEED_OFFSET_KT
    intruder_kt = observation[offset + SPEED] * SPEED_SCALE_KT + SPEED_OFFSET_KT
    ownship_nm = observation[offset + OWNSHIP_TO_CROSSING] * ALONG_SCALE_NM
    intruder_nm = observation[offset + INTRUDER_TO_CROSSING] * ALONG_SCALE_NM
    squared_distance = (observation[offset + DISTANCE] * DISTANCE_SCALE_NM) ** 2
    # The observation has no headings, so the law of cosines gives the angle between the tracks.
    side_product = 2 * ownship_nm * intruder_nm
    cosine = (ownship_nm**2 + intruder_nm**2 - squared_distance) / side_product if side_product else 0.0
    cosine = min(max(cosine, -1.0), 1.0)
    closure = ownship_nm * (ownship_kt - cosine * intruder_kt) + intruder_nm * (intruder_kt - cosine * ownship_kt)
    squared_speed = ownship_kt**2 + intruder_kt**2 - 2 * cosine * ownship_kt * intruder_kt
    if closure > 0 and squared_speed > 0:
        squared_distance -= closure**2 / squared_speed
    return math.sqrt(max(squared_distance, 0.0))


@jit_inline
def _write_order_readings(observation: np.ndarray, readings: np.ndarray, rows: np.ndarray) -> None:
    """Write the `readings` of `ORDER_GROUPS`, and in `rows` the intruder row that each describes."""
    for block in (FIRST_ORDER_BLOCK, FIRST_ORDER_BLOCK + ORDER_SIZE):
        readings[block + _ORDER_MISS] = MAX_GAP_NM
        readings[block + ORDER_TIME_TO_GO] = MAX_TIME_TO_GO_MINUTES
    first_slack_nm = second_slack_nm = math.inf
    for offset in range(OWNSHIP_SIZE, len(observation), INTRUDER_SIZE):
        ownship_distance = observation[offset + OWNSHIP_TO_CROSSING]
        intruder_distance = observation[offset + INTRUDER_TO_CROSSING]
        # This also skips an empty row and an aircraft in trail, which have a distance of 0.
        if ownship_distance * intruder_distance == 0 or max(ownship_distance, intruder_distance) < 0:
            continue
        gap_nm, first_sign, minutes, _, advantage_kt = _compute_crossing_readings(observation, offset)
        miss_nm = _compute_miss_distance(observation, offset)
        slack_nm = miss_nm + _URGENCY_NM_PER_MINUTE * minutes
        order = 0 if first_sign > 0 else 1
        block = FIRST_ORDER_BLOCK + order * ORDER_SIZE
        readings[block + _CLOSE_COUNT] += math.exp(-gap_nm / _CLOSE_GAP_NM)
        if slack_nm < (first_slack_nm if first_sign > 0 else second_slack_nm):
            if first_sign > 0:
                first_slack_nm = slack_nm
            else:
                second_slack_nm = slack_nm
            rows[order] = (offset - OWNSHIP_SIZE) // INTRUDER_SIZE
            readings[block + _ORDER_MISS] = min(miss_nm, MAX_GAP_NM)
            readings[block + ORDER_TIME_TO_GO] = min(minutes, MAX_TIME_TO_GO_MINUTES)
            readings[block + _ORDER_SPEED_ADVANTAGE] = advantage_kt


@jit_kernel
def _extend_batch_readings(
    observations: np.ndarray, readings: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    reading_count = readings.shape[1]
    extended = np.zeros((len(observations), FIRST_ORDER_BLOCK + 2 * ORDER_SIZE), np.float32)
    order_rows = np.full((len(observations), len(ORDER_GROUPS)), -1)
    for index in range(len(observations)):
        observation = observations[index]
        for column in range(reading_count):
            extended[index, column] = readings[index, column]
        extended[index, reading_count] = observation[TO_EXIT] * ALONG_SCALE_NM
        _write_order_readings(observation, extended[index], order_rows[index])
        for crossing_index in range(2):
            start = reading_count + 1 + crossing_index * _EXTENSION_SIZE
            row = rows[index, 2 + crossing_index]
            if row < 0:
                extended[index, start + _MISS] = MAX_GAP_NM
                extended[index, start + _DISTANCE] = _MAX_DISTANCE_NM
                continue
            offset = OWNSHIP_SIZE + row * INTRUDER_SIZE
            crossing = FIRST_CROSSING + crossing_index * CROSSING_SIZE
            signed_gap_nm = readings[index, crossing + GAP] * readings[index, crossing + OWNSHIP_FIRST]
            distance_nm = observation[offset + DISTANCE] * DISTANCE_SCALE_NM
            extended[index, start + _MISS] = min(_compute_miss_distance(observation, offset), MAX_GAP_NM)
            extended[index, start + _DISTANCE] = min(distance_nm, _MAX_DISTANCE_NM)
            extended[index, start + _SIGNED_GAP] = signed_gap_nm
            extended[index, start + _ROUTE_ORDER] = np.sign(observation[offset + ROUTE] - observation[ROUTE])
    return extended, order_rows


def compute_extended_readings_and_rows(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend `compute_readings_and_rows` to `EXTENDED_READINGS`, `[n, 33]`, and to `ORDER_GROUPS`, `[n, 6]`."""
    array = np.require(observations, np.float32, ["C", "W"])
    readings, rows = compute_readings_and_rows(array)
    extended, order_rows = _extend_batch_readings(array, readings, rows)
    return extended, np.hstack([rows, order_rows])


def compute_extended_readings(observations: np.ndarray) -> np.ndarray:
    """Compute the readings, followed by the other quantities that trained networks respond to.

    Args:
        observations: Sector observations, `[n, features]`.

    Returns:
        The readings `[n, 33]`, whose columns `EXTENDED_READINGS.features` describes.

    Raises:
        CavokError: If `observations` does not have the shape of sector observations.
    """
    return compute_extended_readings_and_rows(observations)[0]


def _build_reading_table() -> Features:
    features = [Feature("speed", OWNSHIP_GROUP, "kt"), Feature("acceleration", OWNSHIP_GROUP, "kt/s")]
    for group in TRAIL_GROUPS:
        features += [Feature("gap", group, "NM"), Feature("closing speed", group, "kt")]
    for group in CROSSING_GROUPS:
        features += [
            Feature("gap", group, "NM"),
            Feature("ownship first", group),
            Feature("time to go", group, "min"),
            Feature("lead", group, "NM"),
            Feature("speed advantage", group, "kt"),
        ]
    return Features(features)


def _build_extended_reading_table() -> Features:
    features = [*_build_reading_table(), Feature("distance to exit", OWNSHIP_GROUP, "NM")]
    for group in CROSSING_GROUPS:
        features += [
            Feature("straight-line miss", group, "NM"),
            Feature("distance", group, "NM"),
            Feature("signed gap", group, "NM"),
            Feature("route order", group),
        ]
    for group in ORDER_GROUPS:
        features += [
            Feature("straight-line miss", group, "NM"),
            Feature("time to go", group, "min"),
            Feature("speed advantage", group, "kt"),
            Feature("close crossings", group),
        ]
    return Features(features)


_NOTE = "A crossing's gap is a difference of distances along the two routes. The closest approach can be less."
EXTENDED_READINGS = Readings(_build_extended_reading_table(), compute_extended_readings, _NOTE)
READINGS = Readings(_build_reading_table(), compute_readings, _NOTE, EXTENDED_READINGS)
