"""Registered networks: saving, loading and invariance."""

import numpy as np
import pytest
import torch

import cavok
from cavok import Task
from cavok.networks import NetworkPolicy
from sepenv import sector_v0


@pytest.fixture(scope="module")
def observations():
    env = sector_v0.batch_env(8, scenario="B")
    env.reset(seed=0)
    for _ in range(90):
        step = env.step(np.ones((8, 30), int))
    return step.observations[step.active]


@pytest.fixture(scope="module", params=["mlp", "pairwise", "d2mav-nc", "d2mav-a"])
def policy(request):
    return NetworkPolicy({"type": request.param}, [3], 44, Task("sector", {"scenario": "B"}))


@pytest.fixture(scope="module")
def policy_path(policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "policy.safetensors"
    policy.save(path)
    return path


@pytest.fixture(scope="module")
def loaded_policy(policy_path):
    return cavok.load_policy(policy_path)


def test_network_policy_round_trip_preserves_scores(policy, loaded_policy, observations):
    assert np.array_equal(loaded_policy(observations), policy(observations))


def test_network_policy_round_trip_preserves_task(loaded_policy):
    assert str(loaded_policy.task) == "sector B"


def test_network_policy_save_leaves_no_temporary_file(policy_path):
    assert list(policy_path.parent.iterdir()) == [policy_path]


def test_network_policy_scores_equal_module_outputs(loaded_policy, observations):
    expected = loaded_policy.module(torch.tensor(observations)).detach().numpy()
    assert loaded_policy(observations) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("index", "expected_shape"), [(0, (3,)), (slice(0), (0, 3))], ids=["single", "empty"])
def test_network_policy_preserves_batch_shape(loaded_policy, observations, index, expected_shape):
    assert loaded_policy(observations[index]).shape == expected_shape


@pytest.mark.parametrize("network_type", ["pairwise", "d2mav-a"])
def test_set_network_is_invariant_to_intruder_order_and_padding(network_type, observations):
    policy = NetworkPolicy({"type": network_type}, [3], 44)
    ownship = observations[:, :4]
    intruders = observations[:, 4:].reshape(-1, 5, 8).copy()
    intruders[:, 4] = 0
    reversed_intruders = intruders[:, ::-1].copy()
    # The last feature, which stays 0, marks the row as padding.
    reversed_intruders[:, 0, :7] = 0.5
    expected = policy(np.hstack([ownship, intruders.reshape(-1, 40)]))
    assert policy(np.hstack([ownship, reversed_intruders.reshape(-1, 40)])) == pytest.approx(expected, abs=1e-5)
