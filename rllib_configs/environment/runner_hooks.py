"""Corrections to RLlib's stock env runners, installed by a callback in each runner's process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import force_list

from rllib_configs.environment.action_offset import ZeroBasedActionWrapper, has_action_offset
from rllib_configs.environment.agent_reuse import release_agent_id
from rllib_configs.runtime.ray_internals import (
    get_env_reset,
    get_ongoing_episode,
    restore_env_reset,
    set_env_reset,
    set_runner_seed,
)


def prepend_callback(config: AlgorithmConfig, event_name: str, callback: Callable[..., None]) -> AlgorithmConfig:
    """Register a callback function once, before the functions that `config` already has for the event.

    Args:
        config: The config to modify.
        event_name: A keyword of `AlgorithmConfig.callbacks`, such as `on_episode_end`.
        callback: The function to register.

    Returns:
        `config`.
    """
    registered_callbacks = force_list(getattr(config, f"callbacks_{event_name}"))
    other_callbacks = [function for function in registered_callbacks if function is not callback]
    return config.callbacks(**{event_name: [callback, *other_callbacks] if other_callbacks else callback})


def use_runner_hooks(config: AlgorithmConfig) -> AlgorithmConfig:
    """Give stock runners distinct reset seeds, support for `Discrete(start=)`, and reusable agent ids.

    Args:
        config: The config to modify. One with a custom `env_runner_cls` is left unchanged.

    Returns:
        `config`.
    """
    if config.env_runner_cls:
        return config
    return prepend_callback(config, "on_environment_created", install_runner_hooks)


def set_reset_seed(env_runner: EnvRunner, seed: int) -> None:
    """Make every later `env_runner.sample(num_episodes=...)` reset its environment with exactly `seed`.

    Args:
        env_runner: A stock env runner.
        seed: The seed of the first sub-environment.
    """
    restore_env_reset(env_runner)
    set_runner_seed(env_runner, seed)


def install_runner_hooks(*, env_runner: EnvRunner, **_: Any) -> None:
    """Apply the corrections of `use_runner_hooks`. This is an `on_environment_created` callback.

    Args:
        env_runner: The stock env runner that has created its environment.
    """
    # RLlib calls this again whenever it recreates a failed environment.
    if not isinstance(get_env_reset(env_runner), _DistinctSeedReset):
        set_env_reset(env_runner, _DistinctSeedReset(env_runner))
    env = env_runner.env
    if env_runner.config.is_multi_agent:
        for env_index, sub_env in enumerate(env.envs):
            if hasattr(sub_env.unwrapped, "on_agent_id_reused"):
                sub_env.unwrapped.on_agent_id_reused = partial(_release_ongoing_agent_id, env_runner, env_index)
    elif isinstance(env, VectorEnv) and has_action_offset(env.single_action_space):
        env_runner.env = ZeroBasedActionWrapper(env)


def _release_ongoing_agent_id(env_runner: EnvRunner, env_index: int, agent: Any) -> None:
    release_agent_id(get_ongoing_episode(env_runner, env_index), agent)


class _DistinctSeedReset:
    """Replaces the method with which a runner resets its environment, so that no seed is used twice.

    RLlib passes the runner's one seed at every `sample(num_episodes=...)`, at every batch of `complete_episodes`
    and after a restore. Its seeds also overlap: sub-environment 1 of runner 1 gets that of sub-environment 0 of
    runner 2. Only the first reset of a new run's local runner keeps RLlib's seed.
    """

    def __init__(self, env_runner: EnvRunner) -> None:
        self._env_runner = env_runner
        self._reset = get_env_reset(env_runner)
        self._reset_count = 0

    def __call__(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            runner = self._env_runner
            spawn_key = (runner.worker_index or 0, int(runner.num_env_steps_sampled_lifetime), self._reset_count)
            self._reset_count += 1
            if any(spawn_key):
                # 31 bits: many environments pass the seed, plus a sub-environment index, to a 32-bit generator.
                seed = int(np.random.SeedSequence(seed, spawn_key=spawn_key).generate_state(1)[0]) >> 1
        return self._reset(seed=seed, options=options)
