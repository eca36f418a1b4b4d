"""Comparison of the herding kernels with the NumPy implementation, and worked examples of the rules."""

import numpy as np
import pytest

from shepherd_env import herding_v0, shepherd_v0
from tests.references.numpy_herding import NumpyHerding

# In float32, a neighbor at the boundary of a range can fall on the other side of it.
MAX_MISMATCH_RATE = 3e-3
WALL = {"pen": [100, 60], "obstacles": [[30, 5], [30, 16], [30, 27]], "groups": [[42, 8], [15, 20]]}


def run_in_lockstep(settings, max_ticks, random_rate):
    """Step the kernel and the oracle with the baseline, and random actions at `random_rate`. Returns the outcome."""
    env = herding_v0.parallel_env(noise=0, **settings)
    oracle_settings = {key: settings[key] for key in ("cohesion_weight", "sensing_range_m") if key in settings}
    policy = env.batch.baselines["nearest-group"](env.batch)
    rng = np.random.default_rng(0)
    observations = np.array(list(env.reset(seed=3)[0].values()))
    sheep_mismatches = []
    observation_mismatches = []
    while env.agents and len(sheep_mismatches) < max_ticks:
        # The dynamics are chaotic, so every tick starts from the kernel's state.
        oracle = NumpyHerding(env.flock(), noise=0, **oracle_settings)
        actions = list(env.batch.sample_actions(rng)[0] if rng.random() < random_rate else policy.act(observations))
        observation_dict, rewards, *_, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        observations = np.array(list(observation_dict.values()))
        expected_reward, expected_outcome = oracle.step(actions)
        state = env.flock()
        sheep_mismatches.append(np.abs(state.sheep - oracle.sheep).max(1) > 1e-3)
        assert state.dogs == pytest.approx(oracle.dogs, abs=1e-5)
        if not sheep_mismatches[-1].any():
            assert np.array_equal(state.penned, ~oracle.is_free)
            assert list(rewards.values()) == pytest.approx([expected_reward] * len(actions), abs=1e-4)
            assert {info.get("outcome", "") for info in infos.values()} == {expected_outcome}
        expected_observations = NumpyHerding(state, **oracle_settings).observe()
        observation_mismatches.append(np.abs(observations - expected_observations).max(1) > 1e-3)
    assert np.mean(sheep_mismatches) < MAX_MISMATCH_RATE
    assert np.mean(observation_mismatches) < MAX_MISMATCH_RATE
    return expected_outcome


@pytest.mark.parametrize("settings", [{}, {"action_type": "continuous", "scenario": "corners"}])
def test_scripted_episode_matches_oracle(settings):
    assert run_in_lockstep(settings, 400, 0.1) == "success"


@pytest.mark.parametrize(
    "settings",
    [
        {"dogs": 1, "sheep": 1, "obstacles": 0},
        {"dogs": 10, "sheep": 130, "groups": 9},
        {"dogs": 2, "sheep": 17, "cohesion_weight": 0, "sensing_range_m": 35},
        {"scenario": WALL, "cohesion_weight": 0},
    ],
)
def test_perturbed_episode_matches_oracle(settings):
    run_in_lockstep(settings, 70, 0.3)


def test_sheep_move_as_in_shepherd():
    rng = np.random.default_rng(0)
    options = {"sheep": rng.uniform(37.5, 43, (30, 2)) - [0, 10], "headings": rng.uniform(-3, 3, 30)}
    shepherd = shepherd_v0.parallel_env(scenario="B", noise=0, skip_collecting=False)
    shepherd.reset(seed=0, options=options | {"dogs": [[50, 35]]})
    shepherd.step({"dog_0": 0})
    scenario = {"pen": [100, 100], "obstacles": [[30, 30]], "obstacle_radius_m": 50**0.5}
    herding = herding_v0.parallel_env(scenario=scenario, noise=0, dogs=1)
    herding.reset(seed=0, options=options | {"dogs": shepherd.flock().dogs})
    herding.step({"dog_0": 0})
    assert herding.flock().headings == pytest.approx(shepherd.flock().headings, abs=1e-4)


def test_sheep_slides_along_obstacle():
    scenario = {"pen": [100, 100], "obstacles": [[50, 50]], "obstacle_radius_m": 5}
    env = herding_v0.parallel_env(scenario=scenario, sheep=1, dogs=1, noise=0, obstacle_weight=0)
    env.reset(seed=0, options={"sheep": [[45.9, 53]], "headings": [0], "dogs": [[40, 53]]})
    env.step({"dog_0": 0})
    assert env.flock().sheep[0] == pytest.approx(50 + 5 * np.array([-3.1, 3]) / np.hypot(3.1, 3), abs=1e-4)
    assert env.agents


def test_penned_sheep_stays_and_attracts_no_other():
    env = herding_v0.parallel_env(scenario={"pen": [60, 60], "obstacles": []}, sheep=2, dogs=1, noise=0)
    options = {"sheep": [[71, 60], [74, 60]], "dogs": [[0, 0]]}
    env.reset(seed=0, options=options)
    env.step({"dog_0": 0})
    assert env.flock().penned.tolist() == [True, False]
    assert env.flock().sheep.tolist() == options["sheep"]


def test_shaping_telescopes_to_initial_work():
    settings = {"scenario": {"pen": [60, 60], "obstacles": []}, "sheep": 1, "dogs": 1}
    rewards = {"progress_reward": 0, "pen_reward": 0, "tick_penalty": 0, "shaping_reward": 1}
    batch = herding_v0.batch_env(1, restart=False, **settings, **rewards)
    policy = batch.baselines["nearest-group"](batch)
    step = batch.reset(seed=0, options={"sheep": [[100, 60]], "dogs": [[60, 60]]})
    while step.active.any():
        step = batch.step(policy.select_actions(step))
    assert step.episode_metrics[0, :2] == pytest.approx([28 + 0.3 * 48, 1], abs=1e-3)
