"""The constants, record dtypes and state arrays of free flight's kernels.

The fields of `StateArrays` and of the record dtypes are stored in traces and checkpoints.

Aircraft fly, and are scored, in latitude and longitude. Routes and observations use a plane in NM around each
episode's origin, whose axes are north and east. It is an affine image of latitude and longitude, so a polygon has the
same interior in both.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cavok.jit.records import create_record_dtype
from cavok.jit.simd import round_up_to_width
from sepenv.geometry.atmosphere import METERS_PER_NM

type Record = Any
"""One element of a structured array, whose fields compiled code reads as attributes."""

STEP_S = 10
EPISODE_STEPS = 300
EARTH_RADIUS_M = 6_371_000.0
NM_PER_DEGREE = math.radians(EARTH_RADIUS_M) / METERS_PER_NM
SEPARATION_NM = 5.0
ARRIVAL_RADIUS_NM = 5000 / METERS_PER_NM
TURN_ACCELERATION_M_S2 = 9.80665 * math.tan(math.radians(25))
"""The centripetal acceleration at a bank angle of 25°."""

NO_OUTCOME, ARRIVED, VIOLATION, TIMEOUT = range(4)
OUTCOME_NAMES = ("", "arrived", "violation", "timeout")
FLIGHT_METRIC_NAMES = (
    *("waypoint_reached", "flight_time", "intrusion_events", "intrusion_time", "restricted_area_events"),
    *("time_in_restricted_area", "sector_exit_events", "time_outside_sector", "total_reward"),
)
"""The competition's metrics of one flight. Each is a field of `AIRCRAFT_DTYPE`."""
METRIC_NAMES = ("return", "clean", *FLIGHT_METRIC_NAMES)

ROUTE_CANDIDATE, HOLD_CANDIDATE = range(2)
CANDIDATE_OFFSETS_DEG = np.array([0.0, 0, -5, 5, -12, 12, -20, 20, -30, 30, -45, 45, -70, 70, -120, 120])
"""The candidate headings, clockwise from the route. `HOLD_CANDIDATE` is the current heading instead."""
CANDIDATE_COUNT = len(CANDIDATE_OFFSETS_DEG)

SECTOR = 0
"""The index of the sector among an episode's polygons. The restricted areas follow it."""
GOAL = -1
"""In place of a waypoint's index, the aircraft's goal."""

LAT, LON, HEADING, TAS = range(4)
"""The columns of a track, which has a row for the start of a step and for each second. Units: degrees and m/s."""
NORTH, EAST, DELTA_NORTH, DELTA_EAST, WEIGHT = range(5)
"""The rows of a table of segments. `WEIGHT` is the length in NM that crossing the segment adds to a route's cost."""

AIRCRAFT_DTYPE = create_record_dtype(
    f8="lat lon heading_deg tas_m_s goal_lat goal_lon north_nm east_nm east_scale goal_north_nm goal_east_nm "
    "cos_heading sin_heading route_deg cos_route sin_route closest_nm edge_nm "
    "flight_time intrusion_time time_in_restricted_area time_outside_sector total_reward",
    i8="waypoint waypoint_reached intrusion_events restricted_area_events sector_exit_events",
    b1="is_in_area is_outside has_blocked_endpoint",
)
"""One aircraft.

`east_scale` is the true length of one NM of the plane's east axis at its latitude. `route_deg` is the bearing of its
next `waypoint`. `closest_nm` and `edge_nm` are its least distances in the last step to another aircraft and to an edge.
`has_blocked_endpoint` tells that its start or goal is in a restricted area, so that it cannot avoid that area.
"""

EPISODE_DTYPE = create_record_dtype(
    f8="origin_lat origin_lon cos_origin_lat episode_return",
    i8="cycles scenario aircraft_count edge_count passage_count waypoint_count",
)
"""One sub-environment. `scenario` is an index into a scenario set, and the counts are the used sizes of its tables."""

PARAMS_DTYPE = create_record_dtype(
    f8="delay_penalty deviation_penalty violation_penalty violation_penalty_per_s proximity_penalty",
    i8="max_cycles",
    b1="has_competition_reward",
)
"""The settings that the kernels read."""


class StateArrays(NamedTuple):
    """The arrays of the batch's state. Each field is named after its key, and has a leading axis of sub-environments.

    Attributes:
        agent_ids: The agent in each slot, which equals the slot, or -1 for an empty slot, `[envs, slots]`.
        aircraft: `AIRCRAFT_DTYPE` records, `[envs, slots]`.
        episodes: `EPISODE_DTYPE` records, `[envs]`.
        vertices: The latitudes and longitudes of all polygons, `[envs, vertices, 2]`.
        polygons: Each polygon's start and stop in `vertices`, `[envs, polygons, 2]`. An absent area has an empty range.
        edges: The polygons' edges as a table of segments, `[envs, 5, edges]`. The forbidden side is to the right.
        edge_polygons: The polygon of each edge, `[envs, edges]`.
        passages: A table of the segments that span the narrow gaps between two polygons, `[envs, 5, edges]`.
        waypoints: The north and east coordinates of the points at which a route can turn, `[envs, 2, waypoints]`.
        route_costs: The cost in NM from each waypoint to each aircraft's goal, `[envs, slots, waypoints]`.
        successors: The waypoint after each on that route, or `GOAL`, `[envs, slots, waypoints]`.
        goal_areas: Whether each polygon is a restricted area around each aircraft's goal, `[envs, slots, polygons]`.
    """

    agent_ids: np.ndarray
    aircraft: np.ndarray
    episodes: np.ndarray
    vertices: np.ndarray
    polygons: np.ndarray
    edges: np.ndarray
    edge_polygons: np.ndarray
    passages: np.ndarray
    waypoints: np.ndarray
    route_costs: np.ndarray
    successors: np.ndarray
    goal_areas: np.ndarray


def create_state_arrays(num_envs: int, slot_count: int, polygon_count: int, vertex_count: int) -> StateArrays:
    """Allocate the state of sub-environments that have no aircraft.

    Args:
        num_envs: The number of sub-environments.
        slot_count: The maximum number of aircraft.
        polygon_count: The maximum number of polygons, including the sector.
        vertex_count: The maximum number of vertices of all polygons together.
    """
    edge_count = round_up_to_width(vertex_count)
    # A sharp corner has two waypoints.
    waypoint_count = round_up_to_width(2 * vertex_count)
    return StateArrays(
        agent_ids=np.full((num_envs, slot_count), -1, np.int32),
        aircraft=np.zeros((num_envs, slot_count), AIRCRAFT_DTYPE),
        episodes=np.zeros(num_envs, EPISODE_DTYPE),
        vertices=np.zeros((num_envs, vertex_count, 2)),
        polygons=np.zeros((num_envs, polygon_count, 2), np.int64),
        edges=np.zeros((num_envs, 5, edge_count), np.float32),
        edge_polygons=np.zeros((num_envs, edge_count), np.int16),
        passages=np.zeros((num_envs, 5, edge_count), np.float32),
        waypoints=np.zeros((num_envs, 2, waypoint_count), np.float32),
        route_costs=np.zeros((num_envs, slot_count, waypoint_count), np.float32),
        successors=np.zeros((num_envs, slot_count, waypoint_count), np.int16),
        goal_areas=np.zeros((num_envs, slot_count, polygon_count), np.bool_),
    )


def is_valid_state(state: StateArrays) -> bool:
    """Test whether every count and index in a state is in range, and every aircraft has a finite position."""
    episodes = state.episodes
    slot_count = state.agent_ids.shape[1]
    vertex_count = state.vertices.shape[1]
    starts, stops = np.moveaxis(state.polygons, 2, 0)
    ranges = (
        (episodes["aircraft_count"], 1, slot_count),
        (episodes["edge_count"], 0, vertex_count),
        (episodes["passage_count"], 0, vertex_count),
        (episodes["waypoint_count"], 0, 2 * vertex_count),
        (episodes["scenario"], 0, 2**62),
        (state.agent_ids >= 0, 0, np.arange(slot_count) < episodes["aircraft_count"][:, None]),
        (starts, 0, stops),
        (stops, 0, vertex_count),
        ((stops - starts).sum(1), 3, vertex_count),
        (state.edge_polygons, 0, starts.shape[1] - 1),
        (state.aircraft["waypoint"], GOAL, 2 * vertex_count - 1),
        (state.successors, GOAL, 2 * vertex_count - 1),
        (state.aircraft["tas_m_s"], 1, 1000),
        *((state.aircraft[name], -1000, 1000) for name in ("lat", "lon", "heading_deg", "route_deg")),
    )
    return all(np.all((low <= values) & (values <= high)) for values, low, high in ranges)
