"""The schema of a sector's scenario: routes and an optional timetable, or the parameters of random routes."""

import os
from collections.abc import Mapping, Sequence
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Self
from warnings import warn

from pydantic import Field, PositiveFloat, field_validator, model_validator

from cavok.env.settings import Scenario
from cavok.errors import UnknownNameError
from cavok.utils.parsing import resolve_path_or_builtin
from cavok.utils.settings import Settings
from sepenv.geometry.atmosphere import Altitude
from sepenv.geometry.wind import MAX_WIND_REPORTS, WindReport
from sepenv.scenario.geojson import read_geojson
from sepenv.scenario.routes import MAX_TOTAL_WAYPOINTS, Route, create_length_validator
from sepenv.scenario.scn.reader import read_scn

MAX_AIRCRAFT = 100_000
MAX_ROUTES = 200
_READERS_BY_SUFFIX = {".geojson": read_geojson, ".json": read_geojson, ".scn": read_scn}
_SUFFIX_MATCH_SCORE = 1000
"""Above any number of matching keys, and below the score of an environment that recognizes the file's content."""


class Arrival(Settings):
    """The entry of one aircraft of a timetable."""

    route: int = Field(ge=0)
    """The index of its route. A file may give the route's name instead."""
    time_s: float = Field(ge=0, le=1e10)
    """The time of its entry, from the start of the episode."""
    cas_kt: float | None = None
    """Its calibrated airspeed at entry. The default is the setting `entry_cas_kt`."""
    name: str = ""
    """Its name in error messages and diagnostics."""


class RandomLayout(Settings):
    """The range of the number of routes in a random sector."""

    least_routes: int = Field(default=2, ge=1, le=8)
    most_routes: int = Field(default=5, ge=1, le=8)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.least_routes > self.most_routes:
            raise ValueError(f"least_routes ({self.least_routes}) is above most_routes ({self.most_routes}).")
        return self


class SectorScenario(Scenario):
    """The routes and the traffic of a sector. Exactly one of `routes` and `random` must be set."""

    builtin_directory = Path(__file__).parent.parent / "scenarios"

    routes: Annotated[tuple[Route, ...], create_length_validator(MAX_ROUTES, "routes")] = ()
    """Each route is a list of (latitude, longitude) in degrees, joined by great circles."""
    route_names: tuple[str, ...] = ()
    """A label for each route. The default labels are R0, R1 and so on."""
    random: RandomLayout | None = None
    """If set, each sub-environment samples new routes at every `reset`."""
    altitude_ft: Altitude | None = None
    """If set, the setting `altitude_ft` cannot have another value."""
    route_altitudes_ft: tuple[Altitude, ...] = Field(default=(), exclude_if=not_)
    """The altitude of each route, in place of `altitude_ft`. Routes 1,000 ft or more apart are separated."""
    cas_range_kt: tuple[PositiveFloat, PositiveFloat] | None = Field(default=None, exclude_if=not_)
    """The lowest and highest calibrated airspeed that must be possible. The speed limits widen to include them."""
    wind: Annotated[tuple[WindReport, ...], create_length_validator(MAX_WIND_REPORTS, "wind reports")] = Field(
        default=(), exclude_if=not_
    )
    """The reports of a steady wind. Aircraft correct their headings for it, so it changes their ground speeds."""
    arrivals: Annotated[tuple[Arrival, ...], create_length_validator(MAX_AIRCRAFT, "arrivals")] = ()
    """If set, every episode has this traffic."""
    notes: tuple[str, ...] = ()
    """Descriptions of the content of the source file that was ignored. Comparisons ignore them."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SectorScenario) and self._get_content() == other._get_content()

    def __hash__(self) -> int:
        return hash(self._get_content())

    def _get_content(self) -> tuple[Any, ...]:
        return tuple(value for name, value in self if name != "notes")

    @classmethod
    def score_file_match(cls, path: Path) -> float:
        return _SUFFIX_MATCH_SCORE if path.suffix.lower() in _READERS_BY_SUFFIX else super().score_file_match(path)

    @classmethod
    def find(cls, source: Any) -> Any:
        """Load a scenario by name or path, including GeoJSON and BlueSky `.scn` files.

        Args:
            source: A built-in name or a path. Any other value is returned unchanged, for validation.

        Returns:
            The scenario. A warning is issued for each of the notes of a GeoJSON or `.scn` file.

        Raises:
            CavokError: If the name is unknown or the file is invalid.
        """
        path = resolve_path_or_builtin(source, {}) if isinstance(source, str | os.PathLike) else None
        if path is None or path.suffix.lower() not in _READERS_BY_SUFFIX:
            return super().find(source)
        read_file = _READERS_BY_SUFFIX[path.suffix.lower()]
        scenario = cls.parse({"name": path.stem} | read_file(path), path)
        for note in scenario.notes:
            warn(f"{path}: {note}", stacklevel=1)
        return scenario

    @field_validator("wind", mode="before")
    @classmethod
    def _wrap_single_report(cls, wind: Any) -> Any:
        return [wind] if isinstance(wind, Mapping) else wind

    @model_validator(mode="before")
    @classmethod
    def _resolve_route_names(cls, values: Any) -> Any:
        """Accept `routes` as a mapping from names, and a route's name in an arrival."""
        if not isinstance(values, Mapping):
            return values
        values = dict(values)
        if isinstance(values.get("routes"), Mapping):
            if values.get("route_names"):
                raise ValueError("routes maps names to routes, so route_names cannot be set too.")
            values["route_names"] = list(values["routes"])
            values["routes"] = list(values["routes"].values())
        routes = values.get("routes")
        names = values.get("route_names", ())
        arrivals = values.get("arrivals")
        if all(isinstance(items, list | tuple) for items in (routes, names, arrivals)):
            indices_by_name = _index_route_names(names, len(values["routes"]))
            values["arrivals"] = [
                _resolve_arrival_route(arrival, f"arrivals[{index}]", indices_by_name, len(values["routes"]))
                for index, arrival in enumerate(values["arrivals"])
            ]
        return values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.routes) == bool(self.random):
            raise ValueError("set either routes, each a list of [latitude, longitude], or random.")
        waypoint_count = sum(map(len, self.routes))
        if waypoint_count > MAX_TOTAL_WAYPOINTS:
            raise ValueError(
                f"the routes have {waypoint_count:,} waypoints in total, and the limit is {MAX_TOTAL_WAYPOINTS:,}."
            )
        for name in ("route_names", "route_altitudes_ft"):
            if len(getattr(self, name)) not in (0, len(self.routes)):
                raise ValueError(f"there are {len(getattr(self, name))} {name} for {len(self.routes)} routes.")
        if self.route_altitudes_ft and self.altitude_ft is not None:
            raise ValueError("set either altitude_ft or route_altitudes_ft, not both.")
        if self.cas_range_kt and not 10 <= self.cas_range_kt[0] <= self.cas_range_kt[1] <= 1000:
            raise ValueError(f"cas_range_kt must be two ascending speeds from 10 to 1000, not {self.cas_range_kt}.")
        for index, arrival in enumerate(self.arrivals):
            if arrival.route >= len(self.routes):
                raise ValueError(
                    f"arrivals[{index}] is on route {arrival.route}, but there are {len(self.routes)} routes, "
                    "indexed from 0."
                )
        return self

    def get_route_name(self, route: int) -> str:
        """Return the label of a route.

        Args:
            route: The route index.

        Returns:
            Its entry in `route_names`, or else "R" and the index. With several levels, its flight level follows.
        """
        name = (self.route_names and self.route_names[route]) or f"R{route}"
        return f"{name} FL{self.route_altitudes_ft[route] / 100:03.0f}" if self.route_altitudes_ft else name


def _index_route_names(names: Sequence[Any], route_count: int) -> dict[str, list[int]]:
    """Return the indices of the routes with each label."""
    indices_by_name: dict[str, list[int]] = {}
    for index in range(route_count):
        name = str(names[index]) if index < len(names) else ""
        indices_by_name.setdefault(name or f"R{index}", []).append(index)
    return indices_by_name


def _resolve_arrival_route(arrival: Any, location: str, indices_by_name: dict[str, list[int]], route_count: int) -> Any:
    """Replace the name of an unvalidated arrival's route by its index. A number is an index if it can be one."""
    route = arrival.get("route") if isinstance(arrival, Mapping) else None
    if not isinstance(route, str | int):
        return arrival
    name = str(route)
    # `str` gives a number as the file has it, so 01 is a name and not the index 1.
    is_index = isinstance(route, int) and name == f"{route:d}" and route < route_count
    if is_index or (name not in indices_by_name and (isinstance(route, int) or name.isdecimal())):
        return arrival
    if name not in indices_by_name:
        raise ValueError(f"{location}: {UnknownNameError('route', name, indices_by_name)}")
    if len(indices_by_name[name]) > 1:
        raise ValueError(f"{location}: the routes {indices_by_name[name]} are all named {name!r}. Give an index.")
    return {**arrival, "route": indices_by_name[name][0]}
