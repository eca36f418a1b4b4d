"""The competition's distribution of scenarios.

It is defined in a plane of its own, with x north and y east of an origin, in arcminutes that are taken as NM. Each
polygon and each flight has a random stream of its own, so that an audit can resample one and keep the others.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import sample_uniform
from sepenv.free_flight.geometry.polygons import (
    compute_boundary_distance,
    compute_signed_area,
    contains_point,
    find_crossing_edges,
)
from sepenv.free_flight.tables import SECTOR
from sepenv.geometry.atmosphere import METERS_PER_NM

MAX_SECTOR_VERTICES = 32
MAX_AREA_VERTICES = 8
ORIGIN = (52.0, 4.0)
MIN_SECTOR_AREA_NM2 = 15_000.0

_CIRCLE_AREA_NM2 = 23_000.0
_MAX_AREA_ATTEMPTS = 100
_MIN_FLIGHT_NM = 100_000 / METERS_PER_NM
_MAX_FLIGHT_NM = 170_000 / METERS_PER_NM


class _FlightRule(NamedTuple):
    """The conditions on a start and a goal, which apply for `attempt_count` attempts."""

    attempt_count: int
    avoids_areas: bool
    margin_nm: float
    start_spacing_nm: float
    min_length_nm: float


_FLIGHT_RULES = (
    _FlightRule(1000, True, 10.0, 10.0, _MIN_FLIGHT_NM),
    _FlightRule(5000, False, 5.0, 10.0, _MIN_FLIGHT_NM),
    # The competition's sectors need only the first two rules. This one is for a small or crowded sector.
    _FlightRule(100_000, True, 3.0, 6.0, 10.0),
)

type _Box = tuple[float, float, float, float]
"""The least and greatest x, then the least and greatest y."""


@jit_inline
def _sample_between(rng_state: np.ndarray, low: float, high: float) -> float:
    return low + (high - low) * sample_uniform(rng_state, 0)


@jit_inline
def _sample_point(rng_state: np.ndarray, box: _Box) -> tuple[float, float]:
    return _sample_between(rng_state, box[0], box[1]), _sample_between(rng_state, box[2], box[3])


@jit_inline
def _insert_random_angle(rng_state: np.ndarray, angles: np.ndarray, count: int) -> None:
    """Insert a random angle into the sorted `angles[:count]`."""
    angle = _sample_between(rng_state, 0.0, 2 * math.pi)
    index = count
    while index > 0 and angles[index - 1] > angle:
        angles[index] = angles[index - 1]
        index -= 1
    angles[index] = angle


@jit_inline
def _convert_to_lat_lon(origin: tuple[float, float], x: float, y: float) -> tuple[float, float]:
    return origin[0] + x / 60, origin[1] + y / (60 * math.cos(math.radians(origin[0])))


@jit_inline
def _compute_box(polygon: np.ndarray) -> _Box:
    box = (math.inf, -math.inf, math.inf, -math.inf)
    for index in range(len(polygon)):
        x, y = polygon[index, 0], polygon[index, 1]
        box = (min(box[0], x), max(box[1], x), min(box[2], y), max(box[3], y))
    return box


@jit_inline
def _sample_sector(rng_state: np.ndarray, area_scale: float, angles: np.ndarray, vertices: np.ndarray) -> int:
    """Write the sector to `vertices`, and return its vertex count."""
    radius_nm = math.sqrt(area_scale * _CIRCLE_AREA_NM2 / math.pi)
    count = 0
    while count < 3 or compute_signed_area(vertices[:count]) < area_scale * MIN_SECTOR_AREA_NM2:
        # Fewer than one sector in a million needs more vertices, and starts again.
        count %= MAX_SECTOR_VERTICES
        _insert_random_angle(rng_state, angles, count)
        count += 1
        for index in range(count):
            vertices[index, 0] = radius_nm * math.cos(angles[index])
            vertices[index, 1] = radius_nm * math.sin(angles[index])
    return count


@jit_inline
def _sample_area(rng_state: np.ndarray, sector: np.ndarray, angles: np.ndarray, vertices: np.ndarray) -> int:
    """Write a restricted area to `vertices`, and return its vertex count, or 0 if no attempt fits."""
    box = _compute_box(sector)
    for _ in range(_MAX_AREA_ATTEMPTS):
        mean_radius_nm = math.sqrt(_sample_between(rng_state, 500.0, 1500.0) / math.pi)
        stretch = _sample_between(rng_state, 1.0, 2.5)
        count = int(_sample_between(rng_state, 3.0, MAX_AREA_VERTICES + 1.0))
        center_x, center_y = _sample_point(rng_state, box)
        for index in range(count):
            _insert_random_angle(rng_state, angles, index)
        is_inside = True
        for index in range(count):
            radius_nm = mean_radius_nm * _sample_between(rng_state, 0.6, 1.4)
            vertices[index, 0] = center_x + stretch * radius_nm * math.cos(angles[index])
            vertices[index, 1] = center_y + radius_nm * math.sin(angles[index])
            # The sector is convex, so it contains the area if it contains the vertices.
            is_inside = is_inside and contains_point(sector, vertices[index, 0], vertices[index, 1])
        if is_inside and find_crossing_edges(vertices[:count])[0] < 0:
            return count
    return 0


@jit_inline
def _is_free(vertices: np.ndarray, polygons: np.ndarray, x: float, y: float, margin_nm: float) -> bool:
    """Test whether a point is inside the sector and outside the other polygons, by `margin_nm`."""
    for index in range(len(polygons)):
        polygon = vertices[polygons[index, 0] : polygons[index, 1]]
        if contains_point(polygon, x, y) != (index == SECTOR) or compute_boundary_distance(polygon, x, y) < margin_nm:
            return False
    return True


@jit_inline
def _sample_flight(
    rng_state: np.ndarray, points: np.ndarray, polygons: np.ndarray, earlier_starts: np.ndarray
) -> tuple[float, float, float, float]:
    """Return the x and y of a start and those of its goal, or NaN if no attempt meets a rule."""
    box = _compute_box(points[: polygons[SECTOR, 1]])
    for rule in _FLIGHT_RULES:
        avoided_polygons = polygons[: len(polygons) if rule.avoids_areas else 1]
        for _ in range(rule.attempt_count):
            start_x, start_y = _sample_point(rng_state, box)
            goal_x, goal_y = _sample_point(rng_state, box)
            squared_length = (goal_x - start_x) ** 2 + (goal_y - start_y) ** 2
            is_accepted = rule.min_length_nm**2 <= squared_length <= _MAX_FLIGHT_NM**2
            for index in range(len(earlier_starts) if is_accepted else 0):
                squared_distance = (earlier_starts[index, 0] - start_x) ** 2 + (earlier_starts[index, 1] - start_y) ** 2
                is_accepted &= squared_distance >= rule.start_spacing_nm**2
            for x, y in ((start_x, start_y), (goal_x, goal_y)):
                is_accepted = is_accepted and _is_free(points, avoided_polygons, x, y, rule.margin_nm)
            if is_accepted:
                return start_x, start_y, goal_x, goal_y
    return math.nan, math.nan, math.nan, math.nan


@jit_kernel
def generate_polygons(area_scale: float, rng_states: np.ndarray, vertices: np.ndarray, polygons: np.ndarray) -> None:
    """Generate the sector and the restricted areas of one scenario, around `ORIGIN`.

    Args:
        area_scale: The sector's area as a multiple of the competition's.
        rng_states: uint64 `[polygons]`, which are advanced.
        vertices: One row of `StateArrays.vertices`, with capacity for the largest polygons. Receives the result.
        polygons: One row of `StateArrays.polygons`, which receives the result.
    """
    angles = np.empty(MAX_SECTOR_VERTICES)
    count = _sample_sector(rng_states[SECTOR:], area_scale, angles, vertices)
    polygons[SECTOR, 0], polygons[SECTOR, 1] = 0, count
    for index in range(1, len(polygons)):
        polygons[index, 0] = count
        count += _sample_area(rng_states[index:], vertices[: polygons[SECTOR, 1]], angles, vertices[count:])
        polygons[index, 1] = count
    for index in range(count):
        vertices[index, 0], vertices[index, 1] = _convert_to_lat_lon(ORIGIN, vertices[index, 0], vertices[index, 1])


@jit_kernel
def generate_flights(
    origin: tuple[float, float], rng_states: np.ndarray, vertices: np.ndarray, polygons: np.ndarray, flights: np.ndarray
) -> None:
    """Generate the flights of one scenario.

    Args:
        origin: The latitude and longitude of the plane's origin.
        rng_states: uint64 `[aircraft]`, which are advanced.
        vertices: One row of `StateArrays.vertices`.
        polygons: One row of `StateArrays.polygons`.
        flights: `AIRCRAFT_DTYPE` records `[aircraft]`, which receive their starts, headings and goals. These are NaN
            from the first flight that does not fit.
    """
    points = np.empty_like(vertices)
    for index in range(len(points)):
        points[index, 0] = (vertices[index, 0] - origin[0]) * 60
        points[index, 1] = (vertices[index, 1] - origin[1]) * 60 * math.cos(math.radians(origin[0]))
    starts = np.empty((len(flights), 2))
    start_x = start_y = goal_x = goal_y = 0.0
    for slot, flight in enumerate(flights):
        if not math.isnan(start_x):
            start_x, start_y, goal_x, goal_y = _sample_flight(rng_states[slot:], points, polygons, starts[:slot])
        starts[slot, 0], starts[slot, 1] = start_x, start_y
        flight.lat, flight.lon = _convert_to_lat_lon(origin, start_x, start_y)
        flight.goal_lat, flight.goal_lon = _convert_to_lat_lon(origin, goal_x, goal_y)
        flight.heading_deg = math.degrees(math.atan2(goal_y - start_y, goal_x - start_x)) % 360
