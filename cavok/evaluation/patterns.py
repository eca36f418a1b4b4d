"""Claims about how a policy behaves, tested over many encounters."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from cavok.env.base import Task
from cavok.errors import UnsupportedEnvError
from cavok.evaluation.determinism import check_deterministic
from cavok.evaluation.episodes import EpisodeStep, run_episodes
from cavok.evaluation.metrics import count_distinct_episodes
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.statistics import FRACTION, Estimate


@dataclass(frozen=True)
class Encounter:
    """One situation in which a claim applies.

    Attributes:
        claim: The claim, as a sentence.
        held: Whether the policy behaved as claimed.
        episode: The episode index.
        step: The step index.
        agents: The agent whose decision is tested, followed by the others involved.
        note: A description of what happened.
    """

    claim: str
    held: bool
    episode: int
    step: int
    agents: tuple[str, ...]
    note: str


class PatternDetector(Protocol):
    """Finds the encounters of some claims.

    An environment class lists its detectors in the optional attribute `pattern_detectors`, as functions from a
    `Policy` to a detector.
    """

    claims: tuple[str, ...]

    def update(self, episode_step: EpisodeStep, /) -> None:
        """Process one step.

        Args:
            episode_step: The next step that `run_episodes` yields.
        """

    def get_encounters(self) -> Iterable[Encounter]:
        """Return the encounters in the steps processed so far."""


@dataclass(frozen=True)
class Pattern:
    """The result of testing one claim.

    Attributes:
        claim: The claim, as a sentence.
        encounters: The number of encounters in which it applied.
        share: The fraction of them in which it held. The interval treats episodes as the independent samples.
        exceptions: The encounters in which it did not hold.
    """

    claim: str
    encounters: int
    share: Estimate
    exceptions: list[Encounter]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return asdict(self)

    def sentence(self) -> str:
        """Return the result as a sentence."""
        if self.share.mean is None:
            return f"{self.claim}: there was no such encounter."
        percentage = self.share.format_text(scale=100, min_decimals=1, unit="%")
        return f"{self.claim}: true of {percentage} of {self.encounters:,} encounters."


def find_patterns(
    policy: Callable[[np.ndarray], Any], task: Task | None = None, *, episodes: int = 200, seed: int = 0
) -> list[Pattern]:
    """Test each of the environment's claims on a policy.

    Args:
        policy: A deterministic policy or policy function.
        task: The environment and its settings. By default, `policy.task`.
        episodes: The number of episodes.
        seed: The seed. The episodes are those of `evaluate` with the same seed.

    Returns:
        One result for each claim.

    Raises:
        UnsupportedEnvError: If the environment has no pattern detectors.
        CavokError: If the policy is not deterministic.
    """
    task = get_task(policy, task)
    env = task.batch()
    policy = as_policy(policy, env)
    detectors: list[PatternDetector] = [factory(policy) for factory in getattr(env, "pattern_detectors", ())]
    if not detectors:
        raise UnsupportedEnvError(f"The {task.env} environment has no patterns to test.")
    check_deterministic(policy, task, "Pattern testing")
    for episode_step in run_episodes(policy, task, count_distinct_episodes(policy, task, episodes), seed):
        for detector in detectors:
            detector.update(episode_step)
    encounters = [encounter for detector in detectors for encounter in detector.get_encounters()]
    encounters.sort(key=lambda encounter: (encounter.episode, encounter.step))
    claims = [claim for detector in detectors for claim in detector.claims]
    return [_summarize_claim(claim, encounters, env.is_deterministic) for claim in claims]


def _summarize_claim(claim: str, all_encounters: list[Encounter], is_deterministic: bool) -> Pattern:
    encounters = [encounter for encounter in all_encounters if encounter.claim == claim]
    episode_indices = np.array([encounter.episode for encounter in encounters], np.int64)
    held_flags = np.array([encounter.held for encounter in encounters], np.int64)
    held_counts = np.bincount(episode_indices, held_flags)
    encounter_counts = np.bincount(episode_indices)
    fraction = Estimate.from_ratio(held_counts, encounter_counts, FRACTION)
    if is_deterministic and len(set(zip(held_counts, encounter_counts, strict=True))) == 1:
        fraction = Estimate(fraction.mean, None, None)
    return Pattern(claim, len(encounters), fraction, [encounter for encounter in encounters if not encounter.held])
