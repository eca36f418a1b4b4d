"""Precedence between a user's path and a built-in name."""

import pickle

import pytest

import cavok
from cavok import CavokError, Task
from cavok.networks import NetworkPolicy
from cavok.policy.loading import is_builtin_policy, load_builtin_policy

NAMES = ["sector-a", "sector-a-tree", "right-of-way"]


@pytest.fixture(autouse=True)
def user_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        NetworkPolicy({"type": "mlp", "hidden": [2]}, [2], 4, Task("CartPole-v1")).save(f"{name}/policy.safetensors")


@pytest.mark.parametrize("name", NAMES)
def test_load_policy_prefers_user_run(name):
    policy = cavok.load_policy(name)
    assert policy.task.env == "CartPole-v1"
    assert policy.source == f"policy file {name}/policy.safetensors"
    assert not is_builtin_policy(name)


@pytest.mark.parametrize("name", NAMES)
def test_load_builtin_policy_ignores_user_run(name):
    assert load_builtin_policy(name).task.env == "sector"


def test_load_policy_ignores_directory_without_policy(tmp_path):
    (tmp_path / "sector-b").mkdir()
    assert cavok.load_policy("sector-b", aircraft=5).source == "built-in policy sector-b"
    assert is_builtin_policy("sector-b")


def test_load_policy_rejects_unknown_builtin_name():
    with pytest.raises(CavokError, match="Did you mean 'sector-a'"):
        cavok.load_policy("builtin:sectora")


def test_policy_pickle_omits_source():
    assert b"sector-a/policy" not in pickle.dumps(cavok.load_policy("sector-a"))
