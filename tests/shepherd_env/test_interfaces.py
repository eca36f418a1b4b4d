"""Conformance with PettingZoo and Gymnasium, and the guarantees of the batch interface."""

import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as pettingzoo_tests
from pettingzoo.test.state_test import state_test

from shepherd_env import shepherd_v0

pytestmark = pytest.mark.filterwarnings("ignore:Unknown reset option", "ignore:There is no display")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"dogs": 3, "scenario": "C"}, {"dogs": 3, "sheep": 100}])
def test_env_passes_pettingzoo_api_tests(settings):
    pettingzoo_tests.api_test(shepherd_v0.env(**settings), num_cycles=1000)
    pettingzoo_tests.parallel_api_test(shepherd_v0.parallel_env(**settings), num_cycles=1000)
    pettingzoo_tests.seed_test(lambda: shepherd_v0.env(**settings))
    pettingzoo_tests.parallel_seed_test(lambda: shepherd_v0.parallel_env(**settings))
    state_test(shepherd_v0.env(**settings), shepherd_v0.parallel_env(**settings), num_cycles=300)


@pytest.mark.slow
def test_env_passes_pettingzoo_render_test():
    pettingzoo_tests.render_test(shepherd_v0.env)


def test_env_passes_pettingzoo_max_cycles_test():
    pettingzoo_tests.max_cycles_test(shepherd_v0)


@pytest.mark.slow
def test_single_env_passes_gymnasium_checker():
    check_env(gymnasium.make("shepherd_env/shepherd-v0", scenario="B").unwrapped)


def test_registries_create_same_episode():
    gymnasium_env = gymnasium.make("shepherd_env/shepherd-v0", scenario="B")
    parallel_env = pettingzoo.make("parallel", "shepherd_env/shepherd-v0", scenario="B")
    assert np.array_equal(gymnasium_env.reset(seed=5)[0], parallel_env.reset(seed=5)[0]["dog_0"])
    assert np.array_equal(gymnasium_env.unwrapped.flock().sheep, parallel_env.unwrapped.flock().sheep)


def test_aec_env_exposes_flock():
    env = shepherd_v0.env(dogs=2)
    env.reset(seed=0)
    assert env.unwrapped.flock().dogs.shape == (2, 2)


@pytest.mark.slow
def test_import_loads_no_heavy_dependency(run_python):
    code = "import sys, shepherd_env.shepherd_v0; print({'torch', 'ray', 'matplotlib'} & sys.modules.keys())"
    assert run_python(code).strip() == "set()"


def run_steps(batch, step_count=400):
    """Drive southwest, and return each observation with its reward appended, `[num_envs, step_count, dogs, 5]`."""
    steps = [batch.step(np.ones(batch.action_shape, int)) for _ in range(step_count)]
    return np.stack([np.concatenate([step.observations, step.rewards[..., None]], -1) for step in steps], 1)


def test_sub_environment_is_independent_of_batch_size_and_threads():
    threaded_batch = shepherd_v0.batch_env(7, scenario="square", threads=3)
    single_batch = shepherd_v0.batch_env(1, scenario="square")
    threaded_batch.reset(seed=2)
    single_batch.reset(seed=2, first=5)
    trajectories = run_steps(threaded_batch)
    assert np.array_equal(trajectories[5], run_steps(single_batch)[0])
    collision_count = (trajectories[5, :, 0, 4] < -9).sum()
    assert collision_count >= 2
    assert not np.array_equal(trajectories[5], trajectories[4])


@pytest.fixture
def started_batch():
    batch = shepherd_v0.batch_env(3, scenario="C", dogs=2)
    batch.reset(seed=0)
    run_steps(batch, 50)
    return batch


def test_restore_reproduces_trajectory(started_batch):
    snapshot = started_batch.snapshot()
    expected = run_steps(started_batch)
    started_batch.restore(snapshot)
    assert np.array_equal(run_steps(started_batch), expected)


def test_pickle_reproduces_trajectory(started_batch):
    unpickled_batch = pickle.loads(pickle.dumps(started_batch))
    assert np.array_equal(run_steps(started_batch), run_steps(unpickled_batch))


def test_final_step_reports_metrics_and_resets_to_first_decision():
    batch = shepherd_v0.batch_env(1, dogs=2)
    step = batch.reset(seed=0)
    episode_return = 0.0
    while not step.episode_done[0]:
        previous_ticks = batch.ticks[0]
        step = batch.step([[1, 1]])
        episode_return += step.rewards.sum()
    assert step.episode_metrics[0, :3] == pytest.approx([episode_return, 1, 0])
    assert step.episode_metrics[0, 3] > previous_ticks
    assert step.final_observations[0, 0, 2] < 10 / 113
    assert step.observations[0, 0, 2] > 0.7
    assert batch.flock().collected
