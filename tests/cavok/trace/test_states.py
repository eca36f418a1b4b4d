"""Large state arrays are stored as their changes, and are read back exactly."""

import tracemalloc

import numpy as np
import pytest

import cavok
from cavok.decision import sample_decisions
from cavok.evaluation.episodes import run_episodes
from cavok.trace.file import record_trace


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("source", "settings"), [("hold", {"aircraft": 300}), ("pilot", {"time_limit_s": 2000, "scenario": "calm"})]
)
def test_episode_snapshots_equal_the_simulated_states(source, settings, tmp_path):
    policy = cavok.load_policy(source, max_cycles=30, **settings)
    episodes = list(record_trace(policy, tmp_path / "trace.parquet", episodes=2, seed=5))
    for episode_step in run_episodes(policy, policy.task, 2, 5):
        for env_index in np.flatnonzero(episode_step.step.active.any(1)).tolist():
            expected = episode_step.env.snapshot([env_index]).arrays
            actual = episodes[env_index].get_snapshot(episode_step.step_index).arrays
            np.testing.assert_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "settings", "array_bytes"),
    [("hold", {"aircraft": 3000}, 96_000), ("pilot", {"time_limit_s": 7200}, 57_600)],
)
def test_record_trace_does_not_duplicate_large_arrays_for_each_step(source, settings, array_bytes, tmp_path):
    step_count = 200
    policy = cavok.load_policy(source, max_cycles=step_count, **settings)
    record_trace(policy, tmp_path / "warm-up.parquet").read_episode(0)
    peak_bytes = measure_peak_bytes(lambda: record_trace(policy, tmp_path / "trace.parquet").read_episode(0))
    assert peak_bytes < step_count * array_bytes / 2


def test_sample_decisions_does_not_keep_a_schedule_for_each_step():
    policy = cavok.load_policy("hold", aircraft=3000, max_cycles=200)
    sample_decisions(policy, count=4, episodes=1)
    assert measure_peak_bytes(lambda: sample_decisions(policy, count=4, episodes=1)) < 40 * 96_000


@pytest.mark.slow
def test_record_trace_buffers_one_large_episode_at_a_time(tmp_path):
    policy = cavok.load_policy("hold", aircraft=5000, max_cycles=2)
    record_trace(policy, tmp_path / "warm-up.parquet")
    single_bytes = measure_peak_bytes(lambda: record_trace(policy, tmp_path / "single.parquet"))
    assert measure_peak_bytes(lambda: record_trace(policy, tmp_path / "many.parquet", episodes=16)) < 3 * single_bytes
