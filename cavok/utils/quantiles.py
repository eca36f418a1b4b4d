"""Quantiles of the beta and Student's t distributions. SciPy is not in the base installation."""

import itertools
import math
from functools import lru_cache

_TOLERANCE = 1e-11
_MAX_NEWTON_STEPS = 200
_MIN_DENOMINATOR = 1e-300


@lru_cache(maxsize=1024)
def compute_beta_quantile(probability: float, alpha: float, beta: float) -> float:
    """Invert the beta distribution function by Newton's method, with bisection where a step leaves the bracket.

    Args:
        probability: Strictly between 0 and 1.
        alpha: The first shape parameter, above 0.
        beta: The second shape parameter, above 0.
    """
    log_normalizer = math.lgamma(alpha + beta) - math.lgamma(alpha) - math.lgamma(beta)
    low = 0.0
    high = 1.0
    point = alpha / (alpha + beta)
    for _ in range(_MAX_NEWTON_STEPS):
        prefactor = math.exp(log_normalizer + alpha * math.log(point) + beta * math.log1p(-point))
        # The continued fraction converges quickly only on the near side of the mode.
        if point < (alpha + 1) / (alpha + beta + 2):
            error = prefactor * _evaluate_continued_fraction(point, alpha, beta) / alpha - probability
        else:
            error = 1 - prefactor * _evaluate_continued_fraction(1 - point, beta, alpha) / beta - probability
        if error > 0:
            high = point
        else:
            low = point
        step = error * point * (1 - point) / prefactor if prefactor else math.inf
        if abs(step) <= _TOLERANCE * min(point, 1 - point):
            break
        point = point - step if low < point - step < high else (low + high) / 2
        if point in (low, high):
            break
    return point


def compute_t_quantile(probability: float, degrees_of_freedom: int) -> float:
    """Compute a quantile of Student's t distribution.

    Args:
        probability: Strictly between 0.5 and 1.
        degrees_of_freedom: At least 1.
    """
    fraction = compute_beta_quantile(2 * probability - 1, 0.5, degrees_of_freedom / 2)
    return math.sqrt(degrees_of_freedom * fraction / (1 - fraction))


def _evaluate_continued_fraction(point: float, alpha: float, beta: float) -> float:
    """Evaluate the continued fraction of the incomplete beta function by Lentz's method."""
    numerator_ratio = 1.0
    denominator_ratio = 1 / (1 - (alpha + beta) * point / (alpha + 1) or _MIN_DENOMINATOR)
    result = denominator_ratio
    for index in itertools.count(1):
        base = alpha + 2 * index
        even_term = index * (beta - index) * point / ((base - 1) * base)
        odd_term = -(alpha + index) * (alpha + beta + index) * point / (base * (base + 1))
        for term in (even_term, odd_term):
            denominator_ratio = 1 / (1 + term * denominator_ratio or _MIN_DENOMINATOR)
            numerator_ratio = 1 + term / numerator_ratio or _MIN_DENOMINATOR
            result *= denominator_ratio * numerator_ratio
        if not abs(denominator_ratio * numerator_ratio - 1) > _TOLERANCE / 1000:
            break
    return result
