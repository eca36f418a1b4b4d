"""The competition's observation of 124 numbers. Angles are the heading minus a bearing, and empty rows are zero."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.free_flight.dynamics.observation import insert_sorted
from sepenv.free_flight.geometry.polygons import compute_offset_nm
from sepenv.free_flight.tables import SECTOR, Record, StateArrays
from sepenv.geometry.atmosphere import METERS_PER_NM

INTRUDER_COUNT = 9
AREA_COUNT = 5
BOUNDARY_POINT_COUNT = 12
POINT_SCALE_NM = 170_000 / METERS_PER_NM
POSITION_SCALE_NM = 1_000_000 / METERS_PER_NM
DISTANCE_SCALE_NM = 250.0
RADIUS_SCALE_NM = 17.84
REFERENCE_SPEED_M_S = 150.0
SPEED_SCALE_M_S = 20.0

_INTRUDER_SIZE = 7
_AREA_SIZE = 4
_POINT_SIZE = 3
_FIRST_INTRUDER_COLUMN = 4
_FIRST_AREA_COLUMN = _FIRST_INTRUDER_COLUMN + INTRUDER_COUNT * _INTRUDER_SIZE
_FIRST_BOUNDARY_COLUMN = _FIRST_AREA_COLUMN + AREA_COUNT * _AREA_SIZE


@jit_inline
def _rotate(aircraft: Record, north: float, east: float) -> tuple[float, float]:
    """Return the components of a vector ahead of the aircraft and to its right."""
    heading = math.radians(aircraft.heading_deg)
    return north * math.cos(heading) + east * math.sin(heading), east * math.cos(heading) - north * math.sin(heading)


@jit_inline
def _locate_point(aircraft: Record, lat: float, lon: float) -> tuple[float, float, float]:
    """Return a point's scaled distance, and the cosine and sine of its angle."""
    north_nm, east_nm = compute_offset_nm(aircraft.lat, aircraft.lon, lat, lon)
    angle = math.radians(aircraft.heading_deg) - math.atan2(east_nm, north_nm)
    return math.hypot(north_nm, east_nm) / POINT_SCALE_NM, math.cos(angle), math.sin(angle)


@jit_inline
def _write_intruder(ownship: Record, intruder: Record, row: np.ndarray) -> None:
    north_nm, east_nm = compute_offset_nm(ownship.lat, ownship.lon, intruder.lat, intruder.lon)
    row[0], row[1] = _rotate(ownship, north_nm / POSITION_SCALE_NM, east_nm / POSITION_SCALE_NM)
    relative_heading = math.radians(intruder.heading_deg - ownship.heading_deg)
    ahead = (intruder.tas_m_s * math.cos(relative_heading) - ownship.tas_m_s) / REFERENCE_SPEED_M_S
    right = intruder.tas_m_s * math.sin(relative_heading) / REFERENCE_SPEED_M_S
    row[2], row[3] = ahead, right
    row[4], row[5] = math.cos(math.atan2(right, ahead)), math.sin(math.atan2(right, ahead))
    row[6] = math.hypot(north_nm, east_nm) / DISTANCE_SCALE_NM


@jit_inline
def _compute_bounding_circle(area: np.ndarray) -> tuple[float, float, float]:
    """Return the latitude and longitude of the mean of the vertices, and the distance in NM to the farthest."""
    lat = lon = radius_nm = 0.0
    for index in range(len(area)):
        lat += area[index, 0] / len(area)
        lon += area[index, 1] / len(area)
    for index in range(len(area)):
        north_nm, east_nm = compute_offset_nm(lat, lon, area[index, 0], area[index, 1])
        radius_nm = max(radius_nm, math.hypot(north_nm, east_nm))
    return lat, lon, radius_nm


@jit_inline
def _space_boundary_points(sector: np.ndarray, points: np.ndarray) -> None:
    """Write points that are evenly spaced along the perimeter in degrees, from the first vertex."""
    perimeter = 0.0
    for index in range(len(sector)):
        perimeter += math.hypot(sector[index, 0] - sector[index - 1, 0], sector[index, 1] - sector[index - 1, 1])
    count = 0
    walked = 0.0
    for index in range(len(sector)):
        start, end = sector[index], sector[(index + 1) % len(sector)]
        length = math.hypot(end[0] - start[0], end[1] - start[1])
        while count < len(points) and count * perimeter / len(points) < walked + length:
            fraction = (count * perimeter / len(points) - walked) / length
            for axis in range(2):
                points[count, axis] = start[axis] + fraction * (end[axis] - start[axis])
            count += 1
        walked += length


@jit_kernel
def write_competition_observations(
    env_indices: np.ndarray, mask: np.ndarray, state: StateArrays, observations: np.ndarray, intruder_slots: np.ndarray
) -> None:
    """Write the competition's observations.

    Args:
        env_indices: The sub-environments.
        mask: bool `[envs, slots]`: the active aircraft whose observations to compute. The other rows become zero.
        state: The state.
        observations: float32 `[envs, slots, 124]`, which receives the result.
        intruder_slots: `[envs, slots, INTRUDER_COUNT]`, which receives the slot in each intruder row, or -1.
    """
    keys = np.empty(INTRUDER_COUNT)
    nearest = np.empty(INTRUDER_COUNT, np.int64)
    circles = np.empty((state.polygons.shape[1], 3))
    boundary = np.zeros((BOUNDARY_POINT_COUNT, 2))
    for env_index in env_indices:
        aircraft = state.aircraft[env_index]
        vertices = state.vertices[env_index]
        polygons = state.polygons[env_index]
        _space_boundary_points(vertices[: polygons[SECTOR, 1]], boundary)
        area_count = 0
        for index in range(1, len(polygons)):
            if polygons[index, 1] > polygons[index, 0]:
                circle = circles[area_count]
                area = vertices[polygons[index, 0] : polygons[index, 1]]
                circle[0], circle[1], circle[2] = _compute_bounding_circle(area)
                area_count += 1
        for slot, ownship in enumerate(aircraft):
            row = observations[env_index, slot]
            row[:] = 0
            intruder_slots[env_index, slot] = -1
            if not mask[env_index, slot]:
                continue
            row[2], row[0], row[1] = _locate_point(ownship, ownship.goal_lat, ownship.goal_lon)
            row[3] = (ownship.tas_m_s - REFERENCE_SPEED_M_S) / SPEED_SCALE_M_S
            count = 0
            for other, intruder in enumerate(aircraft):
                if other != slot and state.agent_ids[env_index, other] >= 0:
                    north_nm, east_nm = compute_offset_nm(ownship.lat, ownship.lon, intruder.lat, intruder.lon)
                    count = insert_sorted(keys, nearest, count, north_nm**2 + east_nm**2, other)
            for rank in range(count):
                intruder_slots[env_index, slot, rank] = nearest[rank]
                _write_intruder(ownship, aircraft[nearest[rank]], row[_FIRST_INTRUDER_COLUMN + rank * _INTRUDER_SIZE :])
            count = 0
            for index in range(area_count):
                distance = _locate_point(ownship, circles[index, 0], circles[index, 1])[0]
                count = insert_sorted(keys[:AREA_COUNT], nearest, count, distance, index)
            for rank in range(count):
                circle = circles[nearest[rank]]
                columns = row[_FIRST_AREA_COLUMN + rank * _AREA_SIZE :]
                columns[0], columns[1], columns[2] = _locate_point(ownship, circle[0], circle[1])
                columns[3] = circle[2] / RADIUS_SCALE_NM
            for index in range(BOUNDARY_POINT_COUNT):
                columns = row[_FIRST_BOUNDARY_COLUMN + index * _POINT_SIZE :]
                columns[0], columns[1], columns[2] = _locate_point(ownship, boundary[index, 0], boundary[index, 1])
            row[-1] = not ownship.is_outside
