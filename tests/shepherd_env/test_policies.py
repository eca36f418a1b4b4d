"""The shepherd environment's baselines and built-in policies."""

import numpy as np
import pytest

import cavok

BUILTIN_POLICIES = ["shepherd-a", "shepherd-b", "shepherd-c"]


def test_from_behind_drives_toward_target():
    target_directions = np.radians([-90, -135, -179, 179, 135, 90, -110, -115])
    observations = np.column_stack([np.zeros((8, 3)), target_directions])
    assert cavok.load_policy("from-behind").act(observations).tolist() == [0, 1, 2, 2, 3, 4, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILTIN_POLICIES)
def test_builtin_policy_succeeds_on_held_out_episodes(name):
    assert cavok.evaluate(cavok.load_policy(name), episodes=1000, seed=2027).metrics["success"].mean >= 0.98


@pytest.mark.parametrize("name", BUILTIN_POLICIES)
def test_builtin_policy_has_paper_architecture(name):
    parameter_shapes = [tuple(parameter.shape) for parameter in cavok.load_policy(name).module.parameters()]
    assert parameter_shapes[::2] == [(10, 4), (10, 10), (5, 10)]


@pytest.mark.parametrize("name", BUILTIN_POLICIES)
def test_builtin_policy_has_default_settings(name):
    expected_task = cavok.Task("shepherd", {"scenario": name[-1].upper()}).get_spec().task
    assert cavok.load_policy(name).task.settings == expected_task.settings
