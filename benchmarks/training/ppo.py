"""Three implementations of PPO on the sector, with the same network, one epoch and minibatches of 1,024 decisions."""

import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig

from benchmarks.timing import Row, Workload, measure_rates
from cavok.networks import NetworkPolicy
from rllib_configs import ArrayPPOConfig, no_cluster, use_environment, use_network
from sepenv import sector_v0

_NUM_ENVS = 128
_ROLLOUT_LENGTH = 32
_MINIBATCH_SIZE = 1024
_LEARNING_RATE = 1e-3
_GAMMA = 0.99
_GAE_LAMBDA = 0.95
_CLIP_RANGE = 0.2
_ENTROPY_COEFFICIENT = 0.005


def _create_rllib_workload(
    config: Any, network_config: dict[str, Any], num_envs: int, min_steps_per_iteration: int
) -> Workload:
    use_network(use_environment(config, "sector"), network_config).env_runners(num_envs_per_env_runner=num_envs)
    config.training(
        train_batch_size_per_learner=_NUM_ENVS * _ROLLOUT_LENGTH,
        minibatch_size=_MINIBATCH_SIZE,
        num_epochs=1,
        lr=_LEARNING_RATE,
        gamma=_GAMMA,
        lambda_=_GAE_LAMBDA,
        clip_param=_CLIP_RANGE,
        entropy_coeff=_ENTROPY_COEFFICIENT,
        grad_clip=1.0,
        use_kl_loss=False,
    )
    algorithm = config.reporting(min_sample_timesteps_per_iteration=min_steps_per_iteration).build_algo()
    return lambda: float(algorithm.train()["env_runners"]["num_module_steps_sampled"]["shared"])


class _TorchPPO:
    """A minimal PPO on the batch interface, without RLlib."""

    def __init__(self, network_config: dict[str, Any]) -> None:
        self._env = sector_v0.batch_env(_NUM_ENVS)
        self._network = NetworkPolicy(network_config, self._env.action_sizes, len(self._env.features)).module
        self._critic = torch.nn.Linear(self._network.head.in_features, 1)
        self._parameters = [*self._network.parameters(), *self._critic.parameters()]
        self._optimizer = torch.optim.Adam(self._parameters, _LEARNING_RATE, fused=True)
        self._step = self._env.reset(0)

    def _forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log-probabilities `[actions, n]` and the values `[n]`."""
        embeddings = self._network.embed(observations)
        return self._network.head(embeddings).T.contiguous().log_softmax(0), self._critic(embeddings)[:, 0]

    @torch.no_grad()
    def _collect_rollout(self) -> list[torch.Tensor]:
        """Return the observations, actions, log-probabilities, normalized advantages and returns of one rollout."""
        shape = (_ROLLOUT_LENGTH + 1, *self._env.action_shape)
        values, rewards, advantages = np.zeros((3, *shape), np.float32)
        is_active, is_continuing = np.zeros((2, *shape), bool)
        batch_actions = np.zeros(self._env.action_shape, np.int64)
        decisions = []
        step = self._step
        for index in range(_ROLLOUT_LENGTH):
            is_active[index] = step.active
            observations = torch.from_numpy(step.observations[step.active])
            log_probs, step_values = self._forward(observations)
            values[index][step.active] = step_values
            actions = (log_probs.exp().cumsum(0)[:-1] < torch.rand(len(observations))).sum(0)
            decisions.append((observations, actions, log_probs.gather(0, actions[None])[0]))
            batch_actions[step.active] = actions
            step = self._env.step(batch_actions)
            rewards[index] = step.rewards
            is_continuing[index] = is_active[index] & ~step.terminated
        self._step = step
        values[-1][step.active] = self._forward(torch.from_numpy(step.observations[step.active]))[1]
        for index in reversed(range(_ROLLOUT_LENGTH)):
            next_returns = is_continuing[index] * (values[index + 1] + _GAE_LAMBDA * advantages[index + 1])
            advantages[index] = rewards[index] + _GAMMA * next_returns - values[index]
        returns = torch.from_numpy((advantages + values)[is_active])
        flat_advantages = torch.from_numpy(advantages[is_active])
        normalized_advantages = (flat_advantages - flat_advantages.mean()) / flat_advantages.std()
        return [*map(torch.cat, zip(*decisions, strict=True)), normalized_advantages, returns]

    def train_iteration(self) -> float:
        """Collect one rollout, train on it for one epoch, and return its number of decisions."""
        columns = self._collect_rollout()
        permutation = torch.randperm(len(columns[0]))
        minibatches = (column.index_select(0, permutation).split(_MINIBATCH_SIZE) for column in columns)
        for observations, actions, old_log_probs, advantages, returns in zip(*minibatches, strict=True):
            log_probs, values = self._forward(observations)
            ratios = (log_probs.gather(0, actions[None])[0] - old_log_probs).exp()
            clipped_ratios = ratios.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
            policy_loss = -torch.minimum(advantages * ratios, advantages * clipped_ratios).mean()
            value_loss = (values - returns).square().mean()
            entropy_loss = (log_probs.exp() * log_probs).sum(0).mean()
            self._optimizer.zero_grad()
            (policy_loss + value_loss + _ENTROPY_COEFFICIENT * entropy_loss).backward()
            torch.nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
            self._optimizer.step()
        return len(permutation)


def run_benchmark() -> Iterator[Row]:
    """Yield the training rate of `ArrayPPO` against stock RLlib and against a minimal torch loop."""
    logging.disable(logging.WARNING)
    for network_config in ({"type": "pairwise"}, {"type": "mlp", "hidden": [64, 64]}):
        with tempfile.TemporaryDirectory() as directory, no_cluster(directory):
            array_rate, stock_rate, torch_rate = measure_rates(
                _create_rllib_workload(ArrayPPOConfig(), network_config, _NUM_ENVS, 40_000),
                _create_rllib_workload(PPOConfig(), network_config, 16, 0),
                _TorchPPO(network_config).train_iteration,
                round_s=1,
                round_count=5,
            )
        label = f"Array PPO, {network_config['type']}"
        yield Row(label, array_rate, "agent-steps/s", "stock RLlib", stock_rate)
        yield Row(label, array_rate, "agent-steps/s", "plain torch", torch_rate)
