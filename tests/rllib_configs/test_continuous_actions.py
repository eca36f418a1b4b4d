"""Training and export of continuous actions, on the array path and the stock path."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian
from ray.rllib.utils.spaces.space_utils import unsquash_action

import cavok
from cavok import CavokError
from cavok.env.registry import register_env_factory
from rllib_configs import ArrayDQNConfig, ArrayPPOConfig, export_policy, use_environment, use_network
from rllib_configs.algorithms.setting_checks import check_settings
from rllib_configs.evaluation.options import EvaluationOptions
from rllib_configs.evaluation.runner import evaluate_with_runner
from rllib_configs.export.checkpoint import SavedAlgorithm

pytestmark = pytest.mark.usefixtures("no_cluster_context")

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (50, 1)).astype(np.float32)
NETWORK = {"type": "mlp", "hidden": [16]}


class TargetEnv(gymnasium.Env):
    """One step, whose best action is `(15 + 4 x, -0.5 - 0.4 x)` for the observation `x`."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Box(np.float32([10, -1]), np.float32([20, 0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        errors = (np.clip(action, [10, -1], [20, 0]) - get_best_actions(self.observation)) / [4, 0.4]
        return self.observation, -float(np.square(errors).sum()), True, False, {}


def get_best_actions(observations):
    return observations * [4, -0.4] + [15, -0.5]


def create_config(config_class, network=None):
    config = use_environment(config_class(), register_env_factory(TargetEnv)).debugging(seed=0)
    return use_network(config, network) if network else config.rl_module(model_config={"fcnet_hiddens": [8]})


def create_array_config(network=NETWORK, **options):
    config = create_config(ArrayPPOConfig, network).env_runners(num_envs_per_env_runner=16)
    return config.training(**{"train_batch_size_per_learner": 256, "lr": 1e-2} | options)


@pytest.mark.parametrize("network", [NETWORK, None])
def test_gaussian_loss_and_gradients_match_rllib(network):
    algorithm = create_array_config(network, entropy_coeff=0.02, clip_param=0.05).build_algo()
    learner = algorithm.learner_group._learner
    rollouts = algorithm.env_runner.sample()
    learner.learn(rollouts, {})
    batch = learner.build_train_batch(rollouts)
    rllib_batch = {
        "obs": batch.observations,
        "actions": batch.actions,
        "action_dist_inputs": batch.old_distributions,
        "action_logp": TorchDiagGaussian.from_logits(batch.old_distributions).logp(batch.actions),
        "advantages": batch.advantages,
        "value_targets": batch.value_targets,
    }
    module = learner.module["shared"]
    expected_loss = PPOTorchLearner.compute_loss_for_module(
        learner, module_id="shared", config=learner.config, batch=rllib_batch, fwd_out=module.forward_train(rllib_batch)
    )
    loss = learner.compute_minibatch_losses(*batch)["total_loss"]
    assert loss.item() == pytest.approx(expected_loss.item(), abs=1e-5)
    gradients = torch.autograd.grad(loss, list(module.parameters()))
    expected_gradients = torch.autograd.grad(expected_loss, list(module.parameters()))
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert gradient.numpy() == pytest.approx(expected_gradient.numpy(), abs=1e-5)


@pytest.mark.slow
def test_array_ppo_learns_best_actions_and_restarts_from_them():
    config = create_array_config(minibatch_size=64, num_epochs=2, action_std=0.3, use_kl_loss=False)
    algorithm = config.reporting(min_sample_timesteps_per_iteration=4000).build_algo()
    algorithm.train()
    policy = export_policy(algorithm)
    errors = (policy.act(OBSERVATIONS) - get_best_actions(OBSERVATIONS)) / [4, 0.4]
    # The center of the bounds has a mean error of 0.5.
    assert np.abs(errors).mean() < 0.15
    restarted = export_policy(create_array_config(policy).build_algo())
    assert restarted(OBSERVATIONS) == pytest.approx(policy(OBSERVATIONS), abs=1e-4)


def test_runner_samples_scheduled_std_and_greedy_means():
    runner = create_array_config(action_std=[[0, 0.4], [100, 0.2]], greedy_share=0.25).build_algo().env_runner
    runner.num_env_steps_sampled_lifetime = 50
    [rollout] = runner.sample(num_timesteps=1600)
    noise = (rollout.actions - rollout.extra_model_outputs["action_dist_inputs"][:, :2]).reshape(100, 16, 2)
    assert not noise[:, :4].any()
    assert noise[:, 4:].std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options", "model_config"),
    [
        (NETWORK, {}, None),
        (None, {}, {"fcnet_hiddens": [8], "free_log_std": True}),
        (None, {"normalize_actions": False, "clip_actions": True}, None),
    ],
)
def test_exported_ppo_scores_as_rllib_runner(tmp_path, network, options, model_config):
    config = create_config(PPOConfig, network).environment(**options)
    if model_config:
        config.rl_module(model_config=model_config)
    algorithm = config.build_algo()
    algorithm.save_to_path(tmp_path / "saved")
    export_policy(algorithm).save(tmp_path / "policy.safetensors")
    evaluation = cavok.evaluate(cavok.load_policy(tmp_path / "policy.safetensors"), episodes=5)
    evaluation_options = EvaluationOptions(None, {}, 5, 0, 0, False, None)
    expected = evaluate_with_runner(SavedAlgorithm(tmp_path / "saved"), evaluation_options)
    assert evaluation.per_episode["return"] == pytest.approx(expected.per_episode["return"], abs=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_exported_sac_acts_as_its_samples_without_noise():
    algorithm = create_config(SACConfig).build_algo()
    module = algorithm.get_module()
    observations = 10 * OBSERVATIONS
    logits = module.forward_exploration({"obs": torch.tensor(observations)})["action_dist_inputs"]
    assert logits[:, :2].abs().max() > 0.5
    samples = module.get_exploration_action_dist_cls()(logits[:, :2], 1e-9).sample().numpy()
    expected = unsquash_action(samples, TargetEnv.action_space)
    assert export_policy(algorithm).act(observations) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("config_class", [DQNConfig, ArrayDQNConfig])
def test_dqn_rejects_continuous_actions(config_class):
    with pytest.raises(CavokError, match="DQN needs discrete actions, but these are continuous"):
        check_settings(use_environment(config_class(), "Pendulum-v1"))
