"""The flight levels, speed limits and wind of a sector, and their entries in the tables of its airspace."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sepenv.geometry.airspace import JUNCTION_DTYPE, Airspace
from sepenv.geometry.atmosphere import convert_cas_to_tas
from sepenv.geometry.sphere import compute_tracks_deg, convert_to_lat_lon, locate_on_legs
from sepenv.geometry.wind import WindLayer, WindReport

MIN_VERTICAL_SEPARATION_FT = 1000.0 - 1e-6
"""Aircraft whose altitudes differ by 1,000 ft or more are separated. The tolerance is for rounding."""
_WIND_LEG_NM = 10.0
"""In wind, legs are split to this length, because each leg has one wind."""
_MAX_WIND_LEGS = 10_000


@dataclass(frozen=True)
class FlightConditions:
    """Everything about a sector's airspace other than its routes.

    Attributes:
        altitudes_ft: The altitude of each route, or one altitude for all.
        min_cas_kt: The minimum calibrated airspeed.
        entry_cas_kt: The default calibrated airspeed at entry.
        max_cas_kt: The maximum calibrated airspeed.
        wind: The wind reports.
    """

    altitudes_ft: tuple[float, ...]
    min_cas_kt: float
    entry_cas_kt: float
    max_cas_kt: float
    wind: tuple[WindReport, ...]

    @cached_property
    def wind_layers(self) -> dict[float, WindLayer]:
        """The wind at each of `altitudes_ft`."""
        return {altitude_ft: WindLayer(self.wind, altitude_ft) for altitude_ft in set(self.altitudes_ft)}

    @cached_property
    def ground_speed_bounds_kt(self) -> tuple[float, float]:
        """A lower and an upper bound on the ground speed. In calm air, they are the extreme true airspeeds."""
        layers = self.wind_layers.items()
        return (
            min(convert_cas_to_tas(self.min_cas_kt, altitude_ft) - wind.max_speed_kt for altitude_ft, wind in layers),
            max(convert_cas_to_tas(self.max_cas_kt, altitude_ft) + wind.max_speed_kt for altitude_ft, wind in layers),
        )

    def get_altitude_ft(self, route: int) -> float:
        """Return the altitude of a route.

        Args:
            route: The route index.
        """
        return self.altitudes_ft[route % len(self.altitudes_ft)]

    def apply_to_airspace(self, airspace: Airspace, radius_nm: float) -> Airspace:
        """Add these conditions to an airspace.

        Args:
            airspace: The result of `build_airspace`, which is not modified.
            radius_nm: The radius of the earth.

        Returns:
            The airspace with each route's altitude and speeds and each leg's wind, and without the junctions of
            routes that are vertically separated.
        """
        routes = airspace.routes.copy()
        routes["altitude_ft"] = self.altitudes_ft
        for name, cas_kt in (("min_kt", self.min_cas_kt), ("entry_kt", self.entry_cas_kt), ("max_kt", self.max_cas_kt)):
            routes[name] = [convert_cas_to_tas(cas_kt, altitude_ft) for altitude_ft in self.altitudes_ft]
        airspace = airspace._replace(routes=routes)
        if len(self.altitudes_ft) > 1:
            airspace = _separate_levels(airspace)
        return self._add_wind(airspace, radius_nm) if self.wind else airspace

    def _add_wind(self, airspace: Airspace, radius_nm: float) -> Airspace:
        """Split the legs, and give each the wind at its middle."""
        routes = airspace.routes.copy()
        lengths_nm = airspace.legs["to_nm"] - airspace.legs["from_nm"]
        counts = np.ceil(lengths_nm / max(_WIND_LEG_NM, lengths_nm.sum() / _MAX_WIND_LEGS)).astype(np.int64)
        stops = np.cumsum(counts)
        starts = stops - counts
        routes["first_leg"] = starts[routes["first_leg"]]
        routes["last_leg"] = stops[routes["last_leg"]] - 1

        source_legs = np.repeat(airspace.legs, counts)
        piece_indices = np.arange(stops[-1]) - np.repeat(starts, counts)
        piece_nm = np.repeat(lengths_nm / counts, counts)
        legs = source_legs.copy()
        legs["from_nm"] += piece_indices * piece_nm
        legs["to_nm"] = source_legs["from_nm"] + (piece_indices + 1) * piece_nm
        legs["start"], legs["tangent"] = locate_on_legs(source_legs, legs["from_nm"], radius_nm)

        middles, tangents = locate_on_legs(legs, legs["from_nm"] + piece_nm / 2, radius_nm)
        lat_lon = convert_to_lat_lon(middles)
        tracks_deg = compute_tracks_deg(middles, tangents)
        for route in routes:
            rows = slice(route["first_leg"], route["last_leg"] + 1)
            components_kt = self.wind_layers[route["altitude_ft"]].compute_components(lat_lon[rows], tracks_deg[rows])
            legs["tailwind_kt"][rows], legs["crosswind_kt"][rows] = components_kt
        return airspace._replace(routes=routes, legs=legs)


def _separate_levels(airspace: Airspace) -> Airspace:
    """Mark the pairs of routes that are vertically separated, and give them a junction that is never ahead."""
    altitudes_ft = airspace.routes["altitude_ft"]
    junction_count = len(airspace.junctions)
    pairs = airspace.pairs.copy()
    is_separated = np.abs(altitudes_ft[:, None] - altitudes_ft) >= MIN_VERTICAL_SEPARATION_FT
    pairs[is_separated] = (junction_count, junction_count + 1, True)
    no_junction = np.array([(0, 0, -np.inf, -np.inf, False)], JUNCTION_DTYPE)
    junctions = np.concatenate([airspace.junctions, no_junction], dtype=JUNCTION_DTYPE)
    return airspace._replace(pairs=pairs, junctions=junctions)
