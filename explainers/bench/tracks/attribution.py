"""Scoring of an attributor against a gradient and by perturbation, as in the suite core-1."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.utils.statistics import FRACTION, NON_NEGATIVE, Support
from explainers.bench import metrics
from explainers.bench.instrumentation import CallCost, call_explainer, summarize_costs
from explainers.bench.protocol import Attribution, Decisions
from explainers.bench.rows import Measurement

type Attributor = Callable[[Policy, Decisions], Any]

_METRIC_SUPPORTS = {"log_ris": NON_NEGATIVE, "weight_sensitivity": Support(minimum=-2, maximum=2)}
"""The ranges of the per-decision metrics that are not fractions."""
_PREDICTION_GAP_SAMPLE_COUNT = 32
_SUBSET_SIZE = 30
"""Stability and weight sensitivity need further calls of the attributor, so they use only this many decisions."""
_PERTURBATION_COUNT = 3
_PERTURBATION_SCALE = 0.05
"""The maximum perturbation for the stability metric, in units of each factor's radius."""


@dataclass(frozen=True)
class AttributionTask:
    """A policy and some of its decisions, on which attributors are scored.

    Attributes:
        policy: The policy to explain.
        decisions: The decisions to explain.
        k: The number of groups that count as important.
        ground_truth: The true attribution in each space, or an empty dict if it is unknown.
        true_magnitudes: The importance of each group, `[n, groups]`, if it is the same in both spaces.
        excluded_metrics: The metrics to omit.
    """

    policy: Policy
    decisions: Decisions
    k: int
    ground_truth: dict[str, Attribution]
    true_magnitudes: np.ndarray | None = None
    excluded_metrics: tuple[str, ...] = ()

    def score(self, attributor: Attributor, seed: int) -> dict[str, Measurement]:
        """Compute the metrics of an attributor.

        Args:
            attributor: The function to score.
            seed: The seed that its main call receives. The other calls receive the following integers.

        Returns:
            The measurements, by metric name.

        Raises:
            CavokError: If the attributor modifies its inputs or returns invalid scores.
        """
        rng = np.random.default_rng(0)
        decisions = replace(self.decisions, seed=seed)
        subset = decisions.take(range(min(_SUBSET_SIZE, len(decisions))))
        # This call comes first, so that imports and compilation are not counted in the measured call's time.
        reseeded_attribution, _ = _call_attributor(attributor, self.policy, replace(subset, seed=seed + 1))
        attribution, cost = _call_attributor(attributor, self.policy, decisions)
        subset_scores = attribution.scores[: len(subset)]

        def compute_scores(policy: Policy, inputs: Decisions, seed_offset: int) -> np.ndarray:
            result, _ = _call_attributor(attributor, policy, replace(inputs, seed=seed + seed_offset))
            if {result.space, reseeded_attribution.space} != {attribution.space}:
                raise CavokError("The attributor returned feature scores in one call and factor scores in another.")
            return result.scores

        is_important = metrics.select_top_k(attribution.group_magnitudes, self.k, rng)
        values = self._compute_agreements(attribution, is_important) | self._compute_prediction_gaps(is_important, rng)

        offset_shape = (len(subset), _PERTURBATION_COUNT, len(subset.factor_groups))
        factor_values = subset.nearby(rng.uniform(-_PERTURBATION_SCALE, _PERTURBATION_SCALE, offset_shape))
        perturbations = [
            subset.with_factor_values(factor_values[:, index], self.policy) for index in range(_PERTURBATION_COUNT)
        ]
        stability = metrics.compute_relative_input_stability(
            subset.observations,
            subset_scores,
            np.array([perturbed.observations for perturbed in perturbations]),
            np.array([compute_scores(self.policy, inputs, 3 + index) for index, inputs in enumerate(perturbations)]),
            np.array([perturbed.actions == subset.actions for perturbed in perturbations]),
        )
        values["log_ris"] = np.log10(1 + stability)

        if self.policy.module is not None:
            randomized_scores = compute_scores(_randomize_weights(self.policy, rng), subset, 2)
            reseeded_correlations = metrics.compute_rank_correlation(subset_scores, reseeded_attribution.scores)
            randomized_correlations = metrics.compute_rank_correlation(subset_scores, randomized_scores)
            values["weight_sensitivity"] = reseeded_correlations - randomized_correlations

        values["sparsity"] = metrics.compute_sparsity(attribution.scores)
        measurements = {
            name: Measurement.from_values(value, _METRIC_SUPPORTS.get(name, FRACTION)) for name, value in values.items()
        }
        measurements |= summarize_costs([cost], len(decisions))
        return {name: measurement for name, measurement in measurements.items() if name not in self.excluded_metrics}

    def _compute_agreements(self, attribution: Attribution, is_important: np.ndarray) -> dict[str, Any]:
        """Return the three metrics of agreement with the ground truth, each `[n]`, if the truth is known."""
        if not self.ground_truth:
            return {}
        truth = self.ground_truth[attribution.space]
        true_magnitudes = truth.group_magnitudes if self.true_magnitudes is None else self.true_magnitudes
        is_truly_important = metrics.select_top_k(true_magnitudes, self.k)
        agreements = {
            "top_k_agreement": metrics.compute_top_k_agreement(is_important, is_truly_important),
            "sign_agreement": metrics.compute_sign_agreement(
                attribution.group_sums, truth.group_sums, is_truly_important
            ),
            "rank_agreement": metrics.compute_rank_agreement(attribution.group_magnitudes, true_magnitudes),
        }
        # A decision whose ground truth has a tie at rank k has no unique correct answer, so it is excluded.
        smallest_important = np.where(is_truly_important, true_magnitudes, np.inf).min(1)
        largest_unimportant = np.where(is_truly_important, 0, true_magnitudes).max(1)
        is_unambiguous = smallest_important > largest_unimportant
        return {name: np.where(is_unambiguous, values, np.nan) for name, values in agreements.items()}

    def _compute_prediction_gaps(self, is_important: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """Return the change of the action's probability when important (PGI) or unimportant (PGU) groups change."""
        decisions = self.decisions
        rows = np.arange(len(decisions))
        probabilities = self.policy.probabilities(decisions.observations)[rows, decisions.actions]
        offsets = rng.uniform(-1, 1, (len(rows), _PREDICTION_GAP_SAMPLE_COUNT, len(decisions.factor_groups)))
        gaps = {}
        for name, is_changed in (("pgi", is_important), ("pgu", ~is_important)):
            masked = np.where(is_changed[:, decisions.feature_groups], decisions.baseline, decisions.observations)
            valid = decisions.observe(decisions.nearby(offsets * is_changed[:, None, decisions.factor_groups]))
            for method, observations in (("masked", masked[:, None]), ("valid", valid)):
                changed_probabilities = self.policy.probabilities(observations)[rows, :, decisions.actions]
                gaps[f"{name}_{method}"] = np.abs(changed_probabilities - probabilities[:, None]).mean(1)
        return gaps

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the exported table, each with one row for each decision."""
        return {
            **self.decisions.get_export_columns(),
            "probabilities": self.policy.probabilities(self.decisions.observations),
            **{f"true_{space}_scores": truth.scores for space, truth in self.ground_truth.items()},
        }

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of the exported table."""
        return {"k": self.k} | self.decisions.get_export_metadata()


def _call_attributor(attributor: Attributor, policy: Policy, decisions: Decisions) -> tuple[Attribution, CallCost]:
    output, cost = call_explainer(attributor, policy, decisions)
    return Attribution.from_output(output, decisions), cost


@torch.no_grad()
def _randomize_weights(policy: Policy, rng: np.random.Generator) -> Policy:
    """Return a copy of `policy` with normally distributed parameters, each with its original root mean square."""
    randomized = copy.deepcopy(policy)
    for parameter in randomized.module.parameters():
        parameter.copy_(torch.from_numpy(rng.normal(size=parameter.shape)) * parameter.square().mean().sqrt())
    return randomized
