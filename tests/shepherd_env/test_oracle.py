"""Comparison of the kernel with the NumPy implementation, and worked examples of the step logic."""

import numpy as np
import pytest
from scipy import stats

from shepherd_env import shepherd_v0
from shepherd_env.neighbors import MAX_BRUTE_FORCE_SHEEP
from tests.references.numpy_shepherd import NumpyShepherd, convert_angle_to_vector

# In float32, a neighbor at the boundary of a range can fall on the other side of it. Where two terms nearly cancel,
# the direction of their sum is ill-conditioned.
MAX_MISMATCH_RATE = 2e-3


def copy_state_to_oracle(oracle, flock):
    oracle.sheep = flock.sheep
    oracle.headings = convert_angle_to_vector(flock.headings)
    oracle.dogs = flock.dogs


def run_in_lockstep(env, max_ticks, select_action):
    """Step `env` and the oracle together. Returns the outcome and the fraction of sheep steps that differ."""
    settings = env.batch.settings
    oracle = NumpyShepherd(settings.scenario.obstacles, settings.sheep, settings.dogs, noise=0)
    oracle.initial_distance_m = np.linalg.norm(env.flock().sheep.mean(0))
    mismatches = []
    while env.agents and len(mismatches) < max_ticks:
        # The dynamics are chaotic, so every tick starts from the kernel's state.
        copy_state_to_oracle(oracle, env.flock())
        actions = [select_action(oracle) for _ in env.agents]
        observations, rewards, *_, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        expected_reward, expected_outcome = oracle.step(actions)
        mismatches.append(np.abs(env.flock().sheep - oracle.sheep).max(1) > 1e-3)
        assert env.flock().dogs == pytest.approx(oracle.dogs, abs=1e-3)
        assert [info.get("outcome", "") for info in infos.values()] == [expected_outcome] * settings.dogs
        assert list(rewards.values()) == pytest.approx([expected_reward] * settings.dogs)
        copy_state_to_oracle(oracle, env.flock())
        assert np.array(list(observations.values())) == pytest.approx(oracle.observe(), abs=1e-4)
    return expected_outcome, np.mean(mismatches)


@pytest.mark.parametrize(
    ("settings", "select_action", "expected_outcome"),
    [
        ({"scenario": "A"}, lambda oracle: 2 if oracle.sheep[:, 0].mean() > 6 else 0, "success"),
        ({"scenario": "square", "dogs": 3}, lambda _: 1, "collision"),
    ],
)
def test_scripted_episode_matches_oracle(settings, select_action, expected_outcome):
    env = shepherd_v0.parallel_env(noise=0, skip_collecting=False, **settings)
    env.reset(seed=1)
    outcome, mismatch_rate = run_in_lockstep(env, 1000, select_action)
    assert mismatch_rate < MAX_MISMATCH_RATE
    assert outcome == expected_outcome


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "gate", "dogs": 4, "sheep": 3},
        {"scenario": "C", "dogs": 2, "sheep": 17},
        {"scenario": "B", "sheep": 1},
    ],
)
def test_random_episode_matches_oracle(settings):
    env = shepherd_v0.parallel_env(noise=0, skip_collecting=False, **settings)
    env.reset(seed=1)
    rng = np.random.default_rng(0)
    _, mismatch_rate = run_in_lockstep(env, 200, lambda _: int(rng.integers(5)))
    assert mismatch_rate < MAX_MISMATCH_RATE


@pytest.mark.parametrize("sheep_count", [MAX_BRUTE_FORCE_SHEEP, MAX_BRUTE_FORCE_SHEEP + 1, 400])
@pytest.mark.parametrize("box_size_m", [(80, 80), (12, 12), (80, 1), (0.5, 80)])
def test_spatial_grid_finds_every_neighbor(sheep_count, box_size_m):
    paper_settings = {"collected_radius_m": None, "dog_range_m": 14}
    env = shepherd_v0.parallel_env(noise=0, skip_collecting=False, sheep=sheep_count, dogs=3, **paper_settings)
    positions = 80 - np.random.default_rng(sheep_count).random((sheep_count, 2)) * box_size_m
    env.reset(seed=0, options={"sheep": positions, "dogs": [[70, 70], [75, 60], [20, 78]]})
    _, mismatch_rate = run_in_lockstep(env, 4, lambda _: 1)
    assert mismatch_rate < MAX_MISMATCH_RATE


def test_step_separates_coincident_animals_without_nan():
    env = shepherd_v0.single_env(sheep=200)
    env.reset(seed=0, options={"sheep": [[40, 40]] * 200, "dogs": [[40, 40]]})
    assert np.isfinite(env.step(0)[0]).all()
    assert np.linalg.norm(env.flock().sheep - 40, axis=1) == pytest.approx(np.ones(200), abs=1e-4)
    assert np.linalg.norm(env.flock().dogs - 40) == pytest.approx(3)


@pytest.mark.slow
def test_noise_distribution_matches_oracle():
    sample_count = 3000
    batch = shepherd_v0.batch_env(sample_count, sheep=1)
    batch.reset(seed=0, options={"sheep": [[40, 40]], "headings": [0], "dogs": [[45, 45]]})
    initial_flock = batch.flock()
    batch.step(np.full((sample_count, 1), 3))
    oracle = NumpyShepherd(sheep_count=1)
    expected_states = []
    for _ in range(sample_count):
        copy_state_to_oracle(oracle, initial_flock)
        oracle.step([3])
        expected_states.append([*oracle.dogs[0], *oracle.sheep[0]])
    for actual, expected in zip(batch.state().T * 80, np.transpose(expected_states), strict=True):
        assert expected.std() > 0.01
        assert stats.ks_2samp(actual.round(3), expected.astype(np.float32).round(3)).pvalue > 0.001


def test_skip_collecting_sums_ticks_between_decisions():
    decision_env = shepherd_v0.single_env(skip_collecting=True)
    tick_env = shepherd_v0.single_env(skip_collecting=False)
    observation, _ = decision_env.reset(seed=3)
    tick_env.reset(seed=3)
    while not tick_env.flock().collected:
        expected_observation = tick_env.step(4)[0]
    assert np.array_equal(observation, expected_observation)

    rng = np.random.default_rng(0)
    first_decision_tick = tick_env.flock().ticks
    step_count = 0
    info = {}
    while not info:
        action = rng.integers(5)
        observation, reward, *_, info = decision_env.step(action)
        expected_observation, expected_reward, *_, expected_info = tick_env.step(action)
        while not tick_env.flock().collected and not expected_info:
            expected_observation, tick_reward, *_, expected_info = tick_env.step(4 - action)
            expected_reward += tick_reward
        assert observation.tolist() == expected_observation.tolist()
        assert reward == pytest.approx(expected_reward)
        assert info == expected_info
        step_count += 1
    assert step_count < info["ticks"] - first_decision_tick


def test_first_step_reports_episode_that_ended_during_reset():
    env = shepherd_v0.single_env(max_ticks=2)
    initial_observation, _ = env.reset(seed=0)
    observation, *results = env.step(0)
    assert np.array_equal(observation, initial_observation)
    assert results == [0.0, False, True, {"outcome": "timeout", "ticks": 2}]


def test_checkpoint_is_rewarded_once():
    env = shepherd_v0.single_env(sheep=1, noise=0, progress_reward=0, stall_penalty=0)
    env.reset(seed=0, options={"sheep": [[20, 60]], "headings": [0], "dogs": [[20, 65]]})
    checkpoint_distance_m = 0.75 * np.hypot(20, 60)
    is_inside = []
    episode_return = 0.0
    for _ in range(150):
        is_inside.append(np.linalg.norm(env.flock().centre) < checkpoint_distance_m)
        episode_return += env.step(4 if is_inside[-1] else 0)[1]
    assert np.count_nonzero(np.diff(is_inside)) > 4
    assert episode_return == 0.5


@pytest.mark.parametrize(
    ("settings", "expected_outcome"),
    [({"max_cycles": 5}, "timeout"), ({"max_ticks": 50}, "timeout"), ({}, "collision")],
)
def test_outcome_sets_terminated_or_truncated(settings, expected_outcome):
    env = shepherd_v0.single_env(scenario="square", **settings)
    env.reset(seed=0)
    step_count = 0
    info = {}
    while not info:
        _, reward, terminated, truncated, info = env.step(1)
        step_count += 1
    is_collision = expected_outcome == "collision"
    assert info["outcome"] == expected_outcome
    assert terminated == is_collision
    assert truncated != is_collision
    assert (reward < -9) == is_collision
    assert (env.batch.get_clearances()[0, 0] == 0) == is_collision
    assert step_count == settings.get("max_cycles", step_count)
    assert info["ticks"] == settings.get("max_ticks", info["ticks"])
