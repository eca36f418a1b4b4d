"""`ArrayPPO`, its learner and its env runner."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

import cavok
from cavok import CavokError
from rllib_configs import ArrayPPO, ArrayPPOConfig, export_policy, no_cluster, use_environment, use_network

pytestmark = pytest.mark.usefixtures("no_cluster_context")


def create_small_config(network="pairwise", **settings):
    config = use_environment(ArrayPPOConfig(), "sector", **settings).env_runners(num_envs_per_env_runner=8)
    config.training(train_batch_size_per_learner=512).debugging(seed=0)
    return use_network(config, {"type": network}) if network else config


def get_first_adam_moment(algorithm):
    optimizer = algorithm.learner_group._learner.get_optimizer("shared")
    return next(iter(optimizer.state.values()))["exp_avg"]


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    """An algorithm after two iterations, its last result, and the path of its checkpoint."""
    directory = tmp_path_factory.mktemp("ppo")
    config = create_small_config().training(lr=[[0, 1e-3], [10_000, 0]])
    with no_cluster(directory):
        algorithm = config.evaluation(evaluation_interval=2, evaluation_duration=3).build_algo()
        algorithm.train()
        result = algorithm.train()
        return algorithm, result, algorithm.save_to_path(directory / "checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("network", ["pairwise", None])
def test_learner_loss_and_gradients_match_rllib(network):
    config = create_small_config(network)
    config.training(entropy_coeff=0.02, vf_clip_param=0.05, vf_loss_coeff=0.7, clip_param=0.05, lr=1e-2)
    algorithm = config.build_algo()
    learner = algorithm.learner_group._learner
    rollouts = algorithm.env_runner.sample()
    learner.learn(rollouts, {})
    batch = learner.build_train_batch(rollouts)
    rllib_batch = {
        "obs": batch.observations,
        "actions": batch.actions[:, 0],
        "action_dist_inputs": batch.old_distributions,
        "action_logp": batch.old_distributions.gather(1, batch.actions)[:, 0],
        "advantages": batch.advantages,
        "value_targets": batch.value_targets,
    }
    module = learner.module["shared"]
    expected_loss = PPOTorchLearner.compute_loss_for_module(
        learner, module_id="shared", config=learner.config, batch=rllib_batch, fwd_out=module.forward_train(rllib_batch)
    )
    loss = learner.compute_minibatch_losses(*batch)["total_loss"]
    assert loss.item() == pytest.approx(expected_loss.item(), abs=1e-6)
    gradients = torch.autograd.grad(loss, list(module.parameters()))
    expected_gradients = torch.autograd.grad(expected_loss, list(module.parameters()))
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert gradient.numpy() == pytest.approx(expected_gradient.numpy(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("greedy_share", "expected_frequencies"), [(0, [0.1, 0.6, 0.3]), ([[0, 0.5], [10**6, 1]], [0.05, 0.8, 0.15])]
)
def test_runner_samples_actions_with_policy_probabilities(greedy_share, expected_frequencies):
    runner = create_small_config().training(greedy_share=greedy_share).build_algo().env_runner
    head = runner.module["shared"].network.head
    with torch.no_grad():
        head.weight.zero_()
        head.bias.copy_(torch.tensor([0.1, 0.6, 0.3]).log())
    [rollout] = runner.sample(num_timesteps=8000)
    assert np.bincount(rollout.actions) / len(rollout) == pytest.approx(expected_frequencies, abs=0.01)


@pytest.mark.slow
def test_runner_staggers_sub_environments():
    runner = create_small_config().build_algo().env_runner
    runner.sample(num_timesteps=1)
    assert len(set(runner.env.clock // 40)) >= 7


@pytest.mark.slow
def test_evaluation_runs_requested_episode_count(saved_run):
    _, result, _ = saved_run
    assert result["evaluation"]["env_runners"]["num_episodes"] == 3


@pytest.mark.slow
def test_checkpoint_restores_weights_and_optimizer(saved_run):
    algorithm, _, checkpoint_path = saved_run
    restored = ArrayPPO.from_checkpoint(checkpoint_path)
    observations = algorithm.env_runner.sample()[0].observations
    outputs = algorithm.learner_group._learner.module["shared"].forward_train({"obs": torch.tensor(observations)})
    expected_logits = outputs["action_dist_inputs"].detach().numpy()
    assert export_policy(restored)(observations) == pytest.approx(expected_logits, abs=1e-6)
    assert torch.equal(get_first_adam_moment(restored), get_first_adam_moment(algorithm))


@pytest.mark.slow
def test_checkpoint_restores_counters(saved_run):
    _, _, checkpoint_path = saved_run
    result = ArrayPPO.from_checkpoint(checkpoint_path).train()
    assert result["training_iteration"] == 3
    assert result["num_env_steps_sampled_lifetime"] == 3 * 512


@pytest.mark.slow
def test_array_ppo_learns_to_separate_aircraft():
    config = create_small_config(conflict_penalty=5.0).env_runners(num_envs_per_env_runner=64)
    config.training(train_batch_size_per_learner=2048, lr=3e-3, lambda_=0.95, use_kl_loss=False)
    algorithm = config.reporting(min_sample_timesteps_per_iteration=200_000).build_algo()
    assert cavok.evaluate(export_policy(algorithm), episodes=50).metrics["exited"].mean < 22
    algorithm.train()
    assert cavok.evaluate(export_policy(algorithm), episodes=50).metrics["exited"].mean > 27


def test_config_rejects_connector():
    config = create_small_config().env_runners(env_to_module_connector=lambda *_, **__: [])
    with pytest.raises(CavokError, match="env_to_module_connector"):
        config.build_algo()


@pytest.mark.parametrize(
    ("env", "message"),
    [("FrozenLake-v1", "Box actions, not FrozenLake"), ("CartPole-v1", "set the environment with use_environment")],
)
def test_config_rejects_unsupported_environment(env, message):
    with pytest.raises(CavokError, match=message):
        ArrayPPOConfig().environment(env).build_algo()
