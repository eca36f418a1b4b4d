"""Routes and their junctions, as tables for the kernels."""

from collections.abc import Iterator
from itertools import accumulate, batched
from typing import NamedTuple

import numpy as np

from cavok.jit.records import create_record_dtype
from sepenv.geometry.sphere import LEG_DTYPE, Waypoints, build_legs, compute_approach_candidates, find_nearest_points

type _JunctionRow = tuple[float, float, float, float, bool]

CONTACT_TOLERANCE_NM = 0.1
"""Routes closer than this intersect. Coordinates with three decimals have an error of up to 0.04 NM."""
_MAX_BATCH_LEG_PAIRS = 40_000

ROUTE_DTYPE = create_record_dtype(f8="length_nm altitude_ft min_kt entry_kt max_kt", i4="first_leg last_leg")
"""A route. The speeds are true airspeeds. `FlightConditions.apply_to_airspace` sets them and the altitude."""
JUNCTION_DTYPE = np.dtype(
    [
        ("ownship_nm", "f8"),
        ("intruder_nm", "f8"),
        ("ownship_end_nm", "f8"),
        ("intruder_end_nm", "f8"),
        ("is_shared", "?"),
    ],
    align=True,
)
"""The point and the end of a junction, as distances along the ownship's route and along the intruder's.

The point and the end differ if the routes overlap. The point is the start of an overlap that both fly in the same
direction (`is_shared`), and the middle of one that they fly in opposite directions.
"""
PAIR_DTYPE = np.dtype([("start", "i4"), ("stop", "i4"), ("is_separated", "?")], align=True)
"""An ordered pair of routes: its rows of the junction table, and whether the routes are vertically separated."""


class Airspace(NamedTuple):
    """The geometry of one sector.

    Attributes:
        routes: `ROUTE_DTYPE` records, `[routes]`.
        legs: The `LEG_DTYPE` records of all routes, `[legs]`.
        pairs: `PAIR_DTYPE` records, indexed by the ownship's route and the intruder's, `[routes, routes]`.
        junctions: `JUNCTION_DTYPE` records, `[junctions]`.
    """

    routes: np.ndarray
    legs: np.ndarray
    pairs: np.ndarray
    junctions: np.ndarray


class _Overlap(NamedTuple):
    """An interval of the ownship's route, and the distances along the intruder's route at its two ends."""

    ownship_from_nm: float
    ownship_to_nm: float
    intruder_from_nm: float
    intruder_to_nm: float


def _find_overlaps(candidates: np.ndarray) -> list[_Overlap]:
    """Return every crossing, contact and common segment of two routes, in order along the ownship's."""
    leg_overlaps = []
    for leg_candidates in candidates[(candidates[..., 2] < CONTACT_TOLERANCE_NM).any(1)]:
        contacts = leg_candidates[leg_candidates[:, 2] < CONTACT_TOLERANCE_NM]
        first = contacts[contacts[:, 0].argmin()]
        last = contacts[contacts[:, 0].argmax()]
        leg_overlaps.append(_Overlap(first[0], last[0], first[1], last[1]))
    tolerance_nm = 3 * CONTACT_TOLERANCE_NM
    merged_overlaps: list[_Overlap] = []
    for overlap in sorted(leg_overlaps):
        for index, merged in enumerate(merged_overlaps):
            low_nm, high_nm = sorted((merged.intruder_from_nm, merged.intruder_to_nm))
            if (
                overlap.ownship_from_nm <= merged.ownship_to_nm + tolerance_nm
                and low_nm - tolerance_nm <= overlap.intruder_from_nm <= high_nm + tolerance_nm
            ):
                if overlap.ownship_to_nm > merged.ownship_to_nm:
                    merged_overlaps[index] = merged._replace(
                        ownship_to_nm=overlap.ownship_to_nm, intruder_to_nm=overlap.intruder_to_nm
                    )
                break
        else:
            merged_overlaps.append(overlap)
    return merged_overlaps


def _build_junction(overlap: _Overlap) -> _JunctionRow:
    ownship_from_nm, ownship_to_nm, intruder_from_nm, intruder_to_nm = overlap
    ownship_middle_nm = (ownship_from_nm + ownship_to_nm) / 2
    intruder_middle_nm = (intruder_from_nm + intruder_to_nm) / 2
    if ownship_to_nm - ownship_from_nm < 5 * CONTACT_TOLERANCE_NM:
        return ownship_middle_nm, intruder_middle_nm, ownship_middle_nm, intruder_middle_nm, False
    if intruder_to_nm > intruder_from_nm:
        return ownship_from_nm, intruder_from_nm, ownship_to_nm, intruder_to_nm, True
    return ownship_middle_nm, intruder_middle_nm, ownship_to_nm, intruder_from_nm, False


def _compute_pair_candidates(
    legs_by_route: list[np.ndarray], radius_nm: float
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield two route indices and their approach candidates for each pair of routes, computed in batches."""
    max_leg_count = max(map(len, legs_by_route))
    all_legs = np.concatenate(legs_by_route, dtype=LEG_DTYPE)
    offsets = [0, *accumulate(map(len, legs_by_route))]
    for route, legs in enumerate(legs_by_route):
        batch_size = max(1, _MAX_BATCH_LEG_PAIRS // (len(legs) * max_leg_count))
        for other_routes in batched(range(route + 1, len(legs_by_route)), batch_size, strict=False):
            start = offsets[other_routes[0]]
            stop = offsets[other_routes[-1] + 1]
            candidates = compute_approach_candidates(legs, all_legs[start:stop], radius_nm).reshape(len(legs), -1, 5, 3)
            for other_route in other_routes:
                block = candidates[:, offsets[other_route] - start : offsets[other_route + 1] - start]
                yield route, other_route, block.reshape(-1, 5, 3)


def _find_junctions(candidates: np.ndarray) -> list[_JunctionRow]:
    flat_candidates = candidates.reshape(-1, 3)
    ownship_nm, intruder_nm, gap_nm = flat_candidates[flat_candidates[:, 2].argmin()].tolist()
    if gap_nm < CONTACT_TOLERANCE_NM:
        return [_build_junction(overlap) for overlap in _find_overlaps(candidates)]
    # Routes that do not intersect get their nearest point, as a junction that is never ahead of an aircraft.
    return [(ownship_nm, intruder_nm, -np.inf, -np.inf, False)]


def _swap_routes(junctions: list[_JunctionRow]) -> list[_JunctionRow]:
    return sorted(
        (intruder_nm, ownship_nm, intruder_end_nm, ownship_end_nm, is_shared)
        for ownship_nm, intruder_nm, ownship_end_nm, intruder_end_nm, is_shared in junctions
    )


def build_airspace(routes: tuple[Waypoints, ...], radius_nm: float) -> Airspace:
    """Build the kernels' tables for a set of routes.

    Args:
        routes: Each route's latitudes and longitudes in degrees.
        radius_nm: The radius of the earth.

    Returns:
        The airspace, in calm air and without altitudes or speeds.
    """
    legs_by_route = [build_legs(waypoints, radius_nm) for waypoints in routes]
    leg_counts = [len(legs) for legs in legs_by_route]
    route_table = np.zeros(len(routes), ROUTE_DTYPE)
    route_table["length_nm"] = [legs["to_nm"][-1] for legs in legs_by_route]
    route_table["first_leg"] = np.cumsum(leg_counts) - leg_counts
    route_table["last_leg"] = np.cumsum(leg_counts) - 1
    # A route shares its entire length with itself.
    junctions_by_pair = {(route, route): [(0.0, 0.0, np.inf, np.inf, True)] for route in range(len(routes))}
    for route, other_route, candidates in _compute_pair_candidates(legs_by_route, radius_nm):
        junctions_by_pair[route, other_route] = _find_junctions(candidates)
        junctions_by_pair[other_route, route] = _swap_routes(junctions_by_pair[route, other_route])
    pairs = np.zeros((len(routes), len(routes)), PAIR_DTYPE)
    start = 0
    for pair, rows in junctions_by_pair.items():
        pairs[pair] = (start, start + len(rows), False)
        start += len(rows)
    junctions = np.array([row for rows in junctions_by_pair.values() for row in rows], JUNCTION_DTYPE)
    return Airspace(route_table, np.concatenate(legs_by_route, dtype=LEG_DTYPE), pairs, junctions)


def get_route_legs(airspace: Airspace, route: int) -> np.ndarray:
    """Select the legs of one route.

    Args:
        airspace: The airspace.
        route: The route index.

    Returns:
        A view of the route's `LEG_DTYPE` records.
    """
    return airspace.legs[airspace.routes["first_leg"][route] : airspace.routes["last_leg"][route] + 1]


def get_route_junctions(airspace: Airspace, route: int) -> tuple[np.ndarray, np.ndarray]:
    """Select the junctions of one route with all routes.

    Args:
        airspace: The airspace.
        route: The index of the ownship's route.

    Returns:
        The indices of the intruder's routes in ascending order `[n]`, and the `JUNCTION_DTYPE` records `[n]`.
    """
    pairs = airspace.pairs[route]
    counts = pairs["stop"] - pairs["start"]
    rows = np.repeat(pairs["stop"] - np.cumsum(counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(pairs)), counts), airspace.junctions[rows]


def get_junction_distances(airspace: Airspace, route: int) -> np.ndarray:
    """List the points at which a route crosses, joins or leaves another.

    Args:
        airspace: The airspace.
        route: The route index.

    Returns:
        The distinct distances along the route in NM, in ascending order.
    """
    _, junctions = get_route_junctions(airspace, route)
    junctions = junctions[np.isfinite(junctions["ownship_end_nm"])]
    return np.unique([junctions["ownship_nm"], junctions["ownship_end_nm"]])


def find_routes_near_entry(
    airspace: Airspace, route: int, max_gap_nm: float, radius_nm: float
) -> list[tuple[int, float]]:
    """Find the legs that pass close to the entry of a route, and are not vertically separated from it.

    Args:
        airspace: The airspace.
        route: The index of the route whose entry is tested.
        max_gap_nm: The distance below which a leg is close.
        radius_nm: The radius of the earth.

    Returns:
        For each such leg, its route index and the distance of its nearest point along that route, in NM.
    """
    along_nm, gaps_nm = find_nearest_points(airspace.legs, get_route_legs(airspace, route)["start"][0], radius_nm)
    leg_indices = np.flatnonzero(gaps_nm < max_gap_nm)
    route_indices = np.searchsorted(airspace.routes["last_leg"], leg_indices)
    is_on_level = ~airspace.pairs["is_separated"][route, route_indices]
    return list(zip(route_indices[is_on_level].tolist(), along_nm[leg_indices[is_on_level]].tolist(), strict=True))
