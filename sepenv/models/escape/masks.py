"""The kernel that finds the allowed actions of every aircraft.

In each sub-environment it assigns the escapes that postpone the first loss of separation the longest. It then allows
first actions of which no combination, followed by those escapes, loses separation earlier. The same escapes are
available after the step, so the time of the first loss never comes nearer while all aircraft take allowed actions.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.records import create_record_dtype
from sepenv.dynamics.motion import Record, compute_squared_distance, initialize_aircraft, update_tracks
from sepenv.models.escape.paths import (
    ACTION_COUNT,
    NO_VIOLATION,
    NOT_SIMULATED,
    Approach,
    Paths,
    compute_drift_gain,
    compute_max_closure_nm,
    measure_approach,
)
from sepenv.models.escape.search import Pairs, assign_escapes
from sepenv.tables import ACCELERATE, AIRCRAFT_DTYPE, DECELERATE, HOLD, TRACK_DTYPE

VERDICT_DTYPE = create_record_dtype(f8="clearance_nm", i8="step threat_id", b1="is_allowed")
"""One action of one aircraft, with its worst approach over the allowed actions of the others."""

_ADMISSION_ORDER = (HOLD, DECELERATE, ACCELERATE)
_ESCAPE_SHORTFALL_WEIGHT = 100.0
"""How much more a shortfall of the escapes themselves costs than one that only restricts the first actions."""
_TOLERANCE_NM = 1e-9


class _Context(NamedTuple):
    params: np.ndarray
    routes: np.ndarray
    legs: np.ndarray
    paths: Paths
    target_nm: float


@jit_kernel
def _measure(
    context: _Context, indices: tuple[int, int], actions: tuple[int, int], escapes: tuple[int, int], cutoff_nm: float
) -> Approach:
    """Call `measure_approach`, which is too large to inline at every use."""
    params, routes, legs, paths, _ = context
    return measure_approach(params[0], routes, legs, paths, indices, actions, escapes, cutoff_nm)


@jit_inline
def _measure_entries(context: _Context, pairs: Pairs, escapes: np.ndarray, is_constraint: np.ndarray) -> None:
    """Write the missing entries of `pairs`: that of the current `escapes`, and all nine of a constraint."""
    params, routes, legs, paths, target_nm = context
    for pair_index in range(len(pairs.indices)):
        indices = (pairs.indices[pair_index, 0], pairs.indices[pair_index, 1])
        for combination in range(ACTION_COUNT**2 if is_constraint[pair_index] else 1):
            pair_escapes = (escapes[indices[0]], escapes[indices[1]])
            if is_constraint[pair_index]:
                pair_escapes = divmod(combination, ACTION_COUNT)
            entry = (pair_index, pair_escapes[0], pair_escapes[1])
            if math.isnan(pairs.costs[entry]):
                approach = measure_approach(
                    params[0], routes, legs, paths, indices, pair_escapes, pair_escapes, target_nm
                )
                escape_cost = _ESCAPE_SHORTFALL_WEIGHT * max(target_nm - approach.clearance_nm, 0.0)
                pairs.costs[entry] = escape_cost + max(target_nm - approach.bound_nm, 0.0)
                pairs.violation_steps[entry] = approach.violation_step


@jit_kernel
def _find_pairs(context: _Context, count: int, horizon: int) -> Pairs:
    """List the pairs among the first `count` aircraft that are near enough to come within the target clearance."""
    tracks = context.paths.initial_tracks
    max_squared_distance = (context.target_nm + horizon * compute_max_closure_nm(context.params[0])) ** 2
    indices = np.empty((count * (count - 1) // 2 + 1, 2), np.int64)
    pair_count = 0
    for first in range(count):
        for second in range(first):
            indices[pair_count, 0] = first
            indices[pair_count, 1] = second
            pair_count += compute_squared_distance(tracks[first], tracks[second]) < max_squared_distance
    shape = (pair_count, ACTION_COUNT, ACTION_COUNT)
    return Pairs(indices[:pair_count], np.empty(shape, np.int64), np.full(shape, math.nan))


@jit_kernel
def _optimize_escapes(context: _Context, pairs: Pairs, escapes: np.ndarray) -> None:
    """Write the best `escapes`. Only the pairs that have a cost under some tentative assignment enter the search."""
    constraints = np.empty(len(pairs.indices), np.int64)
    is_constraint = np.zeros(len(pairs.indices), np.bool_)
    constraint_count = 0
    solved_count = 0
    while True:
        _measure_entries(context, pairs, escapes, is_constraint)
        if solved_count < constraint_count:
            depths = np.full(len(escapes), -1)
            for pair_index in constraints[solved_count:constraint_count]:
                if depths[pairs.indices[pair_index, 0]] < 0:
                    assign_escapes(pairs, constraints[:constraint_count], pairs.indices[pair_index, 0], escapes, depths)
            solved_count = constraint_count
            continue
        for pair_index in range(len(pairs.indices)):
            cost = pairs.costs[pair_index, escapes[pairs.indices[pair_index, 0]], escapes[pairs.indices[pair_index, 1]]]
            if cost > 0 and not is_constraint[pair_index]:
                is_constraint[pair_index] = True
                constraints[constraint_count] = pair_index
                constraint_count += 1
        if solved_count == constraint_count:
            return


@jit_kernel
def _admit_actions(context: _Context, pairs: Pairs, escapes: np.ndarray, is_allowed: np.ndarray) -> int:
    """Fill `is_allowed` `[aircraft, 3]`, and return the first violation step of the escapes."""
    critical_pairs = np.empty((len(pairs.indices), 2), np.int64)
    is_compatible = np.empty(pairs.costs.shape, np.bool_)
    critical_count = 0
    first_violation_step = NO_VIOLATION
    for pair_index in range(len(pairs.indices)):
        indices = (pairs.indices[pair_index, 0], pairs.indices[pair_index, 1])
        pair_escapes = (escapes[indices[0]], escapes[indices[1]])
        if pairs.costs[pair_index, pair_escapes[0], pair_escapes[1]] == 0:
            continue
        reference = _measure(context, indices, pair_escapes, pair_escapes, context.target_nm)
        first_violation_step = min(first_violation_step, reference.violation_step)
        required_nm = min(context.target_nm, reference.clearance_nm) - _TOLERANCE_NM
        for first_action in range(ACTION_COUNT):
            for second_action in range(ACTION_COUNT):
                approach = _measure(context, indices, (first_action, second_action), pair_escapes, context.target_nm)
                is_compatible[critical_count, first_action, second_action] = (
                    approach.clearance_nm >= required_nm and approach.violation_step >= reference.violation_step
                )
        critical_pairs[critical_count, 0], critical_pairs[critical_count, 1] = indices
        critical_count += 1

    # An action is added if it is compatible with all that are allowed so far, so every combination is safe.
    for index in range(len(escapes)):
        for action in range(ACTION_COUNT):
            is_allowed[index, action] = action == escapes[index]
    for action in _ADMISSION_ORDER:
        for index in range(len(escapes)):
            has_conflict = False
            for row in range(critical_count):
                first = critical_pairs[row, 0]
                second = critical_pairs[row, 1]
                if index == first:
                    for other in range(ACTION_COUNT):
                        has_conflict |= is_allowed[second, other] and not is_compatible[row, action, other]
                elif index == second:
                    for other in range(ACTION_COUNT):
                        has_conflict |= is_allowed[first, other] and not is_compatible[row, other, action]
            is_allowed[index, action] = not has_conflict
    return first_violation_step


@jit_kernel
def _write_worst_approaches(
    context: _Context,
    index: int,
    escapes: np.ndarray,
    is_allowed: np.ndarray,
    agent_ids: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    """Lower `verdicts` `[3]` of one aircraft to its closest approaches below twice the separation minimum."""
    cutoff_nm = 2 * context.params[0].separation_nm
    for other in range(len(escapes)):
        indices = (index, other)
        pair_escapes = (escapes[index], escapes[other])
        if other == index or _measure(context, indices, pair_escapes, pair_escapes, cutoff_nm).bound_nm >= cutoff_nm:
            continue
        for action in range(ACTION_COUNT):
            verdict = verdicts[action]
            for other_action in range(ACTION_COUNT):
                if is_allowed[other, other_action]:
                    approach = _measure(context, indices, (action, other_action), pair_escapes, cutoff_nm)
                    if approach.clearance_nm < min(verdict.clearance_nm, cutoff_nm):
                        verdict.clearance_nm = approach.clearance_nm
                        verdict.step = approach.step
                        verdict.threat_id = agent_ids[other]


@jit_inline
def _count_entering(episode: Record, schedule: np.ndarray, horizon: int) -> int:
    """Count the scheduled aircraft that fly at least one step before the horizon."""
    stop = episode.entered
    while stop < episode.scheduled and schedule[stop].step < episode.clock + horizon:
        stop += 1
    return int(stop - episode.entered)


@jit_kernel
def _load_aircraft(
    context: _Context, slot_agent_ids: np.ndarray, aircraft: np.ndarray, arrivals: np.ndarray, episode: Record
) -> np.ndarray:
    """Initialize `context.paths` with the active aircraft and then `arrivals`, and return their agent IDs."""
    params, routes, legs, paths, _ = context
    active_count = update_tracks(params[0], routes, legs, slot_agent_ids, aircraft, paths.initial_tracks)
    agent_ids = np.empty(active_count + len(arrivals), np.int32)
    for index in range(active_count):
        agent_ids[index] = slot_agent_ids[paths.initial_tracks[index].slot]
        paths.entry_steps[index] = 0
        paths.drift_gains[index] = compute_drift_gain(params[0], routes[paths.initial_tracks[index].route], legs)
    entering = np.zeros(len(arrivals), AIRCRAFT_DTYPE)
    for index in range(len(arrivals)):
        initialize_aircraft(params[0], routes, legs, entering[index], arrivals[index])
        paths.drift_gains[active_count + index] = 0.0
        agent_ids[active_count + index] = episode.entered + index
        paths.entry_steps[active_count + index] = arrivals[index].step - episode.clock
    update_tracks(params[0], routes, legs, agent_ids[active_count:], entering, paths.initial_tracks[active_count:])
    paths.exit_steps[: len(agent_ids)] = NOT_SIMULATED
    return agent_ids


@jit_kernel
def compute_verdicts(
    start: int,
    stop: int,
    params: np.ndarray,
    routes: np.ndarray,
    legs: np.ndarray,
    agent_ids: np.ndarray,
    aircraft: np.ndarray,
    episodes: np.ndarray,
    schedules: np.ndarray,
    horizon: int,
    target_nm: float,
    verdicts: np.ndarray,
    safe_steps: np.ndarray,
) -> None:
    """Find the allowed actions in a range of sub-environments.

    Args:
        start: The index of the first sub-environment.
        stop: The index after the last sub-environment.
        params: The kernel parameters, `[1]`.
        routes: The route tables, `[layouts, routes]`. There is one layout, or one for each sub-environment.
        legs: The leg tables, `[layouts, legs]`.
        agent_ids: `StateArrays.agent_ids`.
        aircraft: `StateArrays.aircraft`.
        episodes: `StateArrays.episodes`.
        schedules: `StateArrays.schedules`.
        horizon: The number of steps to predict.
        target_nm: The clearance to keep where it is attainable, which is at least `separation_nm`.
        verdicts: The output, `VERDICT_DTYPE` records `[envs, slots, 3]`. Those of empty slots are not written. The
            approaches are measured only for an aircraft that has a disallowed action.
        safe_steps: The output `[envs]`: the steps before the escapes' first loss of separation, up to `horizon`.
    """
    capacity = 0
    for env_index in range(start, stop):
        capacity = max(capacity, _count_entering(episodes[env_index], schedules[env_index], horizon))
    capacity += agent_ids.shape[1]
    paths = Paths(
        np.empty(capacity, TRACK_DTYPE),
        np.empty(capacity, np.int64),
        np.empty(capacity),
        np.empty((capacity, ACTION_COUNT, ACTION_COUNT, horizon + 1), TRACK_DTYPE),
        np.empty((capacity, ACTION_COUNT, ACTION_COUNT), np.int64),
    )
    is_allowed = np.empty((capacity, ACTION_COUNT), np.bool_)
    for env_index in range(start, stop):
        safe_steps[env_index] = horizon
        if agent_ids[env_index].max() < 0:
            continue
        layout_index = min(env_index, len(routes) - 1)
        context = _Context(params, routes[layout_index], legs[layout_index], paths, target_nm)
        episode = episodes[env_index]
        entering_count = _count_entering(episode, schedules[env_index], horizon)
        arrivals = schedules[env_index, episode.entered : episode.entered + entering_count]
        path_agent_ids = _load_aircraft(context, agent_ids[env_index], aircraft[env_index], arrivals, episode)
        pairs = _find_pairs(context, len(path_agent_ids), horizon)
        escapes = np.full(len(path_agent_ids), HOLD)
        _optimize_escapes(context, pairs, escapes)
        safe_steps[env_index] = min(horizon, _admit_actions(context, pairs, escapes, is_allowed) - 1)
        for index in range(len(path_agent_ids) - entering_count):
            aircraft_verdicts = verdicts[env_index, paths.initial_tracks[index].slot]
            is_restricted = False
            for action in range(ACTION_COUNT):
                verdict = aircraft_verdicts[action]
                verdict.is_allowed = is_allowed[index, action]
                verdict.clearance_nm = math.inf
                verdict.step = 0
                verdict.threat_id = -1
                is_restricted |= not verdict.is_allowed
            if is_restricted:
                _write_worst_approaches(context, index, escapes, is_allowed, path_agent_ids, aircraft_verdicts)
