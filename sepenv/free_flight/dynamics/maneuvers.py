"""Predictions by the flight model of a *maneuver*: a turn through any angle, with one step's speed command."""

import math

import numpy as np

from cavok.jit.decorators import jit_kernel
from sepenv.free_flight.dynamics.motion import MAX_HEADING_CHANGE_DEG, fly_track, move_aircraft
from sepenv.free_flight.dynamics.scoring import find_arrival_second
from sepenv.free_flight.geometry.polygons import (
    compute_boundary_distance,
    compute_offset_nm,
    contains_point,
    wrap_degrees,
)
from sepenv.free_flight.tables import LAT, LON, STEP_S


@jit_kernel
def fly_maneuver(aircraft: np.ndarray, slot: int, turn_deg: float, speed_command: float, step_count: int) -> np.ndarray:
    """Predict the positions of an aircraft that flies a maneuver, and then holds its heading and speed.

    Args:
        aircraft: The records of one sub-environment, which are not changed.
        slot: The aircraft.
        turn_deg: The clockwise turn, from -180 to 180.
        speed_command: The speed command of the first step.
        step_count: The maximum number of steps. The prediction ends earlier if the aircraft arrives.

    Returns:
        The latitude and longitude now and after each second, `[samples, 2]`.
    """
    flight = aircraft[slot : slot + 1].copy()[0]
    target_deg = flight.heading_deg + turn_deg
    track = np.empty((STEP_S + 1, 4))
    positions = np.empty((step_count * STEP_S + 1, 2))
    for step in range(step_count):
        heading_command = wrap_degrees(target_deg - flight.heading_deg) / MAX_HEADING_CHANGE_DEG
        fly_track(flight, heading_command, 0.0 if step else speed_command, track)
        for second in range(STEP_S + 1):
            positions[step * STEP_S + second, LAT] = track[second, LAT]
            positions[step * STEP_S + second, LON] = track[second, LON]
        arrival_second = find_arrival_second(flight, track)
        if arrival_second:
            return positions[: step * STEP_S + arrival_second + 1]
        move_aircraft(flight, track)
    return positions


@jit_kernel
def find_aircraft_approach(positions: np.ndarray, other_positions: np.ndarray) -> tuple[float, int]:
    """Return the least distance in NM between two results of `fly_maneuver`, and its second."""
    closest = math.inf, 0
    for second in range(min(len(positions), len(other_positions))):
        position, other = positions[second], other_positions[second]
        north_nm, east_nm = compute_offset_nm(position[LAT], position[LON], other[LAT], other[LON])
        if math.hypot(north_nm, east_nm) < closest[0]:
            closest = math.hypot(north_nm, east_nm), second
    return closest


@jit_kernel
def find_area_approach(positions: np.ndarray, area: np.ndarray) -> tuple[float, int]:
    """Return the least distance in NM from a result of `fly_maneuver` to a polygon (0 inside it), and its second."""
    closest = math.inf, 0
    offsets_nm = np.empty_like(area)
    for second in range(len(positions)):
        lat, lon = positions[second, LAT], positions[second, LON]
        if contains_point(area, lat, lon):
            return 0.0, second
        for index in range(len(area)):
            offsets_nm[index, 0], offsets_nm[index, 1] = compute_offset_nm(lat, lon, area[index, LAT], area[index, LON])
        distance_nm = compute_boundary_distance(offsets_nm, 0.0, 0.0)
        if distance_nm < closest[0]:
            closest = distance_nm, second
    return closest
