"""Validation of a recipe's `config` section, and its application to an `AlgorithmConfig`."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from cavok.networks import NetworkPolicy
from cavok.policy.conversion import as_policy
from cavok.policy.loading import load_policy
from cavok.utils import plugins
from cavok.utils.validation import validate_int
from rllib_configs.algorithms.setting_checks import check_settings, create_ignored_settings_error
from rllib_configs.algorithms.supported_settings import ALTERNATIVES
from rllib_configs.environment.configuration import is_dotted_path
from rllib_configs.environment.replay_setup import use_multi_agent_replay
from rllib_configs.environment.runner_hooks import use_runner_hooks
from rllib_configs.episode_replay import check_buffer_config
from rllib_configs.modules.configuration import use_network
from rllib_configs.recipe.legacy_keys import CONFIG_KEY_RENAMES, LEARNER_BATCH_SIZE, validate_mapping
from rllib_configs.runtime.ray_internals import (
    get_explicit_learner_batch_size,
    get_explicit_model_config,
    is_env_registered,
)

_RESERVED_KEYS = {"env", "policies", "policy_mapping_fn", "env_runner_cls", "algo_class"}
"""Attributes that cavok sets, and a recipe's `config` may not."""
_DEPRECATED_VALUE = -1
"""The value of an attribute that RLlib has deprecated."""
_WORKER_COUNT_KEYS = ("num_env_runners", "num_learners", "evaluation_num_env_runners")
_POSITIVE_KEY_PREFIXES = ("num_envs_per", "train_batch_size", "minibatch_size", "num_epochs")
_OBSERVATION_FILTERS = ("NoFilter", "MeanStdFilter")
_LIST_VALUED_KEYS = ("lr", "actor_lr", "critic_lr", "alpha_lr", "entropy_coeff", "greedy_share", "epsilon", "n_step")
"""Numeric settings that also take a schedule or a range."""
_NETWORK_KEYS = ("network", "start_from")
"""The keys of `model_config` that select a cavok network."""
_CUSTOM_MODEL_PROBLEM = (
    "custom_model names a TensorFlow or torch model of the old API stack, which RLlib no longer runs. "
    "Port it to a torch RLModule, and give a Python file."
)


def create_default_config(algorithm: str) -> AlgorithmConfig:
    """Create an algorithm's default config, without importing any other algorithm.

    Args:
        algorithm: A name in the entry-point group `cavok.algorithms`, or one of RLlib's.

    Returns:
        A new config.

    Raises:
        UnknownNameError: If `algorithm` is neither.
    """
    entry_points = plugins.get_entry_points("algorithms")
    names = [*entry_points, *ALGORITHMS]
    if algorithm not in names:
        raise UnknownNameError("algorithm", algorithm, names)
    if algorithm in entry_points:
        algorithm_class = entry_points[algorithm].load()
    else:
        algorithm_class, _ = ALGORITHMS[algorithm]()
    return algorithm_class.get_default_config()


def apply_recipe_config(config: AlgorithmConfig, recipe_config: Mapping[str, Any], task: Task) -> AlgorithmConfig:
    """Set the values of a recipe's `config` section on an `AlgorithmConfig`, and validate the result.

    Args:
        config: The config to modify, with its environment already set.
        recipe_config: The values, without legacy keys or grids.
        task: The training task, which determines the input and output sizes of a cavok network.

    Returns:
        `config`.

    Raises:
        CavokError: If a key is unknown, a value is invalid, or a setting would have no effect. The message has a
            line for each problem.
    """
    problems: list[str] = []
    values = _select_valid_values(config, recipe_config, "config", problems)
    if "evaluation_config" in values:
        with _record_problem(problems):
            overrides = validate_mapping("evaluation_config", values.pop("evaluation_config"))
            values["evaluation_config"] = _select_valid_values(config, overrides, "evaluation_config", problems) or None
    with _record_problem(problems):
        _check_env_class(config.env)
    if LEARNER_BATCH_SIZE in values and get_explicit_learner_batch_size(config) is None:
        # The recipe overrides a Python file's `train_batch_size`, which is then not an ignored setting.
        config.train_batch_size = type(config)().train_batch_size
    if "model_config" in values:
        with _record_problem(problems):
            _set_model_config(config, values.pop("model_config"), task)
    with _record_problem(problems):
        _set_observation_filter(config, values.pop("observation_filter", "NoFilter"))
    with _record_problem(problems):
        _set_callbacks(config, values.pop("callbacks", None))
    if getattr(config, "replay_buffer_config", None):
        values.setdefault("store_buffer_in_checkpoints", True)
    try:
        use_multi_agent_replay(config.update_from_dict(values))
        _set_default_sequence_length(config)
        for check_config in (check_buffer_config, check_settings, _check_step_counting):
            with _record_problem(problems):
                check_config(config)
        if not problems:
            use_runner_hooks(config).validate()
    except (ValueError, TypeError, AssertionError, AttributeError, LookupError, ArithmeticError) as error:
        # RLlib does not check types, so an invalid value can raise any of these.
        message, _, _ = str(error).partition("\nTo suppress all validation errors")
        raise CavokError("\n".join([*problems, message.strip()])) from error
    if problems:
        raise CavokError("\n".join(problems))
    return config


@contextmanager
def _record_problem(problems: list[str]) -> Iterator[None]:
    """Append the message of a CavokError to `problems`, so that validation continues."""
    try:
        yield
    except CavokError as error:
        problems.append(str(error))


def _check_env_class(env: object) -> None:
    """Import an environment that is named by a dotted path. RLlib would do so only inside its runners."""
    if isinstance(env, str) and is_dotted_path(env) and env not in gymnasium.registry and not is_env_registered(env):
        plugins.import_object(env)


def _set_default_sequence_length(config: AlgorithmConfig) -> None:
    """Set `max_seq_len` for an LSTM. RLlib's connectors require it, and a `model_config` dict has no default."""
    if config.model_config.get("use_lstm") and "max_seq_len" not in config.model_config:
        model_config = get_explicit_model_config(config) | {"max_seq_len": DefaultModelConfig.max_seq_len}
        config.rl_module(model_config=model_config)


def _check_step_counting(config: AlgorithmConfig) -> None:
    if config.count_steps_by == "agent_steps" and config.min_train_timesteps_per_iteration:
        raise CavokError(
            "min_train_timesteps_per_iteration cannot be combined with count_steps_by: agent_steps. "
            "RLlib does not count trained agent steps, so an iteration would never end."
        )


def _get_recipe_defaults(config: AlgorithmConfig) -> dict[str, Any]:
    """Return the keys that a recipe may set, each with a value of the expected type."""
    defaults = {}
    for key, value in vars(config).items():
        is_deprecated = type(value) is int and value == _DEPRECATED_VALUE
        if not key.startswith("_") and key not in _RESERVED_KEYS and not is_deprecated:
            defaults[CONFIG_KEY_RENAMES.get(key, key)] = value
    return defaults | {LEARNER_BATCH_SIZE: 1, "callbacks": None}


def _select_valid_values(
    config: AlgorithmConfig, values: Mapping[str, Any], section: str, problems: list[str]
) -> dict[str, Any]:
    """Return the entries of `values` with a known key and a valid type, and append to `problems` for the others."""
    defaults = _get_recipe_defaults(config)
    valid_values = {}
    for key, value in values.items():
        with _record_problem(problems):
            if key not in defaults and key in ALTERNATIVES:
                raise create_ignored_settings_error(config, [key])
            if key not in defaults:
                raise UnknownNameError(f"key of {section}:", key, defaults)
            if key == "framework" and value != "torch":
                raise CavokError(f"framework: {value} is not supported: RLlib now runs on torch only.")
            _check_value_type(key, value, defaults[key])
            if key.startswith(_POSITIVE_KEY_PREFIXES) and value is not None:
                validate_int(key, value, 1)
            if key in _WORKER_COUNT_KEYS:
                validate_int(key, value, 0)
            valid_values[key] = value
    return valid_values


def _check_value_type(key: str, value: Any, default: Any) -> None:
    """Reject a string or a container for a numeric or boolean setting, and anything but a mapping for a mapping."""
    if isinstance(default, dict):
        validate_mapping(key, value)
    if isinstance(default, int | float):
        is_valid_list = isinstance(value, list | tuple) and key in _LIST_VALUED_KEYS
        if isinstance(value, str | bytes | dict | list | tuple | set) and value != "auto" and not is_valid_list:
            expected = "true or false" if isinstance(default, bool) else "a number"
            raise CavokError(f"{key} must be {expected}, not {value!r:.60}.")


def _set_observation_filter(config: AlgorithmConfig, name: Any) -> None:
    """Apply `observation_filter` as a connector. RLlib's new API stack accepts the key but ignores it."""
    if name not in _OBSERVATION_FILTERS:
        raise UnknownNameError("observation_filter", name, _OBSERVATION_FILTERS)
    if name == "MeanStdFilter":
        is_multi_agent = config.is_multi_agent
        # The old API stack's filter did not clip, and the connector clips at 10 by default.
        config.env_runners(
            env_to_module_connector=lambda env, spaces, device: MeanStdFilter(
                multi_agent=is_multi_agent, clip_by_value=math.inf
            )
        )


def _set_model_config(config: AlgorithmConfig, model_config: Any, task: Task) -> None:
    options = validate_mapping("model_config", model_config)
    if options.keys().isdisjoint(_NETWORK_KEYS):
        rllib_keys = [field.name for field in dataclasses.fields(DefaultModelConfig)]
        problems = [
            _CUSTOM_MODEL_PROBLEM
            if key == "custom_model"
            else str(UnknownNameError("key of model_config:", key, [*_NETWORK_KEYS, *rllib_keys]))
            for key in options
            if key not in rllib_keys and not (key == "custom_model_config" and "custom_model" in options)
        ]
        if problems:
            raise CavokError("\n".join(problems))
        config.rl_module(model_config=options)
        return
    key = "start_from" if "start_from" in options else "network"
    value = options.pop(key)
    if options:
        raise CavokError(f"model_config has a {key}, so {', '.join(options)} would have no effect.")
    if key == "start_from":
        use_network(config, as_policy(load_policy(str(value)), task.batch()))
        return
    env_spec = task.get_spec()
    network_spec = {"type": value} if isinstance(value, str) else validate_mapping("network", value)
    # Building the network once validates its options and fills in their defaults.
    policy = NetworkPolicy.create_untrained(network_spec, env_spec.action_sizes, len(env_spec.features))
    use_network(config, policy.network)


def _set_callbacks(config: AlgorithmConfig, entries: Any) -> None:
    if entries is None:
        return
    if not isinstance(entries, list):
        entries = [entries]
    if entries:
        config.callbacks([_load_callback_class(entry) for entry in entries])


def _load_callback_class(entry: Any) -> type:
    """Resolve a registered name or an import path, given alone or as `{name: {option: value}}`."""
    name = entry
    options = None
    if isinstance(entry, dict) and len(entry) == 1:
        [(name, options)] = entry.items()
    callback_class: Any
    if isinstance(name, str) and ("." in name or ":" in name):
        callback_class = plugins.import_object(name)
    else:
        callback_class = plugins.load_entry_point("callbacks", name, "callback")
    if options:
        if not hasattr(callback_class, "with_options"):
            raise CavokError(f"The callback {name} takes no options.")
        callback_class = callback_class.with_options(**validate_mapping(f"The options of {name}", options))
    return callback_class
