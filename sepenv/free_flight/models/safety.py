"""The safety model of free flight: an action is allowed if an escape remains after it.

An escape turns left or right at the maximum rate for some steps, and then flies straight. The 16 escapes are the lanes
of a vector. The other aircraft complete the turns of their actions and then fly straight. Positions are true north and
east offsets in NM from the ownship's present position.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.env.safety import SafetyModel, SafetyPrediction
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import WIDTH, Mask, SimdVector, broadcast, load, minimum, sqrt, store, where
from sepenv.free_flight.dynamics.observation import insert_sorted
from sepenv.free_flight.dynamics.prediction import compute_relative_position
from sepenv.free_flight.dynamics.scoring import MAX_STEP_NM
from sepenv.free_flight.geometry.polygons import compute_squared_distances, find_nearest_offset
from sepenv.free_flight.tables import (
    ARRIVAL_RADIUS_NM,
    DELTA_EAST,
    DELTA_NORTH,
    EAST,
    NORTH,
    SECTOR,
    SEPARATION_NM,
    STEP_S,
    TURN_ACCELERATION_M_S2,
    Record,
    StateArrays,
)
from sepenv.geometry.atmosphere import METERS_PER_NM

HORIZON_STEPS = 8
MIN_MARGIN_NM = 0.1
"""An action is allowed if its best escape has this safety margin."""

_MAX_NEIGHBOR_COUNT = 12
_EDGE_RANGE_NM = HORIZON_STEPS * MAX_STEP_NM + 1
_TRAFFIC_RANGE_NM = 2 * HORIZON_STEPS * MAX_STEP_NM + SEPARATION_NM + 1
_CROSSING_NM_PER_STEP = 0.5
"""A path that crosses an edge has minus this margin for each remaining step, so that a later crossing is better."""
_ESCAPE_TURN_STEPS = np.array([0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 7, -7, 1.5], np.float32)
"""The duration of each escape's turn, which is negative for a left turn."""
_MARGIN, _TIME, _THREAT = range(3)


class _Surroundings(NamedTuple):
    """What the ownship must avoid, and scratch arrays.

    Attributes:
        neighbors: The slots of the aircraft in range.
        paths: Their positions after each step, `[neighbors, HORIZON_STEPS + 1, 2]`, or NaN after their arrival.
        edges: The indices of the edges in range.
        lanes: float32 `[3, WIDTH]`: each escape's least margin, and the time and the threat ID of that margin.
    """

    neighbors: np.ndarray
    paths: np.ndarray
    edges: np.ndarray
    lanes: np.ndarray


@jit_inline
def _compute_step_turn(aircraft: Record) -> float:
    """Return the largest turn in one step, in radians."""
    return float(STEP_S * TURN_ACCELERATION_M_S2 / aircraft.tas_m_s)


@jit_inline
def _compute_goal_offset(aircraft: Record) -> tuple[float, float]:
    return aircraft.goal_north_nm - aircraft.north_nm, (aircraft.goal_east_nm - aircraft.east_nm) * aircraft.east_scale


@jit_inline
def _predict_path(ownship: Record, other: Record, turn_deg: float, path: np.ndarray) -> None:
    start_north, start_east = compute_relative_position(ownship, other)
    goal_north, goal_east = _compute_goal_offset(other)
    step_nm = other.tas_m_s * STEP_S / METERS_PER_NM
    heading = math.radians(other.heading_deg)
    remaining_turn = math.radians(turn_deg)
    north = east = 0.0
    for step in range(HORIZON_STEPS + 1):
        path[step, NORTH], path[step, EAST] = start_north + north, start_east + east
        if math.hypot(goal_north - north, goal_east - east) < ARRIVAL_RADIUS_NM:
            north = east = math.nan
        heading_change = min(max(remaining_turn, -_compute_step_turn(other)), _compute_step_turn(other))
        # A turn starts with the step, so one that takes a part of the step changes the mean heading by over half.
        mean_heading = heading + heading_change * (1 - abs(heading_change) / _compute_step_turn(other) / 2)
        north += step_nm * math.cos(mean_heading)
        east += step_nm * math.sin(mean_heading)
        heading += heading_change
        remaining_turn -= heading_change


@jit_inline
def _rotate(north: SimdVector, east: SimdVector, angles: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Turn vectors clockwise by up to 0.7 rad, with an error below 0.0002."""
    squares = angles * angles
    cosines = 1.0 - squares * (1 / 2 - squares * (1 / 24))
    sines = angles * (1.0 - squares * (1 / 6 - squares * (1 / 120)))
    return north * cosines - east * sines, north * sines + east * cosines


@jit_inline
def _record_margins(lanes: np.ndarray, mask: Mask, margins_nm: SimdVector, step: int, threat_id: int) -> None:
    is_lower = mask & (margins_nm < load(lanes[_MARGIN], 0))
    store(lanes[_MARGIN], 0, where(is_lower, margins_nm, load(lanes[_MARGIN], 0)))
    store(lanes[_TIME], 0, where(is_lower, (step + 1) * STEP_S, load(lanes[_TIME], 0)))
    store(lanes[_THREAT], 0, where(is_lower, threat_id, load(lanes[_THREAT], 0)))


@jit_inline
def _fly_escapes(state: StateArrays, env_index: int, slot: int, turn_deg: float, surroundings: _Surroundings) -> None:
    """Write the `lanes` of the escapes that follow one step of a turn through `turn_deg`."""
    neighbors, paths, edge_indices, lanes = surroundings
    ownship = state.aircraft[env_index, slot]
    edges = state.edges[env_index]
    step_nm = ownship.tas_m_s * STEP_S / METERS_PER_NM
    step_turn = _compute_step_turn(ownship)
    goal_north, goal_east = _compute_goal_offset(ownship)
    north, east = broadcast(0.0), broadcast(0.0)
    heading_north, heading_east = broadcast(ownship.cos_heading), broadcast(ownship.sin_heading)
    is_flying = north == 0.0
    store(lanes[_MARGIN], 0, broadcast(math.inf))
    store(lanes[_TIME], 0, broadcast(0.0))
    store(lanes[_THREAT], 0, broadcast(-1.0))
    remaining_steps = broadcast(math.radians(turn_deg) / step_turn)
    for step in range(HORIZON_STEPS):
        fractions = where(remaining_steps < -1.0, -1.0, minimum(remaining_steps, 1.0))
        remaining_steps = remaining_steps - fractions if step else load(_ESCAPE_TURN_STEPS, 0)
        mean_turns = fractions * step_turn * (1.0 - where(fractions < 0.0, -0.5, 0.5) * fractions)
        leg_north, leg_east = _rotate(heading_north * step_nm, heading_east * step_nm, mean_turns)
        heading_north, heading_east = _rotate(heading_north, heading_east, fractions * step_turn)
        for index in range(len(neighbors)):
            start, end = paths[index, step], paths[index, step + 1]
            if not math.isnan(end[NORTH]):
                # The segment runs backward, and omits the present, which no action changes.
                squared_distances = compute_squared_distances(
                    end[NORTH] - north - leg_north,
                    end[EAST] - east - leg_east,
                    leg_north + (start[NORTH] - end[NORTH]),
                    leg_east + (start[EAST] - end[EAST]),
                    1.0 if step else 0.5,
                )
                _record_margins(lanes, is_flying, sqrt(squared_distances) - SEPARATION_NM, step, neighbors[index])
        for edge in edge_indices:
            from_north = north - (edges[NORTH, edge] - ownship.north_nm)
            from_east = east - (edges[EAST, edge] - ownship.east_nm) * ownship.east_scale
            edge_north = broadcast(edges[DELTA_NORTH, edge])
            edge_east = broadcast(edges[DELTA_EAST, edge] * ownship.east_scale)
            determinant = edge_north * leg_east - edge_east * leg_north
            along_leg = from_north * edge_east - from_east * edge_north
            along_edge = from_north * leg_east - from_east * leg_north
            is_crossed = (along_leg < determinant) & (along_edge >= 0.0) & (along_edge <= determinant)
            squared_distances = compute_squared_distances(
                0.0 - from_north - leg_north, 0.0 - from_east - leg_east, edge_north, edge_east, 1.0
            )
            margins_nm = where(is_crossed, (step - HORIZON_STEPS) * _CROSSING_NM_PER_STEP, sqrt(squared_distances))
            threat_id = state.aircraft.shape[1] + state.edge_polygons[env_index, edge]
            # An edge is no threat from its forbidden side, so an aircraft can leave an area.
            _record_margins(lanes, is_flying & (along_leg >= 0.0), margins_nm, step, threat_id)
        north += leg_north
        east += leg_east
        squared_distances = (north - goal_north) * (north - goal_north) + (east - goal_east) * (east - goal_east)
        is_flying = is_flying & (squared_distances >= ARRIVAL_RADIUS_NM**2)


@jit_inline
def _find_near_edges(state: StateArrays, env_index: int, slot: int, edge_indices: np.ndarray) -> int:
    """Fill `edge_indices` with the edges in range, except those of an area around the goal. Return their number."""
    ownship = state.aircraft[env_index, slot]
    edges = state.edges[env_index]
    count = 0
    for edge in range(state.episodes[env_index].edge_count):
        north_nm, east_nm, _ = find_nearest_offset(
            edges[NORTH, edge] - ownship.north_nm,
            (edges[EAST, edge] - ownship.east_nm) * ownship.east_scale,
            edges[DELTA_NORTH, edge],
            edges[DELTA_EAST, edge] * ownship.east_scale,
        )
        is_required = state.goal_areas[env_index, slot, state.edge_polygons[env_index, edge]]
        if north_nm**2 + east_nm**2 < _EDGE_RANGE_NM**2 and not is_required:
            edge_indices[count] = edge
            count += 1
    return count


@jit_kernel
def _predict_best_escapes(
    state: StateArrays, env_indices: np.ndarray, slots: np.ndarray, candidates_deg: np.ndarray, turns_deg: np.ndarray
) -> np.ndarray:
    """Return the margin, time and threat ID `[3, n, k]` of the best escape after each of `candidates_deg` `[n, k]`.

    `turns_deg` `[envs, slots]` are the turns of the other aircraft.
    """
    results = np.empty((3, len(slots), candidates_deg.shape[1]))
    keys = np.empty(_MAX_NEIGHBOR_COUNT)
    neighbors = np.empty(_MAX_NEIGHBOR_COUNT, np.int64)
    paths = np.empty((_MAX_NEIGHBOR_COUNT, HORIZON_STEPS + 1, 2))
    edge_indices = np.empty(state.edges.shape[2], np.int64)
    lanes = np.empty((3, WIDTH), np.float32)
    for row in range(len(slots)):
        env_index, slot = env_indices[row], slots[row]
        aircraft = state.aircraft[env_index]
        neighbor_count = 0
        for other in range(len(aircraft)):
            north_nm, east_nm = compute_relative_position(aircraft[slot], aircraft[other])
            squared_distance = north_nm**2 + east_nm**2
            if squared_distance < _TRAFFIC_RANGE_NM**2 and other != slot and state.agent_ids[env_index, other] >= 0:
                neighbor_count = insert_sorted(keys, neighbors, neighbor_count, squared_distance, other)
        for index in range(neighbor_count):
            other = neighbors[index]
            _predict_path(aircraft[slot], aircraft[other], turns_deg[env_index, other], paths[index])
        edge_count = _find_near_edges(state, env_index, slot, edge_indices)
        surroundings = _Surroundings(neighbors[:neighbor_count], paths, edge_indices[:edge_count], lanes)
        for column in range(candidates_deg.shape[1]):
            _fly_escapes(state, env_index, slot, candidates_deg[row, column], surroundings)
            best_lane = 0
            for lane in range(WIDTH):
                if lanes[_MARGIN, lane] > lanes[_MARGIN, best_lane]:
                    best_lane = lane
            for quantity in range(3):
                results[quantity, row, column] = lanes[quantity, best_lane]
    return results


class FreeFlightSafety(SafetyModel):
    """Allows an action after which some escape keeps `MIN_MARGIN_NM` from every violation for 80 s in all.

    Speeds are taken as constant. This guarantees nothing, because the other aircraft can change course later.

    Args:
        env: A free-flight batch.
    """

    required_clearance = MIN_MARGIN_NM

    def predict(
        self, env_indices: np.ndarray, slots: np.ndarray, candidates: np.ndarray, actions: np.ndarray | None
    ) -> SafetyPrediction:
        state = self.env.arrays
        candidates_deg = self.env.convert_to_maneuvers(candidates, state.aircraft[env_indices, slots, None])[..., 0]
        turns_deg = np.zeros(state.aircraft.shape)
        if actions is not None:
            rows = np.unique(env_indices)
            turns_deg[rows] = self.env.convert_to_maneuvers(actions[rows], state.aircraft[rows])[..., 0]
        margins_nm, times_s, threat_ids = _predict_best_escapes(
            state, env_indices, slots, candidates_deg.copy(), turns_deg
        )
        return SafetyPrediction(margins_nm >= MIN_MARGIN_NM, margins_nm, times_s, threat_ids.astype(np.int64))

    def get_threat_name(self, threat_id: int) -> str:
        polygon_index = threat_id - self.env.num_slots
        if polygon_index < 0:
            return super().get_threat_name(threat_id)
        return "the sector's boundary" if polygon_index == SECTOR else f"area_{polygon_index - 1}"
