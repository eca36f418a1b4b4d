"""On a task whose episodes are all the same, no result has a confidence interval."""

import numpy as np
import pytest

import cavok
from cavok.evaluation.patterns import find_patterns
from cavok.experience import gather

TIMETABLE = {
    "name": "timetable",
    "routes": [[[41.0, -93.5], [41.0, -92.0]], [[40.4, -92.75], [41.7, -92.75]]],
    "arrivals": [{"route": 0, "time_s": 0}, {"route": 1, "time_s": 30}],
}


@pytest.fixture(scope="module")
def policy():
    return cavok.load_policy("sector-a", scenario=TIMETABLE)


def test_evaluate_runs_one_episode(policy):
    result = cavok.evaluate(policy)
    assert result.episodes == 1
    assert {(estimate.low, estimate.high) for estimate in result.metrics.values()} == {(None, None)}


def test_evaluate_runs_all_episodes_for_sampling_function():
    generator = np.random.default_rng(0)
    task = cavok.Task("sector", {"scenario": TIMETABLE})
    result = cavok.evaluate(lambda observations: generator.integers(3, size=len(observations)), task, episodes=20)
    assert result.episodes == 20
    assert result.metrics["return"].low < result.metrics["return"].high


def test_gather_runs_all_episodes(policy):
    experience = gather(policy, policy, policy.task, 3, 0)
    assert set(experience.episodes) == {0, 1, 2}
    assert experience.score.episodes == 3
    assert not experience.score.has_intervals


def test_find_patterns_reports_no_interval(policy):
    patterns = find_patterns(policy)
    assert any(pattern.encounters for pattern in patterns)
    assert not any("[" in pattern.sentence() for pattern in patterns)
