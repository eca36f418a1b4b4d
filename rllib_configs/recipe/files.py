"""Reading of YAML recipe files: built-in, written by a user, or stored in a run directory."""

import copy
import os
from pathlib import Path
from typing import Any

from cavok.env.base import Task
from cavok.utils.parsing import read_limited_bytes
from cavok.utils.yaml_io import parse_yaml
from rllib_configs.recipe.grid_search import GRID_KEY

_RUN_OUTPUTS = ("progress.csv", "checkpoint", "trials.csv")


def read_recipe_file(path: Path) -> Any:
    """Parse a recipe file as YAML 1.2, with `yes`, `no`, `on` and `off` as booleans, as in RLlib's files.

    In the `env_config` of a cavok environment those words remain strings, as in a scenario file, where `NO` can be a
    waypoint's name. A boolean setting there converts them itself.

    Args:
        path: The file.

    Returns:
        The file's content.

    Raises:
        CavokError: If the file is unreadable or is not valid YAML.
    """
    source = read_limited_bytes(path)
    content = parse_yaml(source, path, legacy_booleans=True)
    strict_content = parse_yaml(source, path)
    if not isinstance(content, dict):
        return content
    for name, experiment in content.items():
        config = experiment.get("config") if isinstance(experiment, dict) else None
        if isinstance(config, dict):
            env = experiment.get("env", config.get("env"))
            if isinstance(env, str) and not Task(env).is_external and name in strict_content:
                _copy_env_configs(strict_content[name]["config"], config)
    return content


def _copy_env_configs(source: dict[str, Any], destination: dict[str, Any]) -> None:
    if "env_config" in source:
        destination["env_config"] = source["env_config"]
    if isinstance(source.get("evaluation_config"), dict):
        _copy_env_configs(source["evaluation_config"], destination["evaluation_config"])


def is_stored_recipe(path: Path, experiment: Any) -> bool:
    """Check whether a recipe file is the record of a run.

    Args:
        path: The file.
        experiment: The mapping under the experiment's name in that file.

    Returns:
        Whether training wrote the file, and it is still in its run directory.
    """
    is_recorded = isinstance(experiment, dict) and "versions" in experiment and path.name == "recipe.yaml"
    return is_recorded and any((path.parent / name).exists() for name in _RUN_OUTPUTS)


def add_stored_setting_defaults(experiment: dict[str, Any]) -> dict[str, Any]:
    """Give a stored recipe the settings that its release lacked, so that the run resumes with the same dynamics.

    Args:
        experiment: The body of a run's `recipe.yaml`.

    Returns:
        The body, with the environment's `stored_setting_defaults` under each `env_config` that it has.
    """
    env_name = experiment.get("env")
    if not isinstance(env_name, str) or Task(env_name).is_external:
        return experiment
    experiment = copy.deepcopy(experiment)
    config = experiment.get("config")
    if not isinstance(config, dict):
        return experiment
    for section in (config, config.get("evaluation_config")):
        if isinstance(section, dict) and isinstance(section.get("env_config"), dict):
            section["env_config"] = {**Task(env_name).env_class.stored_setting_defaults, **section["env_config"]}
    return experiment


def pin_builtin_scenario(experiment: dict[str, Any]) -> dict[str, Any]:
    """Make the scenario name in a built-in recipe mean the built-in file, whatever the working directory has.

    Args:
        experiment: The body of a built-in recipe.

    Returns:
        The body, with the built-in file's path instead of a name that a user's file would shadow.
    """
    config = experiment.get("config", {})
    name = config.get("env_config", {}).get("scenario")
    task = Task(experiment["env"])
    if task.is_external or not isinstance(name, str) or not Path(name).is_file():
        return experiment
    scenario_class: Any = task.env_class.settings_class.model_fields["scenario"].annotation
    env_config = config["env_config"] | {"scenario": str(scenario_class.list_builtin_files().get(name, name))}
    return experiment | {"config": config | {"env_config": env_config}}


def resolve_scenario_paths(value: Any, directory: Path, is_scenario: bool = False) -> Any:
    """Resolve scenario file names against the recipe's directory, which takes precedence over the working directory.

    Args:
        value: An experiment, or any value nested in one.
        directory: The directory of the recipe file.
        is_scenario: Whether `value` is that of a `scenario` key, or of a grid under one.

    Returns:
        A copy of `value` with an absolute path for each scenario that is a file in `directory`.
    """
    if isinstance(value, dict):
        return {
            key: resolve_scenario_paths(child, directory, key == "scenario" or (is_scenario and key == GRID_KEY))
            for key, child in value.items()
        }
    if is_scenario and isinstance(value, list):
        return [resolve_scenario_paths(child, directory, is_scenario=True) for child in value]
    if is_scenario and isinstance(value, str) and os.path.isfile(directory / value):  # noqa: PTH113
        return str((directory / value).resolve())
    return value
