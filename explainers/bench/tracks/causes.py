"""The attributors' track of core-2, whose ground truth is the cause of an action, found by intervention.

Each decision is explained twice: for the policy, and for its *twin*, the same policy with distorted
observations. Both take the same action on the same observation, but because of different candidates. An attributor
that ignores the policy returns the same scores twice, so it orders those two candidates correctly exactly once.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cavok.policy.base import Policy
from cavok.utils.statistics import FRACTION
from explainers.bench.instrumentation import call_explainer, seed_global_generators, summarize_costs
from explainers.bench.metrics import compute_top_weights
from explainers.bench.protocol import (
    FACTOR_SPACE,
    FEATURE_SPACE,
    Decisions,
    get_group_names,
    validate_attributor_output,
)
from explainers.bench.rows import CANCELLING_VALUES, Measurement
from explainers.bench.tracks.attribution import Attributor
from explainers.bench.tracks.interventions import Interventions, build_interventions, list_repeated_groups
from explainers.bench.tracks.policy_views import Distortion, distort_observations, select_actions
from explainers.bench.tracks.sampling import interleave_by_class
from explainers.bench.tracks.states import StateSample, require_sample_size

TWIN_COUNT = 32
_SHIFT_SCALES = (2.0, 0.25, 0.5, 1.0)
"""The sizes of the twins' shifts, in standard deviations of each feature. The twins cycle through them."""
_MAX_DISCRETE_VALUES = 16
"""A feature with no more distinct values may be an index or a flag, so it is not distorted."""
_MIN_EFFECT_MARGIN = 0.3
"""The effect of a cause exceeds that of every other candidate by this much."""
_POOL_FACTOR = 20
"""The interventions are run on this multiple of the requested number of decisions."""
_PILOT_POOL_FACTOR = 10
"""The same multiple for the selection of a twin."""
_WARM_UP_SIZE = 30
_MAX_CANCELLED_FRACTION = 0.9


@dataclass(frozen=True)
class CauseTask:
    """Decisions that a policy and its twin share, but for different causes.

    Attributes:
        policy: The policy to explain.
        distortion: What the twin applies to each observation.
        decisions: The `n` decisions.
        episodes: The episode of each, `[n]`.
        effects: For the policy and the twin, how often an intervention on each candidate changes the action,
            `[2, n, candidates]`. The cause has the largest effect.
        column_candidates: By space, the candidate that each feature or factor describes, or -1, `[n, columns]`.
    """

    policy: Policy
    distortion: Distortion
    decisions: Decisions
    episodes: np.ndarray
    effects: np.ndarray
    column_candidates: dict[str, np.ndarray]

    def score(self, attributor: Attributor, seed: int) -> dict[str, Measurement]:
        """Compute the metrics of an attributor.

        Args:
            attributor: The function to score.
            seed: The seed that every call receives.

        Returns:
            The measurements, by metric name.

        Raises:
            CavokError: If the attributor modifies its inputs or returns invalid scores.
        """
        decisions = replace(self.decisions, seed=seed)
        policies = (self.policy, distort_observations(self.policy, self.distortion))
        # This call comes first, so that imports and compilation are not counted in the time of the others.
        call_explainer(attributor, self.policy, decisions.take(range(min(_WARM_UP_SIZE, len(decisions)))))
        magnitudes = np.empty(self.effects.shape)
        sums = np.empty(self.effects.shape)
        costs = []
        # Each policy is first for half of the decisions, so that the order of the calls does not tell them apart.
        for policy_index, half in ((0, 0), (1, 0), (1, 1), (0, 1)):
            indices = np.arange(half, len(decisions), 2)
            inputs = decisions.take(indices)
            seed_global_generators(seed)
            output, cost = call_explainer(attributor, policies[policy_index], inputs)
            scores, space = validate_attributor_output(output, inputs)
            membership = self._get_membership(space)[indices]
            magnitudes[policy_index, indices] = np.einsum("nk,nkc->nc", np.abs(scores), membership)
            sums[policy_index, indices] = np.einsum("nk,nkc->nc", scores, membership)
            costs.append(cost)
        measurements = self._measure_agreement(magnitudes)
        if _are_cancelling(sums, magnitudes):
            measurements["causal_agreement"] = replace(measurements["causal_agreement"], marks=(CANCELLING_VALUES,))
        return measurements | summarize_costs(costs, 2 * len(decisions))

    def score_truth(self) -> dict[str, Measurement]:
        """Compute the metrics of the effects themselves."""
        return self._measure_agreement(self.effects)

    def _get_membership(self, space: str) -> np.ndarray:
        """Return whether each column describes each candidate, `[n, columns, candidates]`."""
        membership: np.ndarray = self.column_candidates[space][:, :, None] == np.arange(self.effects.shape[2])
        return membership

    def _measure_agreement(self, magnitudes: np.ndarray) -> dict[str, Measurement]:
        """Return the metrics of the candidates' scores, `[2, n, candidates]`."""
        causes = self.effects.argmax(2, keepdims=True)
        differences = np.take_along_axis(magnitudes, causes, 2) - np.take_along_axis(magnitudes, causes[::-1], 2)
        is_described = self._get_membership(FEATURE_SPACE).any(1)
        top_weights = compute_top_weights(np.where(is_described, magnitudes, -np.inf))
        values = {
            "causal_agreement": (1 + np.sign(differences).mean(0)) / 2,
            "top_cause": np.take_along_axis(top_weights, causes, 2).prod(0),
        }
        return {name: Measurement.from_episodes(value[:, 0], self.episodes, FRACTION) for name, value in values.items()}

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the exported table, each with one row for each decision."""
        return {
            "episode": self.episodes,
            **self.decisions.get_export_columns(),
            "probabilities": self.policy.probabilities(self.decisions.observations),
            "effects": self.effects[0],
            "twin_effects": self.effects[1],
            "feature_candidates": self.column_candidates[FEATURE_SPACE],
            "factor_candidates": self.column_candidates[FACTOR_SPACE],
        }

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of the exported table."""
        twin = {"twin_gains": self.distortion.gains.tolist(), "twin_shifts": self.distortion.shifts.tolist()}
        return self.decisions.get_export_metadata() | twin


def _are_cancelling(sums: np.ndarray, magnitudes: np.ndarray) -> bool:
    """Return whether, in most explanations, the scores within the candidates almost entirely cancel each other."""
    is_cancelled = np.abs(sums).sum(2) < (1 - _MAX_CANCELLED_FRACTION) * magnitudes.sum(2)
    return bool(is_cancelled.mean() > 0.5)


class _Twin(NamedTuple):
    """A twin, with the effects `[2, n, candidates]` and the indices of the decisions whose causes differ."""

    distortion: Distortion
    effects: np.ndarray
    indices: np.ndarray


def _create_distortions(states: StateSample) -> list[Distortion]:
    """Create those of all twins. Only their scale depends on the episodes.

    The first half shift the features. The second half scale them about their means, because a shift seldom changes
    the cause for a nearly linear policy. Repeated groups are treated alike, so that their order stays irrelevant.
    """
    observations = states.observations
    is_continuous = [len(np.unique(column)) > _MAX_DISCRETE_VALUES for column in states.background.T]
    directions = np.random.default_rng(0).normal(size=(2, TWIN_COUNT // 2, observations.shape[1])) * is_continuous
    shifts = directions[0] * np.resize(_SHIFT_SCALES, (TWIN_COUNT // 2, 1)) * observations.std(0)
    gains = np.exp(directions[1])
    maps = np.concatenate([[np.ones_like(shifts), shifts], [gains, (1 - gains) * observations.mean(0)]], axis=1)
    for columns in list_repeated_groups(states.env.features):
        maps[..., columns] = maps[..., None, columns[0]]
    return [Distortion(*pair) for pair in maps.astype(np.float32).swapaxes(0, 1)]


def build_cause_task(states: StateSample, policy: Policy, count: int, twin_index: int | None) -> CauseTask:
    """Sample decisions whose cause differs between a policy and its twin.

    Args:
        states: The episodes.
        policy: The policy to explain, with one discrete control.
        count: The maximum number of decisions.
        twin_index: The twin, below `TWIN_COUNT`. If None, the one that gives the most decisions.

    Returns:
        The task. Its decisions are spread over the episodes and over the positions of the cause.

    Raises:
        NotApplicable: If there are too few such decisions.
    """
    description = "decisions with one cause that differs between the policy and its twin"
    actions = select_actions(policy, states.observations)
    distortions = _create_distortions(states)
    if twin_index is None:
        rows = states.stratify_rows(np.arange(len(actions)), actions)
        twins = _compare_twins(
            states, policy, build_interventions(states, rows[: _PILOT_POOL_FACTOR * count]), distortions
        )
        twin_index = int(np.argmax([len(twin.indices) for twin in twins]))
    rows = np.flatnonzero(select_actions(policy, distortions[twin_index].apply(states.observations)) == actions)
    require_sample_size(len(rows), description)
    interventions = build_interventions(states, states.stratify_rows(rows, actions)[: _POOL_FACTOR * count])
    [twin] = _compare_twins(states, policy, interventions, [distortions[twin_index]])
    require_sample_size(len(twin.indices), description)

    cause_positions = (interventions.group_candidates == twin.effects[0].argmax(1, keepdims=True)).argmax(1)
    indices = interleave_by_class(twin.indices, cause_positions)
    indices = interleave_by_class(indices, states.episodes[interventions.rows])
    decisions, selected = states.create_decisions(interventions.rows[indices], actions, count)
    require_sample_size(len(decisions), description)
    indices = indices[selected]
    column_candidates = {
        FEATURE_SPACE: interventions.group_candidates[indices][:, decisions.feature_groups],
        FACTOR_SPACE: _find_factor_candidates(decisions, interventions, indices),
    }
    episodes = states.episodes[interventions.rows[indices]]
    return CauseTask(policy, twin.distortion, decisions, episodes, twin.effects[:, indices], column_candidates)


def _compare_twins(
    states: StateSample, policy: Policy, interventions: Interventions, distortions: list[Distortion]
) -> list[_Twin]:
    observations = states.observations[interventions.rows]
    actions = select_actions(policy, observations)
    policy_effects = interventions.measure_effects(policy, actions)
    twins = []
    for distortion in distortions:
        effects = np.array([policy_effects, interventions.measure_effects(policy, actions, distortion)])
        causes = effects.argmax(2)
        second_largest, largest = np.moveaxis(np.sort(effects)[..., -2:], 2, 0)
        is_described = (interventions.group_candidates == causes[..., None]).any(2)
        has_causes = ((largest - second_largest >= _MIN_EFFECT_MARGIN) & is_described).all(0)
        has_same_action = select_actions(policy, distortion.apply(observations)) == actions
        twins.append(
            _Twin(distortion, effects, np.flatnonzero(has_same_action & has_causes & (causes[0] != causes[1])))
        )
    return twins


def _find_factor_candidates(decisions: Decisions, interventions: Interventions, indices: np.ndarray) -> np.ndarray:
    """Return `[n, factors]`. A factor's group is named either after a candidate or after a group of features."""
    rows = []
    for factors, index in zip(decisions.factors, indices, strict=True):
        candidate_by_name = dict(zip(decisions.groups, interventions.group_candidates[index], strict=True))
        candidate_by_name |= {title: candidate for candidate, title in enumerate(interventions.titles[index])}
        rows.append([candidate_by_name.get(name, -1) for name in get_group_names(factors.features)])
    return np.array(rows)
