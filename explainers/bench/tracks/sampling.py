"""Sampling of the decisions that an attribution task contains."""

import numpy as np

from cavok.env.base import Task
from cavok.env.features import Factors, Features
from cavok.errors import CavokError
from cavok.evaluation.episodes import run_episodes
from cavok.experience import collect_decisions
from cavok.policy.base import Policy
from explainers.bench.protocol import Decisions

BACKGROUND_SIZE = 256


class DecisionSampler:
    """Runs episodes of a behavior policy, and samples decisions from them.

    Args:
        behavior_policy: The policy that acts in the episodes.
        task: The environment and its settings.
        episode_count: The number of episodes.
        seed: The seed of the episodes and of the sampling.

    Attributes:
        features: The description of an observation's columns.
        observations: The observation of every agent step, `[rows, features]`.
    """

    def __init__(self, behavior_policy: Policy, task: Task, episode_count: int, seed: int) -> None:
        self._behavior_policy = behavior_policy
        self._task = task
        self._episode_count = episode_count
        self._seed = seed
        self._table = collect_decisions(behavior_policy, task, episode_count, seed)
        self.features = task.get_spec().features
        self.observations = self._table.observations

    def sample(self, policy: Policy, count: int) -> Decisions:
        """Sample decisions, stratified by action and by whether the agent has just changed to that action.

        A policy mostly repeats its most frequent action, so a uniform sample would contain little else.

        Args:
            policy: The policy whose actions are explained. It need not be the behavior policy.
            count: The number of decisions.

        Returns:
            The decisions, with the strata as equal in size as the episodes allow.

        Raises:
            CavokError: If fewer than `count` observations have all their feature groups present.
        """
        rng = np.random.default_rng(self._seed)
        actions = policy.act(self.observations)
        rows = rng.permutation(np.flatnonzero(_has_all_groups(self.observations, self.features)))
        if len(rows) < count:
            raise CavokError(
                f"The episodes have only {len(rows)} decisions in which every feature group is present; "
                f"the task needs {count}."
            )
        background = self.observations[rows[:BACKGROUND_SIZE]]
        rows = interleave_by_class(rows, actions * 2 + self._find_action_changes(actions))
        rows = interleave_by_class(rows, actions)[:count]
        return Decisions(self.observations[rows], actions[rows], self._collect_factors(rows), self.features, background)

    def _find_action_changes(self, actions: np.ndarray) -> np.ndarray:
        """Return whether each row's action differs from the same agent's previous action, `[rows]`."""
        trajectory_ids = self._table.agent_ids * self._episode_count + self._table.episode_indices
        order = np.argsort(trajectory_ids, kind="stable")
        has_changed = np.zeros(len(actions), bool)
        has_changed[order[1:]] = (np.diff(actions[order]) != 0) & (np.diff(trajectory_ids[order]) == 0)
        return has_changed

    def _collect_factors(self, rows: np.ndarray) -> list[Factors]:
        """Return the factors of `rows` by running the episodes again, which costs less than storing every state."""
        table = self._table
        factors_by_row = {}
        for episode_step in run_episodes(self._behavior_policy, self._task, self._episode_count, self._seed):
            for row in rows[table.step_indices[rows] == episode_step.step_index]:
                env_index = int(table.episode_indices[row]) - episode_step.first_episode
                if 0 <= env_index < episode_step.env.num_envs:
                    factors_by_row[row] = episode_step.env.factors(env_index, int(table.slots[row]))
        return [factors_by_row[row] for row in rows]


def _has_all_groups(observations: np.ndarray, features: Features) -> np.ndarray:
    """Return whether each observation has no all-zero feature group, `[rows]`.

    An all-zero group is padding, which any explainer would trivially rank as unimportant.
    """
    is_complete = np.ones(len(observations), bool)
    for group in filter(None, features.groups):
        is_complete &= observations[:, [feature.group == group for feature in features]].any(1)
    return is_complete


def interleave_by_class(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Reorder rows as the first row of each class, then the second of each, and so on.

    Args:
        rows: Indices into `classes`, `[n]`.
        classes: The class of every row.

    Returns:
        A permutation of `rows`.
    """
    ranks = np.empty(len(rows), np.int64)
    for class_index in np.unique(classes[rows]):
        is_member = classes[rows] == class_index
        ranks[is_member] = np.arange(is_member.sum())
    return rows[np.argsort(ranks, kind="stable")]
