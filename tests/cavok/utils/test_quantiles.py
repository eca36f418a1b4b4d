import pytest
from scipy import stats

from cavok.utils.quantiles import compute_beta_quantile, compute_t_quantile


@pytest.mark.parametrize("alpha", [0.02, 0.5, 1, 7.5, 1e3, 1e7])
@pytest.mark.parametrize("beta", [0.3, 1, 40, 1e7])
def test_beta_quantile_matches_scipy(alpha, beta):
    for probability in (0.025, 0.975):
        expected = stats.beta.ppf(probability, alpha, beta)
        assert compute_beta_quantile(probability, alpha, beta) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 9, 999, 10**7])
def test_t_quantile_matches_scipy(degrees_of_freedom):
    assert compute_t_quantile(0.975, degrees_of_freedom) == pytest.approx(stats.t.ppf(0.975, degrees_of_freedom))
