"""A Python file as a recipe. The file defines `config`, an `AlgorithmConfig`, and optionally `stop`."""

import runpy
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.tune.search.sample import Domain

from cavok.env.base import Task
from cavok.errors import CavokError
from rllib_configs.environment.configuration import get_env_name, use_environment
from rllib_configs.recipe.grid_search import GRID_KEY
from rllib_configs.recipe.legacy_methods import accept_legacy_calls, pop_deferred_settings


def load_script_config(path: Path, env: str | None = None) -> AlgorithmConfig:
    """Load the config that a Python file defines. Its environment may be the name of a cavok environment.

    Args:
        path: The file, which is executed unless it is cached and unchanged.
        env: The name of an environment that replaces the file's, together with its `env_config`.

    Returns:
        A mutable copy of the config.

    Raises:
        CavokError: If the file is missing or does not define `config`.
    """
    config = _load_globals(path)["config"].copy(copy_frozen=False)
    pop_deferred_settings(config)
    is_replaced = env is not None and env != get_env_name(config)
    if is_replaced:
        config.env = env
        config.env_config = {}
    if isinstance(config.env, str) and (is_replaced or not Task(config.env).is_external):
        # `use_environment` sets both counts to 0.
        runner_count = config.num_env_runners
        learner_count = config.num_learners
        use_environment(config, config.env, **config.env_config)
        config.env_runners(num_env_runners=runner_count).learners(num_learners=learner_count)
    return config


def load_script_experiment(path: Path) -> dict[str, Any]:
    """Describe a Python file in the layout of a YAML experiment.

    Args:
        path: The file.

    Returns:
        The experiment. Its `config` has only the seed, the grids and the old API stack's settings.

    Raises:
        CavokError: If the file is invalid, or uses a search space other than `grid_search`.
    """
    config = load_script_config(path)
    config_values = {"seed": config.seed} | pop_deferred_settings(_load_globals(path)["config"].copy(copy_frozen=False))
    for key, value in vars(config).items():
        if isinstance(value, Domain):
            raise CavokError(f"{key}: of Tune's search spaces only grid_search is supported.")
        if isinstance(value, dict) and GRID_KEY in value:
            config_values[key.lstrip("_")] = value
    experiment = {
        "env": get_env_name(config),
        "run": config.algo_class.__name__,
        "script": str(path.resolve()),
        "config": config_values,
    }
    stop = _load_globals(path).get("stop")
    if stop is not None:
        experiment["stop"] = stop
    return experiment


def _load_globals(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise CavokError(f"There is no Python file at {path}.")
    return _run_script(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _run_script(path: Path, _modified_time_ns: int) -> dict[str, Any]:
    """Execute a file and return its globals. The modification time is only part of the cache key."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # The module name is not importable, so the file's classes are pickled by value for workers and checkpoints.
    with accept_legacy_calls():
        script_globals = runpy.run_path(str(path), run_name="cavok_recipe")
    if not isinstance(script_globals.get("config"), AlgorithmConfig):
        raise CavokError(f"{path} must define `config`, an AlgorithmConfig such as PPOConfig().")
    return script_globals
