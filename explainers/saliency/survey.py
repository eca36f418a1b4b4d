"""Aggregation of saliency over many decisions."""

from collections.abc import Iterable

import numpy as np

from explainers.saliency.result import Saliency


def compute_mean_fractions(saliencies: Iterable[Saliency]) -> dict[str, float]:
    """Compute the mean fraction of a decision's saliency that each factor name accounts for.

    Args:
        saliencies: The saliency of each decision. None is retained, so a generator needs constant memory.

    Returns:
        The fractions by factor name, summed over groups. Decisions whose scores are all 0 are skipped.
    """
    fraction_sums: dict[str, float] = {}
    decision_count = 0
    for saliency in saliencies:
        magnitudes = np.abs(saliency.scores / saliency.output_ranges[:, None]).sum(0)
        if magnitudes.sum() > 0:
            decision_count += 1
            fractions = (magnitudes / magnitudes.sum()).tolist()
            for feature, fraction in zip(saliency.factors.features, fractions, strict=True):
                fraction_sums[feature.name] = fraction_sums.get(feature.name, 0.0) + fraction
    return {name: fraction_sum / decision_count for name, fraction_sum in fraction_sums.items()}
