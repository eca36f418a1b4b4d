"""DQN end to end: a 4-10-10-5 network on shepherd scenario C, with an update of 32 transitions for every 5 steps."""

import logging
import tempfile
from collections.abc import Iterator
from typing import Any

from ray.rllib.algorithms.dqn import DQNConfig

from benchmarks.timing import Row, Workload, measure_rates
from cavok.networks import limit_torch_threads
from rllib_configs import ArrayDQNConfig, no_cluster, use_environment, use_network
from shepherd_env import shepherd_v0
from shepherd_env.batch import ShepherdBatch

_BATCH_SIZE = 32
_STEPS_PER_UPDATE = 5


class _ShepherdGymEnv(shepherd_v0.ShepherdSingleAgentEnv):
    """The environment, with the constructor that RLlib calls."""

    def __init__(self, config: Any = None) -> None:
        super().__init__(ShepherdBatch, scenario="C")


def _create_training_workload(config: Any, steps_per_iteration: int) -> Workload:
    config.training(
        num_steps_sampled_before_learning_starts=_BATCH_SIZE, train_batch_size_per_learner=_BATCH_SIZE, epsilon=0.1
    )
    algorithm = config.reporting(min_sample_timesteps_per_iteration=steps_per_iteration).debugging(seed=0).build_algo()
    return lambda: float(algorithm.train()["env_runners"]["num_env_steps_sampled"])


def _create_array_config(compiled_update: bool) -> ArrayDQNConfig:
    config = ArrayDQNConfig()
    config.training(training_intensity=_BATCH_SIZE / _STEPS_PER_UPDATE, compiled_update=compiled_update)
    use_network(use_environment(config, "shepherd", scenario="C"), {"type": "mlp", "hidden": [10, 10]})
    return config


def _create_stock_config() -> DQNConfig:
    """Configure RLlib's own runner, buffer, module and learner. Only the environment is cavok's."""
    config = DQNConfig().environment(_ShepherdGymEnv).env_runners(rollout_fragment_length=_STEPS_PER_UPDATE)
    config.training(dueling=False, tau=0.005, target_network_update_freq=0)
    config.training(replay_buffer_config={"capacity": 100_000, "alpha": 0.5, "beta": 0.5})
    return config.rl_module(
        model_config={"fcnet_hiddens": [10, 10], "fcnet_activation": "relu", "head_fcnet_hiddens": []}
    )


def run_benchmark() -> Iterator[Row]:
    """Yield the training rate of `ArrayDQN` with the compiled update and with the torch update."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory, no_cluster(directory), limit_torch_threads(1):
        compiled_rate, torch_rate, stock_rate = measure_rates(
            _create_training_workload(_create_array_config(compiled_update=True), 40_000),
            _create_training_workload(_create_array_config(compiled_update=False), 2000),
            _create_training_workload(_create_stock_config(), 200),
            round_count=5,
        )
    yield Row("DQN, array path, compiled update", compiled_rate, "steps/s", "stock RLlib", stock_rate)
    yield Row("DQN, array path, torch update", torch_rate, "steps/s", "stock RLlib", stock_rate)
