"""The ranking of explainers, their paired differences, and the mark for the best."""

import numpy as np
import pytest
from scipy import stats

from cavok.utils.statistics import FRACTION
from explainers.bench.leaderboard import Leaderboard
from explainers.bench.rows import Measurement, create_rows

RNG = np.random.default_rng(0)
EPISODE_LEVELS = RNG.uniform(0.2, 0.8, 60)
NOISE = RNG.normal(0, 0.01, 60)


def create_board(values_by_explainer, metric="causal_agreement", marks_by_explainer=None):
    rows = []
    for explainer, values in values_by_explainer.items():
        estimate = Measurement.from_values(values, FRACTION)
        marks = (marks_by_explainer or {}).get(explainer, ())
        rows += create_rows(explainer, "small", {metric: Measurement(estimate.estimate, estimate.values, marks)})
    return Leaderboard.from_rows("small", "", rows)


def test_find_best_resolves_paired_difference_that_intervals_hide():
    board = create_board({"a": EPISODE_LEVELS, "b": EPISODE_LEVELS + 0.02 + NOISE, "truth": np.ones(60)})
    assert board.scored_rows["b"]["causal_agreement"].low < board.scored_rows["a"]["causal_agreement"].mean
    assert board.find_best() == "b"
    assert list(board.scored_rows) == ["truth", "b", "a"]


def test_estimate_difference_matches_paired_t_interval():
    difference = create_board({"a": EPISODE_LEVELS, "b": EPISODE_LEVELS + NOISE}).estimate_difference("b", "a")
    expected = stats.ttest_rel(EPISODE_LEVELS + NOISE, EPISODE_LEVELS).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected, abs=0.25 * (expected.high - expected.low))


def test_find_best_seldom_separates_equal_explainers():
    rng = np.random.default_rng(1)
    boards = [create_board({name: rng.integers(0, 5, 40) / 4 for name in "ab"}) for _ in range(100)]
    assert sum(board.find_best() is not None for board in boards) <= 5


def test_find_best_requires_clear_lead_over_references():
    board = create_board({"a": EPISODE_LEVELS, "b": EPISODE_LEVELS - 0.1, "plain-gradient": EPISODE_LEVELS - NOISE**3})
    assert board.find_best() is None


@pytest.mark.parametrize(
    ("mark", "expected"), [("teacher_copy", "a"), ("cancelling_values", "a"), ("no_queries", None)]
)
def test_find_best_excludes_marked_explainer(mark, expected):
    values = {"marked": EPISODE_LEVELS + 0.2 + NOISE, "a": EPISODE_LEVELS + NOISE, "b": EPISODE_LEVELS - 0.1}
    assert create_board(values, marks_by_explainer={"marked": (mark,)}).find_best() == expected


@pytest.mark.parametrize(("lead", "expected"), [(0.02, None), (0.19, "b")])
def test_find_best_compares_intervals_if_values_are_not_episodes(lead, expected):
    board = create_board({"a": EPISODE_LEVELS, "b": EPISODE_LEVELS + lead}, "top_k_agreement")
    assert board.find_best() == expected
    assert not board.compare_with_leader()
