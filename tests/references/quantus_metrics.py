"""Quantus's counterparts of the attribution metrics: the oracle of the tests and a benchmark's peer."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import quantus
import torch

from explainers.bench import metrics

_QUANTUS_BATCH_SIZE = 64


class MetricPair(NamedTuple):
    """Two functions that compute the same metric on the same arrays."""

    compute_with_cavok: Callable[[], np.ndarray]
    compute_with_quantus: Callable[[], list[float]]


def _explain(inputs: np.ndarray, **_: object) -> np.ndarray:
    """Compute cheap attributions, so that a benchmark times the metric and not the explainer."""
    return inputs * inputs - 0.5


def build_metric_pairs(
    decision_count: int, feature_count: int = 44, perturbation_count: int = 3
) -> dict[str, MetricPair]:
    """Create random inputs and both implementations of each metric on them.

    Args:
        decision_count: The number of rows.
        feature_count: The number of columns.
        perturbation_count: The number of perturbations for relative input stability.

    Returns:
        The pairs, by metric name.
    """
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(decision_count, feature_count))
    weights = rng.normal(size=(feature_count, 3))
    perturbed_inputs = inputs + rng.normal(0, 0.05, (perturbation_count, decision_count, feature_count))
    is_truly_important = rng.random(inputs.shape) < 0.3
    scores = _explain(inputs)
    actions = (inputs @ weights).argmax(1)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(feature_count, 3, bias=False)).eval()
    model[1].weight.data = torch.tensor(weights.T, dtype=torch.float32)
    metric_options = {"disable_warnings": True, "normalise": False}
    call_arguments = {
        "model": model,
        "x_batch": inputs[:, None],
        "y_batch": actions,
        "a_batch": scores[:, None],
        "device": "cpu",
        "channel_first": True,
    }

    def compute_cavok_stability() -> np.ndarray:
        has_same_action = (perturbed_inputs @ weights).argmax(2) == actions
        ratios = metrics.compute_relative_input_stability(
            inputs, scores, perturbed_inputs, _explain(perturbed_inputs), has_same_action
        )
        # Quantus returns NaN for a decision if any perturbation changes its action.
        return np.where(has_same_action.all(0), ratios, np.nan)

    def compute_quantus_stability() -> list[float]:
        call_indices = itertools.count()

        def get_perturbed_batch(arr: np.ndarray, **_: object) -> np.ndarray:
            batch_index, perturbation_index = divmod(next(call_indices), perturbation_count)
            start = _QUANTUS_BATCH_SIZE * batch_index
            return perturbed_inputs[perturbation_index, start : start + len(arr)]

        metric = quantus.RelativeInputStability(perturbation_count, perturb_func=get_perturbed_batch, **metric_options)
        return metric(**call_arguments, explain_func=_explain)

    def compute_quantus_correlation() -> list[float]:
        batches = [slice(start, start + _QUANTUS_BATCH_SIZE) for start in range(0, decision_count, _QUANTUS_BATCH_SIZE)]
        correlations = [
            quantus.correlation_spearman(scores[rows], perturbed_inputs[0, rows], batched=True) for rows in batches
        ]
        return np.concatenate(correlations).tolist()

    return {
        "sparsity": MetricPair(
            lambda: metrics.compute_sparsity(scores),
            lambda: quantus.Sparseness(**metric_options)(**call_arguments),
        ),
        "top-k agreement": MetricPair(
            lambda: metrics.compute_top_k_agreement(metrics.select_top_k(scores, 2), is_truly_important),
            lambda: quantus.TopKIntersection(2, **metric_options)(
                **call_arguments, s_batch=is_truly_important[:, None]
            ),
        ),
        "relative input stability": MetricPair(compute_cavok_stability, compute_quantus_stability),
        "rank correlation": MetricPair(
            lambda: metrics.compute_rank_correlation(scores, perturbed_inputs[0]), compute_quantus_correlation
        ),
    }
