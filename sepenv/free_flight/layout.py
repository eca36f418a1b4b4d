"""The schema of one scenario: its sector, restricted areas and flights."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from cavok.utils.settings import Settings
from sepenv.free_flight.geometry.polygons import compute_signed_area, contains_point, find_crossing_edges
from sepenv.scenario.routes import Waypoint, create_length_validator

MAX_AIRCRAFT = 1000
MAX_AREAS = 60
MAX_VERTICES = 512
MAX_LATITUDE_DEG = 80.0
MAX_EXTENT_DEG = 40.0

_MIN_AREA_DEG2 = 1e-9

type Points = tuple[tuple[float, float], ...]


def _validate_polygon(points: Points) -> Points:
    """Return the vertices without consecutive repeats, after checking that they form a simple polygon."""
    points = tuple(
        point for point, following in zip(points, points[1:] + points[:1], strict=True) if point != following
    )
    if len(points) < 3:
        raise ValueError(f"a polygon needs at least 3 distinct vertices, and this one has {len(points)}.")
    vertices = np.array(points)
    first, second = find_crossing_edges(vertices)
    if first >= 0:
        edges = [f"from {list(points[end - 1])} to {list(points[end])}" for end in (first, second)]
        raise ValueError(f"the polygon crosses itself: the edge {edges[0]} meets the edge {edges[1]}.")
    if abs(compute_signed_area(vertices - vertices[0])) < _MIN_AREA_DEG2:
        raise ValueError("the polygon has no area.")
    return points


Polygon = Annotated[
    tuple[Waypoint, ...], create_length_validator(MAX_VERTICES, "vertices"), AfterValidator(_validate_polygon)
]


class Flight(Settings):
    """One aircraft of a scenario. Points are [latitude, longitude] in degrees."""

    start: Waypoint
    """Its initial position."""
    goal: Waypoint
    """The point within 5 km of which it arrives."""
    heading_deg: float | None = None
    """Its initial heading, clockwise from north. The default is the bearing of its goal."""

    @property
    def initial_heading_deg(self) -> float:
        """The initial heading in effect, from 0 to 360."""
        if self.heading_deg is not None:
            return self.heading_deg % 360
        east_scale = math.cos(math.radians((self.start[0] + self.goal[0]) / 2))
        return math.degrees(math.atan2((self.goal[1] - self.start[1]) * east_scale, self.goal[0] - self.start[0])) % 360


class Layout(Settings):
    """One scenario of a set. A polygon is a list of [latitude, longitude] in degrees, in either direction."""

    sector: Polygon
    """The polygon that aircraft must stay inside. It may be concave."""
    obstacles: Annotated[tuple[Polygon, ...], create_length_validator(MAX_AREAS, "obstacles")] = ()
    """The restricted areas. They may be concave, overlap, and extend beyond the sector."""
    aircraft: Annotated[tuple[Flight, ...], create_length_validator(MAX_AIRCRAFT, "aircraft")] = ()
    """The flights. If there are none, each episode has random flights."""

    @property
    def polygons(self) -> tuple[Points, ...]:
        """The sector, followed by the restricted areas."""
        return (self.sector, *self.obstacles)

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        vertices = np.array([point for polygon in self.polygons for point in polygon])
        if len(vertices) > MAX_VERTICES:
            raise ValueError(f"the polygons have {len(vertices):,} vertices in total, and the limit is {MAX_VERTICES}.")
        if np.abs(vertices[:, 0]).max() > MAX_LATITUDE_DEG:
            raise ValueError(
                f"a vertex is beyond the limit of {MAX_LATITUDE_DEG:g}° of latitude. Points are [latitude, longitude]."
            )
        if (extent_deg := np.ptp(vertices, axis=0).max()) > MAX_EXTENT_DEG:
            raise ValueError(
                f"the polygons span {extent_deg:.0f}°, and the limit is {MAX_EXTENT_DEG:g}°. To cross the "
                "antimeridian, use longitudes above 180."
            )
        sector = vertices[: len(self.sector)]
        for index, flight in enumerate(self.aircraft):
            for name, point in (("start", flight.start), ("goal", flight.goal)):
                if not contains_point(sector, *point):
                    raise ValueError(f"the {name} {list(point)} of aircraft[{index}] is outside the sector.")
        return self
