"""Compiled functions that move aircraft along their routes and find the closest approach within a step.

In this package `params` is a `PARAMS_DTYPE` record (an array of one for a kernel that Python calls), `routes` and
`legs` are the tables of an `Airspace`, and a track is a `TRACK_DTYPE` record. Positions are in NM from the center of
the earth.
"""

import math
from typing import Any

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.geometry.conditions import MIN_VERTICAL_SEPARATION_FT
from sepenv.tables import ACCELERATE, DECELERATE

Record = Any
type Vector = tuple[float, float, float]

# A step is divided into substeps, each treated as straight and at constant speed. With these counts the error of the
# closest approach is below 0.001 NM during acceleration and below 0.01 NM in a right-angle turn.
_SUBSTEPS_ACCELERATING = 4
_SUBSTEPS_TURNING = 64


@jit_inline
def _find_leg(routes: np.ndarray, legs: np.ndarray, route: int, flown_nm: float) -> np.uint32:
    """Return the index of the leg of `route` that contains `flown_nm`, by binary search."""
    low = routes[route].first_leg
    high = routes[route].last_leg
    while low < high:
        middle = (low + high) >> 1
        if flown_nm > legs[middle].to_nm:
            low = middle + 1
        else:
            high = middle
    return np.uint32(low)


@jit_inline
def _compute_position_on_leg(params: Record, leg: Record, flown_nm: float) -> Vector:
    along_nm = flown_nm - leg.from_nm
    # Taylor series in the squared arc angle `s` cost a fraction of math.sin and math.cos.
    s = (along_nm / params.radius_nm) ** 2
    sine_series = 1 + s * (-1 / 6 + s * (1 / 120 + s * (-1 / 5040 + s * (1 / 362880 + s * (-1 / 39916800)))))
    cosine_series = 1 + s * (-1 / 2 + s * (1 / 24 + s * (-1 / 720 + s * (1 / 40320 + s * (-1 / 3628800)))))
    sine_nm = along_nm * sine_series
    cosine_nm = params.radius_nm * cosine_series
    start = leg.start
    tangent = leg.tangent
    return (
        start[0] * cosine_nm + tangent[0] * sine_nm,
        start[1] * cosine_nm + tangent[1] * sine_nm,
        start[2] * cosine_nm + tangent[2] * sine_nm,
    )


@jit_inline
def _compute_position(params: Record, routes: np.ndarray, legs: np.ndarray, route: int, flown_nm: float) -> Vector:
    return _compute_position_on_leg(params, legs[_find_leg(routes, legs, route, flown_nm)], flown_nm)


@jit_inline
def _compute_ground_speed(leg: Record, tas_kt: float) -> float:
    """Return the ground speed in kt of an aircraft that corrects its heading to stay on `leg`."""
    return float(leg.tailwind_kt + math.sqrt(max(tas_kt**2 - leg.crosswind_kt**2, 0.0)))


@jit_inline
def _advance_in_wind(routes: np.ndarray, legs: np.ndarray, aircraft: Record, air_nm: float, tas_kt: float) -> float:
    """Find how far along its route an aircraft is after flying a distance through the moving air.

    Args:
        routes: The route table.
        legs: The leg table.
        aircraft: A record with the `route` and the `flown_nm` to start from.
        air_nm: The distance relative to the air. If it is negative, the result is an earlier position.
        tas_kt: The mean true airspeed.

    Returns:
        The distance along the route in NM.
    """
    route = routes[aircraft.route]
    flown_nm = aircraft.flown_nm
    leg_index = np.int64(_find_leg(routes, legs, aircraft.route, flown_nm))
    is_forward = air_nm >= 0
    while True:
        leg = legs[leg_index]
        speed_ratio = _compute_ground_speed(leg, tas_kt) / tas_kt
        boundary_nm = leg.to_nm if is_forward else leg.from_nm
        leg_air_nm = (boundary_nm - flown_nm) / speed_ratio
        if leg_index == (route.last_leg if is_forward else route.first_leg) or abs(air_nm) <= abs(leg_air_nm):
            return float(flown_nm + air_nm * speed_ratio)
        air_nm -= leg_air_nm
        flown_nm = boundary_nm
        leg_index += 1 if is_forward else -1


@jit_inline
def initialize_aircraft(
    params: Record, routes: np.ndarray, legs: np.ndarray, aircraft: Record, arrival: Record
) -> None:
    """Give an aircraft the state in which it enters.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        aircraft: The aircraft record or the track to overwrite.
        arrival: Its `ARRIVAL_DTYPE` record.
    """
    aircraft.route = arrival.route
    aircraft.tas_kt = arrival.tas_kt
    aircraft.acceleration_kt_s = 0.0
    aircraft.flown_nm = arrival.flown_nm
    if params.has_wind:
        aircraft.flown_nm = 0.0
        aircraft.flown_nm = _advance_in_wind(routes, legs, aircraft, arrival.flown_nm, arrival.tas_kt)


@jit_inline
def update_position(params: Record, routes: np.ndarray, legs: np.ndarray, track: Record) -> None:
    """Set a track's `leg`, `x`, `y`, `z` and `wind_kt` from its `route`, `flown_nm` and `tas_kt`.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        track: The track to update in place.
    """
    track.leg = _find_leg(routes, legs, track.route, track.flown_nm)
    track.x, track.y, track.z = _compute_position_on_leg(params, legs[track.leg], track.flown_nm)
    track.wind_kt = _compute_ground_speed(legs[track.leg], track.tas_kt) - track.tas_kt if params.has_wind else 0.0


@jit_kernel
def compute_positions(
    params: np.ndarray, routes: np.ndarray, legs: np.ndarray, route_indices: np.ndarray, flown_nm: np.ndarray
) -> np.ndarray:
    """Convert distances along routes to positions.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route table.
        legs: The leg table.
        route_indices: The route of each point, `[n]`.
        flown_nm: The distance of each point along its route, `[n]`.

    Returns:
        The positions, `[n, 3]`.
    """
    positions = np.empty((len(route_indices), 3))
    for row in range(len(route_indices)):
        position = _compute_position(params[0], routes, legs, route_indices[row], flown_nm[row])
        positions[row, 0], positions[row, 1], positions[row, 2] = position
    return positions


@jit_inline
def _integrate_distance(params: Record, start_kt: float, change_kt: float, elapsed_s: float) -> float:
    """Return the NM flown after `elapsed_s` of a step in which the speed ramps by `change_kt` and is then constant."""
    ramp_s = min(elapsed_s, abs(change_kt) / params.acceleration_kt_s)
    gained_kt = math.copysign(ramp_s * params.acceleration_kt_s, change_kt)
    return float((start_kt * elapsed_s + gained_kt * (elapsed_s - ramp_s / 2)) * (1 / 3600))


@jit_inline
def move_aircraft(params: Record, routes: np.ndarray, legs: np.ndarray, aircraft: Record, action: int) -> None:
    """Advance one aircraft by one step.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        aircraft: An aircraft record or a track. Its `flown_nm`, `tas_kt` and `acceleration_kt_s` are updated.
        action: `DECELERATE`, `HOLD` or `ACCELERATE`.
    """
    direction = (action == ACCELERATE) - (action == DECELERATE)
    unclipped_kt = aircraft.tas_kt + direction * params.acceleration_kt_s * params.step_s
    route = routes[np.uint64(aircraft.route)]
    tas_kt = min(max(unclipped_kt, route.min_kt), route.max_kt)
    change_kt = tas_kt - aircraft.tas_kt
    air_nm = _integrate_distance(params, aircraft.tas_kt, change_kt, params.step_s)
    if params.has_wind:
        aircraft.flown_nm = _advance_in_wind(routes, legs, aircraft, air_nm, tas_kt - change_kt / 2)
    else:
        aircraft.flown_nm += air_nm
    aircraft.tas_kt = tas_kt
    aircraft.acceleration_kt_s = change_kt / params.step_s


@jit_inline
def _interpolate_flown_nm(
    params: Record, routes: np.ndarray, legs: np.ndarray, track: Record, step_fraction: float
) -> float:
    """Return the track's distance along its route at `step_fraction` of the last step."""
    change_kt = track.acceleration_kt_s * params.step_s
    start_kt = track.tas_kt - change_kt
    step_nm = _integrate_distance(params, start_kt, change_kt, params.step_s)
    elapsed_nm = _integrate_distance(params, start_kt, change_kt, step_fraction * params.step_s)
    if params.has_wind:
        return _advance_in_wind(routes, legs, track, elapsed_nm - step_nm, start_kt + change_kt / 2)
    return float(track.flown_nm - step_nm + elapsed_nm)


@jit_inline
def _interpolate_offset(
    params: Record, routes: np.ndarray, legs: np.ndarray, first: Record, second: Record, step_fraction: float
) -> Vector:
    """Return the vector from track `second` to track `first` at `step_fraction` of the last step."""
    first_nm = _interpolate_flown_nm(params, routes, legs, first, step_fraction)
    first_x, first_y, first_z = _compute_position(params, routes, legs, first.route, first_nm)
    second_nm = _interpolate_flown_nm(params, routes, legs, second, step_fraction)
    second_x, second_y, second_z = _compute_position(params, routes, legs, second.route, second_nm)
    return first_x - second_x, first_y - second_y, first_z - second_z


@jit_inline
def _has_changed_leg(params: Record, routes: np.ndarray, legs: np.ndarray, track: Record) -> bool:
    return bool(
        track.leg > routes[track.route].first_leg
        and _interpolate_flown_nm(params, routes, legs, track, 0.0) < legs[track.leg].from_nm
    )


@jit_inline
def compute_min_squared_norm(start: Vector, end: Vector) -> float:
    """Find how close a line segment comes to the origin.

    Args:
        start: The segment's first end point.
        end: The segment's second end point.

    Returns:
        The minimum squared distance between the segment and the origin.
    """
    x, y, z = start
    dx = end[0] - x
    dy = end[1] - y
    dz = end[2] - z
    fraction = min(max(-(x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + 1e-30), 0.0), 1.0)
    return (x + fraction * dx) ** 2 + (y + fraction * dy) ** 2 + (z + fraction * dz) ** 2


@jit_inline
def compute_closest_approach(
    params: Record, routes: np.ndarray, legs: np.ndarray, first: Record, second: Record
) -> float:
    """Find the closest approach of two aircraft during the last step.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        first: One aircraft's track at the end of the step.
        second: The other aircraft's track at the end of the step.

    Returns:
        The minimum horizontal distance in NM, or infinity if the aircraft are vertically separated.
    """
    if abs(routes[first.route].altitude_ft - routes[second.route].altitude_ft) >= MIN_VERTICAL_SEPARATION_FT:
        return math.inf
    substep_count = 1
    if _has_changed_leg(params, routes, legs, first) or _has_changed_leg(params, routes, legs, second):
        substep_count = _SUBSTEPS_TURNING
    elif first.acceleration_kt_s != 0 or second.acceleration_kt_s != 0:
        substep_count = _SUBSTEPS_ACCELERATING
    min_squared_distance = math.inf
    end_offset = (first.x - second.x, first.y - second.y, first.z - second.z)
    for substep in range(substep_count - 1, -1, -1):
        start_offset = _interpolate_offset(params, routes, legs, first, second, substep / substep_count)
        min_squared_distance = min(min_squared_distance, compute_min_squared_norm(start_offset, end_offset))
        end_offset = start_offset
    return math.sqrt(min_squared_distance)


@jit_inline
def is_at_exit(params: Record, routes: np.ndarray, aircraft: Record) -> bool:
    """Return whether an aircraft is within `exit_radius_nm` of the end of its route.

    Args:
        params: The kernel parameters.
        routes: The route table.
        aircraft: An aircraft record or a track.
    """
    return bool(routes[aircraft.route].length_nm - aircraft.flown_nm <= params.exit_radius_nm)


@jit_inline
def compute_squared_distance(first: Record, second: Record) -> float:
    """Measure the chord between two tracks.

    Args:
        first: One track.
        second: The other track.

    Returns:
        The squared straight-line distance in NM².
    """
    return float((first.x - second.x) ** 2 + (first.y - second.y) ** 2 + (first.z - second.z) ** 2)


@jit_inline
def update_tracks(
    params: Record,
    routes: np.ndarray,
    legs: np.ndarray,
    agent_ids: np.ndarray,
    aircraft: np.ndarray,
    tracks: np.ndarray,
    actions: np.ndarray | None = None,
) -> int:
    """Write a track for each active aircraft of one sub-environment, in slot order.

    Args:
        params: The kernel parameters.
        routes: The route table.
        legs: The leg table.
        agent_ids: The agent in each slot, or -1 for an empty slot, `[slots]`.
        aircraft: The aircraft records, `[slots]`.
        tracks: The output buffer, `[slots]`.
        actions: If not None, the actions `[slots]` with which the aircraft are first moved by one step.

    Returns:
        The number of tracks written.
    """
    track_count = 0
    # This loop is branchless because the processor could not predict which slots are occupied.
    for slot in range(len(agent_ids)):
        tracks[track_count].slot = slot
        track_count += agent_ids[slot] >= 0
    for track_index in range(track_count):
        track = tracks[track_index]
        source = aircraft[track.slot]
        if actions is not None:
            move_aircraft(params, routes, legs, source, actions[track.slot])
        track.route = source.route
        track.flown_nm = source.flown_nm
        track.tas_kt = source.tas_kt
        track.acceleration_kt_s = source.acceleration_kt_s
        update_position(params, routes, legs, track)
    return track_count
