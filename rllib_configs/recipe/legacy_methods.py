"""The builder methods and keyword arguments of Ray 2.9's `AlgorithmConfig`, for the duration of a Python recipe."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig

from rllib_configs.recipe.legacy_keys import CONFIG_KEY_RENAMES, has_legacy_buffer_keys
from rllib_configs.recipe.legacy_settings import TRANSLATED_KEYS

_CONFIG_CLASSES = (AlgorithmConfig, PPOConfig, DQNConfig, SACConfig, IMPALAConfig, APPOConfig)
_BUILDER_METHODS = (
    *("checkpointing", "debugging", "env_runners", "environment", "evaluation", "experimental", "fault_tolerance"),
    *("multi_agent", "reporting", "resources", "rl_module", "training"),
)
_REMOVED_METHODS = ("rollouts", "exploration")
_DEFERRED_KEYS = TRANSLATED_KEYS | {"model", "observation_filter", "lr_schedule", "entropy_coeff_schedule"}
"""The arguments that are translated as the keys of a YAML file are."""
_DEFERRED_ATTRIBUTE = "_deferred_legacy_settings"

type _Method = Callable[..., AlgorithmConfig]


@contextmanager
def accept_legacy_calls() -> Iterator[None]:
    """Make RLlib's config classes accept old calls. Renamed arguments apply at once, and others are deferred."""
    with ExitStack() as stack:
        for config_class in _CONFIG_CLASSES:
            for name in vars(config_class).keys() & _BUILDER_METHODS:
                stack.enter_context(patch.object(config_class, name, _wrap_method(getattr(config_class, name))))
        for name in _REMOVED_METHODS:
            stack.enter_context(patch.object(AlgorithmConfig, name, AlgorithmConfig.env_runners))
        stack.enter_context(patch.object(AlgorithmConfig, "framework", _wrap_framework(AlgorithmConfig.framework)))
        yield


def pop_deferred_settings(config: AlgorithmConfig) -> dict[str, Any]:
    """Remove the arguments that `accept_legacy_calls` deferred from a config.

    Args:
        config: A config that is not frozen.

    Returns:
        The arguments, as the keys of a recipe's `config`.
    """
    return dict(vars(config).pop(_DEFERRED_ATTRIBUTE, {}))


def _defer_setting(config: AlgorithmConfig, key: str, value: Any) -> None:
    settings = vars(config).setdefault(_DEFERRED_ATTRIBUTE, {})
    # As in RLlib, a second dict updates the first.
    is_update = isinstance(settings.get(key), dict) and isinstance(value, dict)
    settings[key] = settings[key] | value if is_update else json.loads(json.dumps(value))


def _is_serializable(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError, ValueError:
        return False
    return True


def _wrap_method(method: _Method) -> _Method:
    parameters = inspect.signature(method).parameters
    is_base_method = method.__qualname__.startswith(f"{AlgorithmConfig.__name__}.")

    @wraps(method)
    def call_method(config: AlgorithmConfig, *arguments: Any, **options: Any) -> AlgorithmConfig:
        for key, value in list(options.items()):
            is_deferred = key in _DEFERRED_KEYS or (key == "replay_buffer_config" and has_legacy_buffer_keys(value))
            new_key = CONFIG_KEY_RENAMES.get(key, key)
            if is_deferred and _is_serializable(value):
                _defer_setting(config, key, options.pop(key))
            elif new_key != key and key != "model" and new_key in vars(config):
                setattr(config, new_key, options.pop(key))
            elif is_base_method and key not in parameters and _is_serializable(value):
                # The argument has moved to another method, or is reported with the recipe's other unknown keys.
                _defer_setting(config, key, options.pop(key))
        return method(config, *arguments, **options)

    return call_method


def _wrap_framework(method: _Method) -> _Method:
    @wraps(method)
    def set_framework(config: AlgorithmConfig, framework: str = "torch", **options: Any) -> AlgorithmConfig:
        if framework != "torch":
            _defer_setting(config, "framework", framework)
        return method(config, "torch", **options)

    return set_framework
