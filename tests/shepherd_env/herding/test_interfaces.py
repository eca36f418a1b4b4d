"""Conformance of the herding environment with PettingZoo, Gymnasium and the batch interface."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as pettingzoo_tests
from pettingzoo.test.state_test import state_test

import cavok
from cavok.testing import check_batch_env
from shepherd_env import herding_v0
from shepherd_env.herding.batch import HerdingBatch

pytestmark = pytest.mark.filterwarnings("ignore:Unknown reset option", "ignore:There is no display")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"dogs": 1}, {"dogs": 3}, {"dogs": 10, "sheep": 100}, {"action_type": "continuous"}]
)
def test_env_passes_pettingzoo_api_tests(settings):
    settings = settings | {"max_ticks": 40}
    pettingzoo_tests.api_test(herding_v0.env(**settings), num_cycles=100)
    pettingzoo_tests.parallel_api_test(herding_v0.parallel_env(**settings), num_cycles=100)
    pettingzoo_tests.seed_test(lambda: herding_v0.env(**settings), num_cycles=30)
    pettingzoo_tests.parallel_seed_test(lambda: herding_v0.parallel_env(**settings), num_cycles=30)
    state_test(herding_v0.env(**settings), herding_v0.parallel_env(**settings), num_cycles=30)


def test_env_passes_pettingzoo_max_cycles_test():
    pettingzoo_tests.max_cycles_test(herding_v0)


@pytest.mark.slow
def test_single_env_passes_gymnasium_checker():
    check_env(gymnasium.make("shepherd_env/herding-v0").unwrapped, skip_render_check=True)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"action_type": "continuous", "sensing_range_m": 30, "obstacles": 0}])
def test_batch_follows_contract(settings):
    check_batch_env(HerdingBatch, settings | {"max_ticks": 25}, num_steps=60)


def test_state_lists_positions_in_documented_order():
    batch = herding_v0.batch_env(1)
    batch.reset(seed=0)
    flock = batch.flock()
    expected = np.vstack([flock.pen, flock.obstacles, flock.dogs, flock.sheep])
    assert batch.state()[0].reshape(-1, 2) * 140 - 10 == pytest.approx(expected, abs=1e-4)


def test_dogs_at_one_position_take_different_groups():
    batch = herding_v0.batch_env(1, scenario="corners", dogs=2)
    step = batch.reset(seed=0, options={"dogs": [[62, 63], [62, 63]]})
    policy = batch.baselines["nearest-group"](batch)
    for _ in range(10):
        step = batch.step(policy.select_actions(step))
    assert np.linalg.norm(np.diff(batch.flock().dogs, axis=0)) > 20


@pytest.mark.slow
def test_three_scripted_dogs_finish_much_sooner_than_one():
    single_dog_metrics, team_metrics = (
        cavok.evaluate(cavok.load_policy("nearest-group", "herding", dogs=dogs, max_ticks=800), episodes=40).metrics
        for dogs in (1, 3)
    )
    assert team_metrics["success"].mean == 1
    assert single_dog_metrics["ticks"].mean > 1.5 * team_metrics["ticks"].mean


@pytest.mark.slow
def test_builtin_policy_is_faster_than_script():
    learned, scripted = (
        cavok.evaluate(cavok.load_policy(name, "herding"), episodes=200, seed=5).metrics
        for name in ("herding", "nearest-group")
    )
    assert learned["success"].mean >= 0.99
    assert learned["ticks"].mean <= 140
    assert learned["ticks"].high < scripted["ticks"].low
