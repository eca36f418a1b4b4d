"""Estimation of the probability that an episode fails, with a 95% confidence interval."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, Literal

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.episodes import MAX_EPISODES
from cavok.utils.seeding import derive_seed
from cavok.utils.statistics import NON_NEGATIVE, Estimate
from cavok.utils.validation import validate_int
from explainers.audit.runner import EpisodeResults, EpisodeRunner
from explainers.audit.subset_simulation import Level, can_rank_episodes, run_subset_simulation

logger = logging.getLogger(__name__)

METHODS = ("auto", "monte-carlo", "subset")
DEFAULT_EPISODES = 20_000
_MIN_DEFAULT_EPISODES = 30
_MAX_DEFAULT_CPU_S = 240.0
_MAX_REDUCED_CPU_S = 130.0
"""Lower, because the other parts of an audit do not shrink in proportion to the episodes."""
_TIMING_AGENT_COUNT = 4000
"""The episodes that measure the cost of an episode hold at most this many agents."""
_MAX_DISTURBANCE_ELEMENTS = 2**27
_SUFFICIENT_FAILURE_COUNT = 100
"""Monte Carlo sampling stops at this many failures, when the ends of its interval are within a factor of 1.5."""
_RARITY_TESTS = ((0.3, 1), (0.5, 3))
"""Subset simulation starts if, after this fraction of the episodes, at most this many have failed.

With more failures, Monte Carlo sampling gives about as narrow an interval, and an exact one.
"""
_MIN_SUBSET_EPISODES = 1000
_LARGE_STAGE_BATCH_COUNT = 8


def format_probability(estimate: Estimate) -> str:
    """Format a small rate with two significant digits, or as its upper bound if no event was seen.

    Args:
        estimate: An estimate with an interval.

    Returns:
        Such as "2.1e-04 [8.3e-05, 5.0e-04]", "0.013 [0.011, 0.016]" or "below 6.2e-04".
    """
    if estimate.mean is None or estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return f"{estimate.mean:.2g}"
    if estimate.high > 0.5 and estimate.mean > 0:
        return estimate.format_text()
    format_spec = ".1e" if (estimate.mean or estimate.high) < 0.01 else "#.2g"
    low = float(Context(prec=2, rounding=ROUND_FLOOR).create_decimal(estimate.low))
    high = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(estimate.high))
    if estimate.mean == 0:
        return f"below {high:{format_spec}}"
    return f"{estimate.mean:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"


@dataclass(frozen=True)
class FailureEstimate:
    """How often a policy fails.

    Attributes:
        probability: The probability that an episode fails. If no failure was found, its mean is 0, and its upper
            end is the exact bound from the independent episodes alone.
        hourly_rate: Failing episodes for each hour of an agent before a failure, if the hazard has `step_s`.
        method: "monte-carlo", "subset", or "exact" if there is only one possible episode.
        episodes: The number of episodes that were simulated.
        levels: The samples. The first holds the independent episodes, and Monte Carlo sampling has no other.
    """

    probability: Estimate
    hourly_rate: Estimate | None
    method: Literal["monte-carlo", "subset", "exact"]
    episodes: int
    levels: list[Level]

    @property
    def final_level(self) -> Level:
        """The level from which `probability` is computed."""
        return _select_final_level(self.levels)

    def describe_method(self) -> str:
        """Return a sentence on the evidence."""
        independent = self.levels[0].episodes
        counts = f"{int(independent.has_failed.sum()):,} of {len(independent):,} independent episodes failed"
        if self.method == "exact":
            return "The task and the policy are deterministic, so one episode decides."
        if self.method == "monte-carlo":
            return f"Monte Carlo: {counts}."
        search = f"{self.episodes - len(independent):,} more episodes in {len(self.levels) - 1} levels of nearer misses"
        if not self.probability.mean:
            return f"The bound holds because {counts}. Subset simulation found no failure in {search}."
        return f"Subset simulation: {counts}, and {search} refined the estimate."

    def sentence(self) -> str:
        """Return the probability and its evidence in words."""
        return (
            f"The probability that an episode fails is {format_probability(self.probability)}. {self.describe_method()}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates, the method and each level's statistics as JSON-serializable values."""
        return {
            "episodes": self.episodes,
            "failure_probability": asdict(self.probability),
            "failures_per_hour": None if self.hourly_rate is None else asdict(self.hourly_rate),
            "method": self.method,
            "levels": [
                {
                    "probability": level.probability,
                    "samples": len(level.episodes),
                    "failing_samples": int(level.episodes.has_failed.sum()),
                }
                for level in self.levels
            ],
        }


def estimate_failure_probability(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    method: str = "auto",
    threads: int | None = None,
) -> FailureEstimate:
    """Estimate the probability that an agent of an episode violates the environment's hazard.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        task: The environment and its settings. By default, `policy.task`.
        episodes: The maximum number of episodes. By default 20,000, or fewer if those take over 240 CPU seconds.
        seed: The seed. The episodes are not those of `evaluate`.
        method: "monte-carlo", "subset", or "auto" for subset simulation only if failures are rare.
        threads: The number of threads, on which results do not depend. By default, one for each processor, up to 8.

    Returns:
        The estimate, with its 95% confidence interval.

    Raises:
        UnsupportedEnvError: If the environment has no hazard.
        CavokError: If an argument is invalid.
    """
    runner = EpisodeRunner(policy, task, threads)
    check_estimation_options(runner, episodes, seed, method)
    return run_estimation(runner, episodes or select_episode_count(runner), seed, method)


def check_estimation_options(runner: EpisodeRunner, episodes: int | None, seed: int, method: str) -> None:
    """Check the arguments of `estimate_failure_probability`.

    Args:
        runner: The policy and the task.
        episodes: The maximum number of episodes, or None for the default.
        seed: The seed.
        method: One of `METHODS`.

    Raises:
        CavokError: If one is invalid, or subset simulation is requested and impossible.
    """
    validate_int("seed", seed, 0)
    if episodes is not None:
        validate_int("episodes", episodes, 1, min(MAX_EPISODES, _MAX_DISTURBANCE_ELEMENTS // runner.model.size))
    if method not in METHODS:
        raise UnknownNameError("method", method, METHODS)
    if method == "subset" and (obstacle := _find_subset_obstacle(runner, episodes or DEFAULT_EPISODES)):
        raise CavokError(f"method='subset' is impossible, because {obstacle}.")


def select_episode_count(runner: EpisodeRunner) -> int:
    """Return `DEFAULT_EPISODES`, or that divided by a power of 2 if they would take too long.

    Args:
        runner: Its policy is timed on a few episodes, which are then discarded.
    """
    episode_count = DEFAULT_EPISODES
    if _has_one_episode(runner):
        return episode_count
    rng = np.random.default_rng(0)
    # The first episode may compile kernels.
    runner.sample(1, rng)
    timed_count = min(max(_TIMING_AGENT_COUNT // len(runner.spec.possible_agents), 1), runner.batch_size)
    start_s = time.process_time()
    runner.sample(timed_count, rng)
    episode_s = (time.process_time() - start_s) / timed_count
    if episode_count * episode_s > _MAX_DEFAULT_CPU_S:
        while episode_count * episode_s > _MAX_REDUCED_CPU_S and episode_count >= 2 * _MIN_DEFAULT_EPISODES:
            episode_count //= 2
        logger.info(
            "An episode takes %.0f ms, so the limit is %s episodes. Set --episodes for another.",
            episode_s * 1000,
            f"{episode_count:,}",
        )
    return episode_count


def run_estimation(runner: EpisodeRunner, episode_count: int, seed: int, method: str) -> FailureEstimate:
    """Estimate the failure probability, as `estimate_failure_probability` does.

    Args:
        runner: The policy and the task.
        episode_count: The maximum number of episodes.
        seed: The seed.
        method: One of `METHODS`, already checked.
    """
    rng = np.random.default_rng(derive_seed(seed, "audit"))
    first_count = runner.episode_count
    if _has_one_episode(runner):
        episodes = runner.sample(1, rng)
        value = float(episodes.has_failed[0])
        return _build_estimate(runner, Estimate(value, value, value), "exact", 1, [Level.from_independent(episodes)])
    parts: list[EpisodeResults] = []
    levels = []
    if method != "monte-carlo" and not _find_subset_obstacle(runner, episode_count):
        for fraction, max_failure_count in _RARITY_TESTS:
            episodes = _sample_in_stages(runner, parts, int(fraction * episode_count), rng)
            is_rare = method == "subset" or episodes.has_failed.sum() <= max_failure_count
            if is_rare and can_rank_episodes(episodes):
                levels = run_subset_simulation(runner, episodes, episode_count - len(episodes), rng)
                break
    if len(levels) < 2:
        levels = [Level.from_independent(_sample_in_stages(runner, parts, episode_count, rng))]
    final_level = _select_final_level(levels)
    if final_level is levels[0]:
        probability = _estimate_fraction(final_level.episodes.has_failed)
    else:
        probability = final_level.estimate_failure_probability()
    simulated_count = runner.episode_count - first_count
    return _build_estimate(runner, probability, "subset" if levels[1:] else "monte-carlo", simulated_count, levels)


def _has_one_episode(runner: EpisodeRunner) -> bool:
    return runner.spec.is_deterministic and runner.is_repeatable


def _find_subset_obstacle(runner: EpisodeRunner, episode_count: int) -> str | None:
    """Return the reason why subset simulation cannot be used, if there is one."""
    if runner.model.size == 1:
        return f"the disturbances of {runner.task} cannot be resampled in parts"
    if not runner.is_repeatable:
        return "the policy is not deterministic"
    if episode_count < _MIN_SUBSET_EPISODES:
        return f"it needs at least {_MIN_SUBSET_EPISODES:,} episodes"
    return None


def _sample_in_stages(
    runner: EpisodeRunner, parts: list[EpisodeResults], episode_count: int, rng: np.random.Generator
) -> EpisodeResults:
    """Append independent episodes to `parts` until it has `episode_count` or enough failures, and return them all."""
    sampled_count = sum(map(len, parts))
    failure_count = sum(int(part.has_failed.sum()) for part in parts)
    while sampled_count < episode_count and failure_count < _SUFFICIENT_FAILURE_COUNT:
        batch_count = 2 if sampled_count < _LARGE_STAGE_BATCH_COUNT * runner.batch_size else _LARGE_STAGE_BATCH_COUNT
        parts.append(runner.sample(min(batch_count * runner.batch_size, episode_count - sampled_count), rng))
        sampled_count += len(parts[-1])
        failure_count += int(parts[-1].has_failed.sum())
        runner.log_progress(f"Monte Carlo: {failure_count:,} of {sampled_count:,} independent episodes failed")
    return EpisodeResults.concatenate(parts)


def _estimate_fraction(has_failed: np.ndarray) -> Estimate:
    """Return the Clopper-Pearson interval, which `Estimate.from_samples` omits for a single episode."""
    if len(has_failed) > 1:
        return Estimate.from_samples(has_failed)
    return Estimate(1.0, 0.025, 1.0) if has_failed[0] else Estimate(0.0, 0.0, 0.975)


def _select_final_level(levels: list[Level]) -> Level:
    """Return the last level that has a failure, or else the first."""
    return next((level for level in reversed(levels) if level.episodes.has_failed.any()), levels[0])


def _build_estimate(
    runner: EpisodeRunner,
    probability: Estimate,
    method: Literal["monte-carlo", "subset", "exact"],
    episode_count: int,
    levels: list[Level],
) -> FailureEstimate:
    hourly_rate = None
    if runner.hazard.step_s is not None:
        hours = Estimate.from_samples(levels[0].episodes.decision_counts * runner.hazard.step_s / 3600, NON_NEGATIVE)
        assert hours.mean and probability.mean is not None
        assert probability.low is not None and probability.high is not None
        # No episode is shorter than one step.
        least_hours = hours.mean if hours.low is None else max(hours.low, runner.hazard.step_s / 3600)
        hourly_rate = Estimate(
            probability.mean / hours.mean, probability.low / (hours.high or hours.mean), probability.high / least_hours
        )
    return FailureEstimate(probability, hourly_rate, method, episode_count, levels)
