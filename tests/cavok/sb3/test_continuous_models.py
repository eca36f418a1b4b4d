"""Stable-Baselines3 models with continuous actions."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import cavok
from cavok import CavokError

ENV = "Pendulum-v1"
OBSERVATIONS = np.random.default_rng(0).normal(scale=4, size=(100, 3)).astype(np.float32)


def make_skewed_env():
    return gymnasium.wrappers.RescaleAction(gymnasium.make(ENV), np.float32(-0.1), np.float32(0.5))


@pytest.mark.parametrize(
    ("algorithm", "options", "policy_options"),
    [
        (PPO, {}, {"ortho_init": False}),
        (PPO, {"use_sde": True}, {"ortho_init": False, "squash_output": True}),
        (SAC, {"buffer_size": 1}, {}),
        (SAC, {"buffer_size": 1, "use_sde": True}, {}),
        (TD3, {"buffer_size": 1}, {}),
        (DDPG, {"buffer_size": 1}, {}),
    ],
)
def test_policy_acts_as_deterministic_prediction(algorithm, options, policy_options, tmp_path):
    model = algorithm(
        "MlpPolicy", make_skewed_env(), policy_kwargs=policy_options | {"net_arch": [8]}, seed=0, **options
    )
    model.save(tmp_path / "model.zip")
    expected, _ = model.predict(OBSERVATIONS, deterministic=True)
    assert len(np.unique(expected)) > 5
    for source in (model, f"pickle:{tmp_path / 'model.zip'}"):
        assert cavok.load_policy(source, make_skewed_env).act(OBSERVATIONS) == pytest.approx(expected, abs=1e-5)


def train_sac(env, path):
    model = SAC("MlpPolicy", env, buffer_size=200, train_freq=4, policy_kwargs={"net_arch": [16]}, seed=0).learn(200)
    model.save(path)
    return model


@pytest.mark.slow
def test_load_policy_accepts_sac_trained_on_raw_observations(tmp_path):
    expected, _ = train_sac(ENV, tmp_path / "model.zip").predict(OBSERVATIONS, deterministic=True)
    assert cavok.load_policy(f"pickle:{tmp_path}/model.zip", ENV).act(OBSERVATIONS) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_load_policy_requires_statistics_of_normalized_sac(tmp_path):
    model = train_sac(VecNormalize(make_vec_env(ENV)), tmp_path / "model.zip")
    with pytest.raises(CavokError, match="behind VecNormalize"):
        cavok.load_policy(f"pickle:{tmp_path}/model.zip", ENV)
    expected, _ = model.predict(model.env.normalize_obs(OBSERVATIONS), deterministic=True)
    assert cavok.load_policy(model, ENV).act(OBSERVATIONS) == pytest.approx(expected, abs=1e-4)
