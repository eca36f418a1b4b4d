"""The definitions of tasks. The fields of the classes here are the keys of a suite's YAML file."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from cavok.env.spaces import require_discrete_actions
from cavok.experience import gather
from cavok.policy.base import Policy
from cavok.policy.basic import FunctionPolicy
from cavok.policy.conversion import get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.settings import Settings
from explainers.bench.protocol import (
    AGENT_RANKER,
    ATTRIBUTOR,
    COUNTERFACTUAL,
    FACTOR_SPACE,
    FEATURE_SPACE,
    STEP_RANKER,
    SURROGATE,
    Attribution,
    FactorScores,
    NotApplicable,
)
from explainers.bench.synthetic_policies import (
    compute_true_gradient,
    convert_gradient_to_factors,
    create_relu_policy,
    create_single_group_policy,
)
from explainers.bench.tracks.attribution import AttributionTask
from explainers.bench.tracks.branches import require_branching
from explainers.bench.tracks.causes import TWIN_COUNT, CauseTask, build_cause_task
from explainers.bench.tracks.counterfactuals import CounterfactualTask, build_counterfactual_task
from explainers.bench.tracks.imitation import SurrogateTask
from explainers.bench.tracks.policy_views import as_single_control
from explainers.bench.tracks.ranking import RankingTask, build_agent_task, build_step_task
from explainers.bench.tracks.sampling import DecisionSampler
from explainers.bench.tracks.states import MIN_SAMPLE_SIZE, StateSample

type PolicyLoader = Callable[..., Policy]
type BenchmarkTask = AttributionTask | SurrogateTask | CauseTask | CounterfactualTask | RankingTask

_MAX_EPISODES = 5000
_MAX_SAMPLE_SIZE = 5000
_MAX_HORIZON_STEPS = 1000


class TaskSpec(Settings):
    """The definition of a task."""

    kind: ClassVar[str]
    """The kind of explainer that the task scores."""
    reference_names: ClassVar[tuple[str, ...]] = (
        "truth",
        "random",
        "policy-blind",
        "plain-gradient",
        "group-occlusion",
    )
    """The explainers that every run of the task includes."""

    description: str
    settings: dict[str, Any] = Field(default_factory=dict)

    @abstractmethod
    def build(self, seed: int, policy_loader: PolicyLoader) -> BenchmarkTask:
        """Run the task's episodes and compute its ground truth.

        Args:
            seed: The suite's seed.
            policy_loader: A function from a policy's name and keyword settings to the policy.

        Returns:
            The task.

        Raises:
            NotApplicable: If the policy or its environment does not allow this task.
        """


class SyntheticPolicySpec(Settings):
    """The parameters of `create_single_group_policy`."""

    by: str
    """The name of the feature whose largest value selects the group."""
    heeds: tuple[str, ...]
    """The names of the selected group's features that the policy uses."""
    hidden: tuple[str, ...] = ()
    """The labels of further features that the policy uses."""


class AttributionTaskSpec(TaskSpec):
    """A task for attributors whose ground truth, if it has one, is a gradient."""

    kind = ATTRIBUTOR
    reference_names = ("truth", "truth-by-factor", "random", "constant")

    pilot: str
    """The behavior policy. It is also the explained policy, unless `planted` is set."""
    planted: SyntheticPolicySpec | Literal["relu"] | None = None
    """A synthetic policy to explain, for which the ground truth is known."""
    exact: bool = False
    """Whether the behavior policy is a ReLU network, so that its linear regions give the ground truth."""
    episodes: int = Field(ge=1)
    decisions: int = Field(default=120, ge=1)
    k: int = Field(ge=1)
    """The number of groups that count as important."""
    without: tuple[str, ...] = ()
    """The metrics to omit, because random scores do as well on them as the ground truth."""

    def build(self, seed: int, policy_loader: PolicyLoader) -> AttributionTask:
        behavior_policy = policy_loader(self.pilot, **self.settings)
        require_discrete_actions(behavior_policy, "A task under `attribution`")
        sampler = DecisionSampler(behavior_policy, get_task(behavior_policy), self.episodes, seed)
        policy = self._create_explained_policy(behavior_policy, sampler, seed)
        decisions = sampler.sample(policy, self.decisions)
        if not (self.planted or self.exact):
            return AttributionTask(policy, decisions, self.k, {}, None, self.without)
        gradient = compute_true_gradient(policy, decisions)
        factor_scores = FactorScores(convert_gradient_to_factors(gradient, decisions))
        ground_truth = {
            FEATURE_SPACE: Attribution.from_output(gradient, decisions),
            FACTOR_SPACE: Attribution.from_output(factor_scores, decisions),
        }
        true_magnitudes = None
        if isinstance(self.planted, SyntheticPolicySpec):
            true_magnitudes = ground_truth[FEATURE_SPACE].group_magnitudes
        return AttributionTask(policy, decisions, self.k, ground_truth, true_magnitudes, self.without)

    def _create_explained_policy(self, behavior_policy: Policy, sampler: DecisionSampler, seed: int) -> Policy:
        action_count = behavior_policy.action_sizes[0]
        if isinstance(self.planted, SyntheticPolicySpec):
            return create_single_group_policy(
                sampler.features,
                sampler.observations,
                action_count,
                selector_feature=self.planted.by,
                active_features=self.planted.heeds,
                hidden_features=self.planted.hidden,
            )
        if self.planted == "relu":
            return create_relu_policy(sampler.features, sampler.observations, action_count, seed)
        if len(behavior_policy.action_sizes) == 1:
            return behavior_policy
        policy = FunctionPolicy(_FirstControlScores(behavior_policy), [action_count])
        policy.is_deterministic = behavior_policy.is_deterministic
        return policy


@dataclass(frozen=True)
class _FirstControlScores:
    """A picklable function from observations to the scores of a policy's first control."""

    policy: Policy

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.policy(observations)[:, : self.policy.action_sizes[0]]


class ImitationTaskSpec(TaskSpec):
    """A task for surrogates that is ranked by the closed-loop score."""

    kind = SURROGATE
    reference_names: ClassVar[tuple[str, ...]] = ("teacher", "random", "constant")

    teacher: str
    episodes: int = Field(ge=1)
    """The number of training episodes, and also of the test episodes for fidelity."""
    flights: int = Field(ge=1)
    """The number of episodes of the closed-loop evaluation."""

    def build(self, seed: int, policy_loader: PolicyLoader) -> SurrogateTask:
        teacher = policy_loader(self.teacher, **self.settings)
        task = get_task(teacher)
        return SurrogateTask(
            policy=teacher,
            train_experience=gather(teacher, teacher, task, self.episodes, derive_seed(seed, "bench experience")),
            test_experience=gather(teacher, teacher, task, self.episodes, derive_seed(seed, "bench fidelity")),
            evaluation_episodes=self.flights,
            evaluation_seed=derive_seed(seed, "bench flights"),
        )


class SurrogateTaskSpec(ImitationTaskSpec):
    """A task for surrogates that is ranked by `macro_f1`."""

    reference_names = (*ImitationTaskSpec.reference_names, "scripted-baseline")

    def build(self, seed: int, policy_loader: PolicyLoader) -> SurrogateTask:
        return replace(super().build(seed, policy_loader), has_macro_f1=True)


class _InterventionTaskSpec(TaskSpec):
    """A task whose ground truth comes from interventions on the states of a policy's episodes."""

    policy: str
    episodes: int = Field(ge=1, le=_MAX_EPISODES)
    samples: int = Field(default=120, ge=MIN_SAMPLE_SIZE, le=_MAX_SAMPLE_SIZE)
    """The maximum number of decisions, trajectories or teams."""

    def _sample_states(self, seed: int, policy: Policy) -> StateSample:
        return StateSample(policy, self.episodes, derive_seed(seed, "bench states"))


class CauseTaskSpec(_InterventionTaskSpec):
    """A task for attributors whose ground truth is the cause of each action."""

    kind = ATTRIBUTOR

    synthetic: bool = False
    """Whether to explain a random ReLU network, in the episodes of `policy`."""
    twin: int | None = Field(default=None, ge=0, lt=TWIN_COUNT)
    """The index of the twin. By default, the one with which most decisions have different causes."""

    def build(self, seed: int, policy_loader: PolicyLoader) -> CauseTask:
        states = self._sample_states(seed, policy_loader(self.policy, **self.settings))
        policy = as_single_control(states.policy)
        if self.synthetic:
            policy = create_relu_policy(states.env.features, states.observations, policy.action_sizes[0], seed=0)
        return build_cause_task(states, policy, self.samples, self.twin)


class CounterfactualTaskSpec(_InterventionTaskSpec):
    """A task for functions that find counterfactuals."""

    kind = COUNTERFACTUAL

    def build(self, seed: int, policy_loader: PolicyLoader) -> CounterfactualTask:
        policy = policy_loader(self.policy, **self.settings)
        return build_counterfactual_task(self._sample_states(seed, policy), as_single_control(policy), self.samples)


class StepTaskSpec(_InterventionTaskSpec):
    """A task for step rankers."""

    kind = STEP_RANKER

    hold_steps: int = Field(default=5, ge=1, le=_MAX_HORIZON_STEPS)
    """The number of steps for which an agent takes another action."""
    horizon_steps: int = Field(default=40, ge=1, le=_MAX_HORIZON_STEPS)
    """The number of steps over which the loss of return is measured."""

    def build(self, seed: int, policy_loader: PolicyLoader) -> RankingTask:
        policy = policy_loader(self.policy, **self.settings)
        require_branching(get_task(policy).with_default_backend().batch())
        states = self._sample_states(seed, policy)
        return build_step_task(states, as_single_control(policy), self.samples, self.horizon_steps, self.hold_steps)


class AgentTaskSpec(_InterventionTaskSpec):
    """A task for agent rankers."""

    kind = AGENT_RANKER

    horizon_steps: int = Field(default=40, ge=1, le=_MAX_HORIZON_STEPS)
    """The number of steps for which an agent is replaced, and over which the loss of return is measured."""

    def build(self, seed: int, policy_loader: PolicyLoader) -> RankingTask:
        policy = policy_loader(self.policy, **self.settings)
        env = get_task(policy).with_default_backend().batch()
        if env.num_slots == 1:
            raise NotApplicable(f"Ranking agents needs several of them, and {env.task} has one.")
        require_branching(env)
        states = self._sample_states(seed, policy)
        return build_agent_task(states, as_single_control(policy), self.samples, self.horizon_steps)
