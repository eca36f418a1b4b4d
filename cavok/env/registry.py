"""Lookup and construction of external Gymnasium and PettingZoo environments."""

import copy
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel

from cavok.errors import CavokError, UnknownNameError, UnsupportedEnvError
from cavok.utils import plugins

_ENV_TYPES = (gymnasium.Env, pettingzoo.ParallelEnv, pettingzoo.AECEnv)
_env_factories: dict[str, Callable[..., Any]] = {}
"""The factories that the user has passed explicitly. A name in a file never adds one, or a file could run any code."""


def register_env_factory(source: Any) -> str:
    """Register trusted code as an environment, so that `get_env_factory` accepts its name.

    Args:
        source: A `module:function` or `module:id` reference, which is imported; a function that returns an
            environment; or an environment to deep-copy. A name without a colon is returned unchanged.

    Returns:
        The name to store in a `Task`.

    Raises:
        CavokError: If `source` has another type, or cannot be imported.
    """
    if isinstance(source, str):
        if ":" in source and source not in _env_factories:
            _env_factories[source] = _import_env_factory(source)
        return source
    is_instance = isinstance(source, _ENV_TYPES)
    if not is_instance and not callable(source):
        raise CavokError(f"An environment is a name, a Gymnasium or PettingZoo one, or a function, not {source!r:.60}.")
    definition = type(source.unwrapped) if is_instance else getattr(source, "func", source)
    name = f"{definition.__module__}:{getattr(definition, '__qualname__', 'environment')}"
    factory = partial(_copy_env, source) if is_instance else source
    # Two lambdas have the same name, and a partial or a wrapped instance differs from what its name constructs.
    if is_instance or definition is not source or _env_factories.get(name, factory) is not factory:
        name = f"{name}#{len(_env_factories)}"
    _env_factories[name] = factory
    return name


def get_env_factory(name: str) -> Callable[..., Any]:
    """Return the function that constructs an external environment from its settings.

    Args:
        name: A Gymnasium or PettingZoo ID, or a result of `register_env_factory`.

    Raises:
        UnknownNameError: If no environment has this name.
        UnsupportedEnvError: If `name` refers to code that has not been registered.
    """
    batch_env_names = plugins.get_entry_points("environments")
    if not isinstance(name, str):
        raise UnknownNameError("environment", name, batch_env_names)
    if name in _env_factories:
        return _env_factories[name]
    if ":" in name:
        raise UnsupportedEnvError(
            f"The environment {name!r} is code, and cavok does not run code that only a file names. "
            "If you trust it, name it yourself: --env NAME, or cavok.Task.of(NAME)."
        )
    factory = _find_library_factory(name)
    if factory is None:
        raise UnknownNameError(
            "environment",
            name,
            [*batch_env_names, *gymnasium.registry, *pettingzoo.parallel_registry],
            hint=f"Give {', '.join(batch_env_names)}, a Gymnasium or PettingZoo id, or module:function.",
        )
    return factory


def make_external_env(name: str, **settings: Any) -> Any:
    """Construct an external environment.

    Args:
        name: A name that `get_env_factory` accepts.
        **settings: The keyword arguments of its constructor, and `names`, which only cavok reads.

    Returns:
        A `gymnasium.Env` or a `pettingzoo.ParallelEnv`. An AEC environment is converted to the latter.

    Raises:
        CavokError: If the construction fails.
        UnsupportedEnvError: If the result is not an environment, or its agents cannot act simultaneously.
    """
    factory = get_env_factory(name)
    settings.pop("names", None)
    try:
        env = factory(**settings)
    except (TypeError, ImportError, gymnasium.error.Error, PettingZooRegistryError) as error:
        raise UnsupportedEnvError(f"Cannot make {name}: {error}") from error
    if not isinstance(env, _ENV_TYPES):
        raise UnsupportedEnvError(f"{name} returned a {type(env).__name__}, not a Gymnasium or PettingZoo environment.")
    if not isinstance(env, pettingzoo.AECEnv):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise UnsupportedEnvError(
            f"The agents of {name} act in turn, and cavok needs them to act simultaneously (is_parallelizable)."
        )
    return aec_to_parallel(env)


def _copy_env(env: Any) -> Any:
    """Deep-copy `env`. Unlike `copy.deepcopy`, this accepts no keyword, so every setting is reported as an error."""
    return copy.deepcopy(env)


def _find_library_factory(env_id: str) -> Callable[..., Any] | None:
    """Look up `env_id` in Gymnasium's registry, and then in PettingZoo's."""
    if env_id in gymnasium.registry:
        return partial(gymnasium.make, env_id)
    for api_name in ("parallel", "aec"):
        try:
            return partial(pettingzoo.make, api_name, pettingzoo.spec(api_name, env_id))
        except PettingZooRegistryError, ValueError:
            continue
    return None


def _import_env_factory(reference: str) -> Callable[..., Any]:
    """Import `module:function`, or Gymnasium's `module:id`, where importing the module registers the ID."""
    module_name, _, target = reference.partition(":")
    if all(part.isidentifier() for part in target.split(".")):
        factory: Callable[..., Any] = plugins.import_object(reference)
        return factory
    try:
        import_module(module_name)
    except (ImportError, ValueError) as error:
        raise CavokError(f"Cannot import {module_name!r}: {error}.") from error
    return get_env_factory(target)
