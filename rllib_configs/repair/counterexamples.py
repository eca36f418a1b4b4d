"""The settings `counterexamples` and `counterexample_fraction`, and the scenario files that they select."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.env.base import Task
from cavok.errors import CavokError
from rllib_configs.environment.configuration import require_task

DEFAULT_FRACTION = 0.25
MAX_COUNTEREXAMPLES = 10_000
_AUDIT_SUBDIRECTORIES = ("failures", "episodes")


def check_counterexample_settings(config: AlgorithmConfig) -> None:
    """Check the two settings without reading the files, which a finished run no longer needs.

    Args:
        config: The config of an array algorithm.

    Raises:
        CavokError: If a value is invalid, or the environment has no scenarios.
    """
    fraction = config.counterexample_fraction
    if config.counterexamples is None:
        if fraction != DEFAULT_FRACTION:
            raise CavokError("counterexample_fraction would have no effect, because counterexamples is not set.")
        return
    list_sources(config.counterexamples)
    if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 < fraction < 1:
        raise CavokError(f"counterexample_fraction must be a number above 0 and below 1, not {fraction!r:.60}.")
    if config.num_envs_per_env_runner < 2:
        raise CavokError("counterexamples needs num_envs_per_env_runner of at least 2, one for each kind of episode.")
    task = require_task(config)
    if task.is_external:
        raise CavokError(f"counterexamples are scenario files, which the external environment {task} cannot load.")


def count_counterexample_envs(config: AlgorithmConfig) -> int:
    """Return how many of a runner's sub-environments run counterexamples. An evaluation runner has none.

    Args:
        config: The validated config of an array algorithm.
    """
    if getattr(config, "counterexamples", None) is None or config.in_evaluation:
        return 0
    env_count: int = config.num_envs_per_env_runner
    requested_count: int = round(config.counterexample_fraction * env_count)
    return min(max(requested_count, 1), env_count - 1)


def list_sources(counterexamples: Any) -> list[Path]:
    """Parse the setting `counterexamples`.

    Args:
        counterexamples: A path, or a list of paths.

    Returns:
        The absolute paths.

    Raises:
        CavokError: If the value is anything else.
    """
    sources = counterexamples if isinstance(counterexamples, list | tuple) else [counterexamples]
    if not sources or not all(isinstance(source, str | os.PathLike) and str(source) for source in sources):
        raise CavokError(
            "counterexamples must be the path of an audit's directory or of a scenario file, or a list of such paths, "
            f"not {counterexamples!r:.60}."
        )
    return [Path(os.path.expanduser(source)).absolute() for source in sources]  # noqa: PTH111


def find_scenario_files(counterexamples: Any) -> list[Path]:
    """List the files that the setting `counterexamples` selects.

    Args:
        counterexamples: One or more scenario files, directories of them, or output directories of `cavok audit`.

    Returns:
        The distinct files.

    Raises:
        CavokError: If a path does not exist or has no scenario file, or there are more than `MAX_COUNTEREXAMPLES`.
    """
    files = []
    for source in list_sources(counterexamples):
        if source.is_file():
            files.append(source)
            continue
        if not source.is_dir():
            raise CavokError(f"counterexamples: there is no file or directory at {source}.")
        directories = [source / name for name in _AUDIT_SUBDIRECTORIES if (source / name).is_dir()] or [source]
        matches = [path for directory in directories for path in sorted(directory.glob("*.yaml"))]
        if not matches:
            raise CavokError(f"counterexamples: {source} has no scenario file. An audit without a failure saves none.")
        files += matches
    if len(files) > MAX_COUNTEREXAMPLES:
        raise CavokError(f"counterexamples selects {len(files):,} files; the limit is {MAX_COUNTEREXAMPLES:,}.")
    return list(dict.fromkeys(files))


def create_counterexample_task(task: Task, scenario: Any) -> Task:
    """Replace the scenario of a training task, and keep its other settings, such as the reward.

    Args:
        task: The training task.
        scenario: A scenario, or the path of its file.
    """
    model_class: Any = task.env_class.disturbance_model
    replaced_settings = getattr(model_class, "replaced_settings", ())
    settings = {name: value for name, value in task.settings.items() if name not in replaced_settings}
    return Task(task.env, settings).with_settings(scenario=scenario, **getattr(model_class, "required_settings", {}))


def load_counterexamples(task: Task, files: Sequence[Path]) -> tuple[list[Any], int]:
    """Read scenario files, and check that a policy for `task` can run in each.

    Args:
        task: The training task.
        files: The scenario files.

    Returns:
        The scenarios, and the largest number of slots that one of them needs.

    Raises:
        CavokError: If a file is invalid, or changes the size of the observation.
    """
    feature_count = len(task.get_spec().features)
    scenarios = []
    slot_count = 0
    for path in files:
        try:
            with closing(create_counterexample_task(task.with_default_backend(), path).batch()) as env:
                if len(env.features) != feature_count:
                    raise CavokError(f"It has {len(env.features)} features, and training has {feature_count}.")
                scenarios.append(env.settings.scenario)
                slot_count = max(slot_count, env.num_slots)
        except CavokError as error:
            raise CavokError(f"counterexamples: {path} cannot be used in {task}. {error}") from error
    return scenarios, slot_count
