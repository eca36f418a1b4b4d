"""Set-up that the tests of DQN, its modules and its callbacks share."""

import numpy as np
import torch
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

import cavok
from rllib_configs import ArrayDQNConfig, use_environment

PAPER_NETWORK = {"type": "mlp", "hidden": [10, 10]}
POWSA_BUFFER = {"type": "rllib_configs.powsa.PoWSABuffer", "capacity": 5000, "alpha": 0.5, "beta": 0.5}
SHEPHERD_OBSERVATIONS = np.random.default_rng(0).uniform([0, -3, 0, -3], [1, 3, 1, 3], (300, 4)).astype(np.float32)
SMALL_BUDGET_OPTIONS = {"checks": 2, "check_episodes": 10, "finalists": 2, "final_episodes": 10, "budget": 200}
SMALL_FUSION_OPTIONS = {"episodes": 100} | SMALL_BUDGET_OPTIONS


def create_small_config(config_class=ArrayDQNConfig, env="shepherd", **settings):
    """Return a seeded config with 8 sub-environments and one training step per iteration."""
    config = use_environment(config_class(), env, **settings).debugging(seed=0)
    return config.reporting(min_sample_timesteps_per_iteration=1).env_runners(num_envs_per_env_runner=8)


def load_source_policies():
    return [cavok.load_policy(name) for name in ("shepherd-a", "shepherd-b")]


def get_learner(algorithm):
    return algorithm.learner_group._learner


def get_flat_weights(learner):
    parameters = learner.module["shared"].parameters()
    return torch.cat([parameter.detach().ravel() for parameter in parameters]).cpu().numpy()


def fill_replay(algorithm, timestep_count):
    """Sample into the buffer of an `ArrayDQN`, and return the shared policy's `ArrayReplay`."""
    for rollout in algorithm.env_runner.sample(num_timesteps=timestep_count):
        algorithm.local_replay_buffer.add_transitions(rollout.to_transitions(), "shared")
    return algorithm.local_replay_buffer.replays["shared"]


def run_stock_updates(learner, replay, update_count, beta):
    """Call RLlib's `Learner.update`, with its own loss, clipping, optimizer step and target update."""
    config = learner.config
    transitions = replay.transitions
    for timestep in range(1, update_count + 1):
        batch = replay.sample(config.total_train_batch_size, beta, config.n_step, config.gamma)
        columns = {
            "obs": transitions.observations[batch.first_indices],
            "actions": transitions.actions[batch.first_indices],
            "rewards": batch.rewards.astype(np.float32),
            "new_obs": transitions.next_observations[batch.last_indices],
            "terminateds": transitions.terminated[batch.last_indices],
            "n_step": batch.step_counts,
            "weights": batch.weights.astype(np.float32),
        }
        rllib_batch = MultiAgentBatch({"shared": SampleBatch(columns)}, len(batch.first_indices))
        result = learner.update(batch=rllib_batch, timesteps={"num_env_steps_sampled_lifetime": timestep})
        replay.set_errors(batch.first_indices, np.asarray(result["shared"]["td_error"].peek()).ravel())


@torch.no_grad()
def select_exploring_actions(algorithm, observations):
    """Run the behavior policy of a DQN on either path."""
    if isinstance(algorithm.config, ArrayDQNConfig):
        actions, _ = algorithm.env_runner.select_actions(observations, explore=True)
        return actions
    return algorithm.get_module("shared").forward_exploration({"obs": torch.tensor(observations)})["actions"].numpy()


def train_until_budget_is_spent(algorithm, callback_name):
    """Return the callback's metrics from the last iteration."""
    while True:
        metrics = algorithm.train()["explainers"][callback_name]
        if metrics["spent"] >= 1:
            return metrics


def write_small_fusion_recipe(repository, path):
    """Write the built-in `shepherd-fusion` with a budget of 200 short episodes."""
    text = (repository / "rllib_configs/recipes/shepherd-fusion.yaml").read_text(encoding="utf-8")
    options = "\n          ".join(f"{key}: {value}" for key, value in SMALL_FUSION_OPTIONS.items())
    replacements = {
        "episodes: 120": "",
        "budget: 3000": options,
        "  config:": "  report_episodes: 10\n  config:",
        "num_envs_per_env_runner: 64": "num_envs_per_env_runner: 16",
        "scenario: C": "scenario: C, max_ticks: 300",
    }
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text, encoding="utf-8")
    return path
