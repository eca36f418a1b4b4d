"""Estimation of episode metrics, with confidence intervals."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, EnvSpec, Task
from cavok.evaluation.episodes import MAX_EPISODES, EpisodeStep, run_episodes
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.utils.statistics import FRACTION, UNBOUNDED, CountedRate, Estimate, Support
from cavok.utils.validation import validate_int

FAILURE_RATE = "failure_rate"
"""The metric for the fraction of episodes in which an agent has one of `BatchEnv.hazard.outcomes`."""
OVERRIDE_RATE = "override_rate"
"""The metric for the fraction of all decisions in which a shield replaced the policy's action."""


@dataclass(frozen=True)
class Evaluation:
    """The metrics of some episodes.

    Attributes:
        episodes: The number of episodes.
        metrics: By metric name, the mean and its 95% confidence interval.
        per_episode: By metric name, the values `[episodes]` in order of episode index.
    """

    episodes: int
    metrics: dict[str, Estimate]
    per_episode: dict[str, np.ndarray]

    @property
    def has_intervals(self) -> bool:
        """Whether any metric has an interval. A single episode has none, nor do identical deterministic ones."""
        return any(estimate.low is not None for estimate in self.metrics.values())

    def describe_sample(self, seed: int) -> str:
        """Describe the episodes that the metrics are from.

        Args:
            seed: The seed of the episodes.

        Returns:
            A phrase, which gives the reason if there are no intervals.
        """
        if self.has_intervals:
            return f"{self.episodes:,} episodes of seed {seed}"
        if self.episodes == 1:
            return f"1 episode of seed {seed}, so there is no interval"
        return f"{self.episodes:,} identical episodes, so there is no interval"

    def to_dict(self) -> dict[str, Any]:
        """Return the episode count and the estimates as JSON-serializable values."""
        return {"episodes": self.episodes, "metrics": {name: asdict(value) for name, value in self.metrics.items()}}


def evaluate(
    policy: Callable[[np.ndarray], Any], task: Task | None = None, *, episodes: int = 1000, seed: int = 0
) -> Evaluation:
    """Evaluate a policy over complete episodes.

    A deterministic policy on a deterministic task is run once, and its metrics have no interval.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        task: The environment and its settings. By default, `policy.task`.
        episodes: The number of episodes. Each one that starts runs to completion.
        seed: The seed of the episodes.

    Returns:
        The mean of each metric, with its 95% confidence interval.

    Raises:
        CavokError: If there is no task, the policy is incompatible with it, or an argument is out of range.
    """
    task = get_task(policy, task)
    return summarize_episodes(run_episodes(policy, task, count_distinct_episodes(policy, task, episodes), seed))


def count_distinct_episodes(policy: Callable[[np.ndarray], Any], task: Task, episodes: int) -> int:
    """Count the episodes that an evaluation must run.

    Args:
        policy: It must declare `is_deterministic`, or be a baseline, to be run once. Other code may sample its
            actions without declaring `is_random`.
        task: The environment and its settings.
        episodes: The requested number of episodes.

    Returns:
        1 if every episode is known to be the same, and otherwise `episodes`, up to the size of a fixed set of episodes.

    Raises:
        CavokError: If `episodes` is not an integer from 1 to `MAX_EPISODES`.
    """
    validate_int("episodes", episodes, 1, MAX_EPISODES)
    if not isinstance(policy, Policy) or policy.is_random or not (policy.is_deterministic or policy.baseline):
        return episodes
    spec = task.get_spec()
    return 1 if spec.is_deterministic else min(episodes, spec.distinct_episode_count or episodes)


def summarize_episodes(episode_steps: Iterable[EpisodeStep]) -> Evaluation:
    """Aggregate episode metrics into means with 95% confidence intervals.

    Args:
        episode_steps: All the steps that `run_episodes` yields.

    Returns:
        The evaluation. That of a shield includes `OVERRIDE_RATE`.
    """
    override_counter = _OverrideCounter()
    metrics_by_episode: dict[int, np.ndarray] = {}
    failed_episodes: set[int] = set()
    for episode_step in episode_steps:
        env = episode_step.env
        step = episode_step.step
        override_counter.update(episode_step)
        done_env_indices = np.flatnonzero(step.episode_done)
        done_episodes = (episode_step.first_episode + done_env_indices).tolist()
        metrics_by_episode.update(zip(done_episodes, step.episode_metrics[done_env_indices], strict=True))
        if env.hazard is not None:
            is_failure = env.hazard.find_failures(step.outcomes, env.outcome_names)
            if is_failure.any():
                failed_episodes.update((episode_step.first_episode + np.flatnonzero(is_failure.any(1))).tolist())
    episode_indices = sorted(metrics_by_episode)
    table = np.array([metrics_by_episode[index] for index in episode_indices])
    failed_rows = [row for row, index in enumerate(episode_indices) if index in failed_episodes]
    return override_counter.add_metric(aggregate_episode_metrics(table, env, failed_rows))


class _OverrideCounter:
    """Counts a shield's overrides and decisions in each episode."""

    def __init__(self) -> None:
        self._counts_by_first_episode: dict[int, np.ndarray] = {}

    def update(self, episode_step: EpisodeStep) -> None:
        proposed_actions = None if episode_step.policy is None else episode_step.policy.proposed_actions
        if proposed_actions is None:
            return
        active = episode_step.step.active
        is_overridden = (episode_step.actions != proposed_actions).reshape(*active.shape, -1).any(2) & active
        counts = self._counts_by_first_episode.setdefault(episode_step.first_episode, np.zeros((2, len(active))))
        counts += (is_overridden.sum(1), active.sum(1))

    def add_metric(self, evaluation: Evaluation) -> Evaluation:
        """Return `evaluation`, with `OVERRIDE_RATE` if the policy is a shield."""
        if not self._counts_by_first_episode:
            return evaluation
        overrides, decisions = np.hstack([counts for _, counts in sorted(self._counts_by_first_episode.items())])
        rate = Estimate.from_ratio(overrides, decisions, FRACTION)
        if not evaluation.has_intervals:
            rate = Estimate(rate.mean, None, None)
        return Evaluation(
            evaluation.episodes,
            evaluation.metrics | {OVERRIDE_RATE: rate},
            evaluation.per_episode | {OVERRIDE_RATE: overrides / decisions},
        )


def aggregate_episode_metrics(
    table: np.ndarray, env: BatchEnv | type[BatchEnv] | EnvSpec, failed_episodes: Collection[int] = ()
) -> Evaluation:
    """Estimate the mean of each metric.

    Args:
        table: `[episodes, metrics]`, with columns in the order of `env.metric_names`.
        env: The environment of the episodes, its class or its spec.
        failed_episodes: The rows of `table` in whose episode an agent had one of `env.hazard.outcomes`.

    Returns:
        The metrics, and `FAILURE_RATE` if `env` has a hazard. Identical episodes of a deterministic environment
        get no intervals.
    """
    columns = {
        name: column > 0 if name in env.rate_names else column
        for name, column in zip(env.metric_names, table.T, strict=True)
    }
    supports: dict[str, Support] = {"return": UNBOUNDED, **env.metric_supports}
    has_failure_rate = env.hazard is not None and FAILURE_RATE not in columns
    if has_failure_rate:
        columns[FAILURE_RATE] = np.isin(np.arange(len(table)), list(failed_episodes))
    metrics = {name: Estimate.from_samples(column, supports.get(name)) for name, column in columns.items()}
    if env.is_deterministic and np.array_equal(table[1:], table[:-1], equal_nan=True):
        metrics = {name: Estimate(estimate.mean, None, None) for name, estimate in metrics.items()}
    if has_failure_rate:
        rate = metrics[FAILURE_RATE]
        metrics[FAILURE_RATE] = CountedRate(rate.mean, rate.low, rate.high, len(failed_episodes), len(table))
    return Evaluation(len(table), metrics, columns)
