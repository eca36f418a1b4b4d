"""Checks of the sector's advisories that use only snapshots and the simulator, and none of the explainer's code."""

import re
from typing import NamedTuple

import numpy as np

from cavok.env import Snapshot
from cavok.evaluation.episodes import run_episodes

HOLD = 1


class Case(NamedTuple):
    """One aircraft in a snapshot of one sub-environment, and some other aircraft by name."""

    snapshot: Snapshot
    slot: int
    others: list[str]


def parse_named_aircraft(sentence):
    """Return the agent name of every aircraft that a sentence mentions."""
    return [f"aircraft_{number}" for number in dict.fromkeys(re.findall(r"aircraft (\d+)", sentence))]


def iterate_speed_changes(policy, count, seed):
    """Yield `(env, env_index, slots, actions)` for steps with speed changes, until there have been `count` of them.

    Every fifth step is used, because a speed change lasts for several steps.
    """
    for episode_step in run_episodes(policy, policy.task, 16, seed):
        if episode_step.step_index % 5:
            continue
        is_change = episode_step.step.active & (episode_step.actions != HOLD)
        for env_index in np.flatnonzero(is_change.any(1)).tolist():
            slots = np.flatnonzero(is_change[env_index]).tolist()[:count]
            yield episode_step.env, env_index, slots, episode_step.actions
            count -= len(slots)
            if not count:
                return
    yield from iterate_speed_changes(policy, count, seed + 1)


def _stack_states(cases):
    """Return the states of the cases as one batch, and bool `[cases, slots]`: the slots of their `others`."""
    keys = cases[0].snapshot.arrays
    arrays = {key: np.concatenate([case.snapshot.arrays[key] for case in cases]) for key in keys}
    other_ids = [[int(name.removeprefix("aircraft_")) for name in case.others] for case in cases]
    return arrays, np.array([np.isin(*pair) for pair in zip(arrays["agent_ids"], other_ids, strict=True)])


def select_actions_without(policy, cases):
    """Delete each case's `others` from the simulator, and return the action of its aircraft, `[cases]`."""
    arrays, is_other = _stack_states(cases)
    arrays["agent_ids"][is_other] = -1
    task = cases[0].snapshot.task
    env = task.batch(len(cases))
    step = env.restore(Snapshot(task, arrays))
    return policy.bind(env).select_actions(step)[np.arange(len(cases)), [case.slot for case in cases]]


def simulate_closest_approaches(cases, actions):
    """Fly each case's aircraft with its action and its one other aircraft at constant speed, until either exits.

    Returns:
        The distance in NM that the simulator reports for each step, `[steps, cases]`, and infinity after the exit.
    """
    arrays, is_retained = _stack_states(cases)
    rows = np.arange(len(cases))
    slots = [case.slot for case in cases]
    is_retained[rows, slots] = True
    arrays["agent_ids"][~is_retained] = -1
    arrays["episodes"]["scheduled"] = arrays["episodes"]["entered"]
    # No conflict may end a flight, and the simulator reports only distances below `warning_nm`.
    env = cases[0].snapshot.task.batch(len(cases), restart=False, separation_nm=1e-9, warning_nm=1e4)
    step = env.restore(Snapshot(env.task, arrays))
    all_actions = np.full(env.action_shape, HOLD)
    all_actions[rows, slots] = actions
    distances_nm = []
    while (is_running := step.active.sum(1) == 2).any():
        step = env.step(all_actions)
        distances_nm.append(np.where(is_running, env.get_clearances()[rows, slots], np.inf))
    return np.array(distances_nm)
