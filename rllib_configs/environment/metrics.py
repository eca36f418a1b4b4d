"""Logging of an environment's episode metrics in RLlib's results."""

import math
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger


def log_episode_metrics(metrics_logger: MetricsLogger, config: AlgorithmConfig, metrics: Mapping[str, float]) -> None:
    """Log one episode's metrics, such as `exited`, as moving averages next to RLlib's `episode_return_mean`.

    Args:
        metrics_logger: The env runner's logger.
        config: Provides the window size, `metrics_num_episodes_for_smoothing`.
        metrics: The values by name. `return`, which RLlib logs itself, and NaN values are skipped.
    """
    for name, value in metrics.items():
        if name != "return" and not math.isnan(value):
            metrics_logger.log_value(name, value, reduce="mean", window=config.metrics_num_episodes_for_smoothing)


def log_finished_episode(
    *, env_runner: EnvRunner, env: Any, env_index: int, metrics_logger: MetricsLogger, **_: Any
) -> None:
    """Log the metrics of a stock runner's episode. This is an `on_episode_end` callback.

    Args:
        env_runner: The runner that sampled the episode.
        env: Its vector of `MultiAgentView` environments.
        env_index: The sub-environment whose episode ended.
        metrics_logger: The runner's logger.
    """
    log_episode_metrics(metrics_logger, env_runner.config, env.envs[env_index].unwrapped.view.episode_metrics)
