"""Compiled functions that select each aircraft's intruders.

Ownships are processed 16 at a time, one in each SIMD lane, and every other aircraft is tested against all lanes at
once. Intruders are ordered by one sort key: the squared distance, with the track index in its lowest bits.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import TAG_MASK, WIDTH, SimdVector, broadcast_f64, embed_tag, load, maximum, minimum, store, where
from sepenv.dynamics.motion import Record
from sepenv.geometry.airspace import Airspace

_INTRUDERS_PER_PASS = 5
"""One pass over the tracks selects this many intruders. A longer observation takes several passes."""
_NO_INTRUDER = math.inf
_NO_BOUND = -math.inf

# Rows of `Workspace.ownships`.
_X, _Y, _Z, _FLOWN_NM, _ROUTE, _TRACK_INDEX = range(6)
# Rows of each route's `Workspace.route_bounds`.
_CROSSING_END, _TRAIL_START, _TRAIL_END, _ABREAST, _NEARBY = range(5)

type _SortedKeys = tuple[SimdVector, SimdVector, SimdVector, SimdVector, SimdVector]


class Workspace(NamedTuple):
    """The scratch arrays of intruder selection.

    Attributes:
        ownships: The position, distance flown, route and track index of each lane's ownship, `[6, lanes]`.
        route_bounds: Distances along each route, relative to each lane's ownship, `[routes, 5, lanes]`. An aircraft
            has yet to cross the ownship's path up to `_CROSSING_END`. It is in trail with the ownship between
            `_TRAIL_START` and `_TRAIL_END`, and is then level with it at `_ABREAST`. It is nearby below the squared
            distance `_NEARBY`, which no aircraft on a vertically separated route is.
        is_shared: Whether each route shares a segment with the route of any lane's ownship, `[routes]`.
        sort_keys: The selected intruders' sort keys in ascending order, `[rows, lanes]`.
        ownship_routes: The distinct routes of the lanes' ownships, `[lanes + 1]`.
        route_offsets: The buckets of the counting sort by route, `[routes]`.
        track_order: Track indices sorted by route, `[slots]`.
    """

    ownships: np.ndarray
    route_bounds: np.ndarray
    is_shared: np.ndarray
    sort_keys: np.ndarray
    ownship_routes: np.ndarray
    route_offsets: np.ndarray
    track_order: np.ndarray


@jit_kernel
def create_workspace(params: np.ndarray, routes: np.ndarray, slot_count: int) -> Workspace:
    """Allocate the scratch arrays of intruder selection.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route table.
        slot_count: The maximum number of tracks passed to `sort_tracks_by_route`.

    Returns:
        A workspace for one thread.
    """
    return Workspace(
        np.zeros((6, WIDTH)),
        np.zeros((len(routes), 5, WIDTH)),
        np.zeros(len(routes), np.bool_),
        np.full((params[0].intruders + _INTRUDERS_PER_PASS, WIDTH), _NO_INTRUDER),
        np.empty(WIDTH + 1, np.uint32),
        np.empty(len(routes), np.uint32),
        np.empty(slot_count, np.uint32),
    )


@jit_inline
def sort_tracks_by_route(tracks: np.ndarray, workspace: Workspace, slot_mask: np.ndarray | None = None) -> int:
    """Write track indices to `workspace.track_order`, sorted by route with a counting sort.

    Args:
        tracks: The tracks, `[n]`.
        workspace: The scratch arrays.
        slot_mask: If not None, only the tracks whose slot is nonzero in this array `[slots]` are included.

    Returns:
        The number of indices written.
    """
    offsets = workspace.route_offsets
    track_count = np.uint32(0)
    for route in range(len(offsets)):
        offsets[route] = 0
    for index in range(len(tracks)):
        offsets[tracks[index].route] += slot_mask is None or slot_mask[tracks[index].slot] != 0
    for route in range(len(offsets)):
        bucket_size = offsets[route]
        offsets[route] = track_count
        track_count = track_count + bucket_size
    for index in range(len(tracks)):
        if slot_mask is None or slot_mask[tracks[index].slot]:
            workspace.track_order[offsets[tracks[index].route]] = index
            offsets[tracks[index].route] += 1
    return int(track_count)


@jit_inline
def _load_ownships(tracks: np.ndarray, ownship_indices: np.ndarray, workspace: Workspace) -> int:
    """Fill `workspace.ownships` and `workspace.ownship_routes`, and return the number of distinct routes."""
    ownships = workspace.ownships
    route_count = 0
    previous_route = np.int64(-1)
    for lane in range(len(ownship_indices)):
        ownship = tracks[ownship_indices[lane]]
        ownships[_X, lane] = ownship.x
        ownships[_Y, lane] = ownship.y
        ownships[_Z, lane] = ownship.z
        ownships[_FLOWN_NM, lane] = ownship.flown_nm
        ownships[_ROUTE, lane] = ownship.route
        ownships[_TRACK_INDEX, lane] = ownship_indices[lane]
        workspace.ownship_routes[route_count] = ownship.route
        route_count += ownship.route != previous_route
        previous_route = np.int64(ownship.route)
    return route_count


@jit_inline
def _compute_route_bounds(
    params: Record, airspace: Airspace, ownship_routes: np.ndarray, route: int, workspace: Workspace
) -> None:
    """Write `workspace.route_bounds[route]` and `workspace.is_shared[route]`."""
    flown_nm = load(workspace.ownships[_FLOWN_NM], 0)
    lane_routes = load(workspace.ownships[_ROUTE], 0)
    bounds = workspace.route_bounds[route]
    no_bound = broadcast_f64(_NO_BOUND)
    crossing_end = trail_start = trail_end = abreast = no_bound
    nearby = broadcast_f64(params.nearby_nm**2)
    workspace.is_shared[route] = False
    for index in range(len(ownship_routes)):
        pair = airspace.pairs[ownship_routes[index], route]
        is_on_route = lane_routes == ownship_routes[index]
        if pair.is_separated:
            nearby = where(is_on_route, no_bound, nearby)
        for junction_index in range(pair.start, pair.stop):
            junction = airspace.junctions[np.uint64(junction_index)]
            end_nm = where(is_on_route & (flown_nm <= junction.ownship_end_nm), junction.intruder_end_nm, no_bound)
            if junction.is_shared:
                # The start of a shared segment is a crossing until either aircraft reaches it. Then they are in trail.
                workspace.is_shared[route] = True
                is_next_segment = is_on_route & (trail_end == no_bound)
                start_nm = where(flown_nm < junction.ownship_nm, junction.intruder_nm, no_bound)
                trail_start = where(is_next_segment, start_nm, trail_start)
                abreast = where(is_next_segment, junction.intruder_nm + (flown_nm - junction.ownship_nm), abreast)
                trail_end = where(is_next_segment, end_nm, trail_end)
                end_nm = where(is_next_segment, trail_start, end_nm)
            crossing_end = maximum(crossing_end, end_nm)
    store(bounds[_CROSSING_END], 0, crossing_end)
    store(bounds[_NEARBY], 0, nearby)
    if workspace.is_shared[route]:
        store(bounds[_TRAIL_START], 0, trail_start)
        store(bounds[_TRAIL_END], 0, trail_end)
        store(bounds[_ABREAST], 0, abreast)


@jit_inline
def _insert_key(keys: _SortedKeys, key: SimdVector) -> _SortedKeys:
    """Insert `key` into each lane's five sorted `keys`, and drop the largest."""
    first, second, third, fourth, fifth = keys
    return (
        minimum(first, key),
        minimum(second, maximum(first, key)),
        minimum(third, maximum(second, key)),
        minimum(fourth, maximum(third, key)),
        minimum(fifth, maximum(fourth, key)),
    )


@jit_inline
def _find_nearest_keys(tracks: np.ndarray, workspace: Workspace, last_key: SimdVector) -> _SortedKeys:
    """Return, for each lane, the five smallest sort keys of intruders that are greater than `last_key`."""
    ownships = workspace.ownships
    no_intruder = broadcast_f64(_NO_INTRUDER)
    ahead_nm = behind_nm = ahead_key = behind_key = no_intruder
    keys = (no_intruder, no_intruder, no_intruder, no_intruder, no_intruder)
    for track_index in range(len(tracks)):
        track = tracks[track_index]
        bounds = workspace.route_bounds[track.route]
        is_other_aircraft = load(ownships[_TRACK_INDEX], 0) != track_index
        dx = load(ownships[_X], 0) - track.x
        dy = load(ownships[_Y], 0) - track.y
        dz = load(ownships[_Z], 0) - track.z
        squared_distance = dx * dx + dy * dy + dz * dz
        key = embed_tag(squared_distance + 1.0, track_index)
        key = where(is_other_aircraft & (key > last_key), key, no_intruder)
        is_nearby = squared_distance < load(bounds[_NEARBY], 0)
        is_selected = is_nearby | (track.flown_nm <= load(bounds[_CROSSING_END], 0))
        keys = _insert_key(keys, where(is_selected, key, no_intruder))
        if workspace.is_shared[track.route]:
            # Of the aircraft in trail, only the next one ahead and the next one behind are intruders. They are
            # inserted after the loop, unless they are already selected.
            pending_key = where(is_selected, no_intruder, key)
            gap_nm = track.flown_nm - load(bounds[_ABREAST], 0)
            is_in_trail = is_other_aircraft & (track.flown_nm >= load(bounds[_TRAIL_START], 0))
            is_in_trail = is_in_trail & (track.flown_nm <= load(bounds[_TRAIL_END], 0))
            is_next_ahead = is_in_trail & (gap_nm >= 0) & (gap_nm < ahead_nm)
            is_next_behind = is_in_trail & (gap_nm < 0) & (0.0 - gap_nm < behind_nm)
            ahead_nm = where(is_next_ahead, gap_nm, ahead_nm)
            ahead_key = where(is_next_ahead, pending_key, ahead_key)
            behind_nm = where(is_next_behind, 0.0 - gap_nm, behind_nm)
            behind_key = where(is_next_behind, pending_key, behind_key)
    return _insert_key(_insert_key(keys, ahead_key), behind_key)


@jit_inline
def select_intruders(
    params: Record, airspace: Airspace, tracks: np.ndarray, ownship_indices: np.ndarray, workspace: Workspace
) -> None:
    """Select the intruders of up to `WIDTH` ownships. `get_intruder_index` reads the result.

    Args:
        params: The kernel parameters.
        airspace: The sub-environment's airspace.
        tracks: All tracks of the sub-environment, `[n]`.
        ownship_indices: The track index of each lane's ownship, sorted by route, `[lanes]`.
        workspace: The scratch arrays, which receive the result.
    """
    route_count = _load_ownships(tracks, ownship_indices, workspace)
    ownship_routes = workspace.ownship_routes[:route_count]
    for route in range(len(workspace.route_bounds)):
        _compute_route_bounds(params, airspace, ownship_routes, route, workspace)
    last_key = broadcast_f64(0.0)
    for first_row in range(0, params.intruders, _INTRUDERS_PER_PASS):
        for offset, key in enumerate(_find_nearest_keys(tracks, workspace, last_key)):
            store(workspace.sort_keys[first_row + offset], 0, key)
            last_key = key


@jit_inline
def get_intruder_index(workspace: Workspace, row: int, lane: int) -> int:
    """Read one result of `select_intruders`.

    Args:
        workspace: The workspace that `select_intruders` filled.
        row: The intruder row of the observation.
        lane: The ownship's lane.

    Returns:
        The intruder's track index, or -1 if the row is empty.
    """
    key = np.float64(workspace.sort_keys[row, lane])
    return int(key.view(np.int64) & TAG_MASK) if key < _NO_INTRUDER else -1
