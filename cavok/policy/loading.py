"""Loading of a policy from a name, a path or a Python object."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cavok.env.base import BatchEnv, Task
from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.policy.base import Policy
from cavok.policy.basic import RandomPolicy
from cavok.policy.conversion import as_policy, get_task
from cavok.policy.file_format import POLICY_FILE_NAME, POLICY_FILE_SUFFIXES, read_policy_record
from cavok.policy.pickles import PICKLE_PREFIX, is_pickle, load_pickled_model
from cavok.utils import plugins
from cavok.utils.validation import require_extra

BUILTIN_PREFIX = "builtin:"
"""Before a name, selects the built-in policy or baseline even if a path of that name exists."""

type BaselineFactory = Callable[[BatchEnv], Any]


def load_policy(source: Any, env: Any = None, **settings: Any) -> Policy:
    """Load a policy.

    Args:
        source: A built-in policy or baseline, a policy file, a run directory, `module:attribute` or `pickle:PATH`.
            An existing path takes precedence over a built-in name. It may also be a function, a torch module,
            or a model of Stable-Baselines3 or RLlib.
        env: A `Task`, or anything that `Task.of` accepts. By default, the environment that the policy was saved with.
        **settings: Overrides of the environment's settings, such as `scenario="B"`. For an external environment,
            `names` is a YAML file or a dict with the names of its features and actions.

    Returns:
        The policy. `policy.task` is its environment, and `policy.source` describes what was loaded.

    Raises:
        CavokError: If `source` cannot be found or loaded, or is incompatible with the environment.
    """
    env_name = None
    if env is not None:
        task = env if isinstance(env, Task) else Task.of(env)
        env_name = task.env
        settings = task.with_settings(**settings).settings
    if not isinstance(source, str | os.PathLike):
        return _bind_task(source, env_name, settings)
    request = _LoadRequest(source if isinstance(source, str) else "", _expand_path(source), env_name, settings)
    for resolve in _RESOLVERS:
        policy = resolve(request)
        if policy is not None:
            return policy
    hint = "You can also pass a policy file, a run directory or module:attribute."
    raise UnknownNameError("policy", request.name, _list_builtin_names(env_name), hint)


def load_builtin_policy(name: str, env: Any = None, **settings: Any) -> Policy:
    """Load a policy that a built-in recipe, suite or default names, whatever the working directory holds.

    Args:
        name: A built-in policy or baseline. Any other source is passed on to `load_policy`.
        env: As in `load_policy`.
        **settings: As in `load_policy`.

    Returns:
        The policy.
    """
    return load_policy(f"{BUILTIN_PREFIX}{name}" if _is_builtin_name(name, None) else name, env, **settings)


def add_shield(policy: Policy) -> Policy:
    """Wrap a policy in the shield that is registered in the entry point group `cavok.policy_wrappers`.

    Args:
        policy: A policy that has a task.

    Returns:
        The shielded policy.

    Raises:
        UnsupportedEnvError: If the environment has no safety model.
    """
    shield: Policy = plugins.load_entry_point("policy_wrappers", "shield", "policy wrapper")(policy)
    return shield


def is_builtin_policy(source: str | os.PathLike[str]) -> bool:
    """Test whether `load_policy(source)` loads a built-in policy file.

    Args:
        source: A name or a path.

    Returns:
        False for a baseline, and for a name that a user's file or run directory also has.
    """
    if not isinstance(source, str):
        return False
    builtin_paths = list_builtin_policies()
    if source.startswith(BUILTIN_PREFIX):
        return source.removeprefix(BUILTIN_PREFIX) in builtin_paths
    return source in builtin_paths and _find_policy_file(Path(source)) is None


def read_policy(path: Path) -> Policy:
    """Read a policy file.

    Args:
        path: The file.

    Returns:
        The policy, with the task that it was saved with.

    Raises:
        FileFormatError: If the file is not a valid policy file.
        UnknownNameError: If its kind of policy is not registered.
    """
    record = read_policy_record(path)
    policy_class = get_policy_class(record.kind or "")
    try:
        return policy_class.from_parts(record.description, record.arrays, record.task)
    except KeyError as error:
        raise FileFormatError(f"{path} cannot be loaded: it has no {error}.") from error
    except (TypeError, ValueError, RuntimeError, OverflowError, IndexError, AttributeError) as error:
        raise FileFormatError(f"{path} cannot be loaded: {error}") from error


def get_policy_class(kind: str) -> type[Policy]:
    """Import the class of a kind of policy.

    Args:
        kind: A name among the `cavok.policy_kinds` entry points.

    Returns:
        The class.

    Raises:
        UnknownNameError: If `kind` is not registered.
        MissingExtraError: If the class needs the `explain` extra and it is not installed.
    """
    try:
        policy_class: type[Policy] = plugins.load_entry_point("policy_kinds", kind, "kind of policy")
    except ModuleNotFoundError:
        require_extra("explain")
        raise
    return policy_class


def list_builtin_policies() -> dict[str, Path]:
    """Return the paths of the built-in policy files by name, in alphabetical order."""
    items = (item for suffix in POLICY_FILE_SUFFIXES for item in plugins.list_builtin_files("policies", suffix).items())
    return dict(sorted(items))


def get_baseline_factories(env_name: str) -> dict[str, BaselineFactory]:
    """Get the baselines of an environment, including `random`.

    Args:
        env_name: The environment's name.

    Returns:
        By name, functions from a batch of the environment to a policy or policy function.
    """
    return {**Task(env_name).env_class.baselines, "random": RandomPolicy}


@dataclass(frozen=True)
class _LoadRequest:
    """The arguments of `load_policy`. `name` is empty if the source is a path object, which is never a name."""

    name: str
    path: Path
    env_name: str | None
    settings: dict[str, Any]


def _resolve_builtin_prefix(request: _LoadRequest) -> Policy | None:
    if not request.name.startswith(BUILTIN_PREFIX):
        return None
    return _load_builtin(request.name.removeprefix(BUILTIN_PREFIX), request.env_name, request.settings)


def _resolve_pickle(request: _LoadRequest) -> Policy | None:
    if request.name.startswith(PICKLE_PREFIX):
        path = _expand_path(request.name.removeprefix(PICKLE_PREFIX))
        return _bind_task(load_pickled_model(path), request.env_name, request.settings, f"pickle {path}")
    if is_pickle(request.path):
        raise CavokError(
            f"{request.path} holds a pickle, and loading a pickle can execute arbitrary code. "
            f"If you trust it, give {PICKLE_PREFIX}{request.path}"
        )
    return None


def _resolve_policy_file(request: _LoadRequest) -> Policy | None:
    path = _find_policy_file(request.path)
    if path is None:
        return None
    return _bind_task(read_policy(path), request.env_name, request.settings, f"policy file {path}")


def _resolve_builtin_name(request: _LoadRequest) -> Policy | None:
    if not request.name or not _is_builtin_name(request.name, request.env_name):
        return None
    return _load_builtin(request.name, request.env_name, request.settings)


def _reject_missing_path(request: _LoadRequest) -> None:
    path = request.path
    if path.is_dir():
        raise CavokError(f"The directory {path} has no {POLICY_FILE_NAME}, so it is not a run directory.")
    if path.suffix in POLICY_FILE_SUFFIXES or len(path.parts) > 1 or not request.name:
        raise CavokError(f"There is no policy file or run directory at {path}.")


def _resolve_python_object(request: _LoadRequest) -> Policy | None:
    if ":" not in request.name:
        return None
    model = plugins.import_object(request.name)
    return _bind_task(model, request.env_name, request.settings, f"Python object {request.name}")


_RESOLVERS: tuple[Callable[[_LoadRequest], Policy | None], ...] = (
    _resolve_builtin_prefix,
    _resolve_pickle,
    _resolve_policy_file,
    _resolve_builtin_name,
    _reject_missing_path,
    _resolve_python_object,
)
"""In order of precedence. Each returns a policy, raises, or returns None to pass the request to the next."""


def _expand_path(source: str | os.PathLike[str]) -> Path:
    # `Path.expanduser` raises for an unknown `~user`.
    return Path(os.path.expanduser(source))  # noqa: PTH111


def _find_policy_file(path: Path) -> Path | None:
    """Return `path` if it is a file, the policy file in it if it is a run directory, and otherwise None."""
    return next((candidate for candidate in (path, path / POLICY_FILE_NAME) if candidate.is_file()), None)


def _list_baselines(env_name: str | None) -> dict[str, dict[str, BaselineFactory]]:
    """List the baselines by environment name: those of `env_name`, or of every registered environment."""
    env_names = [env_name] if env_name else list(plugins.get_entry_points("environments"))
    return {name: get_baseline_factories(name) for name in env_names}


def _list_builtin_names(env_name: str | None) -> list[str]:
    baseline_names = (name for factories in _list_baselines(env_name).values() for name in factories)
    return list(dict.fromkeys([*list_builtin_policies(), *baseline_names]))


def _is_builtin_name(name: str, env_name: str | None) -> bool:
    # Listing the baselines imports every environment, so the policy files are checked first.
    return name in list_builtin_policies() or name in _list_builtin_names(env_name)


def _load_builtin(name: str, env_name: str | None, settings: dict[str, Any]) -> Policy:
    builtin_paths = list_builtin_policies()
    if name in builtin_paths:
        return _bind_task(read_policy(builtin_paths[name]), env_name, settings, f"built-in policy {name}")
    env_names = [candidate for candidate, factories in _list_baselines(env_name).items() if name in factories]
    if not env_names:
        raise UnknownNameError("built-in policy", name, _list_builtin_names(env_name))
    if len(env_names) > 1:
        raise CavokError(f"Several environments have a baseline {name!r}. Name one with --env: {', '.join(env_names)}.")
    [env_name] = env_names
    env = Task(env_name, settings).batch()
    policy = as_policy(get_baseline_factories(env_name)[name](env), env)
    policy.baseline = name
    policy.source = f"baseline {name} of {env_name}"
    return policy


def _bind_task(model: Any, env_name: str | None, settings: dict[str, Any], source: str | None = None) -> Policy:
    """Convert `model` to a policy for the requested environment. The task of the caller's object is not changed."""
    if isinstance(model, Policy) and env_name is None and not settings:
        model.source = source or model.source
        return model
    saved_task = getattr(model, "task", None)
    is_new_env = saved_task is None or saved_task.env != env_name
    task = Task(env_name) if env_name and is_new_env else get_task(model)
    env = task.with_settings(**settings).batch()
    policy = copy.copy(as_policy(model, env))
    policy.task = env.task
    if policy.continuous_actions and env.continuous_actions:
        policy.continuous_actions = replace(policy.continuous_actions, features=env.continuous_actions.features)
    policy.source = source or (model.source if isinstance(model, Policy) else None)
    return policy
