"""Tests on polygons, each an array `[vertices, 2]` without a repeated last vertex, and on points in the plane."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import SimdVector, maximum, minimum
from sepenv.free_flight.tables import NM_PER_DEGREE, Record

_MIN_SQUARED_LENGTH = 1e-12
_TAN_22_5_DEG = math.sqrt(2) - 1
_ARCTAN_COEFFICIENTS = (
    57.29577951303904,
    -19.098593138696504,
    11.459151921831179,
    -8.184923559998829,
    6.361811874414672,
    -5.152351008392847,
    3.9959126977424453,
    -2.1574668888520625,
)
"""The polynomial in x ** 2 that interpolates degrees(atan(x)) / x at Chebyshev nodes, up to `_TAN_22_5_DEG`."""


@jit_inline
def wrap_degrees(angle_deg: float) -> float:
    """Return the equivalent of `angle_deg` from -180 to 180."""
    return float(angle_deg - 360.0 * np.floor(angle_deg * (1 / 360) + 0.5))


@jit_inline
def compute_cos_lat(lat: float) -> float:
    """Return the cosine of a latitude in degrees, within 1e-14. It is several times faster than the library's."""
    x2 = math.radians(lat) ** 2
    x4 = x2 * x2
    low_terms = (1 - x2 * (1 / 2)) + x4 * (1 / 24 - x2 * (1 / 720))
    middle_terms = (1 / 40_320 - x2 * (1 / 3_628_800)) + x4 * (1 / 479_001_600 - x2 * (1 / 87_178_291_200))
    high_terms = 1 / 20_922_789_888_000 - x2 * (1 / 6_402_373_705_728_000)
    return low_terms + x4 * x4 * (middle_terms + x4 * x4 * high_terms)


@jit_inline
def compute_bearing(north: float, east: float) -> float:
    """Return `atan2(east, north)` in degrees, within 1e-9°. It is several times faster than the library's."""
    larger, smaller = max(abs(north), abs(east), 1e-300), min(abs(north), abs(east))
    # This is the tangent of the angle from the middle of the octant, so it is at most 0.414 in size.
    tangent = (smaller - _TAN_22_5_DEG * larger) / (larger + _TAN_22_5_DEG * smaller)
    square = tangent * tangent
    fourth = square * square
    terms = _ARCTAN_COEFFICIENTS
    low_terms = (terms[0] + terms[1] * square) + fourth * (terms[2] + terms[3] * square)
    high_terms = (terms[4] + terms[5] * square) + fourth * (terms[6] + terms[7] * square)
    angle_deg = 22.5 + tangent * (low_terms + fourth * fourth * high_terms)
    angle_deg = 90 - angle_deg if abs(east) > abs(north) else angle_deg
    return math.copysign(180 - angle_deg if north < 0 else angle_deg, east)


@jit_inline
def compute_offset_nm(lat: float, lon: float, other_lat: float, other_lon: float) -> tuple[float, float]:
    """Return the north and east offsets of the other point, from which the competition takes distances and bearings."""
    east_scale = compute_cos_lat((lat + other_lat) / 2)
    return (other_lat - lat) * NM_PER_DEGREE, (other_lon - lon) * NM_PER_DEGREE * east_scale


@jit_inline
def project_point(episode: Record, lat: float, lon: float) -> tuple[float, float]:
    """Return the north and east coordinates of a point in the plane of `episode`."""
    east_nm = (lon - episode.origin_lon) * NM_PER_DEGREE * episode.cos_origin_lat
    return (lat - episode.origin_lat) * NM_PER_DEGREE, east_nm


@jit_inline
def find_nearest_offset(x: float, y: float, delta_x: float, delta_y: float) -> tuple[float, float, float]:
    """Find the point nearest to the origin on the segment from (x, y) to (x + delta_x, y + delta_y).

    Returns:
        Its coordinates, and its fraction of the way along the segment.
    """
    fraction = -(x * delta_x + y * delta_y) / (delta_x * delta_x + delta_y * delta_y + _MIN_SQUARED_LENGTH)
    fraction = min(max(fraction, 0.0), 1.0)
    return x + fraction * delta_x, y + fraction * delta_y, fraction


@jit_inline
def find_nearest_offsets(
    x: SimdVector, y: SimdVector, delta_x: SimdVector, delta_y: SimdVector, max_fraction: SimdVector
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Apply `find_nearest_offset` to vectors of segments, of each of which only the first `max_fraction` counts."""
    fractions = (x * delta_x + y * delta_y) / (-_MIN_SQUARED_LENGTH - delta_x * delta_x - delta_y * delta_y)
    fractions = minimum(maximum(fractions, 0.0), max_fraction)
    return x + fractions * delta_x, y + fractions * delta_y, fractions


@jit_inline
def compute_squared_distances(
    x: SimdVector, y: SimdVector, delta_x: SimdVector, delta_y: SimdVector, max_fraction: float
) -> SimdVector:
    """Return the squared distances from the origin to the points of `find_nearest_offsets`."""
    nearest_x, nearest_y, _ = find_nearest_offsets(x, y, delta_x, delta_y, max_fraction)
    return nearest_x * nearest_x + nearest_y * nearest_y


@jit_kernel
def contains_point(polygon: np.ndarray, x: float, y: float) -> bool:
    """Test whether a point is inside a polygon, by the even-odd rule. An empty polygon contains nothing."""
    is_inside = False
    for index in range(len(polygon)):
        start_x, start_y = polygon[index - 1, 0], polygon[index - 1, 1]
        end_x, end_y = polygon[index, 0], polygon[index, 1]
        if (start_y > y) != (end_y > y) and x < start_x + (end_x - start_x) * (y - start_y) / (end_y - start_y):
            is_inside = not is_inside
    return is_inside


@jit_kernel
def compute_signed_area(polygon: np.ndarray) -> float:
    """Compute a polygon's area, which is positive if its vertices turn from the first axis toward the second."""
    doubled_area = 0.0
    for index in range(len(polygon)):
        doubled_area += polygon[index - 1, 0] * polygon[index, 1] - polygon[index, 0] * polygon[index - 1, 1]
    return doubled_area / 2


@jit_kernel
def compute_boundary_distance(polygon: np.ndarray, x: float, y: float) -> float:
    """Compute the distance from a point to the nearest edge of a polygon."""
    squared_distance = math.inf
    for index in range(len(polygon)):
        start_x, start_y = polygon[index - 1, 0], polygon[index - 1, 1]
        offset_x, offset_y, _ = find_nearest_offset(
            start_x - x, start_y - y, polygon[index, 0] - start_x, polygon[index, 1] - start_y
        )
        squared_distance = min(squared_distance, offset_x * offset_x + offset_y * offset_y)
    return math.sqrt(squared_distance)


@jit_inline
def _compute_side(polygon: np.ndarray, edge: int, vertex: int) -> float:
    """Return a number whose sign is the side of `vertex` from the edge that ends at the vertex `edge`."""
    start_x, start_y = polygon[edge - 1, 0], polygon[edge - 1, 1]
    return float(
        (polygon[edge, 0] - start_x) * (polygon[vertex, 1] - start_y)
        - (polygon[edge, 1] - start_y) * (polygon[vertex, 0] - start_x)
    )


@jit_kernel
def find_crossing_edges(polygon: np.ndarray) -> tuple[int, int]:
    """Find two edges of a polygon that are not adjacent and that cross or touch.

    Returns:
        The indices of the vertices at which they end, or (-1, -1) if there are none.
    """
    for first in range(len(polygon)):
        for second in range(first + 2, len(polygon) - (first == 0)):
            first_sides = _compute_side(polygon, first, second - 1), _compute_side(polygon, first, second)
            second_sides = _compute_side(polygon, second, first - 1), _compute_side(polygon, second, first)
            is_collinear = first_sides[0] == 0 and first_sides[1] == 0
            if not is_collinear and first_sides[0] * first_sides[1] <= 0 and second_sides[0] * second_sides[1] <= 0:
                return first, second
    return -1, -1
