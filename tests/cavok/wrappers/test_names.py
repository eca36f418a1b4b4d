"""The names of an external environment's features and actions."""

import json

import numpy as np
import pytest

import cavok
from cavok import CavokError

NAMES_FILE = """\
features:
  - {name: cart position, unit: m}
  - cart velocity
  - {name: pole angle, unit: °, scale: 57.3}
  - pole rate
actions: [push left, push right]
"""
POLICY_MODULE = """\
import torch

network = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2, bias=False))
with torch.no_grad():
    network[0].weight[:] = torch.tensor([[0, 0, -1.0, -0.2], [0, 0, 1.0, 0.2]])
    network[0].bias[:] = 0
    network[2].weight[:] = torch.eye(2)
"""


@pytest.fixture
def names_path(tmp_path):
    path = tmp_path / "names.yaml"
    path.write_text(NAMES_FILE, encoding="utf-8")
    return path


@pytest.fixture
def policy_arguments(tmp_path, names_path):
    (tmp_path / "named_cartpole.py").write_text(POLICY_MODULE)
    return ["named_cartpole:network", "--env", "CartPole-v1"]


def test_task_holds_names_without_file(names_path):
    policy = cavok.load_policy(lambda rows: rows[:, 2] > 0, "CartPole-v1", names=names_path)
    names_path.unlink()
    task = cavok.Task("CartPole-v1", json.loads(json.dumps(policy.task.settings)))
    assert task.get_spec().features.labels == ["cart position", "cart velocity", "pole angle", "pole rate"]
    assert policy.action_names == ("push left", "push right")


def test_names_change_no_episode(names_path):
    policies = [cavok.load_policy("random", "CartPole-v1", **settings) for settings in ({}, {"names": names_path})]
    returns = [cavok.evaluate(policy, episodes=3).metrics["return"].mean for policy in policies]
    assert returns[0] == returns[1]


def test_factors_use_named_units(names_path):
    env = cavok.Task.of("CartPole-v1", names=names_path).batch()
    observation = env.reset(0).observations[0, 0]
    factors = env.factors(0, 0)
    assert factors.values[2] == pytest.approx(observation[2] * 57.3)
    assert factors.high[2] == pytest.approx(24, abs=0.01)
    assert factors.observe(factors.values[None])[0] == pytest.approx(observation)
    assert np.all(factors.radius > 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("features: [a, b]", "`features` has 2 entries, but the environment has 4"),
        ("actions: [a, a]", "`actions` has 'a' 2 times"),
        ("feature: [a, b, c, d]", "features"),
        ("features: [a, b, c, {name: d, scale: 0}]", r"features\[3\]: scale must not be 0"),
        ("features: [a, b, c, null]", r"features\[3\]: the name must not be empty"),
        ("features: a, b, c, d", "features: Input should be a valid list"),
        ("", "has no names"),
    ],
)
def test_names_reject_invalid_file(names_path, content, message):
    names_path.write_text(content)
    with pytest.raises(CavokError, match=message):
        cavok.load_policy("random", "CartPole-v1", names=names_path)


def test_names_option_rejects_builtin_environment(run_cli, names_path):
    result = run_cli("rules", "hold", "--env", "sector", "--names", names_path, expected_status=2)
    assert "sector has its own names" in result.stderr


@pytest.mark.slow
def test_rules_command_shows_names(run_cli, policy_arguments):
    output = run_cli("rules", *policy_arguments, "--names", "names.yaml", "--low=-5", "--high=5").stdout
    assert "pole angle [°]" in output
    assert "push left" in output


@pytest.mark.slow
def test_explain_command_shows_names_with_unnamed_tree(run_cli, policy_arguments):
    run_cli("distil", *policy_arguments, "--depth", 1, "--rounds", 0, "--episodes", 2, "--out", "tree.safetensors")
    options = ["--tree", "tree.safetensors", "--at", "0:3:agent_0", "--names", "names.yaml", "--json"]
    output = run_cli("explain", *policy_arguments, *options).stdout
    assert "pole" in output
    assert "push" in output
    assert not any(default_name in output for default_name in ("x2", "x3", "action 0", "action 1"))
