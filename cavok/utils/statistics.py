"""The estimator of every reported result: a mean with a 95% confidence interval."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from cavok.utils.quantiles import compute_beta_quantile, compute_t_quantile

_TAIL_PROBABILITY = 0.025
_SMALL_SAMPLE_SIZE = 10
"""A smaller sample says little about the size of the values that it lacks, so its bounds are widened."""
_MIN_EVENT_SAMPLE_SIZE = 100
"""A smaller sample with two distinct values is no evidence that the metric has only those two."""
_RELATIVE_TOLERANCE = 1e-12
"""Values that differ by less than this fraction of their magnitude differ only by rounding error."""


@dataclass(frozen=True)
class Support:
    """What is known in advance about the values of a metric.

    Attributes:
        minimum: No mean is lower.
        maximum: No mean is higher.
        event_size: How much one rare event changes a value. It scales the interval of a sample without any event.
            By default, the magnitude of that sample's value, and at least 1.
    """

    minimum: float = -math.inf
    maximum: float = math.inf
    event_size: float | None = None


UNBOUNDED = Support()
NON_NEGATIVE = Support(minimum=0)
FRACTION = Support(minimum=0, maximum=1)


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% confidence interval.

    `low` and `high` are None if there is no sampling error to estimate from: a single value, or a deterministic
    result. `mean` is also None if there are no values.
    """

    mean: float | None
    low: float | None
    high: float | None

    @classmethod
    def from_samples(cls, values: np.ndarray, support: Support | None = None) -> Estimate:
        """Estimate the mean of independent values.

        Args:
            values: Shape `[n]`. NaN is omitted. Booleans get the exact Clopper-Pearson interval.
            support: By default `FRACTION` for booleans, `NON_NEGATIVE` for counts, and otherwise `UNBOUNDED`.
        """
        if values.dtype == np.bool_:
            support = Support(minimum=0, maximum=1, event_size=1)
        valid_values = values[~np.isnan(values)]
        return cls.from_ratio(valid_values, np.ones(len(valid_values)), support)

    @classmethod
    def from_ratio(cls, totals: np.ndarray, counts: np.ndarray, support: Support | None = None) -> Estimate:
        """Estimate `sum(totals) / sum(counts)` from independent rows, such as episodes with correlated events.

        Args:
            totals: Shape `[n]`.
            counts: Shape `[n]`. Rows whose count is 0 are omitted.
            support: Of the ratio. By default `NON_NEGATIVE` if `totals` are counts, and otherwise `UNBOUNDED`.
        """
        totals = totals[counts > 0].astype(np.float64)
        weights = counts[counts > 0].astype(np.float64)
        if not len(weights):
            return cls(None, None, None)
        mean = float(totals.sum() / weights.sum())
        if len(weights) == 1 or not math.isfinite(mean):
            return cls(mean, None, None)
        if support is None:
            support = NON_NEGATIVE if _is_integral(totals) and totals.min() >= 0 else UNBOUNDED
        values = totals / weights
        high = _compute_upper_bound(values, weights, support)
        low = -_compute_upper_bound(-values, weights, Support(-support.maximum, -support.minimum, support.event_size))
        # Adding 0.0 turns -0.0 into 0.0.
        return cls(mean, min(low, mean) + 0.0, max(high, mean) + 0.0)

    def format_numbers(self, scale: float = 1, min_decimals: int | None = None) -> list[str]:
        """Format the mean and, if there is an interval, its two ends.

        The ends are rounded outward, to enough decimals for two significant digits of the interval's width.

        Args:
            scale: A factor for all numbers, such as 100 for percentages.
            min_decimals: By default 3, or 1 for a mean of 100 or more.

        Returns:
            `[mean, low, high]`, `[mean]` without an interval, or `["n/a"]` without a mean.
        """
        if self.mean is None:
            return ["n/a"]
        mean = self.mean * scale
        decimals = min_decimals
        if decimals is None:
            decimals = 1 if abs(mean) >= 100 else 3
        if self.low is None or self.high is None or self.low == self.high:
            return [f"{mean:z.{decimals}f}"]
        decimals = max(decimals, 1 - math.floor(math.log10((self.high - self.low) * scale)))
        low = _format_rounded(self.low * scale, decimals, ROUND_FLOOR)
        high = _format_rounded(self.high * scale, decimals, ROUND_CEILING)
        return [f"{mean:z.{decimals}f}", low, high]

    def format_text(self, scale: float = 1, min_decimals: int | None = None, unit: str = "") -> str:
        """Format the estimate as `mean [low, high]`, as `mean` without an interval, or as `n/a` without a mean.

        Args:
            scale: A factor for all numbers, such as 100 for percentages.
            min_decimals: By default 3, or 1 for a mean of 100 or more.
            unit: Text to append to each number.
        """
        if self.mean is None:
            return "n/a"
        mean, *ends = (number + unit for number in self.format_numbers(scale, min_decimals))
        return f"{mean} [{', '.join(ends)}]" if ends else mean

    def __str__(self) -> str:
        return self.format_text()


@dataclass(frozen=True)
class CountedRate(Estimate):
    """A rate that is shown with its counts, as k of n."""

    event_count: int
    sample_count: int

    def __str__(self) -> str:
        return f"{self.format_text()} ({self.event_count:,} of {self.sample_count:,})"


def compute_selection_bounds(values: np.ndarray) -> tuple[float, float]:
    """Compute the range within which a mean is treated as a tie when candidates are compared. Never report it.

    A confidence interval also allows for outcomes that the sample lacks, which would let a worse candidate pass.

    Args:
        values: Shape `[n]`. NaN is omitted.

    Returns:
        The mean minus and plus two standard errors; for booleans, the exact interval. `(0, 0)` without values.
    """
    estimate = Estimate.from_samples(values)
    mean = estimate.mean or 0.0
    if estimate.low is None or estimate.high is None:
        return mean, mean
    if values.dtype == np.bool_:
        return estimate.low, estimate.high
    margin = 2 * float(np.nanstd(values)) / math.sqrt(np.count_nonzero(~np.isnan(values)))
    return mean - margin, mean + margin


def _is_integral(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _format_rounded(value: float, decimals: int, rounding: str) -> str:
    rounded = Decimal(repr(float(value))).scaleb(decimals).to_integral_value(rounding).scaleb(-decimals)
    return f"{rounded:z.{decimals}f}"


def _compute_upper_bound(values: np.ndarray, weights: np.ndarray, support: Support) -> float:
    """Compute a 97.5% upper confidence bound of the weighted mean of at least two values."""
    sample_size = len(values)
    largest = float(values.max())
    value_range = largest - float(values.min())
    if value_range <= _RELATIVE_TOLERANCE * abs(largest):
        return _compute_zero_event_bound(largest, sample_size, support)
    event_size = support.event_size or 1
    has_two_outcomes = value_range == event_size and bool(np.isin(values, (values.min(), largest)).all())
    if has_two_outcomes and (sample_size >= _MIN_EVENT_SAMPLE_SIZE or support.maximum - support.minimum == event_size):
        return _compute_augmented_bound(values, weights, largest)
    mean, variance = _compute_mean_and_variance(values, weights)
    standard_error = math.sqrt(variance * sample_size / (sample_size - 1))
    t_bound = mean + compute_t_quantile(1 - _TAIL_PROBABILITY, sample_size - 1) * standard_error
    extreme_value = max(largest, min(_extrapolate_maximum(values, mean), support.maximum))
    return min(max(t_bound, _compute_augmented_bound(values, weights, extreme_value)), support.maximum)


def _extrapolate_maximum(values: np.ndarray, mean: float) -> float:
    """Choose a value beyond the sample's maximum, which underestimates a long tail.

    The distance grows with right skew, and for a sample that is small or has few values off its median. The
    constants are calibrated by the coverage tests.
    """
    largest = float(values.max())
    smallest = float(values.min())
    skew_margin = max(0.0, (largest - mean) - (mean - smallest))
    event_count = int(np.count_nonzero(values != np.median(values)))
    return largest + skew_margin + (largest - smallest) * max((_SMALL_SAMPLE_SIZE / len(values)) ** 2, 2 / event_count)


def _compute_zero_event_bound(value: float, sample_size: int, support: Support) -> float:
    """Bound the mean of a constant sample: by the exact Poisson bound for no events, or by the binomial if lower."""
    event_size = support.event_size or max(1.0, abs(value))
    event_size *= max(1.0, _SMALL_SAMPLE_SIZE / sample_size)
    poisson_margin = -math.log(_TAIL_PROBABILITY) / sample_size * event_size
    binomial_margin = (1 - _TAIL_PROBABILITY ** (1 / sample_size)) * (support.maximum - value)
    return value + min(poisson_margin, binomial_margin)


def _compute_augmented_bound(values: np.ndarray, weights: np.ndarray, extreme_value: float) -> float:
    """Compute the upper quantile of the Bayesian bootstrap of the sample with `extreme_value` added.

    The bootstrap distribution is replaced by the beta distribution with its range, mean and variance. For two
    distinct values with equal weights they are the same, and the result is the Clopper-Pearson bound.
    """
    smallest = float(values.min())
    value_range = extreme_value - smallest
    unit_values = (np.append(values, extreme_value) - smallest) / value_range
    mean, variance = _compute_mean_and_variance(unit_values, np.append(weights, weights.mean()))
    variance *= len(unit_values) / (len(unit_values) + 1)
    concentration = mean * (1 - mean) / variance - 1
    quantile = compute_beta_quantile(1 - _TAIL_PROBABILITY, mean * concentration, (1 - mean) * concentration)
    return smallest + value_range * quantile


def _compute_mean_and_variance(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Compute a weighted mean, and the linearized variance of that mean."""
    fractions = weights / weights.sum()
    mean = float(fractions @ values)
    return mean, float(np.square(fractions * (values - mean)).sum())
