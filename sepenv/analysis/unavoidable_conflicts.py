"""Scenario diagnostics: conflicts after an entry that no speed change avoids, found by simulating the pairs at risk."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sepenv.analysis.pair_simulation import compute_conflict_distance
from sepenv.config import SectorSettings
from sepenv.dynamics.motion import compute_positions
from sepenv.geometry.airspace import JUNCTION_DTYPE, Airspace, find_routes_near_entry, get_route_junctions
from sepenv.tables import build_kernel_params

_RISK_FACTOR = 2.0
"""A pair is simulated if, at constant speed, it would pass a junction within this multiple of `separation_nm`."""
_MAX_JUNCTION_DISTANCE_NM = 80.0
"""Speed changes can resolve any crossing that is further from the entry than this."""


class _PairCase(NamedTuple):
    """An entering aircraft and one that is already in the sector.

    Attributes:
        entering_state: The entering aircraft's route index, distance flown in NM and true airspeed in kt.
        other_state: The same for the other aircraft.
        end_nm: The distance along the entering aircraft's route at which the encounter is over.
        description: The start of the diagnostic, which names the two aircraft.
    """

    entering_state: tuple[int, float, float]
    other_state: tuple[int, float, float]
    end_nm: float
    description: str


def _find_junctions_at_risk(airspace: Airspace, params: np.ndarray) -> Iterator[tuple[int, int, np.void]]:
    """Yield two route indices and a junction record wherever an aircraft that enters the first route is at risk."""
    risk_nm = _RISK_FACTOR * params["separation_nm"][0]
    routes = airspace.routes
    legs = airspace.legs
    for route in range(len(routes)):
        # A route can be too close to an entry far from any junction, as parallel routes are.
        for other_route, other_nm in find_routes_near_entry(airspace, route, risk_nm, params["radius_nm"][0]):
            if other_route != route:
                yield route, other_route, np.array([(0, other_nm, -np.inf, -np.inf, False)], JUNCTION_DTYPE)[0]
        other_routes, junctions = get_route_junctions(airspace, route)
        ownship_nm = junctions["ownship_nm"].copy()
        points = compute_positions(params, routes, legs, np.full_like(other_routes, route), ownship_nm)
        other_points = compute_positions(params, routes, legs, other_routes, junctions["intruder_nm"].copy())
        is_close = (np.linalg.norm(points - other_points, axis=1) < risk_nm) | (junctions["ownship_end_nm"] >= 0)
        is_close &= ~airspace.pairs["is_separated"][route, other_routes]
        is_head_on = (junctions["ownship_end_nm"] > ownship_nm) & ~junctions["is_shared"]
        for index in np.flatnonzero(is_close & ((ownship_nm < _MAX_JUNCTION_DISTANCE_NM) | is_head_on)):
            yield route, int(other_routes[index]), junctions[index]


def _compute_encounter_end(junction: np.void, margin_nm: float) -> float:
    overlap_end_nm = 0 if junction["is_shared"] else junction["ownship_end_nm"]
    return float(max(junction["ownship_nm"], overlap_end_nm) + 2 * margin_nm)


def _generate_random_traffic_cases(
    settings: SectorSettings, airspace: Airspace, params: np.ndarray
) -> Iterator[_PairCase]:
    """Yield a case for each number of steps by which another aircraft can have entered earlier and be at risk."""
    margin_nm = _RISK_FACTOR * settings.separation_nm
    step_hours = settings.step_s / 3600
    get_route_name = settings.scenario.get_route_name
    for route, other_route, junction in _find_junctions_at_risk(airspace, params):
        entry_kt, other_kt = airspace.routes["entry_kt"][[route, other_route]].tolist()
        abreast_nm = junction["intruder_nm"] - junction["ownship_nm"]
        end_nm = _compute_encounter_end(junction, margin_nm)
        exit_nm = airspace.routes["length_nm"][other_route] - settings.exit_radius_nm
        min_step_gap = min(settings.entry_gaps) if route == other_route else 0
        other_flown_nm = np.arange(min_step_gap, exit_nm / (other_kt * step_hours)) * other_kt * step_hours
        description = f"An aircraft that enters {get_route_name(route)} can meet one on {get_route_name(other_route)}"
        for flown_nm in other_flown_nm[np.abs(other_flown_nm - abreast_nm) < margin_nm]:
            yield _PairCase((route, 0.0, entry_kt), (other_route, flown_nm, other_kt), end_nm, description)


def _generate_timetable_cases(
    settings: SectorSettings, airspace: Airspace, params: np.ndarray, timetable: np.ndarray
) -> Iterator[_PairCase]:
    """Yield a case for each pair of arrivals in `timetable` that is at risk."""
    margin_nm = _RISK_FACTOR * settings.separation_nm
    step_hours = settings.step_s / 3600
    names = [arrival.name or f"aircraft {index}" for index, arrival in enumerate(settings.arrivals)]
    indices_by_route = [np.flatnonzero(timetable["route"] == route) for route in range(len(airspace.routes))]
    min_step_nm = timetable["tas_kt"].min() * step_hours
    for route, other_route, junction in _find_junctions_at_risk(airspace, params):
        end_nm = _compute_encounter_end(junction, margin_nm)
        exit_nm = airspace.routes["length_nm"][other_route] - settings.exit_radius_nm
        entering_indices = indices_by_route[route]
        other_indices = indices_by_route[other_route]
        # Only the aircraft that entered within one traversal of the other route can still be on it.
        earliest_steps = timetable["step"][entering_indices] - exit_nm / min_step_nm
        starts = np.searchsorted(timetable["step"][other_indices], earliest_steps)
        stops = np.searchsorted(other_indices, entering_indices)
        for entering_index, start, stop in zip(entering_indices, starts, stops, strict=True):
            earlier_indices = other_indices[start:stop]
            entering = timetable[entering_index]
            earlier = timetable[earlier_indices]
            flown_nm = earlier["flown_nm"] + earlier["tas_kt"] * step_hours * (entering["step"] - earlier["step"])
            remaining_nm = junction["ownship_nm"] - entering["flown_nm"]
            predicted_nm = flown_nm + earlier["tas_kt"] * remaining_nm / entering["tas_kt"]
            is_at_risk = (flown_nm < exit_nm) & (np.abs(predicted_nm - junction["intruder_nm"]) < margin_nm)
            for index in np.flatnonzero(is_at_risk):
                yield _PairCase(
                    (route, entering["flown_nm"], entering["tas_kt"]),
                    (other_route, flown_nm[index], earlier["tas_kt"][index]),
                    end_nm,
                    f"{names[entering_index]} enters and meets {names[earlier_indices[index]]}",
                )


def describe_unused_routes(settings: SectorSettings, route_count: int) -> list[str]:
    """Check that random traffic, which starts with one aircraft on each route, uses every route.

    Args:
        settings: The sector's settings.
        route_count: The number of routes.

    Returns:
        One diagnostic if some routes have no traffic, and otherwise none.
    """
    if settings.arrivals or settings.aircraft >= route_count:
        return []
    return [
        f"With aircraft={settings.aircraft}, only the first {settings.aircraft} of the {route_count} routes have "
        f"traffic. Set aircraft to at least {route_count}."
    ]


def describe_unavoidable_conflicts(settings: SectorSettings, airspace: Airspace, timetable: np.ndarray) -> list[str]:
    """Find the conflicts after an entry that no pair of constant actions avoids.

    The earlier aircraft is assumed to have held its speed until the entry, because it could not observe the other.

    Args:
        settings: The sector's settings.
        airspace: The airspace.
        timetable: The scenario's `ARRIVAL_DTYPE` records, or an empty array for random traffic.

    Returns:
        One sentence for each pair of routes (random traffic) or of aircraft (timetable) with such a conflict.
    """
    params = build_kernel_params(settings, restart=False)
    if len(timetable):
        cases = _generate_timetable_cases(settings, airspace, params, timetable)
    else:
        cases = _generate_random_traffic_cases(settings, airspace, params)
    distances_by_description: dict[str, float] = {}
    for case in cases:
        states = np.array([case.entering_state, case.other_state], np.float64)
        conflict_nm = compute_conflict_distance(params, airspace.routes, airspace.legs, states, case.end_nm)
        if conflict_nm < np.inf:
            distances_by_description[case.description] = conflict_nm
    return [
        f"{description} within {max(conflict_nm, 1):.0f} NM, and no change of speed keeps them apart."
        for description, conflict_nm in distances_by_description.items()
    ]
