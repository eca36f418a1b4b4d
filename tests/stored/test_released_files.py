"""Policies, traces, fusion records and benchmark results of release 0.1.0."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import cavok
from cavok.trace.file import Trace
from explainers.fusion.records import read_record

POLICY_FILES = [
    "a2t.safetensors",
    "gated.safetensors",
    "multipolar.safetensors",
    "patch.json",
    "ripple.json",
    "rules.json",
    "tree.json",
]


@pytest.mark.parametrize("name", POLICY_FILES)
def test_released_policy_gives_same_scores(release_directory, expected, name):
    policy = cavok.load_policy(release_directory / "policies" / name)
    observations = np.random.default_rng(0).uniform(0, 1, (5, policy.num_features)).astype(np.float32)
    np.testing.assert_allclose(policy(observations), expected["policies"][name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["sector", "shepherd", "flight"])
def test_released_trace_restores_recorded_observations(release_directory, expected, name):
    path = release_directory / f"traces/{name}.parquet"
    episode = Trace(path).read_episode(0)
    rows = pq.read_table(path, columns=["step", "agent", "observation"]).to_pylist()
    assert len(episode) == expected["traces"][name]["step_count"]
    for row in (rows[0], rows[len(rows) // 2], rows[-1]):
        decision = episode.get_decision(row["step"], row["agent"])
        np.testing.assert_allclose(decision.observation, row["observation"], rtol=1e-5, atol=1e-6)


def test_released_fusion_record_opens(release_directory):
    path = release_directory / "fusion/fusion.json"
    assert read_record(path, "fusion") == json.loads(path.read_text())


@pytest.mark.slow
def test_released_bench_results_merge_with_new_run(release_directory, run_cli):
    path = release_directory / "bench/results.json"
    result = run_cli("bench", "--merge", path, "--explainer", "random", "--task", "flight-relu", "--jobs", 1, "--json")

    def get_means(results):
        rows = [row for row in results["rows"] if row["metric"] != "cpu_ms"]
        return {(row["explainer"], row["task"], row["metric"]): row["mean"] for row in rows}

    assert get_means(json.loads(result.stdout)) == pytest.approx(get_means(json.loads(path.read_text())))
