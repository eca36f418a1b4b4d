"""Logs of cases and actions, and their recording from a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.evaluation.determinism import check_deterministic
from cavok.evaluation.episodes import EpisodeStep
from cavok.experience import collect_decisions
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.validation import validate_int
from explainers.ripple.model.case_encoder import CaseEncoder

MAX_LOGGED_VALUES = 200_000_000
"""The maximum number of records times attributes, over all logs of one learning run."""


@dataclass(frozen=True, eq=False)
class Log:
    """The consecutive records of one agent.

    Attributes:
        cases: Shape `(records, attributes)`; NaN where a value is missing.
        actions: Action indices, of shape `(records, controls)`; -1 where one is missing.
        times_s: The time of each record, of shape `(records,)`, if known.
        is_human: Whether a person selected the actions, which implies a response delay.
        ignored_columns: The headers of the file's columns that were not read.
    """

    cases: np.ndarray
    actions: np.ndarray
    times_s: np.ndarray | None = None
    is_human: bool = False
    ignored_columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cases)


def check_value_count(value_count: int) -> None:
    """Check the total size of the logs of one learning run.

    Args:
        value_count: The number of records times attributes.

    Raises:
        CavokError: If it exceeds `MAX_LOGGED_VALUES`.
    """
    if value_count > MAX_LOGGED_VALUES:
        raise CavokError(f"The logs exceed the limit of {MAX_LOGGED_VALUES:,} values. Use fewer logs.")


def record_logs(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    episodes: int | range = 3,
    seed: int = 0,
    behavior_policy: Callable[[np.ndarray], Any] | None = None,
) -> list[Log]:
    """Run episodes and log a policy's actions.

    Args:
        policy: The teacher, whose actions are logged.
        task: The environment and its settings. The default is that of `policy`.
        episodes: The number of episodes, or a range of episode indices.
        seed: The seed of the episodes and of `policy`.
        behavior_policy: A policy that acts instead of `policy`, which then only labels the visited states.

    Returns:
        A log for each agent of each episode, ordered by episode and then by agent.

    Raises:
        CavokError: If the logs are too large, or `behavior_policy` is set and `policy` is not deterministic.
    """
    env = get_task(policy, task).batch()
    spec = env.task.get_spec()
    teacher = as_policy(policy, env)
    encode_cases = CaseEncoder(spec)
    if behavior_policy is not None:
        check_deterministic(teacher, env.task, "Learning from corrections")
    teacher.seed(validate_int("seed", seed, 0))
    teacher_actions: list[np.ndarray] = []
    value_count = 0

    def process_step(episode_step: EpisodeStep) -> None:
        nonlocal value_count
        step = episode_step.step
        value_count += int(np.count_nonzero(step.active)) * len(encode_cases.attributes)
        check_value_count(value_count)
        if behavior_policy is not None and step.active.any():
            teacher_actions.append(teacher.act(step.observations[step.active]))

    acting_policy = teacher if behavior_policy is None else behavior_policy
    decisions = collect_decisions(acting_policy, env.task, episodes, seed, on_step=process_step)
    if not len(decisions.actions):
        return []
    actions = decisions.actions if behavior_policy is None else np.concatenate(teacher_actions)
    actions = actions.reshape(len(actions), -1)

    trajectory_ids = decisions.episode_indices * len(spec.possible_agents) + decisions.agent_ids
    order = np.argsort(trajectory_ids, kind="stable")
    step_s = spec.syllabus.step_s
    logs = []
    for rows in np.split(order, np.flatnonzero(np.diff(trajectory_ids[order])) + 1):
        times_s = None if step_s is None else np.arange(len(rows)) * step_s
        logs.append(Log(encode_cases(decisions.observations[rows]), actions[rows], times_s))
    return logs
