"""Counterexamples: failing episodes as scenarios, grouped, shrunk, replayed and analyzed."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.evaluation.episodes import run_episodes
from explainers.audit.estimation import FailureEstimate
from explainers.audit.post_mortem import DEFAULT_MAX_BRANCHES, PostMortem, analyze_failure
from explainers.audit.runner import EpisodeRunner
from explainers.audit.shrinking import shrink_failure

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS_PER_RESULT = 2
_MAX_BRANCH_BATCHES = 6
"""An environment whose batches are small has slow episodes, so its post-mortems run fewer branches."""


@dataclass(frozen=True)
class FailureGroup:
    """Alike failures.

    Attributes:
        description: Their outcome and class, such as "conflict between R0 and R2".
        share: Their estimated fraction of the failure probability.
        disturbances: Distinct failing disturbances, each `[size]`. Those of different roots come first.
    """

    description: str
    share: float
    disturbances: list[np.ndarray]


@dataclass(frozen=True)
class Counterexample:
    """A scenario in which the policy was seen to fail again.

    Attributes:
        scenario: The content of its file.
        task: The audited task with that scenario.
        group: The description of its `FailureGroup`.
        agent_count: The number of its agents.
        is_minimal: Whether it was shrunk until the removal of any one object ended this failure.
        post_mortem: The analysis of its first failure. None if the policy is not deterministic.
    """

    scenario: dict[str, Any]
    task: Task
    group: str
    agent_count: int
    is_minimal: bool
    post_mortem: PostMortem | None


def _interleave[T](sequences: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first item of each sequence, then the second of each, and so on."""
    return (item for items in zip_longest(*sequences) for item in items if item is not None)


def group_failures(estimate: FailureEstimate) -> list[FailureGroup]:
    """Group all the failures that an estimation found, in order of decreasing share.

    Args:
        estimate: The estimate, with its samples.
    """
    by_group: dict[str, dict[int, dict[bytes, np.ndarray]]] = {}
    for level in estimate.levels:
        for row in np.flatnonzero(level.episodes.has_failed):
            disturbance = level.episodes.disturbances[row]
            by_root = by_group.setdefault(level.episodes.descriptions[row], {})
            by_root.setdefault(int(level.roots[row]), {})[disturbance.tobytes()] = disturbance
    final_episodes = estimate.final_level.episodes
    counts = Counter(final_episodes.descriptions[final_episodes.has_failed].tolist())
    groups = [
        FailureGroup(
            description,
            counts[description] / counts.total(),
            list(_interleave(root_failures.values() for root_failures in by_root.values())),
        )
        for description, by_root in by_group.items()
    ]
    return sorted(groups, key=lambda group: -group.share)


def _build_scenario(runner: EpisodeRunner, disturbance: np.ndarray, included: np.ndarray, group: str) -> dict[str, Any]:
    scenario = runner.model.build_scenario(disturbance, included)
    # Without a name, a scenario is named after its file.
    content = {key: value for key, value in scenario.items() if key not in ("name", "description")}
    return {"description": f"A failure that an audit of {runner.task} found: {group}."} | content


def _build_replay_task(runner: EpisodeRunner, scenario: dict[str, Any]) -> Task:
    return runner.task.with_settings(scenario=scenario, **runner.model.required_settings)


def _fails_again(runner: EpisodeRunner, scenario: dict[str, Any]) -> bool:
    """Return whether the first episode of `evaluate` fails in a scenario."""
    return any(
        runner.hazard.find_failures(episode_step.step.outcomes, runner.spec.outcome_names).any()
        for episode_step in run_episodes(runner.policy, _build_replay_task(runner, scenario), 1, 0)
    )


def collect_failing_scenarios(runner: EpisodeRunner, groups: list[FailureGroup], count: int) -> list[dict[str, Any]]:
    """Convert complete failing episodes to scenarios, and keep the distinct ones that fail again.

    Args:
        runner: The audit's runner.
        groups: The failures.
        count: The maximum number of scenarios to replay.
    """
    included = np.ones(runner.model.removable_count, np.bool_)
    failures = _interleave([(group.description, row) for row in group.disturbances] for group in groups)
    scenarios: dict[str, dict[str, Any]] = {}
    for description, disturbance in failures:
        if len(scenarios) == count:
            break
        scenario = _build_scenario(runner, disturbance, included, description)
        scenarios[json.dumps(scenario)] = scenario
    confirmed_scenarios = []
    for index, scenario in enumerate(scenarios.values()):
        runner.log_progress(f"Replaying failing episode {index + 1} of {len(scenarios)}")
        if _fails_again(runner, scenario):
            confirmed_scenarios.append(scenario)
    if runner.is_repeatable and len(confirmed_scenarios) < len(scenarios):
        logger.warning(
            "%d of %d failing episodes did not fail again as scenarios, and are not saved.",
            len(scenarios) - len(confirmed_scenarios),
            len(scenarios),
        )
    return confirmed_scenarios


def find_counterexamples(
    runner: EpisodeRunner, groups: list[FailureGroup], count: int, rng: np.random.Generator
) -> list[Counterexample]:
    """Shrink and analyze failures, taking one from each group in turn.

    Args:
        runner: The audit's runner.
        groups: The failures.
        count: The maximum number of counterexamples.
        rng: The source of randomness for shrinking.

    Returns:
        Distinct counterexamples, in the order of `groups` and then of their number of agents.
    """
    failures = _interleave([(group.description, row) for row in group.disturbances] for group in groups)
    max_branches = min(DEFAULT_MAX_BRANCHES, _MAX_BRANCH_BATCHES * runner.spec.max_batch_size)
    counterexamples: list[Counterexample] = []
    for description, disturbance in islice(failures, _MAX_ATTEMPTS_PER_RESULT * count):
        if len(counterexamples) == count:
            break
        runner.log_progress(f"Shrinking and analyzing counterexample {len(counterexamples) + 1}")
        included, is_minimal = shrink_failure(runner, disturbance, description, rng)
        scenario = _build_scenario(runner, disturbance, included, description)
        if any(scenario == other.scenario for other in counterexamples) or not _fails_again(runner, scenario):
            continue
        task = _build_replay_task(runner, scenario)
        env = task.batch(restart=False)
        post_mortem = None
        if runner.is_repeatable:
            env.reset(0)
            post_mortem = analyze_failure(runner.policy, env.snapshot(), max_branches=max_branches)
        agent_count = len(env.possible_agents)
        counterexamples.append(Counterexample(scenario, task, description, agent_count, is_minimal, post_mortem))
    descriptions = [group.description for group in groups]
    return sorted(counterexamples, key=lambda result: (descriptions.index(result.group), result.agent_count))
