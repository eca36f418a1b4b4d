"""The competition's metrics, and the rewards and outcomes, of the tracks that the aircraft flew in a step.

An event is a violation at one sample of a track that was absent at the previous sample. The first sample of a track is
the last of the previous step, so no state is needed to detect events.
"""

import math

import numpy as np

from cavok.env.step import StepArrays
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import WIDTH, broadcast, load, minimum, reduce_max
from sepenv.free_flight.dynamics.motion import INITIAL_TAS_M_S, MAX_TAS_M_S, move_aircraft
from sepenv.free_flight.geometry.polygons import (
    compute_bearing,
    compute_cos_lat,
    compute_offset_nm,
    compute_squared_distances,
    contains_point,
    project_point,
    wrap_degrees,
)
from sepenv.free_flight.tables import (
    ARRIVAL_RADIUS_NM,
    ARRIVED,
    DELTA_EAST,
    DELTA_NORTH,
    EAST,
    LAT,
    LON,
    NM_PER_DEGREE,
    NORTH,
    SECTOR,
    SEPARATION_NM,
    STEP_S,
    TIMEOUT,
    VIOLATION,
    Record,
    StateArrays,
)
from sepenv.geometry.atmosphere import METERS_PER_NM

MAX_STEP_NM = MAX_TAS_M_S * STEP_S / METERS_PER_NM
MEASURED_RANGE_NM = 8.0
"""`closest_nm` is exact up to this distance. Beyond it, it may be infinite."""

_TOLERANCE = 1.1
"""The factor by which a test in the plane is widened, to allow for the plane's distortion."""
_FULL_DEVIATION_DEG = 5.0
_PROXIMITY_RANGE_NM = 1.0
_EDGE_PROXIMITY_RANGE_NM = 0.5
_HEADING_ERROR_PENALTY = 0.01


@jit_inline
def _compute_distance_nm(lat: float, lon: float, other_lat: float, other_lon: float) -> float:
    north_nm, east_nm = compute_offset_nm(lat, lon, other_lat, other_lon)
    return math.sqrt(north_nm * north_nm + east_nm * east_nm)


@jit_inline
def find_arrival_second(aircraft: Record, track: np.ndarray) -> int:
    """Return the second of `track` at which the aircraft arrives, or 0 if it does not."""
    if abs(aircraft.goal_lat - track[0, LAT]) * NM_PER_DEGREE > ARRIVAL_RADIUS_NM + _TOLERANCE * MAX_STEP_NM:
        return 0
    for second in range(STEP_S + 1):
        distance_nm = _compute_distance_nm(track[second, LAT], track[second, LON], aircraft.goal_lat, aircraft.goal_lon)
        if second and distance_nm < ARRIVAL_RADIUS_NM:
            return second
        if distance_nm > ARRIVAL_RADIUS_NM + _TOLERANCE * MAX_STEP_NM:
            break
    return 0


@jit_inline
def compute_edge_distance(episode: Record, edges: np.ndarray, lat: float, lon: float) -> float:
    """Return the distance in the plane, in NM, from a point to the nearest edge of any polygon."""
    north_nm, east_nm = project_point(episode, lat, lon)
    squared_distances = broadcast(math.inf)
    for start in range(0, episode.edge_count, WIDTH):
        block = compute_squared_distances(
            load(edges[NORTH], start) - north_nm,
            load(edges[EAST], start) - east_nm,
            load(edges[DELTA_NORTH], start),
            load(edges[DELTA_EAST], start),
            1.0,
        )
        squared_distances = minimum(squared_distances, block)
    return math.sqrt(-reduce_max(0.0 - squared_distances))


@jit_inline
def _score_pair(first: Record, second: Record, first_track: np.ndarray, second_track: np.ndarray) -> None:
    """Add the intrusions between two aircraft to both. The tracks end when the first of the two arrives."""
    was_intruding = False
    for sample in range(len(first_track)):
        distance_nm = _compute_distance_nm(
            first_track[sample, LAT], first_track[sample, LON], second_track[sample, LAT], second_track[sample, LON]
        )
        is_intruding = distance_nm < SEPARATION_NM
        # A track of one sample is the reset, which counts events but no time.
        if sample or len(first_track) == 1:
            for aircraft in (first, second):
                aircraft.closest_nm = min(aircraft.closest_nm, distance_nm)
                aircraft.intrusion_events += is_intruding and not was_intruding
                aircraft.intrusion_time += is_intruding and sample > 0
        was_intruding = is_intruding


@jit_inline
def _score_polygons(aircraft: Record, vertices: np.ndarray, polygons: np.ndarray, track: np.ndarray) -> None:
    """Add an aircraft's entries into restricted areas and exits from the sector, and the time that they last."""
    area_samples = outside_samples = 0  # One bit for each sample.
    for index in range(len(polygons)):
        polygon = vertices[polygons[index, 0] : polygons[index, 1]]
        was_violating = False
        for sample in range(len(track)):
            is_violating = contains_point(polygon, track[sample, LAT], track[sample, LON]) != (index == SECTOR)
            is_event = is_violating and not was_violating and (sample > 0 or len(track) == 1)
            if index == SECTOR:
                aircraft.sector_exit_events += is_event
                outside_samples |= is_violating << sample
            else:
                aircraft.restricted_area_events += is_event
                area_samples |= is_violating << sample
            was_violating = is_violating
    for sample in range(len(track)):
        aircraft.is_in_area = area_samples >> sample & 1
        aircraft.is_outside = outside_samples >> sample & 1
        aircraft.time_in_restricted_area += aircraft.is_in_area and sample > 0
        aircraft.time_outside_sector += aircraft.is_outside and sample > 0


@jit_inline
def _score_tracks(state: StateArrays, env_index: int, tracks: np.ndarray, sample_counts: np.ndarray) -> None:
    """Update the safety metrics and clearances from the first `sample_counts[slot]` samples of each track."""
    episode = state.episodes[env_index]
    aircraft = state.aircraft[env_index]
    max_offset_deg = (MEASURED_RANGE_NM + 2 * MAX_STEP_NM) * _TOLERANCE / NM_PER_DEGREE
    for slot in range(episode.aircraft_count):
        if not sample_counts[slot]:
            continue
        ownship = aircraft[slot]
        ownship.closest_nm = math.inf
        track = tracks[slot, : sample_counts[slot]]
        cos_lat = compute_cos_lat(track[0, LAT])
        for other in range(slot):
            north_deg = tracks[other, 0, LAT] - track[0, LAT]
            east_deg = (tracks[other, 0, LON] - track[0, LON]) * cos_lat
            if sample_counts[other] and north_deg * north_deg + east_deg * east_deg < max_offset_deg**2:
                count = min(len(track), sample_counts[other])
                _score_pair(ownship, aircraft[other], track[:count], tracks[other, :count])
        previous_time_s = ownship.time_in_restricted_area + ownship.time_outside_sector
        ownship.edge_nm = compute_edge_distance(episode, state.edges[env_index], track[-1, LAT], track[-1, LON])
        if len(track) == 1 or ownship.edge_nm * min(ownship.east_scale, 1.0) < _TOLERANCE * MAX_STEP_NM:
            _score_polygons(ownship, state.vertices[env_index], state.polygons[env_index], track)
        else:
            ownship.time_in_restricted_area += ownship.is_in_area * (len(track) - 1)
            ownship.time_outside_sector += ownship.is_outside * (len(track) - 1)
        if ownship.time_in_restricted_area + ownship.time_outside_sector > previous_time_s:
            ownship.edge_nm = -ownship.edge_nm


@jit_inline
def _count_events(aircraft: Record) -> int:
    return int(aircraft.intrusion_events + aircraft.restricted_area_events + aircraft.sector_exit_events)


@jit_inline
def _sum_violation_time(aircraft: Record) -> float:
    return float(aircraft.intrusion_time + aircraft.time_in_restricted_area + aircraft.time_outside_sector)


@jit_inline
def _compute_violation_cost(params: Record, aircraft: Record) -> float:
    """Return the default reward's penalty for all violations so far, except those that the scenario forces."""
    event_count = _count_events(aircraft) - aircraft.has_blocked_endpoint * aircraft.restricted_area_events
    time_s = _sum_violation_time(aircraft) - aircraft.has_blocked_endpoint * aircraft.time_in_restricted_area
    return float(params.violation_penalty * event_count + params.violation_penalty_per_s * time_s)


@jit_inline
def _compute_shaping_cost(params: Record, aircraft: Record, track: np.ndarray) -> float:
    """Return the default reward's penalties for the delay, the deviation and the proximity in one step."""
    north_nm, east_nm = compute_offset_nm(track[0, LAT], track[0, LON], track[-1, LAT], track[-1, LON])
    progress_nm = north_nm * aircraft.cos_route + east_nm * aircraft.sin_route
    delay_steps = (len(track) - 1) / STEP_S - progress_nm / MAX_STEP_NM
    proximity = min(max(1 - (aircraft.closest_nm - SEPARATION_NM) / _PROXIMITY_RANGE_NM, 0.0), 1.0)
    if not aircraft.has_blocked_endpoint:
        proximity += min(max(1 - aircraft.edge_nm / _EDGE_PROXIMITY_RANGE_NM, 0.0), 1.0)
    deviation = min(abs(wrap_degrees(aircraft.heading_deg - aircraft.route_deg)) / _FULL_DEVIATION_DEG, 1.0)
    return float(
        params.delay_penalty * delay_steps + params.deviation_penalty * deviation + params.proximity_penalty * proximity
    )


@jit_inline
def _write_metrics(episode: Record, aircraft: np.ndarray, metrics: np.ndarray) -> None:
    """Write the episode's metrics in the order of `METRIC_NAMES`. All but the return are means over its aircraft."""
    metrics[0] = episode.episode_return
    for flight in aircraft[: episode.aircraft_count]:
        metrics[1] += flight.waypoint_reached and not _count_events(flight)
        metrics[2] += flight.waypoint_reached
        metrics[3] += flight.flight_time
        metrics[4] += flight.intrusion_events
        metrics[5] += flight.intrusion_time
        metrics[6] += flight.restricted_area_events
        metrics[7] += flight.time_in_restricted_area
        metrics[8] += flight.sector_exit_events
        metrics[9] += flight.time_outside_sector
        metrics[10] += flight.total_reward
    for index in range(1, len(metrics)):
        metrics[index] /= episode.aircraft_count


@jit_kernel
def start_flights(env_indices: np.ndarray, *state_arrays: np.ndarray) -> None:
    """Activate the aircraft of new scenarios at the initial speed, and count the events of their initial positions.

    Args:
        env_indices: The sub-environments, after `build_graphs`. Their metrics must be zero.
        *state_arrays: The fields of `StateArrays`.
    """
    state = StateArrays(*state_arrays)
    tracks = np.empty((state.aircraft.shape[1], 1, 4))
    sample_counts = np.empty(len(tracks), np.int64)
    for env_index in env_indices:
        aircraft = state.aircraft[env_index]
        aircraft_count = state.episodes[env_index].aircraft_count
        for slot in range(len(aircraft)):
            state.agent_ids[env_index, slot] = slot if slot < aircraft_count else -1
            aircraft[slot].tas_m_s = INITIAL_TAS_M_S
            tracks[slot, 0, LAT], tracks[slot, 0, LON] = aircraft[slot].lat, aircraft[slot].lon
            sample_counts[slot] = 1
        _score_tracks(state, env_index, tracks, sample_counts)
        polygons = state.polygons[env_index]
        for flight in aircraft[:aircraft_count]:
            flight.has_blocked_endpoint = flight.is_in_area
            for index in range(1, len(polygons)):
                area = state.vertices[env_index, polygons[index, 0] : polygons[index, 1]]
                flight.has_blocked_endpoint |= contains_point(area, flight.goal_lat, flight.goal_lon)


@jit_kernel
def score_step(
    env_indices: np.ndarray, params: np.ndarray, tracks: np.ndarray, state: StateArrays, out: StepArrays
) -> None:
    """Move the active aircraft to the ends of their tracks, and score the step. Those that end remain active.

    Args:
        env_indices: The sub-environments.
        params: The kernel parameters, `[1]`.
        tracks: float64 `[envs, slots, STEP_S + 1, 4]`, from `fly_aircraft` or from an external simulator.
        state: The state, which is updated.
        out: Receives everything except observations.
    """
    slot_count = state.aircraft.shape[1]
    sample_counts = np.empty(slot_count, np.int64)
    previous_times_s = np.empty(slot_count)
    previous_costs = np.empty(slot_count)
    for env_index in env_indices:
        episode = state.episodes[env_index]
        active_count = 0
        for slot in range(slot_count):
            sample_counts[slot] = 0
            if state.agent_ids[env_index, slot] >= 0:
                aircraft = state.aircraft[env_index, slot]
                arrival_second = find_arrival_second(aircraft, tracks[env_index, slot])
                aircraft.waypoint_reached = arrival_second > 0
                sample_counts[slot] = (arrival_second or STEP_S) + 1
                previous_times_s[slot] = _sum_violation_time(aircraft)
                previous_costs[slot] = _compute_violation_cost(params[0], aircraft)
                active_count += 1
        if not active_count:
            continue
        episode.cycles += 1
        _score_tracks(state, env_index, tracks[env_index], sample_counts)
        for slot in range(slot_count):
            if not sample_counts[slot]:
                continue
            aircraft = state.aircraft[env_index, slot]
            track = tracks[env_index, slot, : sample_counts[slot]]
            move_aircraft(aircraft, track)
            aircraft.flight_time += len(track) - 1
            north_nm, east_nm = compute_offset_nm(aircraft.lat, aircraft.lon, aircraft.goal_lat, aircraft.goal_lon)
            heading_error_deg = wrap_degrees(aircraft.heading_deg - compute_bearing(north_nm, east_nm))
            reward = aircraft.waypoint_reached - (_sum_violation_time(aircraft) - previous_times_s[slot])
            reward -= _HEADING_ERROR_PENALTY * math.radians(abs(heading_error_deg))
            aircraft.total_reward += reward
            if not params[0].has_competition_reward:
                reward = previous_costs[slot] - _compute_violation_cost(params[0], aircraft)
                reward -= _compute_shaping_cost(params[0], aircraft, track)
            out.rewards[env_index, slot] = reward
            episode.episode_return += reward
            if aircraft.waypoint_reached or episode.cycles >= params[0].max_cycles:
                clean_outcome = ARRIVED if aircraft.waypoint_reached else TIMEOUT
                out.outcomes[env_index, slot] = VIOLATION if _count_events(aircraft) else clean_outcome
                out.terminated[env_index, slot] = aircraft.waypoint_reached
                out.truncated[env_index, slot] = not aircraft.waypoint_reached
                active_count -= 1
        if not active_count:
            out.episode_done[env_index] = True
            _write_metrics(episode, state.aircraft[env_index], out.episode_metrics[env_index])
