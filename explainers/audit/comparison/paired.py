"""Evaluation of several policies on the same episodes."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from cavok.env.base import EnvSpec, Task
from cavok.errors import CavokError
from cavok.evaluation.metrics import FAILURE_RATE, OVERRIDE_RATE, Evaluation, evaluate
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.statistics import FRACTION, UNBOUNDED, Estimate, Support
from cavok.utils.validation import validate_int
from explainers.audit.comparison.disagreement import Disagreement, measure_disagreement
from explainers.audit.comparison.divergence import Divergence, find_divergence

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 100
_MAX_DISAGREEMENT_EPISODES = 100


@dataclass(frozen=True)
class PairedDifference(Estimate):
    """The mean over episodes of a policy's metric minus the reference's, with its 95% confidence interval.

    Attributes:
        higher_count: The number of episodes in which the policy's value is higher.
        lower_count: The number in which it is lower.
    """

    higher_count: int
    lower_count: int

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval shows the sign of the difference."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Contrast:
    """One policy relative to the reference.

    Attributes:
        differences: By metric name, the paired difference.
        disagreement: The policy's actions in the states that the reference visits.
        divergences: Where they diverge in the episodes whose results differ most. Empty if a policy is random.
    """

    differences: dict[str, PairedDifference]
    disagreement: Disagreement
    divergences: list[Divergence]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return {
            "differences": {name: asdict(difference) for name, difference in self.differences.items()},
            "disagreement": self.disagreement.to_dict(),
            "divergences": [divergence.to_dict() for divergence in self.divergences],
        }


@dataclass(frozen=True)
class Comparison:
    """The results of several policies on the same episodes.

    Attributes:
        task: The environment and its settings.
        seed: The seed of the episodes.
        evaluations: By policy name, the result of `cavok.evaluate`. The first policy is the reference.
        contrasts: By the name of each other policy, how it differs from the reference.
    """

    task: Task
    seed: int
    evaluations: dict[str, Evaluation]
    contrasts: dict[str, Contrast]

    @property
    def reference(self) -> str:
        """The name of the first policy."""
        return next(iter(self.evaluations))

    def to_dict(self) -> dict[str, Any]:
        """Return the task, each policy's metrics and the contrasts as JSON-serializable values."""
        return {
            "task": asdict(self.task),
            "seed": self.seed,
            "episodes": max(evaluation.episodes for evaluation in self.evaluations.values()),
            "reference": self.reference,
            "policies": {name: evaluation.to_dict() for name, evaluation in self.evaluations.items()},
            "contrasts": {name: contrast.to_dict() for name, contrast in self.contrasts.items()},
        }


def compare_policies(
    policies: Mapping[str, Callable[[np.ndarray], Any]],
    task: Task | None = None,
    *,
    episodes: int = 1000,
    seed: int = 0,
    examples: int = 3,
) -> Comparison:
    """Run policies on the same episodes, and contrast each with the first.

    Args:
        policies: At least two by name: each a `Policy`, or anything that `as_policy` accepts.
        task: The environment and its settings. By default, that of the first policy.
        episodes: The number of episodes. Actions are compared in the first 100.
        seed: The seed of the episodes.
        examples: The maximum number of episodes in which to locate a divergence, for each contrast.

    Returns:
        The comparison.

    Raises:
        CavokError: If there are too few policies, one is incompatible with the task, or an argument is out of range.
    """
    if not isinstance(policies, Mapping) or len(policies) < 2:
        raise CavokError(f"policies must be a dict of at least 2 policies by name, not {policies!r:.60}.")
    validate_int("examples", examples, 0, MAX_EXAMPLES)
    reference_name, *other_names = policies
    task = get_task(policies[reference_name], task)
    with closing(task.with_default_backend().batch()) as env:
        converted = {name: as_policy(policy, env) for name, policy in policies.items()}
    evaluations = {}
    for name, policy in converted.items():
        logger.info("Evaluating %s", name)
        evaluations[name] = evaluate(policy, task, episodes=episodes, seed=seed)
    contrasts = {}
    for name in other_names:
        logger.info("Comparing the decisions of %s and %s", name, reference_name)
        pair = {reference_name: converted[reference_name], name: converted[name]}
        contrasts[name] = _contrast_policies(pair, evaluations, task, seed, examples)
    return Comparison(task, seed, evaluations, contrasts)


def estimate_differences(evaluation: Evaluation, reference: Evaluation, spec: EnvSpec) -> dict[str, PairedDifference]:
    """Estimate the paired differences between two evaluations on the same episodes.

    Args:
        evaluation: The evaluation to subtract from.
        reference: The evaluation to subtract.
        spec: The spec of their task.

    Returns:
        The difference of each metric that both have, by name.
    """
    has_intervals = reference.has_intervals or evaluation.has_intervals
    return {
        name: estimate_paired_difference(differences, _get_support(spec, name), has_intervals)
        for name, differences in _subtract_episodes(evaluation, reference).items()
    }


def _subtract_episodes(evaluation: Evaluation, reference: Evaluation) -> dict[str, np.ndarray]:
    """Return the differences `[episodes]` of each metric that both have, by name."""
    # A deterministic policy runs a fixed set of episodes only once, and a random one cycles through the set.
    count = max(evaluation.episodes, reference.episodes)
    return {
        name: np.resize(evaluation.per_episode[name].astype(np.float64), count) - np.resize(reference_values, count)
        for name, reference_values in reference.per_episode.items()
        if name in evaluation.per_episode
    }


def _contrast_policies(
    pair: dict[str, Policy], evaluations: Mapping[str, Evaluation], task: Task, seed: int, examples: int
) -> Contrast:
    spec = task.get_spec()
    reference, policy = pair.values()
    reference_evaluation, evaluation = (evaluations[name] for name in pair)
    values = _subtract_episodes(evaluation, reference_evaluation)
    differences = estimate_differences(evaluation, reference_evaluation, spec)
    episode_count = len(values[spec.score_name])
    disagreement = measure_disagreement(reference, policy, task, min(episode_count, _MAX_DISAGREEMENT_EPISODES), seed)
    divergences = []
    if not (reference.is_random or policy.is_random):
        failure_differences = values.get(FAILURE_RATE, np.zeros(episode_count))
        for episode in _select_episodes(failure_differences, values[spec.score_name], values["return"])[:examples]:
            ordered_pair = dict(reversed(pair.items())) if failure_differences[episode] > 0 else pair
            only_first_fails = spec.hazard is not None and bool(failure_differences[episode])
            divergences.append(find_divergence(ordered_pair, task, episode, seed, only_first_fails=only_first_fails))
    return Contrast(differences, disagreement, [divergence for divergence in divergences if divergence is not None])


def _get_support(spec: EnvSpec, metric_name: str) -> Support:
    """Return the support of a metric, as `cavok.evaluate` assumes it."""
    if metric_name in (FAILURE_RATE, *spec.rate_names):
        return Support(0, 1, event_size=1)
    return FRACTION if metric_name == OVERRIDE_RATE else spec.metric_supports.get(metric_name, UNBOUNDED)


def estimate_paired_difference(differences: np.ndarray, support: Support, has_interval: bool) -> PairedDifference:
    """Estimate the mean of `differences` `[episodes]` between two values of a metric with `support`."""
    width = support.maximum - support.minimum
    values = differences[~np.isnan(differences)]
    estimate = Estimate.from_samples(values, Support(-width, width, support.event_size))
    low, high = (estimate.low, estimate.high) if has_interval else (None, None)
    if low is not None and np.array_equal(values, np.rint(values)):
        low, high = _bound_count_difference(values, Support(0, width, support.event_size))
    return PairedDifference(estimate.mean, low, high, int((values > 0).sum()), int((values < 0).sum()))


def _bound_count_difference(differences: np.ndarray, support: Support) -> tuple[float, float]:
    """Bound the mean of integer differences by combining the intervals of their positive and negative parts.

    A single interval would exclude 0 after one episode in which only one policy fails, because it would not allow
    for an unobserved episode of the opposite kind. This is the method of variance estimates recovery (MOVER).
    """
    parts = np.maximum([differences, -differences], 0)
    correlation = float(np.corrcoef(parts)[0, 1]) if np.ptp(parts, axis=1).all() else 0.0
    # The distances from each part's mean to the two ends of its interval, `[part, end]`.
    estimates = [Estimate.from_samples(part, support) for part in parts]
    margins = np.abs(np.array([(estimate.low, estimate.high) for estimate in estimates]) - parts.mean(1)[:, None])
    below, above = (
        math.sqrt(positive**2 + negative**2 - 2 * correlation * positive * negative)
        for positive, negative in zip(margins[0], margins[1, ::-1], strict=True)
    )
    mean = float(differences.mean())
    return max(mean - below, -support.maximum), min(mean + above, support.maximum)


def _select_episodes(failures: np.ndarray, scores: np.ndarray, returns: np.ndarray) -> list[int]:
    """Order episodes by their differences: those that only one policy fails, alternating, then by score and return."""
    groups = zip_longest(np.flatnonzero(failures > 0).tolist(), np.flatnonzero(failures < 0).tolist())
    discordant_episodes = (episode for episode in chain.from_iterable(groups) if episode is not None)
    ranked_episodes = np.lexsort([-np.abs(returns), -np.abs(scores)])[:MAX_EXAMPLES].tolist()
    return list(dict.fromkeys([*discordant_episodes, *ranked_episodes]))
