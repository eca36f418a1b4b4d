"""Replacement of RLlib's replay buffers with ones that support agents entering at any time."""

from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig

from rllib_configs.environment.runner_hooks import prepend_callback
from rllib_configs.episode_replay import create_buffer, include_buffer_in_checkpoints, resolve_buffer_type


def use_multi_agent_replay(config: AlgorithmConfig) -> AlgorithmConfig:
    """Replace RLlib's episode replay buffers with those of `rllib_configs.episode_replay`.

    They are saved in checkpoints if `store_buffer_in_checkpoints` is set.

    Args:
        config: The config to modify. Only that of DQN or SAC is changed.

    Returns:
        `config`.
    """
    if not isinstance(config, DQNConfig | SACConfig) or not config.replay_buffer_config:
        return config
    if isinstance(config, DQNConfig):
        config.replay_buffer_config["type"] = resolve_buffer_type(config.replay_buffer_config.get("type"))
    # SAC accepts only RLlib's type names, and the type of any config may still change, so a callback finishes the job.
    return prepend_callback(config, "on_algorithm_init", prepare_replay_buffer)


def prepare_replay_buffer(*, algorithm: Algorithm, **_: Any) -> None:
    """Replace the buffer if it is still one of RLlib's. This is an `on_algorithm_init` callback.

    Args:
        algorithm: The algorithm that has just been built.
    """
    buffer_type = algorithm.config.replay_buffer_config["type"]
    if resolve_buffer_type(buffer_type) != buffer_type:
        algorithm.local_replay_buffer = create_buffer(algorithm.config)
    if algorithm.config.get("store_buffer_in_checkpoints"):
        include_buffer_in_checkpoints(algorithm)
