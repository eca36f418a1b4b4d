"""What holds on every track: the truth is best, and the intervals cover the true mean."""

import numpy as np
import pytest

from cavok.utils.statistics import FRACTION, Estimate
from explainers.bench.leaderboard import Leaderboard
from explainers.bench.rows import create_rows
from explainers.bench.tracks.counterfactuals import RELATIVE_SIZES
from explainers.bench.tracks.imitation import ActionCounts, count_actions, linearize_macro_f1

pytestmark = pytest.mark.slow

EXPLAINERS_BY_TASK = {
    "sector-trained": ["smoothgrad", "lime"],
    "shepherd-trained": ["smoothgrad", "lime"],
    "shepherd-imitation": ["viper"],
    "sector-counterfactuals": ["growing-spheres"],
    "shepherd-counterfactuals": ["one-factor", "growing-spheres"],
    "shepherd-steps": ["action-gap"],
    "sector-agents": ["action-gap"],
}
REDRAW_COUNT = 100


@pytest.fixture
def board(task_name, small_suite, score_registered):
    names = [*EXPLAINERS_BY_TASK[task_name], *small_suite.tasks[task_name].reference_names]
    rows = [row for name in names for row in create_rows(name, task_name, score_registered(task_name, name))]
    return Leaderboard.from_rows(task_name, "", rows)


def count_covering(estimates, true_mean):
    return sum(estimate.low - 1e-9 <= true_mean <= estimate.high + 1e-9 for estimate in estimates)


@pytest.mark.parametrize("task_name", EXPLAINERS_BY_TASK)
def test_true_explanation_is_best(board):
    means = {name: rows[board.leading_metric].mean for name, rows in board.scored_rows.items()}
    assert means.pop("teacher" if "teacher" in means else "truth") == 1
    assert max(means.values()) < 1


@pytest.mark.parametrize("task_name", EXPLAINERS_BY_TASK)
def test_intervals_cover_mean_of_redrawn_episodes(board):
    rng = np.random.default_rng(0)
    rows = [row for name in board.contenders[:2] for row in board.scored_rows[name].values() if row.low is not None]
    assert {row.metric for row in rows} == set(board.metrics) - {"cpu_ms", "cpu_s", "size_kb", "queries"}
    for row in rows:
        population = np.array(row.values, float)
        support = RELATIVE_SIZES if row.metric == "relative_size" else FRACTION
        samples = rng.choice(population, (REDRAW_COUNT, len(population)))
        estimates = [Estimate.from_samples(sample, support) for sample in samples]
        assert count_covering(estimates, np.nanmean(population)) >= 90, (row.explainer, row.metric)


def test_macro_f1_interval_covers_score_of_all_episodes(get_task):
    experience = get_task("shepherd-imitation").test_experience
    noise = np.random.default_rng(0).normal(0, 0.05, (experience.score.episodes, 4))[experience.episodes]
    counts = count_actions(experience, get_task("shepherd-imitation").policy.act(experience.observations + noise))
    draws = np.random.default_rng(1).integers(len(counts.teacher), size=(REDRAW_COUNT, 30))
    samples = [linearize_macro_f1(ActionCounts(*(array[episodes] for array in counts))) for episodes in draws]
    estimates = [Estimate.from_samples(sample, FRACTION) for sample in samples]
    assert count_covering(estimates, linearize_macro_f1(counts).mean()) >= 90
