"""Accessors for Ray's private API, which no other module uses.

Ray may change any of these names in any release. Each accessor has a contract test in `test_ray_internals.py`,
so read this module and run those tests when upgrading Ray.
"""

import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray._private import auto_init_hook, ray_constants, services
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.trainable import trainable

from rllib_configs.runtime.overrides import override_attribute

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.core.learner.learner import Learner
    from ray.rllib.core.rl_module.rl_module import RLModule
    from ray.rllib.env.env_runner import EnvRunner
    from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
    from ray.rllib.utils.checkpoints import Checkpointable
    from ray.rllib.utils.schedules.scheduler import Scheduler

CLUSTER_MODE_VARIABLE: str = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR
"""The environment variable that, set to "0", makes a new Ray process use the loopback address."""


# Starting Ray


def disable_auto_connect() -> None:
    """Stop Ray API calls from starting Ray implicitly, for the rest of this process."""
    auto_init_hook.enable_auto_connect = False


def suspend_auto_connect() -> AbstractContextManager[None]:
    """Return a context in which Ray API calls do not start Ray implicitly."""
    # Ray reads the matching environment variable once, at import.
    return override_attribute(auto_init_hook, "enable_auto_connect", False)


def disable_outward_address() -> AbstractContextManager[None]:
    """Return a context in which Ray uses the loopback address, instead of looking up a route to a public one."""
    # Ray reads the matching environment variable once, at import.
    return override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False)


def disable_api_server() -> AbstractContextManager[None]:
    """Return a context in which `ray.init` starts no dashboard process."""

    def return_no_server(*_args: Any, **_kwargs: Any) -> tuple[str, None]:
        return "", None

    return override_attribute(services, "start_api_server", return_no_server)


def override_storage_path(directory: Path) -> AbstractContextManager[None]:
    """Return a context in which new algorithms create their log directories in `directory`.

    Args:
        directory: An absolute path that replaces `~/ray_results`.
    """
    return override_attribute(trainable, "DEFAULT_STORAGE_PATH", str(directory))


def keep_default_directory_permissions() -> AbstractContextManager[None]:
    """Return a context in which Ray does not make an algorithm's log directory writable by all users."""
    return override_attribute(trainable, "try_to_create_directory", partial(os.makedirs, exist_ok=True))


def setup_process_group(**options: Any) -> None:
    """Join a `torch.distributed` process group as Ray Train does.

    Args:
        **options: Ray Train's arguments, such as `backend`, `world_rank`, `world_size` and `init_method`.
    """
    from ray.train.torch import config as torch_backend

    torch_backend._setup_torch_process_group(**options)


def override_process_group_setup(function: Callable[..., None]) -> AbstractContextManager[None]:
    """Return a context in which new remote learners call `function` to join their process group.

    Args:
        function: Takes the options of `setup_process_group`. It must have a `__name__`, which Ray reads.
    """
    from ray.train.torch import config as torch_backend

    return override_attribute(torch_backend, "_setup_torch_process_group", function)


def is_env_registered(name: str) -> bool:
    """Return whether `name` was given to `tune.register_env`."""
    return bool(_global_registry.contains(ENV_CREATOR, name))


# Configs


def has_custom_env_to_module_connector(config: "AlgorithmConfig") -> bool:
    """Return whether `config.env_runners(env_to_module_connector=...)` was set."""
    return bool(config._env_to_module_connector)


def has_custom_module_to_env_connector(config: "AlgorithmConfig") -> bool:
    """Return whether `config.env_runners(module_to_env_connector=...)` was set."""
    return bool(config._module_to_env_connector)


def get_explicit_learner_batch_size(config: "AlgorithmConfig") -> int | None:
    """Return the `train_batch_size_per_learner` that was set, or None if `config` derives it."""
    batch_size: int | None = config._train_batch_size_per_learner
    return batch_size


def get_explicit_module_spec(config: "AlgorithmConfig") -> Any:
    """Return the `rl_module_spec` that was set, or None if `config` uses the algorithm's default."""
    return config._rl_module_spec


def get_explicit_model_config(config: "AlgorithmConfig") -> Any:
    """Return the `model_config` that was set, without the entries that the algorithm adds."""
    return config._model_config


def get_auto_included_model_config(config: "AlgorithmConfig") -> dict[str, Any]:
    """Return the entries that the algorithm adds to `config.model_config`."""
    entries: dict[str, Any] = config._model_config_auto_includes
    return entries


def translate_config_key(config: "AlgorithmConfig", key: str) -> str:
    """Return the attribute of `config` that the dict key `key` sets, such as `lambda_` for `lambda`."""
    return str(config._translate_special_keys(key, warn_deprecated=False))


# Algorithms


def get_training_time_s(algorithm: "Algorithm") -> float:
    """Return the seconds that `algorithm` has trained, which results report as `time_total_s`."""
    return float(algorithm._time_total)


def set_training_time_s(algorithm: "Algorithm", training_time_s: float) -> None:
    """Make `algorithm` count its `time_total_s` from `training_time_s`."""
    algorithm._time_total = training_time_s


def set_log_directory(algorithm: "Algorithm", directory: Path) -> None:
    """Make `algorithm.logdir` return `directory`."""
    algorithm._logdir = str(directory)


def add_state_entry(
    algorithm: "Algorithm", key: str, get_entry: Callable[[], Any], set_entry: Callable[[Any], None]
) -> None:
    """Add an entry to an algorithm's state, and thereby to its checkpoints.

    RLlib has no hook for this, and stock algorithms cannot be subclassed here, so the instance's `get_state` and
    `set_state` are replaced.

    Args:
        algorithm: The algorithm to modify.
        key: The entry's key in the state.
        get_entry: Returns the entry. It is not called when only some components' state is requested.
        set_entry: Receives the entry, if a restored state has it.
    """
    get_original_state = algorithm.get_state
    set_original_state = algorithm.set_state

    def get_state(components: Any = None, **options: Any) -> dict[str, Any]:
        state = dict(get_original_state(components, **options))
        if components is None:
            state[key] = get_entry()
        return state

    def set_state(state: dict[str, Any]) -> None:
        set_original_state(state)
        if key in state:
            set_entry(state[key])

    algorithm.get_state = get_state
    algorithm.set_state = set_state


def is_component_requested(
    checkpointable: "Checkpointable",
    name: str,
    components: str | Collection[str] | None,
    not_components: str | Collection[str] | None,
) -> bool:
    """Return whether the arguments of a `get_state` call select a component.

    Args:
        checkpointable: The object whose `get_state` was called.
        name: The component's name.
        components: The components to include, or None for all.
        not_components: The components to exclude, or None.
    """
    return bool(checkpointable._check_component(name, components, not_components))


# Learners and modules


def increment_weights_seq_no(learner: "Learner") -> None:
    """Mark the weights of `learner` as changed. Runners ignore weights whose version they already have."""
    learner._weights_seq_no += 1


def run_forward_train(module: "RLModule", batch: dict[str, Any]) -> dict[str, Any]:
    """Return the outputs of the training pass of `module` for `batch`, also if the module is inference-only."""
    outputs: dict[str, Any] = module._forward_train(batch)
    return outputs


def set_scheduler_value(scheduler: "Scheduler", value: float) -> None:
    """Make `scheduler` return `value` until its next update. A constant scheduler keeps its own value."""
    if scheduler.use_schedule:
        scheduler._curr_value = scheduler._create_tensor_variable(value)


# Env runners and episodes


def get_runner_seed(env_runner: "EnvRunner") -> int | None:
    """Return the seed that RLlib derived for `env_runner` from `config.seed` and the worker index."""
    seed: int | None = env_runner._seed
    return seed


def set_runner_seed(env_runner: "EnvRunner", seed: int) -> None:
    """Make a stock `env_runner` pass `seed` to its reset function."""
    env_runner._seed = seed


def get_env_reset(env_runner: "EnvRunner") -> Callable[..., Any]:
    """Return the function, with the keywords `seed` and `options`, by which `env_runner` resets its environment."""
    function: Callable[..., Any] = env_runner._try_env_reset
    return function


def set_env_reset(env_runner: "EnvRunner", reset: Callable[..., Any]) -> None:
    """Make `env_runner` reset its environment by calling `reset`."""
    env_runner._try_env_reset = reset


def restore_env_reset(env_runner: "EnvRunner") -> None:
    """Undo `set_env_reset` on `env_runner`, if it was called."""
    vars(env_runner).pop("_try_env_reset", None)


def get_ongoing_episode(env_runner: "EnvRunner", env_index: int) -> Any:
    """Return the episode that a stock `env_runner` is sampling in the sub-environment `env_index`."""
    return env_runner._ongoing_episodes[env_index]


def get_agent_to_module_mapping(episode: "MultiAgentEpisode") -> dict[Any, str]:
    """Return the mutable cache of the results of the policy mapping function of `episode`."""
    module_ids: dict[Any, str] = episode._agent_to_module_mapping
    return module_ids


def freeze_observation_filters(env_runner: "EnvRunner") -> None:
    """Stop the `MeanStdFilter` connectors of a stock `env_runner` from updating their statistics."""
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    for connector in env_runner._env_to_module.connectors:
        if isinstance(connector, MeanStdFilter):
            connector._update_stats = False
