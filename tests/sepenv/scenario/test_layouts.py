"""Batches in which each sub-environment has random routes."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from sepenv import sector_v0
from sepenv.geometry.random_routes import generate_routes


@pytest.fixture(scope="module")
def rollout(collect_observations):
    batch = sector_v0.batch_env(12, scenario="random", threads=2)
    batch.reset(4)
    seeds = batch.snapshot().arrays["layouts"].tolist()
    return SimpleNamespace(batch=batch, seeds=seeds, observations=collect_observations(batch, 500))


@pytest.fixture
def batch(collect_observations):
    batch = sector_v0.batch_env(3, scenario="random")
    batch.reset(1)
    collect_observations(batch, 40)
    return batch


@pytest.mark.slow
def test_random_layouts_differ_between_envs(rollout):
    assert len({rollout.batch.scene(env_index).background for env_index in range(12)}) == 12


@pytest.mark.slow
def test_random_layout_observations_stay_in_bounds(rollout):
    assert rollout.batch.observation_space.contains(rollout.observations.min((0, 1, 2)))
    assert rollout.batch.observation_space.contains(rollout.observations.max((0, 1, 2)))


@pytest.mark.parametrize("env_index", [0, 7, 11])
@pytest.mark.slow
def test_random_layout_matches_batch_with_same_fixed_routes(rollout, collect_observations, env_index):
    fixed_batch = sector_v0.batch_env(1, scenario={"routes": generate_routes(rollout.seeds[env_index])})
    fixed_batch.reset(4, first=env_index)
    assert np.array_equal(collect_observations(fixed_batch, 500)[:, 0], rollout.observations[:, env_index])


def test_snapshot_restores_random_layout(batch, collect_observations):
    restored_batch = sector_v0.batch_env(3, scenario="random")
    restored_batch.restore(batch.snapshot())
    assert np.array_equal(collect_observations(restored_batch, 40), collect_observations(batch, 40))


def test_pickle_preserves_random_layout(batch, collect_observations):
    unpickled_batch = pickle.loads(pickle.dumps(batch))
    assert np.array_equal(collect_observations(unpickled_batch, 40), collect_observations(batch, 40))


def test_reset_samples_new_layout(batch):
    previous_background = batch.scene().background
    batch.reset()
    assert batch.scene().background != previous_background
