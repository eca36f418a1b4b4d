"""The workflow of `cavok rules`: obtain a policy's rules, count how often each is used, and certify them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cavok.errors import CavokError
from cavok.evaluation.episodes import run_episodes
from cavok.policy.loading import load_policy
from explainers.rules.certificate import Certificate, certify, check_certifiable
from explainers.rules.extraction import as_piecewise_network, extract_rules, rule_around
from explainers.rules.geometry.box import Box, OutsideBoxError
from explainers.rules.region import Region
from explainers.rules.ruleset import MAX_REGIONS, RuleSet

_USAGE_EPISODES = 20


@dataclass(frozen=True)
class RuleAnalysis:
    """The result of `analyze_rules`.

    Attributes:
        rules: The rules.
        visited_states: The states inside the box that the policy visited, `[n, num_inputs]`, or None if there are none.
        certificate: The certificate, if one was requested.
    """

    rules: RuleSet
    visited_states: np.ndarray | None
    certificate: Certificate | None

    def rank_rules(self, count: int) -> list[tuple[int, float | None]]:
        """List the most frequently used rules.

        Args:
            count: The maximum number of rules.

        Returns:
            Each rule's index and fraction of `visited_states`. Without states, the first rules, each with None.
        """
        if self.visited_states is None:
            return [(index, None) for index in range(min(count, len(self.rules)))]
        visit_counts = np.bincount(self.rules.locate(self.visited_states), minlength=len(self.rules))
        indices = np.argsort(-visit_counts, kind="stable")[:count].tolist()
        return [(index, float(visit_counts[index] / len(self.visited_states))) for index in indices]

    def to_dict(self, count: int) -> dict[str, Any]:
        """Summarize the analysis.

        Args:
            count: The number of most used rules to include.

        Returns:
            JSON-serializable values.
        """
        return {
            "rules": len(self.rules),
            "depth": self.rules.depth,
            "most_used": [
                {"rule": index, "share": fraction} | self.rules.regions[index].to_dict()
                for index, fraction in self.rank_rules(count)
            ],
            "certificate": None if self.certificate is None else self.certificate.to_dict(),
        }


def analyze_rules(
    network: Any,
    low: Any = None,
    high: Any = None,
    *,
    rule_file: Path | None = None,
    with_certificate: bool = False,
    max_regions: int = MAX_REGIONS,
    seed: int = 0,
) -> RuleAnalysis:
    """Extract or load the rules of a network, record the states that it visits, and optionally certify the rules.

    Args:
        network: A network as for `extract_rules`, or a `RuleSet`, which is analyzed as it is.
        low: As for `extract_rules`. It must be None for existing rules.
        high: As for `extract_rules`. It must be None for existing rules.
        rule_file: A rule file to certify against `network`, instead of extracting rules.
        with_certificate: Whether to certify the extracted rules.
        max_regions: As for `extract_rules`.
        seed: The seed of the episodes.

    Returns:
        The analysis.

    Raises:
        TooManyRegions: If the network has more than `max_regions` rules.
        CavokError: If the arguments conflict, the network is unsupported or `rule_file` holds no rules.
    """
    with_certificate = with_certificate or rule_file is not None
    if with_certificate:
        if isinstance(network, RuleSet):
            raise CavokError("Rules are certified against their network: cavok rules NETWORK --check RULE_FILE")
        # This fails before the slow extraction. `certify` checks a rule file's number of inputs.
        check_certifiable(len(as_piecewise_network(network, low, high).gate.box) if rule_file is None else 0)
    if rule_file is None and not isinstance(network, RuleSet):
        rules = extract_rules(network, low, high, by_action=True, max_regions=max_regions)
    elif low is not None or high is not None:
        raise CavokError("A rule file has its own box, so --low and --high cannot be used with it.")
    else:
        rules = network if rule_file is None else _load_rules(rule_file)
    visited_states = _collect_visited_states(network, rules.box, seed)
    return RuleAnalysis(rules, visited_states, certify(rules, network) if with_certificate else None)


def compute_example_rule(network: Any, low: Any = None, high: Any = None, seed: int = 0) -> tuple[np.ndarray, Region]:
    """Compute one representative rule of a network that has too many to enumerate.

    Args:
        network: As for `extract_rules`.
        low: As for `extract_rules`.
        high: As for `extract_rules`.
        seed: The seed of the episodes.

    Returns:
        The first state that the policy visits, or else the center of the box, and the rule around that state.
    """
    box = as_piecewise_network(network, low, high).gate.box
    visited_states = _collect_visited_states(network, box, seed)
    state = (box.low + box.high) / 2 if visited_states is None else visited_states[0]
    return state, rule_around(network, state, low, high)


def _load_rules(path: Path) -> RuleSet:
    policy = load_policy(path)
    if not isinstance(policy, RuleSet):
        raise CavokError(f"{path} holds no exact rules. `cavok rules POLICY --out` writes them.")
    return policy


def _collect_visited_states(policy: Any, box: Box, seed: int) -> np.ndarray | None:
    """Return the observations inside `box` in the policy's episodes, or None if there are none."""
    if getattr(policy, "task", None) is None:
        return None
    states = []
    # Rules that cover only part of the observation space raise when an episode leaves their box. The states up to
    # that step are still used, which is why this does not call `collect_decisions`.
    with suppress(OutsideBoxError):
        for episode_step in run_episodes(policy, policy.task, _USAGE_EPISODES, seed):
            observations = episode_step.step.observations[episode_step.step.active]
            states.extend(observations[box.is_within_bounds(observations).all(1)])
    return np.array(states) if states else None
