"""Comparison with recordings of the paper's simulator. Each data file describes how it was produced."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cavok
from shepherd_env import shepherd_v0
from tests.references.numpy_shepherd import NumpyShepherd, convert_angle_to_vector

DATA_DIRECTORY = Path(__file__).parent / "data"
RECORDED_TICKS = json.loads((DATA_DIRECTORY / "shepherd-ticks.json").read_text())["ticks"]
RECORDED_OUTCOMES = json.loads((DATA_DIRECTORY / "shepherd-outcomes.json").read_text())["outcomes"]

parametrize_ticks = pytest.mark.parametrize(
    "tick", RECORDED_TICKS, ids=lambda tick: f"{tick['scenario']}-{tick['kind']}"
)


def assert_matches_recording(tick, state, observation, outcome):
    assert state.sheep == pytest.approx(np.array(tick["next_sheep"]), abs=1e-3)
    assert state.dogs[0] == pytest.approx(tick["next_dog"], abs=1e-3)
    assert observation == pytest.approx(tick["next_observation"], abs=1e-3)
    assert (outcome == "collision") == tick["collision"]


@parametrize_ticks
def test_kernel_matches_recorded_tick(tick):
    env = shepherd_v0.single_env(scenario=tick["scenario"], noise=0, skip_collecting=False)
    env.reset(options={"sheep": tick["sheep"], "headings": tick["headings"], "dogs": [tick["dog"]]})
    observation, *_, info = env.step(tick["action"])
    assert_matches_recording(tick, env.flock(), observation, info.get("outcome"))


@parametrize_ticks
def test_oracle_matches_recorded_tick(tick):
    scenario = cavok.Task("shepherd", {"scenario": tick["scenario"]}).get_spec().settings.scenario
    oracle = NumpyShepherd(scenario.obstacles, noise=0)
    oracle.sheep = np.array(tick["sheep"])
    oracle.headings = convert_angle_to_vector(np.array(tick["headings"]))
    oracle.dogs = np.array([tick["dog"]])
    _, outcome = oracle.step([tick["action"]])
    assert_matches_recording(tick, oracle, oracle.observe()[0], outcome)


@pytest.mark.slow
@pytest.mark.parametrize("recording", RECORDED_OUTCOMES, ids=lambda row: f"{row['scenario']}-{row['policy']}")
def test_baseline_outcomes_match_recording_within_sampling_error(recording):
    policy = cavok.load_policy(recording["policy"], scenario=recording["scenario"])
    per_episode = cavok.evaluate(policy, episodes=2000).per_episode
    for metric, recorded_count in (("success", recording["successes"]), ("collision", recording["collisions"])):
        contingency_table = [
            [recorded_count, recording["episodes"] - recorded_count],
            [per_episode[metric].sum(), (~per_episode[metric]).sum()],
        ]
        assert stats.fisher_exact(contingency_table).pvalue > 0.01, metric
    ticks = per_episode["ticks"][per_episode["success"]]
    standard_error = ticks.std() * np.sqrt(1 / recording["successes"] + 1 / len(ticks))
    assert abs(ticks.mean() - recording["success_ticks_mean"]) < 2.6 * standard_error
