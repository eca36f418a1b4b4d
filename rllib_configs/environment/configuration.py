"""Selection of an algorithm's environment and policy mapping, and recovery of the `Task` from a config."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import gymnasium
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.env.base import Task
from cavok.env.registry import get_env_factory, make_external_env, register_env_factory
from cavok.errors import UnknownNameError, UnsupportedEnvError
from rllib_configs.environment.metrics import log_finished_episode
from rllib_configs.environment.multi_agent_env import MultiAgentView
from rllib_configs.environment.replay_setup import use_multi_agent_replay
from rllib_configs.environment.runner_hooks import prepend_callback, use_runner_hooks
from rllib_configs.runtime.ray_internals import is_env_registered

SHARED_POLICY = "shared"
"""The module id of the policy that all agents share."""


def map_to_shared_policy(*_: Any, **__: Any) -> str:
    """Return `SHARED_POLICY`. This is the `policy_mapping_fn` for agents with identical spaces."""
    return SHARED_POLICY


def map_to_agent_policy(agent: Any, *_: Any, **__: Any) -> str:
    """Give each agent a separate policy. This is the `policy_mapping_fn` for agents with different spaces.

    Args:
        agent: The agent's id.

    Returns:
        The module id, which is the agent's id as a string.
    """
    return str(agent)


def use_environment(config: AlgorithmConfig, env: str, **settings: Any) -> AlgorithmConfig:
    """Set the environment of any `AlgorithmConfig`, and make it train in this process.

    Agents with identical spaces share one policy, unless `config` already has a custom `policy_mapping_fn`.
    Later calls such as `.env_runners(num_env_runners=4)` or `.multi_agent(...)` still apply.

    Args:
        config: The config to modify.
        env: The name of a cavok environment, a Gymnasium or PettingZoo id, `module:function`, a name registered
            with `tune.register_env`, or the dotted path of a class.
        **settings: The environment's settings or constructor arguments.

    Returns:
        `config`.

    Raises:
        CavokError: If the environment is unknown or rejects `settings`.
    """
    task = Task.of(env, **settings)
    config.env_runners(num_env_runners=0).learners(num_learners=0)
    if not task.is_external or config.env_runner_cls:
        if task.is_external:
            # This raises for an unknown name, with suggestions.
            get_env_factory(env)
        task.env_class.settings_class.parse(settings)
        config.environment(MultiAgentView.of(env), env_config=settings)
        _set_default_policies(config, {SHARED_POLICY}, map_to_shared_policy)
        prepend_callback(config, "on_episode_end", log_finished_episode)
    elif is_env_registered(env) or is_dotted_path(env):
        config.environment(env, env_config=settings)
    else:
        _use_external_env(config, task)
    return use_multi_agent_replay(use_runner_hooks(config))


def use_shared_policy(config: AlgorithmConfig) -> AlgorithmConfig:
    """Map every agent to the one policy `SHARED_POLICY`.

    Args:
        config: The config to modify. Its policies are replaced.

    Returns:
        `config`.
    """
    return config.multi_agent(policies={SHARED_POLICY}, policy_mapping_fn=map_to_shared_policy)


def is_dotted_path(env: str) -> bool:
    """Check whether an environment's name has the form `package.module.Class`, which RLlib imports itself.

    Args:
        env: The name.

    Returns:
        Whether it has a dot and is neither `module:function` nor a namespaced id.
    """
    return "." in env and ":" not in env and "/" not in env


def get_env_name(config: AlgorithmConfig) -> str:
    """Return the name of a config's environment.

    Args:
        config: Any config.

    Returns:
        The name that `use_environment` received, RLlib's id, or the dotted path of the class.
    """
    env = config.env
    if getattr(env, "env_name", None):
        return str(env.env_name)
    return f"{env.__module__}.{env.__name__}" if isinstance(env, type) else str(env)


def find_task(config: AlgorithmConfig) -> Task | None:
    """Return the task that a config trains on, if cavok can run it.

    Args:
        config: Any config.

    Returns:
        The task with all its settings filled in. None if only RLlib can create the environment, or if it is an
        external one whose spaces `ExternalBatch` does not support.

    Raises:
        CavokError: If the environment rejects `env_config`.
    """
    name = getattr(config.env, "env_name", config.env)
    if not isinstance(name, str) or is_env_registered(name):
        return None
    settings = {key: value for key, value in config.env_config.items() if key != "render_mode"}
    task = Task.of(name).with_settings(**settings)
    try:
        return task.get_spec().task
    except UnsupportedEnvError, UnknownNameError:
        if task.is_external:
            return None
        raise


def require_task(config: AlgorithmConfig) -> Task:
    """Return the task that a config trains on.

    Args:
        config: Any config.

    Returns:
        The result of `find_task`.

    Raises:
        UnsupportedEnvError: If cavok cannot run the environment.
    """
    task = find_task(config)
    if task is None:
        raise UnsupportedEnvError(
            "This needs a cavok environment, or one with vector observations and Discrete, MultiDiscrete or Box "
            f"actions, not {get_env_name(config)}. Set one with use_environment(config, name)."
        )
    return task


def get_evaluation_config(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return the config in whose environment saved policies are evaluated.

    Args:
        config: Any config.

    Returns:
        `config` with its `evaluation_config` applied.
    """
    return config.get_evaluation_config_object() or config


def _set_default_policies(config: AlgorithmConfig, policies: set[str], policy_mapping_fn: Callable[..., str]) -> None:
    """Set the policies, unless the user has configured them. The array path has one fixed id for a single policy."""
    default_functions = (AlgorithmConfig.DEFAULT_AGENT_TO_MODULE_MAPPING_FN, map_to_shared_policy, map_to_agent_policy)
    if len(config.policies) > 1 and config.policy_mapping_fn is not map_to_agent_policy:
        return
    if config.is_multi_agent and config.policy_mapping_fn not in default_functions and not config.env_runner_cls:
        return
    config.multi_agent(policies=policies, policy_mapping_fn=policy_mapping_fn)


def _use_external_env(config: AlgorithmConfig, task: Task) -> None:
    probe_env = make_external_env(task.env, **task.settings)
    if isinstance(probe_env, gymnasium.Env):
        id_or_class = task.env if task.env in gymnasium.registry else _create_gym_env_class(task.env)
        config.environment(id_or_class, env_config=task.settings)
    else:
        config.environment(MultiAgentView.of(task.env), env_config=task.settings)
        agents = probe_env.possible_agents
        agent_spaces = [(probe_env.observation_space(agent), probe_env.action_space(agent)) for agent in agents]
        if all(spaces == agent_spaces[0] for spaces in agent_spaces):
            _set_default_policies(config, {SHARED_POLICY}, map_to_shared_policy)
        else:
            _set_default_policies(config, set(map(str, agents)), map_to_agent_policy)
    probe_env.close()


@cache
def _create_gym_env_class(name: str) -> type:
    """Wrap an environment factory in a class, because RLlib accepts an id or a class but not a function."""

    class FactoryEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
        env_name = name

        def __init__(self, config: Mapping[str, Any]) -> None:
            super().__init__(make_external_env(register_env_factory(name), **config))

    return FactoryEnv
