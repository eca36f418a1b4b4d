"""The compiled reset and step of the sector.

A step moves the aircraft, computes their rewards, removes those that are done, spawns those that are due, and writes
the observations.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.env.step import StepArrays
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import sample_uniform
from cavok.jit.simd import WIDTH, any_set, clear_first_set, find_first_set, load, mask_first_lanes
from sepenv.dynamics.intruders import Workspace, create_workspace, sort_tracks_by_route
from sepenv.dynamics.motion import Record, compute_closest_approach, initialize_aircraft, is_at_exit, update_tracks
from sepenv.dynamics.observation import write_observations
from sepenv.geometry.airspace import Airspace
from sepenv.tables import CONFLICT, EXITED, HOLD, NO_OUTCOME, TIMEOUT, TRACK_DTYPE

# The modes of `step_envs`. SKIP_MOTION is for an external simulator, which has already moved the aircraft and
# measured their closest approaches.
FULL_STEP, SKIP_MOTION, OBSERVE_ONLY = range(3)
_FLOAT32_TOLERANCE_NM = 0.02


class StateArrays(NamedTuple):
    """The arrays of the batch's state that the kernels take. Each field is named after its key in the state.

    Attributes:
        agent_ids: The agent in each slot, or -1 for an empty slot, `[envs, slots]`.
        streams: The states of the random number generators, `[envs]`.
        aircraft: `AIRCRAFT_DTYPE` records, `[envs, slots]`.
        episodes: `EPISODE_DTYPE` records, `[envs]`.
        schedules: `ARRIVAL_DTYPE` records in order of entry, `[envs, agents]`.
    """

    agent_ids: np.ndarray
    streams: np.ndarray
    aircraft: np.ndarray
    episodes: np.ndarray
    schedules: np.ndarray


class _ScheduleSource(NamedTuple):
    """The source of each episode's schedule: `timetable`, or random `entry_gaps` if the timetable is empty."""

    entry_gaps: np.ndarray
    timetable: np.ndarray
    next_entry_steps: np.ndarray
    """A scratch array, `[routes]`."""


class _Scratch(NamedTuple):
    tracks: np.ndarray
    positions: np.ndarray
    """The tracks' x, y and z as float32, `[3, slots + WIDTH]`."""
    workspace: Workspace


@jit_inline
def _fill_zeros(array: np.ndarray) -> None:
    flat = array.flat
    for index in range(array.size):
        flat[index] = 0


@jit_inline
def _generate_schedule(
    routes: np.ndarray, source: _ScheduleSource, rng_states: np.ndarray, schedule: np.ndarray
) -> int:
    """Fill `schedule` in order of entry step, then route, using `rng_states[0]`. Return the number of aircraft."""
    entry_gaps, timetable, next_entry_steps = source
    for index in range(len(timetable)):
        schedule[index] = timetable[index]
    if len(timetable):
        return len(timetable)
    _fill_zeros(next_entry_steps)
    for arrival in schedule:
        next_route = 0
        for route in range(len(next_entry_steps)):
            # Routes of zero length are the padding of a random layout.
            if next_entry_steps[route] < next_entry_steps[next_route] and routes[route].length_nm > 0:
                next_route = route
        arrival.route = next_route
        arrival.step = next_entry_steps[next_route]
        arrival.flown_nm = 0.0
        arrival.tas_kt = routes[next_route].entry_kt
        next_entry_steps[next_route] += entry_gaps[int(sample_uniform(rng_states, 0) * len(entry_gaps))]
    return len(schedule)


@jit_inline
def _spawn_aircraft(
    params: Record, routes: np.ndarray, legs: np.ndarray, state: StateArrays, env_index: int, active_count: int
) -> bool:
    """Add the aircraft that are due, and return whether there were any. An empty sector skips to the next entry."""
    episode = state.episodes[env_index]
    schedule = state.schedules[env_index]
    agent_ids = state.agent_ids[env_index]
    previous_entered = episode.entered
    if active_count == 0 and episode.entered < episode.scheduled:
        episode.clock = max(episode.clock, schedule[episode.entered].step)
    while episode.entered < episode.scheduled and schedule[episode.entered].step <= episode.clock:
        slot = episode.entered % len(agent_ids)
        for _ in range(len(agent_ids) - 1):
            if agent_ids[slot] >= 0:
                slot = (slot + 1) % len(agent_ids)
        agent_ids[slot] = episode.entered
        initialize_aircraft(params, routes, legs, state.aircraft[env_index, slot], schedule[episode.entered])
        episode.entered += 1
    return bool(episode.entered > previous_entered)


@jit_inline
def _reset_env(
    params: Record, routes: np.ndarray, legs: np.ndarray, source: _ScheduleSource, state: StateArrays, env_index: int
) -> None:
    episode = state.episodes[env_index]
    schedule = state.schedules[env_index]
    agent_ids = state.agent_ids[env_index]
    episode.scheduled = _generate_schedule(routes, source, state.streams[env_index:], schedule)
    episode.total_reward = 0.0
    episode.clock = episode.cycles = episode.entered = 0
    episode.exited = episode.conflicts = episode.decisions = episode.speed_changes = 0
    for slot in range(len(agent_ids)):
        agent_ids[slot] = -1
    _spawn_aircraft(params, routes, legs, state, env_index, 0)


@jit_inline
def _update_pair_approach(
    params: Record, routes: np.ndarray, legs: np.ndarray, first: Record, second: Record, aircraft: np.ndarray
) -> None:
    closest_nm = compute_closest_approach(params, routes, legs, first, second)
    if closest_nm < params.warning_nm:
        aircraft[first.slot].closest_nm = min(aircraft[first.slot].closest_nm, closest_nm)
        aircraft[second.slot].closest_nm = min(aircraft[second.slot].closest_nm, closest_nm)


@jit_inline
def _update_closest_approaches(
    params: Record,
    routes: np.ndarray,
    legs: np.ndarray,
    tracks: np.ndarray,
    aircraft: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Lower each aircraft's `closest_nm` to its closest approach to any other, if that is below `warning_nm`."""
    # Two aircraft that end a step further apart than this were never within `warning_nm` during it.
    max_squared_distance = (params.warning_nm + 2 * params.max_kt * params.step_s / 3600 + _FLOAT32_TOLERANCE_NM) ** 2
    for index in range(len(tracks)):
        positions[0, index] = tracks[index].x
        positions[1, index] = tracks[index].y
        positions[2, index] = tracks[index].z
    for start in range(0, len(tracks), WIDTH):
        block_x = load(positions[0], start)
        block_y = load(positions[1], start)
        block_z = load(positions[2], start)
        for index in range(start + 1, len(tracks)):
            dx = block_x - positions[0, index]
            dy = block_y - positions[1, index]
            dz = block_z - positions[2, index]
            is_near = (dx * dx + dy * dy + dz * dz < max_squared_distance) & mask_first_lanes(index - start)
            while any_set(is_near):
                near_track = tracks[start + find_first_set(is_near)]
                _update_pair_approach(params, routes, legs, tracks[index], near_track, aircraft)
                is_near = clear_first_set(is_near)


@jit_inline
def _compute_reward(params: Record, closest_nm: float, action: int) -> float:
    reward = 0.0 - params.speed_change_penalty * (action != HOLD)
    if closest_nm < params.separation_nm:
        reward -= params.conflict_penalty
    elif closest_nm < params.warning_nm:
        reward -= params.warning_penalty - params.warning_relief_per_nm * closest_nm
    return float(reward)


@jit_inline
def _compute_outcome(params: Record, routes: np.ndarray, aircraft: Record) -> int:
    if aircraft.closest_nm < params.separation_nm:
        return CONFLICT
    if is_at_exit(params, routes, aircraft):
        return EXITED
    return NO_OUTCOME


@jit_inline
def _compute_rewards(
    params: Record,
    routes: np.ndarray,
    episode: Record,
    aircraft: np.ndarray,
    tracks: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    outcomes: np.ndarray,
) -> int:
    """Write `rewards` and `outcomes`, update the counters of `episode`, and return how many agents are done."""
    episode.clock += 1
    episode.cycles += 1
    episode.decisions += len(tracks)
    done_count = 0
    for index in range(len(tracks)):
        slot = tracks[index].slot
        rewards[slot] = _compute_reward(params, aircraft[slot].closest_nm, actions[slot])
        episode.total_reward += rewards[slot]
        episode.speed_changes += actions[slot] != HOLD
        outcome = _compute_outcome(params, routes, aircraft[slot])
        if outcome == NO_OUTCOME and episode.cycles >= params.max_cycles:
            outcome = TIMEOUT
        if outcome != NO_OUTCOME:
            outcomes[slot] = outcome
            episode.exited += outcome == EXITED
            episode.conflicts += outcome == CONFLICT
            done_count += 1
    return done_count


@jit_inline
def _write_metrics(episode: Record, metrics: np.ndarray) -> None:
    """Write the episode's metrics in the order of `METRIC_NAMES`."""
    metrics[0] = episode.total_reward
    metrics[1] = episode.exited
    metrics[2] = episode.conflicts
    metrics[3] = episode.speed_changes / episode.decisions


@jit_inline
def _remove_done_agents(
    params: Record,
    airspace: Airspace,
    tracks: np.ndarray,
    agent_ids: np.ndarray,
    workspace: Workspace,
    env_index: int,
    out: StepArrays,
) -> None:
    """Write the final observation and the done flags of each agent that has an outcome, and free its slot."""
    outcomes = out.outcomes[env_index]
    done_indices = workspace.track_order[: sort_tracks_by_route(tracks, workspace, outcomes)]
    for index in range(len(done_indices)):
        slot = tracks[done_indices[index]].slot
        _fill_zeros(out.final_rows[env_index, slot])
        out.terminated[env_index, slot] = outcomes[slot] != TIMEOUT
        out.truncated[env_index, slot] = outcomes[slot] == TIMEOUT
        agent_ids[slot] = -1
    write_observations(params, airspace, tracks, done_indices, workspace, out.final_rows[env_index])


@jit_inline
def _step_env_range(
    start: int,
    stop: int,
    mode: int,
    params: Record,
    layouts: Airspace,
    source: _ScheduleSource,
    state: StateArrays,
    actions: np.ndarray,
    scratch: _Scratch,
    out: StepArrays,
) -> None:
    tracks, positions, workspace = scratch
    for env_index in range(start, stop):
        layout_index = min(env_index, len(layouts.routes) - 1)
        routes = layouts.routes[layout_index]
        legs = layouts.legs[layout_index]
        airspace = Airspace(routes, legs, layouts.pairs[layout_index], layouts.junctions[layout_index])
        agent_ids = state.agent_ids[env_index]
        aircraft = state.aircraft[env_index]
        episode = state.episodes[env_index]
        if mode == FULL_STEP:
            for slot in range(len(agent_ids)):
                aircraft[slot].closest_nm = math.inf
            active_count = update_tracks(params, routes, legs, agent_ids, aircraft, tracks, actions[env_index])
            _update_closest_approaches(params, routes, legs, tracks[:active_count], aircraft, positions)
        else:
            active_count = update_tracks(params, routes, legs, agent_ids, aircraft, tracks)
        if mode != OBSERVE_ONLY and active_count:
            rewards = out.rewards[env_index]
            outcomes = out.outcomes[env_index]
            done_count = _compute_rewards(
                params, routes, episode, aircraft, tracks[:active_count], actions[env_index], rewards, outcomes
            )
            if done_count:
                _remove_done_agents(params, airspace, tracks[:active_count], agent_ids, workspace, env_index, out)
            has_spawned = False
            is_truncated = episode.cycles >= params.max_cycles
            if is_truncated or (done_count == active_count and episode.entered == episode.scheduled):
                out.episode_done[env_index] = True
                _write_metrics(episode, out.episode_metrics[env_index])
                if params.restart:
                    _reset_env(params, routes, legs, source, state, env_index)
            else:
                has_spawned = _spawn_aircraft(params, routes, legs, state, env_index, active_count - done_count)
            if done_count or has_spawned:
                active_count = update_tracks(params, routes, legs, agent_ids, aircraft, tracks)
        observations = out.observations[env_index]
        _fill_zeros(observations)
        ownship_indices = workspace.track_order[: sort_tracks_by_route(tracks[:active_count], workspace)]
        write_observations(params, airspace, tracks[:active_count], ownship_indices, workspace, observations)


@jit_kernel
def reset_envs(
    params: np.ndarray,
    routes: np.ndarray,
    legs: np.ndarray,
    entry_gaps: np.ndarray,
    timetable: np.ndarray,
    *state_arrays: np.ndarray,
) -> None:
    """Start an episode in every sub-environment.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route tables, `[layouts, routes]`. There is one layout, or one for each sub-environment.
        legs: The leg tables, `[layouts, legs]`.
        entry_gaps: The possible numbers of steps between two entries on a route.
        timetable: The `ARRIVAL_DTYPE` records of the episode, or an empty array for random traffic.
        *state_arrays: The fields of `StateArrays`, which are updated in place.
    """
    source = _ScheduleSource(entry_gaps, timetable, np.empty(routes.shape[1], np.int64))
    state = StateArrays(*state_arrays)
    for env_index in range(len(state.agent_ids)):
        layout_index = min(env_index, len(routes) - 1)
        _reset_env(params[0], routes[layout_index], legs[layout_index], source, state, env_index)


@jit_kernel
def compute_tracks(
    params: np.ndarray, routes: np.ndarray, legs: np.ndarray, agent_ids: np.ndarray, aircraft: np.ndarray
) -> np.ndarray:
    """Compute the tracks of one sub-environment.

    Args:
        params: The kernel parameters, `[1]`.
        routes: The route table.
        legs: The leg table.
        agent_ids: The agent in each slot, or -1 for an empty slot, `[slots]`.
        aircraft: The aircraft records, `[slots]`.

    Returns:
        A `TRACK_DTYPE` record for each active aircraft, in slot order.
    """
    tracks = np.empty(len(agent_ids), TRACK_DTYPE)
    return tracks[: update_tracks(params[0], routes, legs, agent_ids, aircraft, tracks)]


@jit_kernel
def step_envs(
    start: int,
    stop: int,
    mode: int,
    params: np.ndarray,
    routes: np.ndarray,
    legs: np.ndarray,
    pairs: np.ndarray,
    junctions: np.ndarray,
    entry_gaps: np.ndarray,
    timetable: np.ndarray,
    agent_ids: np.ndarray,
    rng_states: np.ndarray,
    aircraft: np.ndarray,
    episodes: np.ndarray,
    schedules: np.ndarray,
    actions: np.ndarray,
    *step_arrays: np.ndarray,
) -> None:
    """Step a range of sub-environments and write their observations.

    The four tables of the airspace have a leading axis of one layout, or of one for each sub-environment.

    Args:
        start: The index of the first sub-environment.
        stop: The index after the last sub-environment.
        mode: `FULL_STEP`, `SKIP_MOTION` or `OBSERVE_ONLY`.
        params: The kernel parameters, `[1]`.
        routes: The route tables.
        legs: The leg tables.
        pairs: The route pair tables.
        junctions: The junction tables.
        entry_gaps: The possible numbers of steps between two entries on a route.
        timetable: The `ARRIVAL_DTYPE` records of a restarted episode, or an empty array for random traffic.
        agent_ids: `StateArrays.agent_ids`.
        rng_states: `StateArrays.streams`.
        aircraft: `StateArrays.aircraft`.
        episodes: `StateArrays.episodes`.
        schedules: `StateArrays.schedules`.
        actions: The actions, `[envs, slots]`. `OBSERVE_ONLY` does not read them.
        *step_arrays: The fields of `StepArrays`, which receive the results.
    """
    slot_count = agent_ids.shape[1]
    layouts = Airspace(routes, legs, pairs, junctions)
    source = _ScheduleSource(entry_gaps, timetable, np.empty(routes.shape[1], np.int64))
    state = StateArrays(agent_ids, rng_states, aircraft, episodes, schedules)
    scratch = _Scratch(
        np.empty(slot_count, TRACK_DTYPE),
        np.zeros((3, slot_count + WIDTH), np.float32),
        create_workspace(params, routes[0], slot_count),
    )
    _step_env_range(start, stop, mode, params[0], layouts, source, state, actions, scratch, StepArrays(*step_arrays))
