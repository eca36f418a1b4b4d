"""The GeoJSON reader. Each line, or chain of lines with one name, is a route that starts at its first point."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.utils.parsing import read_json
from sepenv.scenario.route_segments import Segment, join_segments
from sepenv.scenario.routes import MAX_TOTAL_WAYPOINTS, parse_route

LINE_TYPES = ("LineString", "MultiLineString")
_GEOMETRY_TYPES = (*LINE_TYPES, "Point", "MultiPoint", "Polygon", "MultiPolygon")
_NO_GEOMETRY = "no geometry"
_WGS84_CODES = ("CRS84", "CRS84H", "4326", "4979")
_NAME_PROPERTIES = (
    *("name", "designator", "ident", "airway", "route", "routename", "airwayname", "routedesignator", "txtdesig"),
    *("routeidentifier", "identifier", "routeid", "airwayid", "ref", "title", "label", "callsign"),
)
"""The properties that can name a route, in order of precedence, in lower case and without separators."""


class Geometry(NamedTuple):
    """One geometry of a file, not yet validated, with the name and the properties of its feature."""

    label: str
    """Identifies the geometry within its file, such as "feature 2 'Q7'"."""
    name: str
    type: Any
    coordinates: Any
    properties: dict[str, Any]


def read_geojson(path: Path) -> dict[str, Any]:
    """Read a sector's routes from a GeoJSON file.

    Args:
        path: The file.

    Returns:
        The fields `routes`, `route_names` and `notes` of a `SectorScenario`.

    Raises:
        CavokError: If the file is not valid GeoJSON in WGS 84, has no lines, or has an invalid route.
    """
    segments: list[Segment] = []
    ignored_labels = []
    heights: set[str] = set()
    for geometry_index, geometry in enumerate(read_geometries(path)):
        location = f"{path}, {geometry.label}"
        check_geometry_type(geometry, path)
        if geometry.type not in LINE_TYPES:
            ignored_labels.append(f"{geometry.label} ({geometry.type})")
            continue
        for points in iterate_lines(geometry, location):
            heights |= {str(point[2]).removesuffix(".0") for point in points if len(point) > 2} - {"0", "None"}
            if len(heights) > 1:
                raise CavokError(
                    f"{location}: points have the heights {' and '.join(sorted(heights)[:2])}, "
                    "but the sector has one flight level."
                )
            # Longitudes -180 and 180 are one meridian.
            waypoints = [[point[1], 180 if point[0] == -180 else point[0]] for point in points]
            group = geometry.name or geometry_index
            segments.append(Segment(parse_route(waypoints, location), geometry.name, group, location))
            if len(segments) > MAX_TOTAL_WAYPOINTS:
                raise CavokError(
                    f"{path} has more than {MAX_TOTAL_WAYPOINTS:,} lines, which is the limit on waypoints."
                )
    if not segments:
        raise CavokError(f"{path} has no LineString, so it has no route.")
    chains = join_segments(segments)
    routes = [parse_route(list(chain.waypoints), chain.location) for chain in chains]
    names = [chain.name for chain in chains]
    notes = []
    if ignored_labels:
        notes.append(f"Only lines are routes, so these are left out: {', '.join(ignored_labels[:20])}.")
    for height in heights:
        notes.append(f"The points' height, {height}, is not read: the setting altitude_ft gives the level.")
    return {"routes": routes, "route_names": names if any(names) else (), "notes": notes}


def check_geometry_type(geometry: Geometry, path: Path) -> None:
    """Raise `FileFormatError` unless `geometry`, from the file `path`, has one of GeoJSON's types."""
    if geometry.type not in (*_GEOMETRY_TYPES, _NO_GEOMETRY):
        error = UnknownNameError("geometry", geometry.type, _GEOMETRY_TYPES)
        raise FileFormatError(f"{path}, {geometry.label}: {error}")


def read_geometries(path: Path) -> list[Geometry]:
    """Return the geometries of the GeoJSON file `path`, or raise `CavokError` if it is not GeoJSON in WGS 84."""
    try:
        return list(_iterate_geometries(read_json(path, parse_int=_parse_integer), "", "", path))
    except RecursionError:
        raise FileFormatError(f"{path} is nested too deeply.") from None


def _parse_integer(text: str) -> int | float:
    """Parse a JSON integer. One too long for `int` or `float` becomes infinite, which validation rejects."""
    return int(text) if len(text) < 300 else float(text)


def _get_name(properties: dict[str, Any]) -> str:
    values = {
        re.sub(r"[\W_]", "", key.lower()): str(value).strip() for key, value in reversed(properties.items()) if value
    }
    return unicodedata.normalize("NFC", next((values[key] for key in _NAME_PROPERTIES if values.get(key)), ""))


def _require_list(value: Any, location: object, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise FileFormatError(f"{location}: {key} must be a list, not {value!r:.60}.")
    return value


def iterate_lines(geometry: Geometry, location: str) -> Iterator[list[list[Any]]]:
    """Yield the points of each line of a LineString or MultiLineString."""
    lines = [geometry.coordinates] if geometry.type == "LineString" else geometry.coordinates
    for line in _require_list(lines, location, "coordinates"):
        points = _require_list(line, location, "coordinates")
        if not all(isinstance(point, list) and len(point) >= 2 for point in points):
            raise FileFormatError(f"{location}: each point must be [longitude, latitude].")
        yield points


def _iterate_geometries(content: Any, label: str, name: str, path: Path) -> Iterator[Geometry]:
    """Yield the geometries nested in `content`. `label` and `name` are those of the enclosing feature."""
    if not isinstance(content, dict) or "type" not in content:
        location = f"{path}, {label}" if label else path
        raise FileFormatError(f'{location}: not GeoJSON, which is an object with a "type".')
    match content.get("crs"):
        case {"properties": {"name": str(crs_name)}} if crs_name.upper().rpartition(":")[2] not in _WGS84_CODES:
            raise CavokError(f"{path} is in the reference system {crs_name}. Save it as WGS 84 (EPSG:4326).")
    if content["type"] == "FeatureCollection":
        for number, feature in enumerate(_require_list(content.get("features"), path, "features"), 1):
            yield from _iterate_geometries(feature, f"feature {number}", name, path)
    elif content["type"] == "GeometryCollection":
        for geometry in _require_list(content.get("geometries"), path, "geometries"):
            yield from _iterate_geometries(geometry, label, name, path)
    elif content["type"] == "Feature":
        properties = content["properties"] if isinstance(content.get("properties"), dict) else {}
        name = _get_name(properties)
        label = label or "the feature"
        if name:
            label = f"{label} {name!r}"
        geometries = _iterate_geometries(content.get("geometry") or {"type": _NO_GEOMETRY}, label, name, path)
        yield from (geometry._replace(properties=properties) for geometry in geometries)
    else:
        yield Geometry(label or "the geometry", name, content["type"], content.get("coordinates"), {})
