"""The complete audit of a policy."""

import json
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cavok.env.base import Task
from cavok.utils.output_files import write_text_atomically
from cavok.utils.seeding import derive_seed
from cavok.utils.yaml_io import format_yaml
from explainers.audit.counterexamples import (
    Counterexample,
    FailureGroup,
    collect_failing_scenarios,
    find_counterexamples,
    group_failures,
)
from explainers.audit.estimation import (
    FailureEstimate,
    check_estimation_options,
    format_probability,
    run_estimation,
    select_episode_count,
)
from explainers.audit.runner import EpisodeRunner
from explainers.audit.sweeps import SweepResult, run_sweeps

REPORT_FILE_NAME = "audit.html"
JSON_FILE_NAME = "audit.json"


class _Quota(NamedTuple):
    """A count that grows with the estimate's limit on episodes, so that an audit of slow episodes does less."""

    episodes_per_item: int
    minimum: int
    maximum: int

    def compute_count(self, max_episodes: int) -> int:
        return min(max(max_episodes // self.episodes_per_item, self.minimum), self.maximum)


_COUNTEREXAMPLES = _Quota(1000, 2, 6)
_SAVED_EPISODES = _Quota(100, 10, 200)
_SWEEP_POINT_EPISODES = _Quota(20, 20, 500)


@dataclass(frozen=True)
class Audit:
    """The findings of an audit.

    Attributes:
        runner: The policy, the task and the disturbance model.
        seed: The seed.
        max_episodes: The limit on the estimate's episodes. With `seed`, it determines the findings.
        estimate: How often an episode fails.
        groups: The kinds of failure, in order of decreasing share.
        counterexamples: Shrunk failures, each with its post-mortem.
        failing_scenarios: Complete failing episodes, as the content of scenario files.
        sweeps: The failure probability in variations of the task.
    """

    runner: EpisodeRunner
    seed: int
    max_episodes: int
    estimate: FailureEstimate
    groups: list[FailureGroup]
    counterexamples: list[Counterexample]
    failing_scenarios: list[dict[str, Any]]
    sweeps: list[SweepResult]

    def sentence(self) -> str:
        """Return the failure probability, its evidence and the hourly rate in words."""
        if self.estimate.hourly_rate is None:
            return self.estimate.sentence()
        rate = format_probability(self.estimate.hourly_rate)
        return f"{self.estimate.sentence()} Failures per {self.runner.hazard.exposure_unit}: {rate}."

    def to_dict(self, directory: Path = Path(), policy_arguments: Sequence[str] = ("POLICY",)) -> dict[str, Any]:
        """Return the findings as JSON-serializable values.

        Args:
            directory: The directory of `save`, with which paths start.
            policy_arguments: The arguments of `cavok evaluate` that select the policy, for the replay commands.
        """
        replay_flags = [] if self.runner.is_repeatable else ["--episodes", "1"]
        failures = [
            {
                "scenario_file": str(path),
                "group": counterexample.group,
                "agents": counterexample.agent_count,
                "is_minimal": counterexample.is_minimal,
                "replay": shlex.join(["cavok", "evaluate", *policy_arguments, "--scenario", str(path), *replay_flags]),
                "post_mortem": counterexample.post_mortem and counterexample.post_mortem.to_dict(),
            }
            for counterexample, path in zip(self.counterexamples, self._list_failure_paths(directory), strict=True)
        ]
        return {
            "source": self.runner.policy.source,
            "seed": self.seed,
            "max_episodes": self.max_episodes,
            **self.estimate.to_dict(),
            "exposure_unit": self.runner.hazard.exposure_unit,
            "groups": [
                {"description": group.description, "share": group.share, "failing_episodes": len(group.disturbances)}
                for group in self.groups
            ],
            "failures": failures,
            "episode_files": [str(path) for path in self._list_episode_paths(directory)],
            "sweeps": [sweep.to_dict() for sweep in self.sweeps],
            "report": str(directory / REPORT_FILE_NAME),
            "task": asdict(self.runner.task),
        }

    def save(self, directory: str | os.PathLike[str], policy_arguments: Sequence[str] = ("POLICY",)) -> None:
        """Write the scenario files, `audit.json` and `audit.html`. Files of the same names are replaced.

        Args:
            directory: The output directory, which is created if necessary.
            policy_arguments: The arguments of `cavok evaluate` that select the policy, for the replay commands.
        """
        # The page's viewer imports the explainers, which an estimate alone does not need.
        from explainers.audit.page import render_page

        directory = Path(directory)
        paths = [*self._list_failure_paths(directory), *self._list_episode_paths(directory)]
        scenarios = [*(counterexample.scenario for counterexample in self.counterexamples), *self.failing_scenarios]
        for path, scenario in zip(paths, scenarios, strict=True):
            write_text_atomically(path, format_yaml(scenario))
        content = self.to_dict(directory, policy_arguments)
        write_text_atomically(directory / JSON_FILE_NAME, json.dumps(content, indent=2, allow_nan=False) + "\n")
        page = render_page(self.runner, self.estimate, self.counterexamples, self.sweeps, content)
        write_text_atomically(directory / REPORT_FILE_NAME, page)

    def _list_failure_paths(self, directory: Path) -> list[Path]:
        return [directory / "failures" / f"failure-{index + 1:02}.yaml" for index in range(len(self.counterexamples))]

    def _list_episode_paths(self, directory: Path) -> list[Path]:
        return [directory / "episodes" / f"episode-{index + 1:03}.yaml" for index in range(len(self.failing_scenarios))]


def audit(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    method: str = "auto",
    sweeps: bool = True,
    threads: int | None = None,
) -> Audit:
    """Estimate how often a policy fails, find and analyze counterexamples, and sweep the task's settings.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        task: The environment and its settings. By default, `policy.task`.
        episodes: The maximum number of episodes for the estimate, as in `estimate_failure_probability`. The other
            parts take about a third as long again.
        seed: The seed.
        method: "monte-carlo", "subset", or "auto" for subset simulation only if failures are rare.
        sweeps: Whether to run the environment's sweeps.
        threads: The number of threads, on which results do not depend. By default, one for each processor, up to 8.

    Returns:
        The findings. `Audit.save` writes them.

    Raises:
        UnsupportedEnvError: If the environment has no hazard.
        CavokError: If an argument is invalid.
    """
    runner = EpisodeRunner(policy, task, threads)
    check_estimation_options(runner, episodes, seed, method)
    max_episodes = episodes or select_episode_count(runner)
    estimate = run_estimation(runner, max_episodes, seed, method)
    groups = group_failures(estimate)
    rng = np.random.default_rng(derive_seed(seed, "shrinking"))
    return Audit(
        runner=runner,
        seed=seed,
        max_episodes=max_episodes,
        estimate=estimate,
        groups=groups,
        counterexamples=find_counterexamples(runner, groups, _COUNTEREXAMPLES.compute_count(max_episodes), rng),
        failing_scenarios=collect_failing_scenarios(runner, groups, _SAVED_EPISODES.compute_count(max_episodes)),
        sweeps=run_sweeps(runner, estimate, _SWEEP_POINT_EPISODES.compute_count(max_episodes), seed) if sweeps else [],
    )
