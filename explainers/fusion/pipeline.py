"""The fusion pipeline: partition the states, assess the policies, assign cells, validate each sender, and convert."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from cavok.env.base import Task
from cavok.env.spaces import require_discrete_actions
from cavok.errors import CavokError
from cavok.networks import MAX_WIDTH, NetworkPolicy
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.settings import Settings
from cavok.utils.statistics import UNBOUNDED, Estimate
from explainers.fusion.assessment import assess_policies
from explainers.fusion.conversion import convert_type_1, convert_type_2
from explainers.fusion.integration import (
    RECEIVER_INDEX,
    Integration,
    assign_experts,
    compute_common_partition,
    compute_mean_lower_bound,
)
from explainers.fusion.networks import create_network_policy
from explainers.fusion.powsa import Weighting
from explainers.fusion.records import create_record, write_record
from explainers.fusion.rollouts import SimulationCost, Trajectories, collect_trajectories
from explainers.fusion.weak_areas import WeakAreas
from explainers.rules.extraction import extract_rules
from explainers.rules.geometry.box import Box
from explainers.rules.layers import Layers, PiecewiseNetwork
from explainers.rules.ruleset import MAX_REGIONS, RuleSet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RULES_FILE_NAME = "fused-rules.json"
RECORD_FILE_NAME = "fusion.json"
_SENDER_CONFIDENCE = 0.9
_MIN_EPISODES_PER_POLICY = 40
_MAX_SOURCE_EPISODES = 200
_MAX_VALIDATION_EPISODES = 500


class FusionOptions(Settings):
    """The hyperparameters of a fusion."""

    conversion: Literal["gated", "type-1", "type-2"] = "gated"
    """The network that represents the fused rules: exact and gated, or one of the paper's two approximations."""
    episodes: int = Field(default=400, ge=1, le=50_000)
    """The simulation budget in episodes. A rollout from a snapshot counts as one."""
    gamma: float = Field(default=0.997, gt=0, le=1)
    """The discount factor of the returns that are compared."""
    units: int = Field(default=64, ge=1, le=MAX_WIDTH // 2)
    """The maximum number of hyperplanes that "type-1" or "type-2" converts to hidden units."""
    max_regions: int = Field(default=MAX_REGIONS, ge=1, le=10 * MAX_REGIONS)
    """The maximum number of cells in the networks' common partition."""


@dataclass(frozen=True)
class SenderResult:
    """The contribution of one sender to a fusion.

    Attributes:
        sender: The sender's name.
        cells: The number of cells that were assigned to it, which is 0 if it was declined.
        gain: The change in discounted episode return from adding it, in episodes that did not select its cells.
    """

    sender: str
    cells: int
    gain: Estimate

    def sentence(self) -> str:
        """Return a description of whether the sender was used, and why."""
        if self.cells:
            return f"Took {self.cells:,} cells from {self.sender}, which changes the discounted return by {self.gain}."
        if self.gain.mean is None:
            return f"Declined {self.sender}: it is clearly the best in no cell."
        return f"Declined {self.sender}: its cells bring no sure gain of their own. Discounted return: {self.gain}."


@dataclass(frozen=True, eq=False)
class Fusion:
    """The result of `fuse`.

    Attributes:
        names: The receiver's name, followed by the senders'.
        sources: The receiver, followed by the senders.
        task: The environment and its settings.
        options: The hyperparameters.
        integration: The assignment of cells to `sources`.
        sender_results: The contribution of each sender.
        trajectories: The validation episodes of the fused rules.
        visited_states: The observations of the sources' episodes and of the validation episodes, `[n, num_features]`.
        cost: The simulation that was used.
    """

    names: tuple[str, ...]
    sources: tuple[Policy, ...]
    task: Task
    options: FusionOptions
    integration: Integration
    sender_results: tuple[SenderResult, ...]
    trajectories: Trajectories
    visited_states: np.ndarray
    cost: SimulationCost

    @cached_property
    def gated(self) -> NetworkPolicy:
        """The fused rules as a gated network, which equals them exactly."""
        return create_network_policy(self.integration.piecewise_network, self.sources[0].action_sizes, self.task)

    @cached_property
    def rules(self) -> RuleSet:
        """The fused rules, split by action."""
        return extract_rules(self.gated, by_action=True, max_regions=10 * MAX_REGIONS)

    @cached_property
    def weak_areas(self) -> WeakAreas:
        """The weak areas of `rules` in the validation episodes."""
        return WeakAreas.from_trajectories(self.rules.partition, self.trajectories)

    @cached_property
    def policy(self) -> NetworkPolicy:
        """The fused rules as the kind of network that `options.conversion` selects."""
        if self.options.conversion == "gated":
            return self.gated
        regions = extract_rules(self.gated, max_regions=10 * MAX_REGIONS)
        if self.options.conversion == "type-1":
            layers = convert_type_1(regions, self.visited_states, self.options.units)
        else:
            layers = convert_type_2(
                self.integration.networks[RECEIVER_INDEX], regions, self.visited_states, self.options.units
            )
        network = PiecewiseNetwork.from_module(layers, regions.box.low, regions.box.high)
        return create_network_policy(network, regions.action_sizes, self.task)

    @cached_property
    def agreement(self) -> float:
        """The fraction of the validation episodes' decisions in which `policy` and `rules` take the same action."""
        states = self.trajectories.states
        return float(np.mean(self.policy.act(states) == self.rules.act(states)))

    def sentence(self) -> str:
        """Return a description of the cells, the senders, the result, the cost and the weak areas."""
        partition = self.integration.partition
        num_visited_cells = len(np.unique(partition.locate(self.visited_states)))
        sentences = [
            f"The regions of {' and '.join(self.names)} overlap in {len(partition):,} cells, of which "
            f"{num_visited_cells:,} were visited in {self.task}.",
            *(result.sentence() for result in self.sender_results),
            f"The result has {len(self.rules):,} rules; as a {self.options.conversion} network it follows them in "
            f"{self.agreement:.1%} of decisions.",
            f"The assessment ran {self.cost.episodes:,} episodes, or {self.cost.steps:,} steps.",
            self.weak_areas.sentence(),
        ]
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `fusion.json`, without its format and version."""
        return {
            "receiver": self.names[RECEIVER_INDEX],
            "senders": [asdict(result) for result in self.sender_results],
            "task": asdict(self.task),
            "options": self.options.model_dump(),
            "cells": len(self.integration.partition),
            "rules": len(self.rules),
            "agreement": self.agreement,
            "cost": self.cost._asdict(),
            "weak_areas": self.weak_areas.to_dict() | Weighting.from_weak_areas(self.weak_areas).to_dict(),
        }

    def save(self, output_directory: Path) -> None:
        """Write `fused-rules.json` and `fusion.json`.

        Args:
            output_directory: The directory in which to write them.
        """
        self.rules.save(output_directory / RULES_FILE_NAME)
        write_record(output_directory / RECORD_FILE_NAME, create_record("fusion", self.to_dict()))

    def figures(self, axes: Sequence[int | str] | None = None, at: Any = None) -> dict[str, "Figure"]:
        """Plot the rules of the sources and of the result, the assignment of cells, and the weak areas.

        Args:
            axes: The two inputs that span the slice, by index or label. None selects those that most affect the rule.
            at: A state on the slice, `[num_inputs]`. None selects one from the validation episodes.

        Returns:
            The figures by caption. There are no slices if the observation has only one feature.

        Raises:
            CavokError: If `axes` or `at` is invalid.
        """
        from explainers.fusion.figures import plot_expert_assignment, plot_weak_area_figures
        from explainers.rules.figures import plot_rules
        from explainers.rules.slices import Slice

        rules = self.rules
        box = rules.box
        figures = {}
        if len(box) > 1:
            states = self.trajectories.states
            partition = self.integration.partition
            box_slice = Slice.from_partition(rules.partition, rules.labels.features, axes, at, states)
            panels = {
                name: extract_rules(source, box.low, box.high, max_regions=len(partition)).create_panel()
                for name, source in zip(self.names, self.sources, strict=True)
            }
            panels["fused"] = rules.create_panel()
            figures["The polytopes of the receiver, the senders and the result"] = plot_rules(panels, box_slice)
            figures["What was taken from whom; dots are states of the fused policy"] = plot_expert_assignment(
                partition, self.integration.expert_indices, self.names, states, box_slice
            )
        return figures | plot_weak_area_figures(rules, self.weak_areas, self.trajectories, axes, at)


class _EpisodeBudget(NamedTuple):
    source_episode_count: int
    validation_episode_count: int
    max_states: int


def _allocate_episodes(episodes: int, num_policies: int) -> _EpisodeBudget:
    """Allocate a tenth of `episodes` to finding states, three tenths to validation, and the rest to paired rollouts."""
    min_episodes = _MIN_EPISODES_PER_POLICY * num_policies
    if episodes < min_episodes:
        raise CavokError(f"Assessing {num_policies} policies needs at least {min_episodes} episodes, not {episodes}.")
    source_episode_count = min(episodes // (10 * num_policies), _MAX_SOURCE_EPISODES)
    validation_episode_count = min(3 * episodes // (10 * num_policies), _MAX_VALIDATION_EPISODES)
    rollout_count = episodes - num_policies * (source_episode_count + validation_episode_count)
    return _EpisodeBudget(source_episode_count, validation_episode_count, rollout_count // max(1, num_policies - 1))


def fuse(
    receiver: Policy,
    senders: Sequence[Policy] | Mapping[str, Policy],
    task: Task | None = None,
    *,
    receiver_name: str = "the receiver",
    seed: int = 0,
    **options: Any,
) -> Fusion:
    """Replace a receiver's rules with a sender's in the cells where the sender achieves a higher return.

    Args:
        receiver: The policy to improve, whose network is piecewise linear.
        senders: The policies to take rules from, optionally by name.
        task: The target environment and its settings. None selects the receiver's.
        receiver_name: The receiver's name in texts and figures.
        seed: The seed of the episodes.
        **options: Fields of `FusionOptions`, such as `episodes` and `conversion`.

    Returns:
        The fusion.

    Raises:
        TooManyRegions: If the networks' common partition has more than `max_regions` cells.
        CavokError: If an option is invalid, a policy is unsupported, or the episode budget is too small.
    """
    fusion_options = FusionOptions.parse(options)
    gamma = fusion_options.gamma
    env = get_task(receiver, task).batch()
    require_discrete_actions(env, "Fusion")
    if not isinstance(senders, Mapping):
        senders = {f"sender {number}": sender for number, sender in enumerate(senders, 1)}
    sources = tuple(as_policy(policy, env) for policy in (receiver, *senders.values()))
    budget = _allocate_episodes(fusion_options.episodes, len(sources))
    networks = tuple(Layers.from_module(source) for source in sources)
    box = Box.from_bounds(env.observation_space.low, env.observation_space.high, len(env.features))
    partition = compute_common_partition(networks, box, fusion_options.max_regions)
    assessment = assess_policies(
        sources, env.task, budget.source_episode_count, budget.max_states, derive_seed(seed, "assessment"), gamma
    )
    validation_seed = derive_seed(seed, "trial")

    def integrate_sources(source_indices: list[int]) -> Integration:
        returns = assessment.returns[:, source_indices]
        columns = assign_experts(partition, assessment.states, returns, assessment.visited_states)
        return Integration(networks, partition, np.array(source_indices)[columns])

    def run_validation(integration: Integration) -> Trajectories:
        policy = create_network_policy(integration.piecewise_network, env.action_sizes, env.task)
        return collect_trajectories(
            policy, env.task, budget.validation_episode_count, validation_seed, gamma, save_snapshots=True
        )

    accepted_indices = [RECEIVER_INDEX]
    best_integration = integrate_sources(accepted_indices)
    best_trajectories = run_validation(best_integration)
    cost = assessment.cost.add(best_trajectories.cost)
    sender_indices = range(1, len(sources))
    improvements = dict.fromkeys(sender_indices, Estimate(None, None, None))
    # Improvements in single cells need not improve the policy, so each sender, in order of assessed return, is
    # accepted only if it significantly increases the return of the validation episodes.
    for sender_index in sorted(sender_indices, key=lambda index: -assessment.returns[:, index].sum()):
        integration = integrate_sources([*accepted_indices, sender_index])
        if not (integration.expert_indices == sender_index).any():
            continue
        trajectories = run_validation(integration)
        cost = cost.add(trajectories.cost)
        differences = trajectories.episode_returns - best_trajectories.episode_returns
        independent_differences = differences[:1] if env.is_deterministic else differences
        improvements[sender_index] = Estimate.from_samples(independent_differences, UNBOUNDED)
        if compute_mean_lower_bound(differences, _SENDER_CONFIDENCE) > 0:
            accepted_indices.append(sender_index)
            best_integration = integration
            best_trajectories = trajectories

    sender_results = tuple(
        SenderResult(name, int(np.sum(best_integration.expert_indices == index)), improvements[index])
        for index, name in enumerate(senders, 1)
    )
    names = (receiver_name, *senders)
    visited_states = np.concatenate([assessment.visited_states, best_trajectories.states])
    return Fusion(
        names,
        sources,
        env.task,
        fusion_options,
        best_integration,
        sender_results,
        best_trajectories,
        visited_states,
        cost,
    )
