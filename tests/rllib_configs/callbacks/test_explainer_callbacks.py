"""Stock and array algorithms that train with the soft-tree and LEG callbacks, and export their policy."""

import json
from pathlib import Path

import numpy as np
import pytest
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig

import cavok
from cavok import CavokError
from rllib_configs import ArrayPPOConfig, LEGCallback, SoftTreeCallback, export_policy, use_environment
from rllib_configs.export.policy import ModulePolicy

pytestmark = pytest.mark.usefixtures("no_cluster_context")

OFF_POLICY_SETTINGS = {"num_steps_sampled_before_learning_starts": 300, "train_batch_size_per_learner": 16}
MAX_EXTRA_ITERATIONS = 4


def build_algorithm(config, callbacks):
    config.rl_module(model_config={"fcnet_hiddens": [16, 16]}).debugging(seed=0).callbacks(callbacks)
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=400).build_algo()


def check_explainer_outputs(result, log_directory):
    tree_metrics = result["explainers"]["soft-tree"]
    leg_metrics = result["explainers"]["leg"]
    assert 0 <= tree_metrics["fidelity"] <= 1
    assert tree_metrics["majority"] >= 1 / 3
    assert leg_metrics["position_share"] + leg_metrics["speed_share"] == pytest.approx(1)
    assert cavok.load_policy(log_directory / "tree.safetensors").depth <= 2
    assert len(json.loads((log_directory / "saliency.json").read_text())["decisions"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        PPOConfig().training(train_batch_size_per_learner=400, num_epochs=1),
        ArrayPPOConfig().env_runners(num_envs_per_env_runner=2),
        DQNConfig().training(**OFF_POLICY_SETTINGS),
        SACConfig().training(**OFF_POLICY_SETTINGS),
        APPOConfig().training(train_batch_size_per_learner=100),
    ],
    ids=lambda config: type(config).__name__,
)
def test_algorithm_trains_with_explainer_callbacks_and_exports(config):
    callbacks = [
        SoftTreeCallback.with_options(depth=2, updates_in_training=40),
        LEGCallback.with_options(decisions=3, samples=100),
    ]
    algorithm = build_algorithm(use_environment(config, "sector", aircraft=5, scenario="ladder"), callbacks)
    observations = np.random.default_rng(0).normal(size=(50, 44))
    initial_scores = ModulePolicy(algorithm)(observations)
    result = algorithm.train()
    assert result["env_runners"]["exited"] + result["env_runners"]["conflicts"] == pytest.approx(5)
    check_explainer_outputs(result, Path(algorithm.logdir))
    # An asynchronous algorithm sends its first new weights to the runner some iterations later.
    for _ in range(MAX_EXTRA_ITERATIONS):
        if np.allclose(ModulePolicy(algorithm)(observations), initial_scores):
            algorithm.train()
    scores = ModulePolicy(algorithm)(observations)
    assert not np.allclose(scores, initial_scores)
    assert export_policy(algorithm)(observations) == pytest.approx(scores, abs=1e-5)
    algorithm.stop()


@pytest.mark.slow
def test_explainer_callbacks_support_external_environment():
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    config.training(train_batch_size_per_learner=1000, num_epochs=1)
    callbacks = [SoftTreeCallback.with_options(aim="match", updates_in_training=300), LEGCallback]
    metrics = build_algorithm(config, callbacks).train()["explainers"]
    assert metrics["soft-tree"]["mean_recall"] > 0.85
    assert sorted(metrics["leg"]) == [f"x{column}_share" for column in range(4)]


def test_export_policy_rejects_layer_normalization():
    config = use_environment(PPOConfig(), "sector")
    config.rl_module(model_config={"head_fcnet_hiddens": [8], "head_fcnet_use_layernorm": True})
    with pytest.raises(CavokError, match="cannot be exported"):
        export_policy(config.build_algo())
