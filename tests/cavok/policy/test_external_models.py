"""Other libraries' models and plain functions as policies for a Gymnasium environment."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from torch import nn

import cavok
from cavok import CavokError, Task
from cavok.networks import NetworkPolicy
from explainers.rules import extract_rules

OBSERVATIONS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


def balance_pole(observations):
    return (observations[:, 2] + 0.5 * observations[:, 3] > 0).astype(int)


class CreatesMarkerFile:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


@pytest.fixture(scope="module", params=[PPO, DQN])
def sb3_model(request):
    return request.param("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4], "activation_fn": nn.ReLU}, seed=3)


@pytest.fixture(scope="module")
def sb3_actions(sb3_model):
    actions, _ = sb3_model.predict(OBSERVATIONS, deterministic=True)
    assert len(set(actions)) == 2
    return actions


@pytest.fixture
def sb3_pickle_policy(sb3_model, tmp_path):
    sb3_model.save(tmp_path / "model.zip")
    return cavok.load_policy(f"pickle:{tmp_path / 'model.zip'}", "CartPole-v1")


@pytest.mark.slow
def test_sb3_model_policy_matches_predict(sb3_model, sb3_actions):
    np.testing.assert_array_equal(cavok.load_policy(sb3_model, "CartPole-v1").act(OBSERVATIONS), sb3_actions)


@pytest.mark.slow
def test_sb3_pickle_policy_matches_predict(sb3_pickle_policy, sb3_actions):
    np.testing.assert_array_equal(sb3_pickle_policy.act(OBSERVATIONS), sb3_actions)


@pytest.mark.slow
def test_sb3_pickle_policy_has_exact_rules(sb3_pickle_policy, sb3_actions):
    np.testing.assert_array_equal(extract_rules(sb3_pickle_policy, -5, 5).act(OBSERVATIONS), sb3_actions)


def test_torch_module_is_copied_in_eval_mode():
    module = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2)).double()
    policy = cavok.load_policy(module, "CartPole-v1")
    assert module.training
    scores = policy(OBSERVATIONS)
    expected = module.eval()(torch.tensor(OBSERVATIONS).double()).detach().numpy()
    assert scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("input_size", "output_size"), [(4, 3), (5, 2)])
def test_torch_module_must_match_spaces(input_size, output_size):
    with pytest.raises(CavokError, match=r"must take \[n, 4\] and return one tensor \[n, 2\]"):
        cavok.load_policy(nn.Linear(input_size, output_size), "CartPole-v1")


@pytest.mark.parametrize("file_name", ["model.pt", "model.zip", "checkpoint/class_and_ctor_args.pkl"])
def test_pickle_is_not_loaded_without_prefix(run_cli, tmp_path, file_name):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / file_name).write_bytes(pickle.dumps(CreatesMarkerFile()))
    source = file_name.partition("/")[0]
    result = run_cli("distil", source, "--env", "CartPole-v1", expected_status=2)
    assert f"give pickle:{source}" in result.stderr
    assert not (tmp_path / "marker").exists()


def test_env_code_in_policy_file_runs_only_with_env_option(run_cli, tmp_path):
    (tmp_path / "env_factory.py").write_text(
        "import gymnasium\nopen('marker', 'w').close()\nmake = lambda: gymnasium.make('CartPole-v1')"
    )
    NetworkPolicy({"type": "mlp"}, [2], 4, Task("env_factory:make")).save(tmp_path / "policy.safetensors")
    result = run_cli("evaluate", "policy.safetensors", expected_status=2)
    assert "--env" in result.stderr
    assert not (tmp_path / "marker").exists()
    run_cli("evaluate", "policy.safetensors", "--env", "env_factory:make", "--episodes", 2)


@pytest.mark.slow
def test_commands_explain_function_policy(run_cli, tmp_path, page):
    policy_arguments = (f"{__name__}:balance_pole", "--env", "CartPole-v1", "--set", "max_episode_steps=100")
    size_arguments = ("--depth", 1, "--rounds", 0, "--episodes", 20, "--test-episodes", 5)
    result = run_cli("distil", *policy_arguments, *size_arguments, "--out", "tree.safetensors", "--json")
    distillation = json.loads(result.stdout)
    assert distillation["fidelity"] > 0.9
    assert distillation["majority"] < 0.6
    assert distillation["flown"]["metrics"]["return"]["mean"] == 100

    result = run_cli(
        "explain", *policy_arguments, "--tree", "tree.safetensors", "--at", "0:9:agent_0", "--out", "report", "--json"
    )
    explanation = json.loads(result.stdout)["decisions"][0]
    # The policy reads only the pole's angle and angular velocity.
    assert explanation["counterfactual"]["factor"] in ("x2", "x3")
    page.goto((tmp_path / "report/report.html").as_uri())
    assert explanation["sentences"]["advisory"] in " ".join(page.inner_text("#explanation").split())
