"""The airspace of each sub-environment: the scenario's routes for all, or random routes for each."""

from functools import lru_cache

import numpy as np

from sepenv.geometry.airspace import Airspace, build_airspace
from sepenv.geometry.atmosphere import convert_cas_to_tas
from sepenv.geometry.conditions import FlightConditions
from sepenv.geometry.sphere import Waypoints
from sepenv.scenario.schema import SectorScenario


class Layouts:
    """The airspaces that a scenario can produce, and bounds that hold for all of them.

    Args:
        scenario: The scenario.
        conditions: Its flight levels, speed limits and wind.
        radius_nm: The radius of the earth.

    Attributes:
        fixed_airspace: The airspace of all sub-environments, or None if the scenario is random.
        min_route_count: The minimum number of routes.
        max_route_count: The maximum number of routes.
        max_lengths_nm: An upper bound on the length of each route, `[max_route_count]`.
        entry_speeds_kt: The default true airspeed at entry on each route, `[max_route_count]`.
        extent_nm: An upper bound on the distance from the start of the first leg to the start of any other.
    """

    def __init__(self, scenario: SectorScenario, conditions: FlightConditions, radius_nm: float) -> None:
        self._conditions = conditions
        self._radius_nm = radius_nm
        self._stacked_seeds: list[int] = []
        self._stacked_tables: Airspace | None = None
        self.fixed_airspace: Airspace | None = None
        if scenario.random is None:
            airspace = _build_layout(scenario.routes, conditions, radius_nm)
            self.fixed_airspace = airspace
            self._stacked_tables = _stack_airspaces([airspace])
            self.min_route_count = self.max_route_count = len(airspace.routes)
            self.max_lengths_nm = airspace.routes["length_nm"]
            leg_starts = airspace.legs["start"]
            self.extent_nm = float(np.linalg.norm(leg_starts - leg_starts[0], axis=1).max() * radius_nm * np.pi / 2)
        else:
            # Only random scenarios pay the import time of shapely.
            from sepenv.geometry.random_routes import MAX_ROUTE_LENGTH_NM

            self.min_route_count = scenario.random.least_routes
            self.max_route_count = scenario.random.most_routes
            self.max_lengths_nm = np.full(self.max_route_count, MAX_ROUTE_LENGTH_NM * max(1, radius_nm / 3400))
            self.extent_nm = float(self.max_lengths_nm.sum())
        altitudes_ft = map(conditions.get_altitude_ft, range(self.max_route_count))
        self.entry_speeds_kt = np.array([convert_cas_to_tas(conditions.entry_cas_kt, feet) for feet in altitudes_ft])

    def get_airspace(self, seed: int) -> Airspace:
        """Return the airspace of one sub-environment.

        Args:
            seed: The sub-environment's layout seed. A scenario with fixed routes ignores it.

        Returns:
            The airspace, which is cached.
        """
        if self.fixed_airspace is not None:
            return self.fixed_airspace
        from sepenv.geometry.random_routes import generate_routes

        routes = generate_routes(int(seed), self.min_route_count, self.max_route_count)
        return _build_layout(routes, self._conditions, self._radius_nm)

    def get_stacked_tables(self, seeds: np.ndarray) -> Airspace:
        """Return the airspaces of a batch in the form that the kernels take.

        Args:
            seeds: The layout seeds, `[envs]`.

        Returns:
            Tables with a leading axis of one layout if the routes are fixed, and otherwise of one for each seed.
        """
        if self._stacked_tables is None or (self.fixed_airspace is None and seeds.tolist() != self._stacked_seeds):
            self._stacked_seeds = seeds.tolist()
            self._stacked_tables = _stack_airspaces([self.get_airspace(seed) for seed in self._stacked_seeds])
        return self._stacked_tables


@lru_cache(maxsize=2048)
def _build_layout(routes: tuple[Waypoints, ...], conditions: FlightConditions, radius_nm: float) -> Airspace:
    return conditions.apply_to_airspace(build_airspace(routes, radius_nm), radius_nm)


def _stack_airspaces(airspaces: list[Airspace]) -> Airspace:
    """Stack each table. Smaller tables are padded with zeros, which are routes of zero length without junctions."""
    stacked_tables = []
    for tables in zip(*airspaces, strict=True):
        stacked = np.zeros((len(tables), *max(table.shape for table in tables)), tables[0].dtype)
        for padded, table in zip(stacked, tables, strict=True):
            padded[tuple(map(slice, table.shape))] = table
        stacked_tables.append(stacked)
    return Airspace(*stacked_tables)
