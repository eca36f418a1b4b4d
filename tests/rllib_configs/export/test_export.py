"""Conversion of stock algorithms and their checkpoints to policies."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig

import cavok
from explainers.rules import extract_rules
from rllib_configs import export_policy, use_environment
from rllib_configs.export.checkpoint import SavedAlgorithm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cluster_context")]

OBSERVATIONS = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
PYTHON_RECIPE = """
from ray.rllib.algorithms.ppo import PPOConfig
config = PPOConfig().environment("shepherd", env_config={"max_ticks": 5}).env_runners(num_env_runners=0)
config.training(train_batch_size_per_learner=10, minibatch_size=10, num_epochs=1)
config.rl_module(model_config={"fcnet_hiddens": [4], "head_fcnet_hiddens": [4], "head_fcnet_use_layernorm": True})
"""


@torch.no_grad()
def compute_logits(module):
    return module.forward_inference({"obs": torch.tensor(OBSERVATIONS)})["action_dist_inputs"].numpy()


@pytest.fixture
def stock_algorithm(no_cluster_context, tmp_path):
    """An untrained stock PPO, also saved as the checkpoint `stock`."""
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    algorithm = config.rl_module(model_config={"fcnet_hiddens": [4], "fcnet_activation": "relu"}).build_algo()
    algorithm.save_to_path(tmp_path / "stock")
    return algorithm


@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_stock_algorithm_has_exact_rules(stock_algorithm, tmp_path, from_checkpoint):
    source = f"pickle:{tmp_path / 'stock'}" if from_checkpoint else stock_algorithm
    rules = extract_rules(cavok.load_policy(source, "CartPole-v1"), -5, 5)
    assert rules(OBSERVATIONS) == pytest.approx(compute_logits(stock_algorithm.get_module()), abs=1e-5)


def test_rules_command_certifies_stock_checkpoint(cdd, stock_algorithm, run_cli):
    run_cli("rules", "pickle:stock", "--low=-5", "--high=5", "--certify")


@pytest.mark.parametrize("config_class", [IMPALAConfig, APPOConfig])
def test_export_policy_reads_learner_weights(config_class):
    """With remote runners, these algorithms never send the learner's weights to the local runner."""
    algorithm = use_environment(config_class(), "CartPole-v1").build_algo()
    learner_module = algorithm.learner_group._learner.module["default_policy"]
    with torch.no_grad():
        for parameter in learner_module.parameters():
            parameter.add_(0.1)
    observations = OBSERVATIONS[:10]
    expected = compute_logits(learner_module)[:10]
    assert export_policy(algorithm)(observations) == pytest.approx(expected, abs=1e-4)
    algorithm.stop()


def test_resume_keeps_shared_policy_of_checkpoint(run_cli, tmp_path):
    recipe_path = tmp_path / "recipe.py"
    recipe_path.write_text(PYTHON_RECIPE)
    run_cli("train", recipe_path, "--out", "run", "--stop", "{training_iteration: 1}")
    recipe_path.write_text(PYTHON_RECIPE + "config.multi_agent(policies={'a', 'b'}, policy_mapping_fn=lambda *_: 'a')")
    result = run_cli("train", "run", "--resume", "--stop", "{training_iteration: 2}")
    assert "policies (a, b) never applied" in result.stderr
    assert list(SavedAlgorithm(tmp_path / "run/checkpoint").config.policies) == ["shared"]
