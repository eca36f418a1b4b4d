"""Each aircraft's route: the cheapest path to its goal on a visibility graph.

A leg costs its length, plus a penalty for each edge that it crosses, each narrow passage that it takes and each corner
that it grazes. No leg is forbidden, so an aircraft has a route from anywhere, even from inside a restricted area.
"""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import WIDTH, SimdVector, any_set, broadcast, load, maximum, reduce_sum, sqrt, store, where
from sepenv.free_flight.geometry.polygons import (
    compute_bearing,
    compute_cos_lat,
    compute_signed_area,
    contains_point,
    find_nearest_offset,
    project_point,
)
from sepenv.free_flight.tables import (
    ARRIVAL_RADIUS_NM,
    DELTA_EAST,
    DELTA_NORTH,
    EAST,
    GOAL,
    NORTH,
    SECTOR,
    TURN_ACCELERATION_M_S2,
    WEIGHT,
    Record,
    StateArrays,
)
from sepenv.geometry.atmosphere import METERS_PER_NM

MAX_PASSAGE_WIDTH_NM = 12.0
"""A gap between two polygons is a passage if it is narrower than this."""

_WAYPOINT_MARGIN_NM = 1.2
_EDGE_COST_NM = 500.0
_PASSAGE_COST_NM = 8.0
"""The cost of a passage falls quadratically from this, at no width, to 0 at `MAX_PASSAGE_WIDTH_NM`."""
_IMPASSABLE_WIDTH_NM = 1.0
_IMPASSABLE_COST_NM = 100.0
_CORNER_CLEARANCE_NM = 0.7
_GRAZING_COST_PER_NM = 10.0
_MIN_CORNER_DISTANCE_NM = 1.0
"""A corner that is nearer than this along a leg costs nothing, because no turn would change its clearance."""
_TURN_COST_NM = 2.4
"""Times (1 - cos(angle)) ** 2, this approximates the distance that a turn adds at cruise speed."""
_ORBIT_TOLERANCE_NM = 0.05
_PADDING_NM = 1e6


@jit_inline
def _compute_crossing_costs(
    segments: np.ndarray, start: int, north: float, east: float, leg_north: float, leg_east: float
) -> SimdVector:
    """Return the weight of each of a block of segments that the leg from (north, east) crosses, and 0 for the rest."""
    offset_north = load(segments[NORTH], start) - north
    offset_east = load(segments[EAST], start) - east
    delta_north = load(segments[DELTA_NORTH], start)
    delta_east = load(segments[DELTA_EAST], start)
    determinant = delta_east * leg_north - delta_north * leg_east
    along_leg = offset_north * delta_east - offset_east * delta_north
    along_segment = offset_north * leg_east - offset_east * leg_north
    # Each is a fraction times the determinant, so these products are positive for a fraction between 0 and 1.
    is_crossed = (along_leg * (determinant - along_leg) > 0.0) & (along_segment * (determinant - along_segment) >= 0.0)
    return where(is_crossed, load(segments[WEIGHT], start), 0.0)


@jit_inline
def _compute_leg_penalty(
    episode: Record,
    edges: np.ndarray,
    passages: np.ndarray,
    north: float,
    east: float,
    end: tuple[float, float],
    limit_nm: float = math.inf,
) -> float:
    """Return the cost of the leg from (north, east) to `end` beyond its length, or inf if it exceeds `limit_nm`."""
    leg_north = end[0] - north
    leg_east = end[1] - east
    length_nm = math.sqrt(leg_north * leg_north + leg_east * leg_east) + 1e-9
    costs = broadcast(0.0)
    for start in range(0, episode.edge_count, WIDTH):
        costs += _compute_crossing_costs(edges, start, north, east, leg_north, leg_east)
        if any_set(costs > limit_nm):
            return math.inf
        corner_north = load(edges[NORTH], start) - north
        corner_east = load(edges[EAST], start) - east
        along_nm = corner_north * (leg_north / length_nm) + corner_east * (leg_east / length_nm)
        across_nm = corner_east * (leg_north / length_nm) - corner_north * (leg_east / length_nm)
        shortfall_nm = maximum(_CORNER_CLEARANCE_NM - maximum(across_nm, 0.0 - across_nm), 0.0)
        is_abeam = (along_nm > _MIN_CORNER_DISTANCE_NM) & (along_nm < length_nm)
        costs += where(is_abeam, shortfall_nm * _GRAZING_COST_PER_NM, 0.0)
    for start in range(0, episode.passage_count, WIDTH):
        costs += _compute_crossing_costs(passages, start, north, east, leg_north, leg_east)
    return float(reduce_sum(costs))


@jit_inline
def _write_segment(
    segments: np.ndarray, index: int, start: tuple[float, float], delta: tuple[float, float], weight: float
) -> None:
    segments[NORTH, index], segments[EAST, index] = start
    segments[DELTA_NORTH, index], segments[DELTA_EAST, index] = delta
    segments[WEIGHT, index] = weight


@jit_inline
def _get_direction(edges: np.ndarray, edge: int) -> tuple[float, float]:
    length_nm = math.hypot(edges[DELTA_NORTH, edge], edges[DELTA_EAST, edge]) + 1e-9
    return edges[DELTA_NORTH, edge] / length_nm, edges[DELTA_EAST, edge] / length_nm


@jit_inline
def _find_gap(
    episode: Record, edges: np.ndarray, edge_polygons: np.ndarray, corner: int, outward: tuple[float, float]
) -> tuple[float, float]:
    """Return the offset from a corner to the nearest other polygon on its outer side, if that forms a passage."""
    gap = (MAX_PASSAGE_WIDTH_NM, 0.0)
    for edge in range(episode.edge_count):
        north, east, _ = find_nearest_offset(
            edges[NORTH, edge] - edges[NORTH, corner],
            edges[EAST, edge] - edges[EAST, corner],
            edges[DELTA_NORTH, edge],
            edges[DELTA_EAST, edge],
        )
        is_outward = north * outward[0] + east * outward[1] > 0
        is_nearer = north**2 + east**2 < gap[0] ** 2 + gap[1] ** 2
        if edge_polygons[edge] != edge_polygons[corner] and is_outward and is_nearer:
            gap = (north, east)
    return gap


@jit_inline
def _is_forbidden(points: np.ndarray, polygons: np.ndarray, north: float, east: float) -> bool:
    for index in range(len(polygons)):
        if contains_point(points[polygons[index, 0] : polygons[index, 1]], north, east) != (index == SECTOR):
            return True
    return False


@jit_kernel
def build_graphs(env_indices: np.ndarray, *state_arrays: np.ndarray) -> None:
    """Derive each sub-environment's plane, edges, passages and waypoints from its polygons.

    Args:
        env_indices: The sub-environments.
        *state_arrays: The fields of `StateArrays`.
    """
    state = StateArrays(*state_arrays)
    points = np.empty(state.vertices.shape[1:])
    previous_edges = np.empty(len(points), np.int64)
    for env_index in env_indices:
        episode = state.episodes[env_index]
        vertices = state.vertices[env_index]
        polygons = state.polygons[env_index]
        edges = state.edges[env_index]
        edge_polygons = state.edge_polygons[env_index]
        passages = state.passages[env_index]
        waypoints = state.waypoints[env_index]
        episode.origin_lat = episode.origin_lon = 0.0
        for index in range(polygons[SECTOR, 1]):
            episode.origin_lat += vertices[index, 0] / polygons[SECTOR, 1]
            episode.origin_lon += vertices[index, 1] / polygons[SECTOR, 1]
        episode.cos_origin_lat = compute_cos_lat(episode.origin_lat)
        for index in range(len(points)):
            points[index, 0], points[index, 1] = project_point(episode, vertices[index, 0], vertices[index, 1])
        for index in range(edges.shape[1]):
            _write_segment(edges, index, (_PADDING_NM, _PADDING_NM), (0.0, 0.0), 0.0)
            _write_segment(passages, index, (_PADDING_NM, _PADDING_NM), (0.0, 0.0), 0.0)

        episode.edge_count = episode.passage_count = episode.waypoint_count = 0
        for polygon_index in range(len(polygons)):
            polygon = points[polygons[polygon_index, 0] : polygons[polygon_index, 1]]
            direction = 1 if (compute_signed_area(polygon) > 0) != (polygon_index == SECTOR) else -1
            for index in range(len(polygon)):
                start = polygon[direction * index % len(polygon)]
                end = polygon[direction * (index + 1) % len(polygon)]
                edge = episode.edge_count
                _write_segment(edges, edge, (start[0], start[1]), (end[0] - start[0], end[1] - start[1]), _EDGE_COST_NM)
                edge_polygons[edge] = polygon_index
                previous_edges[edge] = edge - 1 if index else edge + len(polygon) - 1
                episode.edge_count += 1

        for corner in range(episode.edge_count):
            in_north, in_east = _get_direction(edges, previous_edges[corner])
            out_north, out_east = _get_direction(edges, corner)
            if in_north * out_east - in_east * out_north <= 0:
                continue
            north, east = float(edges[NORTH, corner]), float(edges[EAST, corner])
            gap = _find_gap(episode, edges, edge_polygons, corner, (in_north - out_north, in_east - out_east))
            width_nm = math.hypot(gap[0], gap[1])
            if width_nm < MAX_PASSAGE_WIDTH_NM and not _is_forbidden(
                points, polygons, north + gap[0] / 2, east + gap[1] / 2
            ):
                cost_nm = _PASSAGE_COST_NM * (1 - width_nm / MAX_PASSAGE_WIDTH_NM) ** 2
                cost_nm += _IMPASSABLE_COST_NM * (width_nm < _IMPASSABLE_WIDTH_NM)
                _write_segment(passages, episode.passage_count, (north, east), gap, cost_nm)
                episode.passage_count += 1
            # The waypoints are corners of a polygon around a circle at the corner: one, or two if the turn is sharp.
            corner_angle_rad = math.acos(max(-1.0, min(1.0, in_north * out_north + in_east * out_east)))
            count = 1 if corner_angle_rad < math.pi / 2 else 2
            radius_nm = min(_WAYPOINT_MARGIN_NM / math.cos(corner_angle_rad / (2 * count)), width_nm / 2)
            for index in range(count):
                bearing = math.atan2(in_east, in_north) - math.pi / 2 + corner_angle_rad * (index + 0.5) / count
                waypoint = north + radius_nm * math.cos(bearing), east + radius_nm * math.sin(bearing)
                if not _is_forbidden(points, polygons, waypoint[0], waypoint[1]):
                    waypoints[NORTH, episode.waypoint_count], waypoints[EAST, episode.waypoint_count] = waypoint
                    episode.waypoint_count += 1


@jit_inline
def get_waypoint(waypoints: np.ndarray, aircraft: Record, index: int) -> tuple[float, float]:
    """Return the north and east coordinates of the waypoint `index`, or of the aircraft's goal for `GOAL`."""
    if index == GOAL:
        return aircraft.goal_north_nm, aircraft.goal_east_nm
    return np.float64(waypoints[NORTH, index]), np.float64(waypoints[EAST, index])


@jit_inline
def _relax_routes(leg_costs: np.ndarray, costs: np.ndarray, successors: np.ndarray, is_final: np.ndarray) -> None:
    """Run Dijkstra's algorithm from the goal. Initially, `costs` are those of the direct legs to it."""
    for index in range(len(is_final)):
        is_final[index] = False
    for _ in range(len(is_final)):
        nearest = -1
        for index in range(len(is_final)):
            if not is_final[index] and (nearest < 0 or costs[index] < costs[nearest]):
                nearest = index
        is_final[nearest] = True
        for index in range(len(is_final)):
            if costs[nearest] + leg_costs[nearest, index] < costs[index]:
                costs[index] = costs[nearest] + leg_costs[nearest, index]
                successors[index] = nearest


@jit_kernel
def plan_routes(env_indices: np.ndarray, *state_arrays: np.ndarray) -> None:
    """Compute the route from every waypoint to each active aircraft's goal.

    Args:
        env_indices: The sub-environments, after `build_graphs`.
        *state_arrays: The fields of `StateArrays`.
    """
    state = StateArrays(*state_arrays)
    capacity = state.waypoints.shape[2]
    leg_costs = np.empty((capacity, capacity), np.float32)
    is_final = np.empty(capacity, np.bool_)
    for env_index in env_indices:
        episode = state.episodes[env_index]
        edges = state.edges[env_index]
        passages = state.passages[env_index]
        waypoints = state.waypoints[env_index]
        polygons = state.polygons[env_index]
        for index in range(episode.waypoint_count):
            north, east = get_waypoint(waypoints, state.aircraft[env_index, 0], index)
            for other in range(index + 1):
                end = get_waypoint(waypoints, state.aircraft[env_index, 0], other)
                cost_nm = math.sqrt((end[0] - north) ** 2 + (end[1] - east) ** 2)
                cost_nm += _compute_leg_penalty(episode, edges, passages, north, east, end)
                leg_costs[index, other] = leg_costs[other, index] = cost_nm
        for slot in range(episode.aircraft_count):
            if state.agent_ids[env_index, slot] < 0:
                continue
            aircraft = state.aircraft[env_index, slot]
            goal = project_point(episode, aircraft.goal_lat, aircraft.goal_lon)
            aircraft.goal_north_nm, aircraft.goal_east_nm = goal
            aircraft.waypoint = GOAL
            for index in range(1, len(polygons)):
                area = state.vertices[env_index, polygons[index, 0] : polygons[index, 1]]
                state.goal_areas[env_index, slot, index] = contains_point(area, aircraft.goal_lat, aircraft.goal_lon)
            costs = state.route_costs[env_index, slot]
            successors = state.successors[env_index, slot]
            for index in range(episode.waypoint_count):
                north, east = get_waypoint(waypoints, aircraft, index)
                costs[index] = math.sqrt((goal[0] - north) ** 2 + (goal[1] - east) ** 2)
                costs[index] += _compute_leg_penalty(episode, edges, passages, north, east, goal)
                successors[index] = GOAL
            _relax_routes(leg_costs, costs, successors, is_final[: episode.waypoint_count])


@jit_inline
def _compute_cost_bounds(aircraft: Record, north: SimdVector, east: SimdVector) -> SimdVector:
    """Return the cost of turning toward points and flying to them, without the legs' penalties."""
    leg_north = north - aircraft.north_nm
    leg_east = east - aircraft.east_nm
    length_nm = sqrt(leg_north * leg_north + leg_east * leg_east) + 1e-6
    versine = 1.0 - (leg_north * aircraft.cos_heading + leg_east * aircraft.sin_heading) / length_nm
    return length_nm + versine * versine * _TURN_COST_NM


@jit_inline
def _select_waypoint(state: StateArrays, env_index: int, slot: int, bounds: np.ndarray) -> int:
    """Return the first waypoint of an aircraft's cheapest route. `bounds` is a scratch array `[waypoints]`."""
    episode = state.episodes[env_index]
    aircraft = state.aircraft[env_index, slot]
    edges = state.edges[env_index]
    passages = state.passages[env_index]
    waypoints = state.waypoints[env_index]
    north, east = aircraft.north_nm, aircraft.east_nm
    goal = get_waypoint(waypoints, aircraft, GOAL)
    penalty_nm = _compute_leg_penalty(episode, edges, passages, north, east, goal)
    if penalty_nm == 0:
        return GOAL
    store(bounds, 0, _compute_cost_bounds(aircraft, broadcast(goal[0]), broadcast(goal[1])))
    best_cost_nm = bounds[0] + penalty_nm
    best_index = GOAL
    for start in range(0, episode.waypoint_count, WIDTH):
        leg_bounds = _compute_cost_bounds(aircraft, load(waypoints[NORTH], start), load(waypoints[EAST], start))
        store(bounds, start, leg_bounds + load(state.route_costs[env_index, slot], start))
    # The last step's waypoint is tried first. It is usually still the best, so that few other legs need a test.
    for attempt in range(-1, episode.waypoint_count):
        index = aircraft.waypoint if attempt < 0 else attempt
        if index != GOAL and index != best_index and bounds[index] < best_cost_nm:
            end = get_waypoint(waypoints, aircraft, index)
            cost_nm = bounds[index] + _compute_leg_penalty(
                episode, edges, passages, north, east, end, best_cost_nm - bounds[index]
            )
            if cost_nm < best_cost_nm:
                best_cost_nm = cost_nm
                best_index = index
    return best_index


@jit_inline
def _would_orbit(aircraft: Record, goal_north: float, goal_east: float) -> bool:
    """Test whether the tightest turn toward the goal, at these offsets in NM, would circle it without arriving."""
    radius_nm = aircraft.tas_m_s**2 * (1 / (TURN_ACCELERATION_M_S2 * METERS_PER_NM))
    ahead_nm = goal_north * aircraft.cos_heading + goal_east * aircraft.sin_heading
    abeam_nm = abs(goal_east * aircraft.cos_heading - goal_north * aircraft.sin_heading)
    max_eccentricity_nm = max(radius_nm - ARRIVAL_RADIUS_NM + _ORBIT_TOLERANCE_NM, 0.0)
    return bool(ahead_nm**2 + (abeam_nm - radius_nm) ** 2 < max_eccentricity_nm**2)


@jit_kernel
def update_routes(env_indices: np.ndarray, *state_arrays: np.ndarray) -> None:
    """Update each active aircraft's derived fields: its position in the plane, its next waypoint and its directions.

    Args:
        env_indices: The sub-environments, after `plan_routes`.
        *state_arrays: The fields of `StateArrays`.
    """
    state = StateArrays(*state_arrays)
    bounds = np.empty(state.waypoints.shape[2], np.float32)
    for env_index in env_indices:
        episode = state.episodes[env_index]
        for slot in range(episode.aircraft_count):
            if state.agent_ids[env_index, slot] < 0:
                continue
            aircraft = state.aircraft[env_index, slot]
            aircraft.north_nm, aircraft.east_nm = project_point(episode, aircraft.lat, aircraft.lon)
            aircraft.east_scale = compute_cos_lat(aircraft.lat) / episode.cos_origin_lat
            aircraft.cos_heading = math.cos(math.radians(aircraft.heading_deg))
            aircraft.sin_heading = math.sin(math.radians(aircraft.heading_deg))
            aircraft.waypoint = _select_waypoint(state, env_index, slot, bounds)
            north, east = get_waypoint(state.waypoints[env_index], aircraft, aircraft.waypoint)
            leg_north, leg_east = north - aircraft.north_nm, (east - aircraft.east_nm) * aircraft.east_scale
            if aircraft.waypoint == GOAL and _would_orbit(aircraft, leg_north, leg_east):
                # The route continues straight until the turn can reach the goal.
                leg_north, leg_east = aircraft.cos_heading, aircraft.sin_heading
            length_nm = math.sqrt(leg_north * leg_north + leg_east * leg_east) + 1e-12
            aircraft.route_deg = compute_bearing(leg_north, leg_east)
            aircraft.cos_route, aircraft.sin_route = leg_north / length_nm, leg_east / length_nm
