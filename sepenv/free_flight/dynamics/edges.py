"""What the candidate paths meet among the edges of the sector and the restricted areas."""

import numpy as np

from cavok.jit.decorators import jit_inline
from cavok.jit.simd import (
    WIDTH,
    SimdVector,
    any_set,
    broadcast,
    clear_first_set,
    find_first_set,
    load,
    minimum,
    sqrt,
    store,
    where,
)
from sepenv.free_flight.dynamics.prediction import HORIZON_S, SAMPLE_COUNT, SAMPLE_TIMES_S, load_point
from sepenv.free_flight.geometry.polygons import compute_squared_distances
from sepenv.free_flight.tables import DELTA_EAST, DELTA_NORTH, EAST, NORTH, StateArrays
from sepenv.geometry.atmosphere import METERS_PER_NM

MAX_EDGE_CLEARANCE_NM = 3.0

_EDGE_SAMPLES = (0, 1, 2, 3, SAMPLE_COUNT - 1)
"""The samples between which a path is tested against edges. Few turns last beyond the fourth."""
_CLEARANCE_INTERVAL_COUNT = 2


@jit_inline
def predict_edge_encounters(
    state: StateArrays, env_index: int, slot: int, paths: np.ndarray, scratch: np.ndarray
) -> tuple[SimdVector, SimdVector]:
    """Test an aircraft's candidate paths against the edges near it.

    Args:
        state: The state.
        env_index: The sub-environment.
        slot: The aircraft.
        paths: Its row of `Predictions.paths`.
        scratch: float32, of which the first `WIDTH` elements are overwritten.

    Returns:
        Each candidate's time in seconds until it crosses an edge to the forbidden side, and its clearance in NM.
    """
    aircraft = state.aircraft[env_index, slot]
    edges = state.edges[env_index]
    speed_nm_s = aircraft.tas_m_s / METERS_PER_NM
    times_s = broadcast(HORIZON_S)
    squared_clearances = broadcast(MAX_EDGE_CLEARANCE_NM**2)
    for start in range(0, state.episodes[env_index].edge_count, WIDTH):
        squared_distances = compute_squared_distances(
            load(edges[NORTH], start) - aircraft.north_nm,
            (load(edges[EAST], start) - aircraft.east_nm) * aircraft.east_scale,
            load(edges[DELTA_NORTH], start),
            load(edges[DELTA_EAST], start) * aircraft.east_scale,
            1.0,
        )
        store(scratch, 0, sqrt(squared_distances))
        is_near = squared_distances < (HORIZON_S * speed_nm_s) ** 2
        while any_set(is_near):
            lane = find_first_set(is_near)
            is_near = clear_first_set(is_near)
            edge = start + lane
            if state.goal_areas[env_index, slot, state.edge_polygons[env_index, edge]]:
                continue
            distance_nm = scratch[lane]
            corner_north = edges[NORTH, edge] - aircraft.north_nm
            corner_east = (edges[EAST, edge] - aircraft.east_nm) * aircraft.east_scale
            edge_north = broadcast(edges[DELTA_NORTH, edge])
            edge_east = broadcast(edges[DELTA_EAST, edge] * aircraft.east_scale)
            for interval in range(len(_EDGE_SAMPLES) - 1):
                start_s, end_s = SAMPLE_TIMES_S[_EDGE_SAMPLES[interval]], SAMPLE_TIMES_S[_EDGE_SAMPLES[interval + 1]]
                has_clearance = interval < _CLEARANCE_INTERVAL_COUNT
                if distance_nm > end_s * speed_nm_s + has_clearance * MAX_EDGE_CLEARANCE_NM:
                    continue
                north, east = load_point(paths, _EDGE_SAMPLES[interval])
                end_north, end_east = load_point(paths, _EDGE_SAMPLES[interval + 1])
                leg_north, leg_east = end_north - north, end_east - east
                north, east = north - corner_north, east - corner_east
                determinant = edge_north * leg_east - edge_east * leg_north
                along_leg = north * edge_east - east * edge_north
                along_edge = north * leg_east - east * leg_north
                is_crossed = (along_leg >= 0.0) & (along_leg < determinant)
                is_crossed = is_crossed & (along_edge >= 0.0) & (along_edge <= determinant)
                crossing_times_s = along_leg / determinant * (end_s - start_s) + start_s
                times_s = where(is_crossed, minimum(times_s, crossing_times_s), times_s)
                if has_clearance:
                    to_corner = compute_squared_distances(north, east, leg_north, leg_east, 1.0)
                    to_end = compute_squared_distances(
                        corner_north - end_north, corner_east - end_east, edge_north, edge_east, 1.0
                    )
                    squared_clearances = where(is_crossed, 0.0, minimum(squared_clearances, minimum(to_corner, to_end)))
    return times_s, sqrt(squared_clearances)
