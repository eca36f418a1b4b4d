"""Random sectors with crossings, bends and merges.

Routes are sampled on a plane, in NM. The gnomonic projection then maps each straight leg to a great circle, so routes
that share a line on the plane also share it on the sphere.
"""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from shapely import LineString, Point
from shapely.ops import substring

from sepenv.geometry.sphere import Waypoints, convert_to_lat_lon

MAX_ROUTE_LENGTH_NM = 320.0
_MIN_ROUTE_LENGTH_NM = 100.0
_MIN_LEG_LENGTH_NM = 5.0
_MIN_ENTRY_CLEARANCE_NM = 18.0
"""If another route is closer to an entry, speed changes alone may not separate an aircraft from its traffic."""
_HEAD_ON_ANGLE_DEG = 150.0
_MIN_HEAD_ON_GAP_NM = 6.0
_MAX_BEND_DEG = 55.0
_EARTH_RADIUS_NM = 3440.0
_MAX_ATTEMPTS = 10_000
_INDEPENDENT, _CROSSING, _MERGING = range(3)


def _compute_direction(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)])


def _sample_independent_route(rng: np.random.Generator) -> np.ndarray:
    """Return the points of a route through the middle of the sector, with up to two bends."""
    leg_count = rng.choice(3, p=(0.5, 0.3, 0.2)) + 1
    headings = rng.uniform(0, 2 * math.pi) + np.cumsum(rng.uniform(-0.8, 0.8, leg_count))
    lengths_nm = rng.uniform(110, 280) * rng.dirichlet(np.full(leg_count, 8))
    legs = [length_nm * _compute_direction(heading) for length_nm, heading in zip(lengths_nm, headings, strict=True)]
    points = np.cumsum([(0, 0), *legs], 0)
    shifted_points: np.ndarray = points - points.mean(0) + rng.normal(0, 35, 2)
    return shifted_points


def _sample_rotated_point(point: np.ndarray, pivot: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate `point` about `pivot`, roughly keeping its distance, so that simultaneous entries arrive together."""
    offset = point - pivot
    angle = math.atan2(offset[1], offset[0]) + rng.choice((-1, 1)) * rng.uniform(0.2, 1.3)
    distance_nm = math.hypot(*offset) + rng.normal(0, rng.choice((1, 25)))
    rotated_point: np.ndarray = pivot + _compute_direction(angle) * distance_nm
    return rotated_point


def _sample_crossing_route(base_route: LineString, rng: np.random.Generator) -> np.ndarray:
    """Return the points of a straight route across `base_route`, often at a shallow angle."""
    pivot = np.array(base_route.interpolate(rng.uniform(0.25, 0.7), normalized=True).coords[0])
    entry = _sample_rotated_point(np.array(base_route.coords[0]), pivot, rng)
    return np.array([entry, pivot + (pivot - entry) * rng.uniform(0.5, 1.3)])


def _sample_merging_route(base_route: LineString, rng: np.random.Generator) -> np.ndarray:
    """Return the points of a route that joins `base_route`, and either ends on it or diverges again."""
    join_fraction = rng.uniform(0.25, 0.5)
    leave_fraction = min(rng.uniform(0.6, 1.15), 1)
    shared_points = np.array(substring(base_route, join_fraction, leave_fraction, normalized=True).coords)
    points = [_sample_rotated_point(np.array(base_route.coords[0]), shared_points[0], rng), *shared_points]
    if leave_fraction < 0.85:
        points.append(_sample_rotated_point(np.array(base_route.coords[-1]), shared_points[-1], rng))
    return np.array(points)


def _sample_route(existing_routes: list[LineString], rng: np.random.Generator) -> LineString:
    kind = rng.choice(3, p=(0.5, 0.2, 0.3)) if existing_routes else _INDEPENDENT
    if kind == _INDEPENDENT:
        return LineString(_sample_independent_route(rng))
    base_route = existing_routes[rng.integers(len(existing_routes))]
    if kind == _CROSSING:
        return LineString(_sample_crossing_route(base_route, rng))
    return LineString(_sample_merging_route(base_route, rng))


def _compute_angle_deg(first_leg: np.ndarray, second_leg: np.ndarray) -> float:
    """Return the absolute angle between the directions of two legs."""
    first_x, first_y = first_leg[1] - first_leg[0]
    second_x, second_y = second_leg[1] - second_leg[0]
    angle = math.atan2(first_x * second_y - first_y * second_x, first_x * second_x + first_y * second_y)
    return abs(math.degrees(angle))


def _split_into_legs(route: LineString) -> list[np.ndarray]:
    return [np.array(leg) for leg in pairwise(route.coords)]


def _is_valid_route(route: LineString, existing_routes: list[LineString]) -> bool:
    legs = _split_into_legs(route)
    return (
        _MIN_ROUTE_LENGTH_NM < route.length < MAX_ROUTE_LENGTH_NM
        and all(math.dist(*leg) > _MIN_LEG_LENGTH_NM for leg in legs)
        and all(_compute_angle_deg(*pair) < _MAX_BEND_DEG for pair in pairwise(legs))
        and all(
            Point(entered_route.coords[0]).distance(passing_route) > _MIN_ENTRY_CLEARANCE_NM
            for other_route in existing_routes
            for entered_route, passing_route in ((route, other_route), (other_route, route))
        )
        and not any(
            _compute_angle_deg(leg, other_leg) > _HEAD_ON_ANGLE_DEG
            and LineString(leg).distance(LineString(other_leg)) < _MIN_HEAD_ON_GAP_NM
            for other_route in existing_routes
            for other_leg in _split_into_legs(other_route)
            for leg in legs
        )
        and (not existing_routes or any(route.distance(other_route) < 1e-6 for other_route in existing_routes))
    )


@lru_cache(maxsize=4096)
def generate_routes(seed: int, min_route_count: int = 2, max_route_count: int = 5) -> tuple[Waypoints, ...]:
    """Generate a sector by rejection sampling.

    Each route intersects another, and none meets another head-on or just after an entry.

    Args:
        seed: The seed, which determines the result.
        min_route_count: The minimum number of routes.
        max_route_count: The maximum number of routes.

    Returns:
        Each route's latitudes and longitudes in degrees.
    """
    rng = np.random.default_rng(seed)
    route_count = rng.integers(min_route_count, max_route_count + 1)
    planar_routes: list[LineString] = []
    for _ in range(_MAX_ATTEMPTS):
        candidate = _sample_route(planar_routes, rng)
        if _is_valid_route(candidate, planar_routes):
            planar_routes.append(candidate)
        if len(planar_routes) == route_count:
            break
    routes = []
    for index in rng.permutation(len(planar_routes)):
        vectors = np.insert(np.array(planar_routes[index].coords), 0, _EARTH_RADIUS_NM, 1)
        routes.append(tuple((lat, lon) for lat, lon in convert_to_lat_lon(vectors).tolist()))
    return tuple(routes)
