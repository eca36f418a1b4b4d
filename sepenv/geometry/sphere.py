"""Coordinates and great-circle legs on a sphere."""

from collections.abc import Sequence

import numpy as np

type Waypoints = tuple[tuple[float, float], ...]

MAX_LEG_DEGREES = 30.0
"""Up to this arc, the kernel's series for sine and cosine have an error below one millimeter."""

LEG_DTYPE = np.dtype(
    [
        ("from_nm", "f8"),
        ("to_nm", "f8"),
        ("start", "f8", 3),
        ("tangent", "f8", 3),
        ("tailwind_kt", "f8"),
        ("crosswind_kt", "f8"),
    ],
    align=True,
)
"""A great-circle arc: its interval along its route, the unit vectors of its start and initial direction, its wind."""


def convert_to_unit_vectors(lat_lon: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """Convert geographic coordinates to vectors from the center of the earth.

    Args:
        lat_lon: Latitudes and longitudes in degrees, `[n, 2]`.

    Returns:
        Unit vectors, `[n, 3]`.
    """
    lat, lon = np.radians(lat_lon).T
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def convert_to_lat_lon(vectors: np.ndarray) -> np.ndarray:
    """Convert vectors from the center of the earth to geographic coordinates.

    Args:
        vectors: Vectors of any length, `[n, 3]`.

    Returns:
        Latitudes and longitudes in degrees, `[n, 2]`.
    """
    x, y, z = vectors.T
    return np.degrees(np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], -1))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    product: np.ndarray = (first * second).sum(-1)
    return product


def compute_arc_angles(points: np.ndarray) -> np.ndarray:
    """Measure the arcs between consecutive points.

    Args:
        points: Unit vectors, `[n, 3]`.

    Returns:
        The angles in radians, `[n - 1]`.
    """
    sines = np.linalg.norm(np.cross(points[:-1], points[1:]), axis=1)
    angles: np.ndarray = np.arctan2(sines, _dot(points[:-1], points[1:]))
    return angles


def build_legs(waypoints: Waypoints, radius_nm: float) -> np.ndarray:
    """Build the legs of a route.

    Args:
        waypoints: The route's latitudes and longitudes in degrees.
        radius_nm: The radius of the earth.

    Returns:
        `LEG_DTYPE` records, `[waypoints - 1]`.
    """
    points = convert_to_unit_vectors(waypoints)
    legs = np.zeros(len(points) - 1, LEG_DTYPE)
    legs["to_nm"] = np.cumsum(compute_arc_angles(points)) * radius_nm
    legs["from_nm"][1:] = legs["to_nm"][:-1]
    legs["start"] = points[:-1]
    tangents = np.cross(np.cross(points[:-1], points[1:]), points[:-1])
    legs["tangent"] = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
    return legs


def _compute_leg_points(legs: np.ndarray, along_nm: np.ndarray, radius_nm: float) -> np.ndarray:
    angles = ((along_nm - legs["from_nm"]) / radius_nm)[..., None]
    points: np.ndarray = legs["start"] * np.cos(angles) + legs["tangent"] * np.sin(angles)
    return points


def locate_on_legs(legs: np.ndarray, along_nm: np.ndarray, radius_nm: float) -> tuple[np.ndarray, np.ndarray]:
    """Find a point on each leg, and the leg's direction there.

    Args:
        legs: `LEG_DTYPE` records, `[n]`.
        along_nm: The distance of each point along its route, `[n]`.
        radius_nm: The radius of the earth.

    Returns:
        The points `[n, 3]` and the directions `[n, 3]`, as unit vectors.
    """
    points = _compute_leg_points(legs, along_nm, radius_nm)
    return points, np.cross(np.cross(legs["start"], legs["tangent"]), points)


def compute_tracks_deg(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Convert directions to true tracks.

    Args:
        points: Unit vectors, `[n, 3]`.
        directions: A vector of any length at each point, `[n, 3]`. Its vertical component is ignored.

    Returns:
        Degrees clockwise from north, from 0 to 360, `[n]`.
    """
    east = np.column_stack([-points[:, 1], points[:, 0], np.zeros(len(points))])
    north = np.cross(points, east)
    tracks_deg: np.ndarray = np.degrees(np.arctan2(_dot(directions, east), _dot(directions, north))) % 360
    return tracks_deg


def _project_onto_legs(legs: np.ndarray, points: np.ndarray, radius_nm: float) -> np.ndarray:
    """Return the distance along the route at which each leg is nearest to its point."""
    angles = np.arctan2(_dot(points, legs["tangent"]), _dot(points, legs["start"]))
    along_nm: np.ndarray = np.clip(legs["from_nm"] + radius_nm * angles, legs["from_nm"], legs["to_nm"])
    return along_nm


def find_nearest_points(legs: np.ndarray, points: np.ndarray, radius_nm: float) -> tuple[np.ndarray, np.ndarray]:
    """Find where each leg is nearest to a point.

    Args:
        legs: `LEG_DTYPE` records, `[n]`.
        points: Unit vectors, `[n, 3]`, or `[3]` for the same point for all legs.
        radius_nm: The radius of the earth.

    Returns:
        The distances along the route `[n]`, and the gaps between the legs and the points `[n]`, in NM.
    """
    along_nm = _project_onto_legs(legs, points, radius_nm)
    return along_nm, radius_nm * np.linalg.norm(_compute_leg_points(legs, along_nm, radius_nm) - points, axis=-1)


def compute_approach_candidates(first_legs: np.ndarray, second_legs: np.ndarray, radius_nm: float) -> np.ndarray:
    """List the points at which each pair of legs can be nearest to each other.

    These are the four end points, followed by the intersection of the two great circles.

    Args:
        first_legs: `LEG_DTYPE` records, `[n]`.
        second_legs: `LEG_DTYPE` records, `[m]`.
        radius_nm: The radius of the earth.

    Returns:
        `[n * m, 5, 3]`: the distance along the first route, the distance along the second, and the gap, in NM.
    """
    first, second = (grid.ravel() for grid in np.meshgrid(first_legs, second_legs, indexing="ij"))
    candidates = []
    for end in ("from_nm", "to_nm"):
        along_nm, gaps_nm = find_nearest_points(second, _compute_leg_points(first, first[end], radius_nm), radius_nm)
        candidates.append((first[end], along_nm, gaps_nm))
        along_nm, gaps_nm = find_nearest_points(first, _compute_leg_points(second, second[end], radius_nm), radius_nm)
        candidates.append((along_nm, second[end], gaps_nm))
    intersections = np.cross(np.cross(first["start"], first["tangent"]), np.cross(second["start"], second["tangent"]))
    intersections *= np.sign(_dot(intersections, first["start"]))[:, None]
    first_nm = _project_onto_legs(first, intersections, radius_nm)
    along_nm, gaps_nm = find_nearest_points(second, _compute_leg_points(first, first_nm, radius_nm), radius_nm)
    candidates.append((first_nm, along_nm, gaps_nm))
    return np.array(candidates).transpose(2, 0, 1)
