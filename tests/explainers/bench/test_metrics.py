"""The arithmetic of the benchmark's metrics."""

import numpy as np
import pytest

from explainers.bench import metrics
from explainers.bench.tracks.imitation import linearize_mean_recall

TRUE_SCORES = np.array([[5.0, -3, 1, 0]])
SCORES = np.array([[2.0, 1, -4, 1]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparsity", "top-k agreement", "relative input stability", "rank correlation"])
def test_metric_matches_quantus(name):
    # Importing Quantus takes seconds, which the fast tests must not pay.
    from tests.references.quantus_metrics import build_metric_pairs

    pair = build_metric_pairs(200)[name]
    expected = np.array(pair.compute_with_quantus())
    assert np.isfinite(expected).sum() > 150
    assert pair.compute_with_cavok() == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_top_k_agreement_matches_worked_example():
    is_important = metrics.select_top_k(np.abs(SCORES), 2)
    assert metrics.compute_top_k_agreement(is_important, metrics.select_top_k(np.abs(TRUE_SCORES), 2)) == 0.5


def test_sign_agreement_matches_worked_example():
    assert metrics.compute_sign_agreement(SCORES, TRUE_SCORES, metrics.select_top_k(np.abs(TRUE_SCORES), 2)) == 0.5


def test_rank_agreement_matches_worked_example():
    assert metrics.compute_rank_agreement(np.abs(SCORES), np.abs(TRUE_SCORES)) == pytest.approx(3.5 / 6)


def test_select_top_k_breaks_ties_uniformly():
    is_selected = metrics.select_top_k(np.ones((4000, 4)), 1, np.random.default_rng(0))
    assert is_selected.mean(0) == pytest.approx(0.25, abs=0.025)


def test_linearize_mean_recall_matches_bootstrap():
    rng = np.random.default_rng(0)
    action_counts = rng.poisson([50, 5, 10, 0], (200, 4))
    agreed_counts = rng.binomial(action_counts, rng.beta(3, 2, (200, 1)))
    values = linearize_mean_recall(agreed_counts, action_counts)
    weights = rng.multinomial(200, np.full(200, 1 / 200), 4000)
    resampled_recalls = (weights @ agreed_counts[:, :3] / (weights @ action_counts[:, :3])).mean(1)
    assert values.mean() == pytest.approx(np.mean(agreed_counts.sum(0)[:3] / action_counts.sum(0)[:3]))
    assert values.std() / np.sqrt(200) == pytest.approx(resampled_recalls.std(), rel=0.05)
