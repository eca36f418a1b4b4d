"""Stable-Baselines3 models with VecNormalize or an action offset, and its evaluation helpers on `sb3_env`."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize
from torch import nn

import cavok
from cavok import CavokError
from cavok.sb3.vec_env import sb3_env
from explainers.rules import extract_rules

ENV = "CartPole-v1"
OBSERVATIONS = np.random.default_rng(0).normal(scale=0.5, size=(200, 4)).astype(np.float32)
NETWORK = {"net_arch": [4], "activation_fn": nn.ReLU}


def train_model(algorithm, env, directory):
    options = {"n_steps": 128, "n_epochs": 2} if algorithm is PPO else {"buffer_size": 256}
    model = algorithm("MlpPolicy", env, policy_kwargs=NETWORK, seed=3, **options).learn(256)
    model.save(directory / "model.zip")
    return model


def list_saved_sources(model, directory):
    path = directory / "model.zip"
    return [f"pickle:{path}", type(model).load(path)]


@pytest.fixture(scope="module", params=[PPO, DQN])
def normalized_run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("normalized")
    model = train_model(request.param, VecNormalize(make_vec_env(ENV), clip_obs=3), directory)
    model.env.save(directory / "statistics.pkl")
    return model, directory


@pytest.mark.slow
def test_load_policy_rejects_normalized_model_without_statistics(normalized_run):
    model, directory = normalized_run
    model_on_raw_env = type(model).load(directory / "model.zip", env=gymnasium.make(ENV))
    for source in [*list_saved_sources(model, directory), model_on_raw_env]:
        with pytest.raises(CavokError, match=r"behind VecNormalize.*pickle:model.zip,vecnormalize.pkl"):
            cavok.load_policy(source, ENV)


@pytest.mark.slow
def test_load_policy_applies_normalization_statistics(normalized_run):
    model, directory = normalized_run
    inputs = torch.tensor(model.env.normalize_obs(OBSERVATIONS))
    scores = (
        model.q_net(inputs) if isinstance(model, DQN) else model.policy.get_distribution(inputs).distribution.logits
    )
    expected = scores.softmax(1).detach().numpy()
    normalizer = VecNormalize.load(directory / "statistics.pkl", make_vec_env(ENV))
    reloaded_model = type(model).load(directory / "model.zip", env=normalizer)
    for source in (model, reloaded_model, f"pickle:{directory}/model.zip,{directory}/statistics.pkl"):
        assert cavok.load_policy(source, ENV).probabilities(OBSERVATIONS) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_extract_rules_includes_normalization(normalized_run):
    model, _ = normalized_run
    expected, _ = model.predict(model.env.normalize_obs(OBSERVATIONS), deterministic=True)
    assert np.array_equal(extract_rules(cavok.load_policy(model, ENV), -3, 3).act(OBSERVATIONS), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "normalizes_rewards"), [(DQN, False), (DQN, True), (PPO, True)])
def test_load_policy_accepts_model_trained_on_raw_observations(algorithm, normalizes_rewards, tmp_path):
    env = VecNormalize(make_vec_env(ENV), norm_obs=False) if normalizes_rewards else make_vec_env(ENV)
    model = train_model(algorithm, env, tmp_path)
    expected, _ = model.predict(OBSERVATIONS, deterministic=True)
    sources = [model, *list_saved_sources(model, tmp_path), algorithm.load(tmp_path / "model.zip", env=env)]
    for source in sources:
        assert np.array_equal(cavok.load_policy(source, ENV).act(OBSERVATIONS), expected)


class OffsetActionEnv(gymnasium.Env):
    """One step, whose reward is the action that the environment received."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {}


def create_constant_model(action):
    model = PPO("MlpPolicy", OffsetActionEnv(), policy_kwargs=NETWORK)
    with torch.no_grad():
        model.policy.action_net.bias[action] = 10
    return model


@pytest.mark.parametrize("action", [0, 1])
def test_evaluate_matches_sb3_with_action_offset(action):
    model = create_constant_model(action)
    expected, _ = evaluate_policy(model, model.env, 1)
    assert cavok.evaluate(cavok.load_policy(model, OffsetActionEnv), episodes=1).metrics["return"].mean == expected


def test_evaluate_rejects_sb3_action_outside_space():
    with pytest.raises(CavokError, match="chose action 2, outside its action space of -1 to 1"):
        cavok.evaluate(cavok.load_policy(create_constant_model(2), OffsetActionEnv), episodes=1)


@pytest.mark.parametrize("count_episodes", [lambda env: evaluate_policy(None, env), VecMonitor])
def test_sb3_env_rejects_episode_counting_with_several_slots(count_episodes):
    with pytest.raises(CavokError, match=r"cavok\.evaluate"):
        count_episodes(sb3_env("sector", 1))
