"""Collection of a policy's decisions, as training and test data for surrogate models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.evaluation.episodes import EpisodeStep, run_episodes
from cavok.evaluation.metrics import Evaluation, summarize_episodes
from cavok.policy.base import Policy


@dataclass(frozen=True)
class DecisionTable:
    """Every decision of some episodes, with one row for each agent step.

    Episodes run in batches. The rows are ordered by batch, then by step, then by episode, then by slot.

    Attributes:
        observations: float32 `[n, features]`.
        actions: The actions taken, `[n]` or `[n, controls]`.
        episode_indices: `[n]`.
        step_indices: `[n]`, the number of steps that the episode had taken before the decision.
        slots: `[n]`.
        agent_ids: `[n]`, indices into `BatchEnv.possible_agents`.
        evaluation: The metrics of the episodes.
    """

    observations: np.ndarray
    actions: np.ndarray
    episode_indices: np.ndarray
    step_indices: np.ndarray
    slots: np.ndarray
    agent_ids: np.ndarray
    evaluation: Evaluation


def collect_decisions(
    policy: Callable[[np.ndarray], Any],
    task: Task,
    episodes: int | range,
    seed: int,
    *,
    on_step: Callable[[EpisodeStep], None] | None = None,
) -> DecisionTable:
    """Run complete episodes of a policy and record each decision.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        task: The environment and its settings.
        episodes: The number of episodes, or a range of episode indices.
        seed: The seed of the episodes.
        on_step: Called with each step that `run_episodes` yields, before it is stored. It may raise to abort.

    Returns:
        The decisions and the evaluation.
    """
    observations = []
    actions = []
    agent_ids = []
    episode_indices = []
    slots = []
    step_indices = []

    def record_steps() -> Iterator[EpisodeStep]:
        for episode_step in run_episodes(policy, task, episodes, seed):
            if on_step is not None:
                on_step(episode_step)
            step = episode_step.step
            env_indices, active_slots = np.nonzero(step.active)
            observations.append(step.observations[step.active])
            actions.append(episode_step.actions[step.active])
            agent_ids.append(step.agent_ids[step.active])
            episode_indices.append(episode_step.first_episode + env_indices)
            slots.append(active_slots)
            step_indices.append(episode_step.step_index)
            yield episode_step

    evaluation = summarize_episodes(record_steps())
    return DecisionTable(
        observations=np.concatenate(observations),
        actions=np.concatenate(actions),
        episode_indices=np.concatenate(episode_indices),
        step_indices=np.repeat(step_indices, [len(active_slots) for active_slots in slots]),
        slots=np.concatenate(slots),
        agent_ids=np.concatenate(agent_ids),
        evaluation=evaluation,
    )


@dataclass(frozen=True)
class Experience:
    """Observations labeled with a teacher's actions, with rows in the order of `DecisionTable`.

    Attributes:
        task: The environment and its settings.
        observations: float32 `[n, features]`.
        actions: The teacher's actions, `[n]` or `[n, controls]`.
        episodes: `[n]`, the episode index of each row.
        score: The evaluation of the behavior policy on these episodes.
    """

    task: Task
    observations: np.ndarray
    actions: np.ndarray
    episodes: np.ndarray
    score: Evaluation


def gather(behavior_policy: Policy, teacher: Policy, task: Task, episodes: int, seed: int) -> Experience:
    """Run `behavior_policy` and label each observation with the action of `teacher`.

    Args:
        behavior_policy: The policy that acts.
        teacher: The policy that supplies the labels.
        task: The environment and its settings.
        episodes: The number of episodes.
        seed: The seed of the episodes.

    Returns:
        One row for each agent step.
    """
    decisions = collect_decisions(behavior_policy, task, episodes, seed)
    labels = decisions.actions if behavior_policy is teacher else teacher.act(decisions.observations)
    return Experience(task, decisions.observations, labels, decisions.episode_indices, decisions.evaluation)
