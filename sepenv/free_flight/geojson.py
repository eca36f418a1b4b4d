"""The GeoJSON reader. One polygon is the sector, the others are restricted areas, and each line is a flight."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError, FileFormatError
from cavok.utils.settings import Settings
from sepenv.free_flight.geometry.polygons import compute_signed_area, contains_point
from sepenv.free_flight.layout import MAX_AIRCRAFT, MAX_AREAS, Flight, Layout, Points, Polygon
from sepenv.scenario.geojson import LINE_TYPES, Geometry, check_geometry_type, iterate_lines, read_geometries

_POLYGON_TYPES = ("Polygon", "MultiPolygon")
_ROLE_PROPERTIES = ("role", "type", "kind", "class", "category", "name")
"""The properties that can give a feature's role, in order of precedence."""
_SECTOR, _AREA, _FLIGHT = "sector", "restricted", "flight"
_ROLES_BY_VALUE = {
    "sector": _SECTOR,
    **dict.fromkeys(("restricted", "prohibited", "danger", "obstacle"), _AREA),
    **dict.fromkeys(("flight", "aircraft"), _FLIGHT),
}
_MAX_LISTED_LABELS = 20
_INSET_FRACTION = 1e-3


class _Ring(NamedTuple):
    """The outline of a polygon, or of one of its holes."""

    label: str
    role: str | None
    points: Points
    holes: tuple[_Ring, ...] = ()


class _PolygonModel(Settings):
    coordinates: Polygon


def describes_free_flight(path: Path) -> bool:
    """Test whether a GeoJSON file is for free flight, and not a sector's routes with some polygons beside them.

    Args:
        path: The file.

    Returns:
        Whether it has a polygon, and either no line or a line whose role is `flight`.

    Raises:
        CavokError: If the file is not valid GeoJSON.
    """
    geometries = read_geometries(path)
    line_roles = [_get_role(geometry) for geometry in geometries if geometry.type in LINE_TYPES]
    has_polygon = any(geometry.type in _POLYGON_TYPES for geometry in geometries)
    return has_polygon and (not line_roles or _FLIGHT in line_roles)


def read_geojson(path: Path) -> dict[str, Any]:
    """Read one scenario from a GeoJSON file.

    Args:
        path: The file.

    Returns:
        The fields `scenarios` and `description` of a `FreeFlightScenario`.

    Raises:
        CavokError: If the file is not valid GeoJSON in WGS 84, has no sector or several, or has an invalid polygon
            or flight.
    """
    geometries = read_geometries(path)
    for geometry in geometries:
        check_geometry_type(geometry, path)
    polygons = [geometry for geometry in geometries if geometry.type in _POLYGON_TYPES]
    lines = [geometry for geometry in geometries if geometry.type in LINE_TYPES]
    ring_tables = [(geometry, _list_ring_tables(geometry, f"{path}, {geometry.label}")) for geometry in polygons]
    ring_count = sum(len(rings) for _, tables in ring_tables for rings in tables)
    if ring_count > MAX_AREAS + 1:
        raise CavokError(f"{path} has {ring_count - 1:,} restricted areas, and the limit is {MAX_AREAS}.")
    longitudes = [point[0] for _, tables in ring_tables for rings in tables for point in rings[0]]
    parser = _Parser(path, crosses_antimeridian=bool(longitudes) and max(longitudes) - min(longitudes) > 180)
    rings = [parser.parse_polygon(geometry, table) for geometry, tables in ring_tables for table in tables]
    sector = _select_sector(rings, path)
    areas = [*sector.holes, *(ring for ring in rings if ring is not sector)]
    flights = parser.parse_flights(lines, sector)
    fields = {"sector": sector.points, "obstacles": [area.points for area in areas], "aircraft": flights}
    sentences = [f"The sector is {sector.label}."]
    labels_by_note = {
        "The holes of these restricted areas are restricted too": [area.label for area in areas if area.holes],
        "Only the first and last points of these flights are read": parser.shortened_labels,
        "These are neither polygons nor lines, and are left out": [
            geometry.label for geometry in geometries if geometry.type not in (*_POLYGON_TYPES, *LINE_TYPES)
        ],
    }
    for note, labels in labels_by_note.items():
        if labels:
            sentences.append(f"{note}: {', '.join(labels[:_MAX_LISTED_LABELS])}.")
    return {"scenarios": [Layout.parse(fields, path)], "description": " ".join(sentences)}


class _Parser:
    """Converts positions `[longitude, latitude, ...]` to validated polygons and flights."""

    def __init__(self, path: Path, crosses_antimeridian: bool) -> None:
        self._path = path
        self._crosses_antimeridian = crosses_antimeridian
        self.shortened_labels: list[str] = []

    def parse_polygon(self, geometry: Geometry, rings: list[list[list[float]]]) -> _Ring:
        outline, *holes = (
            _PolygonModel.parse(
                {"coordinates": [self._convert_position(position) for position in ring]},
                f"{self._path}, {geometry.label}, read as [latitude, longitude]",
            ).coordinates
            for ring in rings
        )
        hole_rings = tuple(_Ring(f"a hole of {geometry.label}", _AREA, hole) for hole in holes)
        return _Ring(geometry.label, _get_role(geometry), outline, hole_rings)

    def parse_flights(self, lines: list[Geometry], sector: _Ring) -> list[Flight]:
        sector_vertices = np.array(sector.points)
        flights = []
        for geometry in lines:
            location = f"{self._path}, {geometry.label}"
            for positions in iterate_lines(geometry, location):
                _check_positions(positions, location)
                if len(positions) < 2:
                    raise FileFormatError(f"{location}: a flight needs two points, its start and its goal.")
                if len(positions) > 2:
                    self.shortened_labels.append(geometry.label)
                ends = {"start": positions[0], "goal": positions[-1]}
                fields: dict[str, Any] = {name: self._convert_position(position) for name, position in ends.items()}
                flight = Flight.parse(fields | {"heading_deg": _get_property(geometry, "heading_deg")}, location)
                for name, position in ends.items():
                    if not contains_point(sector_vertices, *getattr(flight, name)):
                        raise CavokError(f"{location}: its {name} {position} is outside the sector, {sector.label}.")
                flights.append(flight)
                if len(flights) > MAX_AIRCRAFT:
                    raise CavokError(f"{self._path} has more than {MAX_AIRCRAFT:,} flights, which is the limit.")
        return flights

    def _convert_position(self, position: list[float]) -> tuple[float, float]:
        longitude, latitude, *_ = position
        return latitude, longitude + 360 if self._crosses_antimeridian and longitude < 0 else longitude


def _list_ring_tables(geometry: Geometry, location: str) -> list[list[list[list[float]]]]:
    """List the polygons of a Polygon or MultiPolygon. Each is a list of rings: its outline, and then its holes."""
    polygons = [geometry.coordinates] if geometry.type == "Polygon" else geometry.coordinates
    if not isinstance(polygons, list):
        raise FileFormatError(f"{location}: coordinates must be a list, not {polygons!r:.60}.")
    # The rings of a polygon have the structure of a MultiLineString.
    tables = [list(iterate_lines(geometry._replace(coordinates=rings), location)) for rings in polygons]
    for rings in tables:
        for ring in rings:
            _check_positions(ring, location)
    return [rings for rings in tables if rings]


def _check_positions(positions: list[list[Any]], location: str) -> None:
    for position in positions:
        longitude, latitude, *_ = position
        are_numbers = type(longitude) in (int, float) and type(latitude) in (int, float)
        if not (are_numbers and abs(longitude) <= 360 and abs(latitude) <= 90):
            raise FileFormatError(f"{location}: {position!r:.60} is not [longitude, latitude] in degrees.")


def _get_property(geometry: Geometry, name: str) -> Any:
    """Return the value of a property, whatever the case of its key, or None if it is absent or empty."""
    values = (value for key, value in geometry.properties.items() if key.strip().lower() == name)
    return next((value for value in values if value not in (None, "")), None)


def _get_role(geometry: Geometry) -> str | None:
    values = (str(_get_property(geometry, name)).strip().lower() for name in _ROLE_PROPERTIES)
    roles = (_ROLES_BY_VALUE.get(re.sub(r"[\W_]*area$", "", value)) for value in values)
    return next(filter(None, roles), None)


def _select_sector(rings: list[_Ring], path: Path) -> _Ring:
    """Return the polygon whose role is `sector`, or else the largest without a role, if it overlaps the others."""
    hint = 'Give exactly one polygon the property "role": "sector".'
    marked_rings = [ring for ring in rings if ring.role == _SECTOR]
    if len(marked_rings) > 1:
        labels = " and ".join(dict.fromkeys(ring.label for ring in marked_rings[:2]))
        raise CavokError(f"{path} has {len(marked_rings)} polygons that are sectors, in {labels}. {hint}")
    if marked_rings:
        return marked_rings[0]
    candidates = [ring for ring in rings if ring.role != _AREA]
    if not candidates:
        raise CavokError(f"{path} has no polygon that can be the sector. {hint}")
    sector = max(candidates, key=lambda ring: abs(compute_signed_area(np.array(ring.points))))
    for ring in candidates:
        if ring is not sector and not _has_vertex_inside(ring, sector):
            raise CavokError(f"{path}: either {sector.label} or {ring.label} could be the sector. {hint}")
    return sector


def _has_vertex_inside(ring: _Ring, other: _Ring) -> bool:
    """Test the vertices after moving them slightly inward, so that a shared border does not count."""
    vertices = np.array(ring.points)
    vertices += _INSET_FRACTION * (vertices.mean(0) - vertices)
    other_vertices = np.array(other.points)
    return any(contains_point(other_vertices, *vertex) for vertex in vertices)
