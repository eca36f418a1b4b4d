"""Snapshots, copies, factors and scenes of the flight batch."""

import copy
import pickle

import numpy as np
import pytest

from cavok import CavokError
from flight_env import flight_v0, kernel, tables
from flight_env.features import compute_readings


def run_steps(batch, policy, step_count):
    """Return the observation, the reward and the final observation of each step, `[step_count, num_envs, 31]`."""
    step = batch.observe()
    rows = []
    for _ in range(step_count):
        step = batch.step(policy.select_actions(step))
        rows.append(np.hstack([step.observations[:, 0], step.rewards, step.final_observations[:, 0]]))
    return np.array(rows)


@pytest.fixture
def batch(pilot):
    """Two sub-environments, 30 steps before their episodes are truncated."""
    env = flight_v0.batch_env(2, max_cycles=150)
    env.reset(3)
    run_steps(env, pilot, 120)
    return env


def test_truncation_restarts_on_runway(batch, pilot):
    heights = run_steps(batch, pilot, 30)[:, :, tables.HEIGHT]
    assert heights[28].min() > 0.005
    assert heights[29].max() < 0.005


def test_restore_reproduces_trajectory(batch, pilot):
    snapshot = batch.snapshot()
    expected = run_steps(batch, pilot, 60)
    batch.restore(snapshot)
    assert np.array_equal(run_steps(batch, pilot, 60), expected)


@pytest.mark.parametrize(
    "copy_batch", [copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))], ids=["deepcopy", "pickle"]
)
def test_copy_reproduces_trajectory(batch, pilot, copy_batch):
    batch_copy = copy_batch(batch)
    expected = run_steps(batch, pilot, 60)
    assert np.array_equal(run_steps(batch_copy, pilot, 60), expected)


def test_restore_rejects_invalid_action_history(batch):
    snapshot = batch.snapshot()
    snapshot.arrays["history"][0, 9] = 0xFFFF
    with pytest.raises(CavokError, match="cannot occur"):
        batch.restore(snapshot)


def test_step_rejects_snapshot_that_differs_from_its_replay(batch, pilot):
    snapshot = batch.snapshot()
    snapshot.arrays["aircraft"][0, tables.HEIGHT] = 9
    batch.restore(snapshot)
    with pytest.raises(CavokError, match="replaying its actions gives a different state"):
        run_steps(batch, pilot, 1)


@pytest.fixture(scope="module")
def climbing_batch(pilot):
    env = flight_v0.batch_env(1)
    env.reset(0)
    run_steps(env, pilot, 200)
    return env


def test_factors_reproduce_observation(climbing_batch):
    factors = climbing_batch.factors(0, 0)
    expected = compute_readings(climbing_batch.observe().observations[0])
    assert np.array_equal(compute_readings(factors.observe(factors.values[None])), expected)


def test_factors_recompute_goal_errors(climbing_batch):
    factors = climbing_batch.factors(0, 0)
    offsets = np.outer([0, 50], np.eye(12)[tables.HEIGHT])
    original, raised = compute_readings(factors.observe(factors.values + offsets))
    assert raised[tables.HEIGHT_ERROR] - original[tables.HEIGHT_ERROR] == pytest.approx(50, abs=0.01)


def test_scene_shows_aircraft_position(climbing_batch):
    [readings] = compute_readings(climbing_batch.observe().observations[0])
    assert climbing_batch.scene(0, 0).shapes[0].position == pytest.approx(readings[[tables.X, tables.Y]], abs=0.01)


def test_scene_has_highlight_for_each_feature(climbing_batch):
    assert set(climbing_batch.features.labels) <= set(climbing_batch.scene(0, 0).highlights)


def test_history_stores_packed_actions(climbing_batch):
    first_action = kernel.unpack_actions(climbing_batch.snapshot().arrays["history"])[0, 0]
    assert first_action.tolist()[2:] == [4, 0]
