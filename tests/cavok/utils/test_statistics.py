"""The interval estimator, against SciPy and against simulations with a known mean."""

import re

import numpy as np
import pytest
from scipy import stats

from cavok.utils.statistics import FRACTION, Estimate, Support, compute_selection_bounds

MIN_COVERAGE = 0.93
DISTRIBUTIONS = {
    "normal": stats.norm(3, 2),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(1),
    "poisson": stats.poisson(1),
    "sparse counts": stats.poisson(0.1),
    "overdispersed counts": stats.nbinom(0.5, 0.2),
}


def is_covered_when_printed(estimate, true_mean):
    low, high = map(float, re.search(r"\[(\S+), (\S+)\]", str(estimate)).groups())
    assert low < high
    return low <= true_mean <= high


@pytest.mark.parametrize(("event_count", "size"), [(0, 2), (1, 2), (0, 1000), (2, 10_000), (7, 20), (100, 100)])
def test_estimate_of_booleans_is_clopper_pearson(event_count, size):
    estimate = Estimate.from_samples(np.arange(size) < event_count)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(stats.binomtest(event_count, size).proportion_ci()))


def test_estimate_of_zero_counts_prints_the_exact_poisson_bound():
    estimate = Estimate.from_samples(np.zeros(1000))
    assert estimate.high == pytest.approx(stats.chi2.ppf(0.975, 2) / 2 / 1000)
    assert str(estimate) == "0.0000 [0.0000, 0.0037]"


def test_estimate_at_the_maximum_extends_only_downward():
    assert str(Estimate.from_samples(np.full(1000, 30.0), Support(0, 30, event_size=2))) == "30.0000 [29.9926, 30.0000]"


@pytest.mark.parametrize("values", [np.array([4.5]), np.array([4.5, np.nan])])
def test_estimate_of_one_value_has_no_interval(values):
    assert Estimate.from_samples(values) == Estimate(4.5, None, None)
    assert str(Estimate.from_samples(values)) == "4.500"


@pytest.mark.parametrize("size", [100, 1000, 30_000])
@pytest.mark.parametrize(
    ("estimate_mean", "base_value", "event_size"),
    [
        (Estimate.from_samples, 0, 1),
        (lambda events: Estimate.from_samples(events * 1.0), 0, 1),
        (lambda events: Estimate.from_samples(30 - 2.0 * events, Support(0, 30, event_size=2)), 30, -2),
        (lambda events: Estimate.from_ratio(20.0 * ~events, np.full(len(events), 20), FRACTION), 1, -1),
    ],
    ids=["booleans", "counts", "near maximum", "ratio"],
)
def test_printed_interval_covers_rare_events(size, estimate_mean, base_value, event_size):
    """Sums the binomial probabilities of the samples whose interval covers, so there is no simulation error."""
    event_counts = np.arange(16)
    estimates = [estimate_mean(np.arange(size) < event_count) for event_count in event_counts]
    for rate in (0, 1e-6, 1e-5, 3e-5, 1e-4, 2 / size, 4 / size):
        is_covered = [is_covered_when_printed(estimate, base_value + event_size * rate) for estimate in estimates]
        assert stats.binom.pmf(event_counts, size, rate) @ is_covered >= 0.95, f"rate {rate}"


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 5, 10, 30, 1000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_printed_interval_covers_ordinary_means(name, size):
    distribution = DISTRIBUTIONS[name]
    true_mean = distribution.mean()
    samples = distribution.rvs((300, size), random_state=np.random.default_rng(0))
    coverage = np.mean([is_covered_when_printed(Estimate.from_samples(sample), true_mean) for sample in samples])
    assert coverage >= MIN_COVERAGE


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 20, 300])
@pytest.mark.parametrize("shape", [(2, 2), (5, 0.05)])
def test_printed_interval_covers_a_ratio_of_correlated_events(shape, size):
    generator = np.random.default_rng(0)
    counts = 1 + generator.poisson(15, (300, size))
    totals = generator.binomial(counts, generator.beta(*shape, counts.shape))
    estimates = [Estimate.from_ratio(*sample, FRACTION) for sample in zip(totals, counts, strict=True)]
    assert np.mean([is_covered_when_printed(estimate, shape[0] / sum(shape)) for estimate in estimates]) >= MIN_COVERAGE


def test_interval_of_a_large_normal_sample_is_close_to_students():
    values = np.random.default_rng(0).normal(size=1000)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    estimate = Estimate.from_samples(values)
    assert high - low <= estimate.high - estimate.low < 1.1 * (high - low)


@pytest.mark.parametrize(("size", "value"), [(30, 30.0), (1, 18.0)])
def test_selection_bounds_ignore_unobserved_events(size, value):
    assert compute_selection_bounds(np.full(size, value)) == (value, value)
