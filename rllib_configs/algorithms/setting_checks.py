"""Rejection of the settings that an algorithm would ignore, by the allow-lists of `supported_settings`."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.utils import force_list

from cavok.env.spaces import require_discrete_actions
from cavok.errors import CavokError
from rllib_configs.algorithms import supported_settings
from rllib_configs.algorithms.supported_settings import ALLOW_LISTS, ALTERNATIVES, EPISODE_EVENTS, AllowList
from rllib_configs.environment.configuration import find_task
from rllib_configs.runtime.ray_internals import (
    get_auto_included_model_config,
    get_explicit_learner_batch_size,
    get_explicit_module_spec,
    translate_config_key,
)

ALLOWS_IGNORED_SETTINGS = "_allows_ignored_settings"
"""The config attribute that disables `check_settings`, so that a stored run resumes. Checkpoints retain it."""
_UNSET_VALUE = -1
_SIGNED_SETTINGS = ("v_min", "v_max", "target_entropy")
"""Settings for which `_UNSET_VALUE` is a sensible value. RLlib replaces it with the default when it builds."""


def check_settings(config: AlgorithmConfig) -> None:
    """Check that everything set on `config` takes effect.

    Args:
        config: The config of any algorithm, on either path.

    Raises:
        CavokError: If a setting would be ignored. The message names every such setting.
        UnsupportedEnvError: If the algorithm needs discrete actions, and the environment's are continuous.
    """
    if getattr(config, ALLOWS_IGNORED_SETTINGS, False):
        return
    names = find_ignored_settings(config)
    if names:
        raise create_ignored_settings_error(config, names)
    class_name = _get_library_class(type(config)).__name__
    if class_name in ALLOW_LISTS and ALLOW_LISTS[class_name].needs_discrete_actions and (task := find_task(config)):
        require_discrete_actions(task.get_spec(), class_name.removesuffix("Config"))


def create_ignored_settings_error(config: AlgorithmConfig, names: Collection[str]) -> CavokError:
    """Create the error that rejects ignored settings.

    Args:
        config: The config that has them.
        names: The settings, as `find_ignored_settings` spells them.

    Returns:
        An error with one sentence per setting, which names the alternative if there is one.
    """
    class_name = _get_library_class(type(config)).__name__
    stock_class_name = class_name.removeprefix("Array")
    sentences = []
    for name in names:
        if stock_class_name != class_name and _requires_stock_path(name, ALLOW_LISTS[stock_class_name]):
            algorithm = stock_class_name.removesuffix("Config")
            sentences.append(f"The array path does not support {name.lstrip('_')}: use {algorithm} for that.")
        else:
            alternative = f": {ALTERNATIVES[name]}" if name in ALTERNATIVES else ""
            if name in _SIGNED_SETTINGS and getattr(config, name) == _UNSET_VALUE:
                alternative = ": RLlib reads exactly -1 as unset, so write -1.000001"
            algorithm = class_name.removesuffix("Config")
            sentences.append(f"{name.strip('_')} would have no effect in {algorithm}{alternative}.")
    return CavokError(" ".join(sentences))


def find_ignored_settings(config: AlgorithmConfig) -> list[str]:
    """List the settings of `config` that differ from their defaults and would have no effect.

    Attributes that a user's config class adds are not checked.

    Args:
        config: The config of any algorithm, on either path.

    Returns:
        Attribute names, with dotted paths for nested settings and for overridden methods.
    """
    library_class = _get_library_class(type(config))
    defaults = _get_defaults(library_class)
    allow_list = ALLOW_LISTS.get(library_class.__name__)
    if allow_list is None:
        settings = supported_settings.UNLISTED_ALGORITHM_SETTINGS | _get_subclass_settings(library_class)
        allow_list = AllowList(settings, frozenset(defaults), model_prefixes=None)
    accepted = _get_accepted_settings(config, allow_list)
    names = [
        name for name, value in defaults.items() if name not in accepted and _is_changed(vars(config)[name], value)
    ]
    names += [name for name in _SIGNED_SETTINGS if name in accepted and getattr(config, name) == _UNSET_VALUE]
    if allow_list.is_array_path:
        names += _find_uncalled_callbacks(config)
        names += _find_uncalled_learner_methods(config, allow_list)
    names += _find_ignored_overrides(config, allow_list)
    names += _find_ignored_model_settings(config, allow_list)
    buffer_config = getattr(config, "replay_buffer_config", None) or {}
    if str(buffer_config.get("type")).split(".")[-1] == "EpisodeReplayBuffer" and buffer_config.get("alpha"):
        names.append("replay_buffer_config.alpha")
    return names


def _get_accepted_settings(config: AlgorithmConfig, allow_list: AllowList) -> set[str]:
    """Return the allow-list, adjusted for the settings whose effect depends on other settings."""
    accepted = set(allow_list.settings)
    if allow_list.is_array_path:
        # `_find_uncalled_callbacks` checks these, because cavok sets some of them for both paths.
        accepted |= {f"callbacks_{event}" for event in EPISODE_EVENTS}
        if isinstance(config.policies_to_train, Collection) and set(config.policies_to_train) == set(config.policies):
            accepted.add("policies_to_train")
    else:
        if config.output:
            accepted |= supported_settings.RECORDING
        if config.offline_evaluation_interval:
            accepted |= supported_settings.OFFLINE
        if not str(getattr(config, "replay_buffer_config", {}).get("type")).startswith("rllib_configs."):
            accepted.add("burn_in_len")
    if _has_custom_learning(config):
        accepted.add("learner_config_dict")
        if not allow_list.is_array_path:
            accepted |= _get_subclass_settings(_get_library_class(type(config)))
    has_learner_batch_size = get_explicit_learner_batch_size(config) is not None
    if has_learner_batch_size and config.train_batch_size != config.total_train_batch_size:
        accepted.remove("train_batch_size")
    return accepted


def _find_ignored_overrides(config: AlgorithmConfig, allow_list: AllowList) -> Iterator[str]:
    """Yield the ignored entries of `evaluation_config` and `algorithm_config_overrides_per_module`."""
    if isinstance(config.evaluation_config, Mapping):
        # RLlib derives the evaluation runners' count from `evaluation_num_env_runners`.
        accepted = allow_list.runner_settings - {"num_env_runners"}
        yield from _find_unlisted_entries(config, config.evaluation_config, accepted, "evaluation_config")
    has_other_modules = isinstance(get_explicit_module_spec(config), MultiRLModuleSpec)
    for module_id, overrides in config.algorithm_config_overrides_per_module.items():
        path = f"algorithm_config_overrides_per_module.{module_id}"
        if module_id not in config.policies and not has_other_modules:
            yield path
        elif not _has_custom_learning(config):
            yield from _find_unlisted_entries(config, overrides, allow_list.per_module_settings, path)


def _find_unlisted_entries(
    config: AlgorithmConfig, overrides: Mapping[str, Any], accepted: Collection[str], path: str
) -> Iterator[str]:
    library_defaults = _get_defaults(_get_library_class(type(config)))
    for key, value in overrides.items():
        name = translate_config_key(config, key)
        is_user_attribute = name in vars(config) and name not in library_defaults
        if name not in accepted and not is_user_attribute and _is_changed(value, getattr(config, name, None)):
            yield f"{path}.{key}"


def _find_ignored_model_settings(config: AlgorithmConfig, allow_list: AllowList) -> Iterator[str]:
    """Yield the keys of `model_config` that RLlib's default module does not read."""
    is_default_module = get_explicit_module_spec(config) is None and _is_library_code(config.get_default_rl_module_spec)
    if not is_default_module or allow_list.model_prefixes is None:
        return
    defaults = dataclasses.asdict(DefaultModelConfig())
    auto_included = get_auto_included_model_config(config)
    for key, value in config.model_config.items():
        is_read = key in defaults and key.startswith(allow_list.model_prefixes)
        if not is_read and key not in auto_included and _is_changed(value, defaults.get(key)):
            yield f"model_config.{key}"


def _find_uncalled_callbacks(config: AlgorithmConfig) -> Iterator[str]:
    """Yield the user's episode callbacks. The array path has no episode objects to pass to them."""
    for event in EPISODE_EVENTS:
        if not all(map(_is_library_code, force_list(getattr(config, f"callbacks_{event}")))):
            yield f"callbacks_{event}"
        for callback_class in filter(inspect.isclass, force_list(config.callbacks_class)):
            method = getattr(callback_class, event, None)
            if method is not None and not _is_library_code(method):
                yield f"{callback_class.__name__}.{event}"


def _find_uncalled_learner_methods(config: AlgorithmConfig, allow_list: AllowList) -> Iterator[str]:
    """Yield the methods of RLlib's `Learner` that a user's subclass overrides and the array path never calls."""
    learner_class = config.learner_class
    if not hasattr(learner_class, "learn"):
        yield "_learner_class"
        return
    if not _is_library_code(learner_class.learn):
        return
    rllib_class = next(base for base in learner_class.__mro__ if base.__module__.startswith("ray."))
    for name, method in inspect.getmembers(learner_class, inspect.isfunction):
        if hasattr(rllib_class, name) and name not in allow_list.learner_hooks and not _is_library_code(method):
            yield f"{learner_class.__name__}.{name}"


def _requires_stock_path(name: str, stock_allow_list: AllowList) -> bool:
    """Return whether the stock algorithm applies `name`, as `find_ignored_settings` spells it."""
    parent, _, key = name.rpartition(".")
    if parent.startswith("algorithm_config_overrides_per_module"):
        return key in stock_allow_list.per_module_settings
    if parent == "evaluation_config":
        return key in stock_allow_list.runner_settings - {"num_env_runners"}
    if parent:
        return parent not in ("model_config", "replay_buffer_config")
    return name in stock_allow_list.settings - {"train_batch_size"}


def _has_custom_learning(config: AlgorithmConfig) -> bool:
    """Return whether a user's Algorithm or Learner class, which may read any setting, does the learning."""
    return not (_is_library_code(config.algo_class) and _is_library_code(config.learner_class))


def _is_library_code(definition: object) -> bool:
    return str(getattr(definition, "__module__", "")).startswith(("ray.", "rllib_configs."))


def _get_library_class(config_class: type) -> type:
    return next(filter(_is_library_code, config_class.__mro__))


@cache
def _get_defaults(config_class: type) -> dict[str, Any]:
    return dict(vars(config_class()))


def _get_subclass_settings(config_class: type) -> frozenset[str]:
    return frozenset(_get_defaults(config_class).keys() - _get_defaults(AlgorithmConfig).keys())


def _is_changed(value: Any, default: Any) -> bool:
    """Compare with a default. None, False and an empty dict all disable a setting."""
    disabled_values: tuple[object, ...] = (None, False, {})
    return bool(value != default) and not (value in disabled_values and default in disabled_values)
