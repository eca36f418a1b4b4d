"""Loading of a recipe from a built-in name, a YAML file in the layout of `rllib train`, or a Python file."""

from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

from ray.tune.utils import merge_dicts

from cavok.errors import CavokError, UnknownNameError
from cavok.policy.loading import BUILTIN_PREFIX
from cavok.utils import plugins
from cavok.utils.parsing import resolve_path_or_builtin
from rllib_configs.algorithms.setting_checks import create_ignored_settings_error, find_ignored_settings
from rllib_configs.recipe.files import (
    add_stored_setting_defaults,
    is_stored_recipe,
    pin_builtin_scenario,
    read_recipe_file,
    resolve_scenario_paths,
)
from rllib_configs.recipe.legacy_keys import LEARNER_BATCH_SIZE, TOTAL_BATCH_SIZE, translate_legacy_keys
from rllib_configs.recipe.legacy_settings import translate_legacy_settings
from rllib_configs.recipe.python_file import load_script_experiment
from rllib_configs.recipe.schema import Recipe


def resolve_recipe_path(source: str | Path) -> Path:
    """Find a recipe's file. An existing file takes precedence over a built-in recipe of the same name.

    Args:
        source: A path, the name of a built-in recipe, or `builtin:NAME`, which always means the built-in recipe.

    Returns:
        The path of the file.

    Raises:
        UnknownNameError: If `source` names neither a file nor a built-in recipe.
    """
    builtin_paths = plugins.list_builtin_files("recipes", ".yaml")
    if isinstance(source, str) and source.startswith(BUILTIN_PREFIX):
        path = builtin_paths.get(source.removeprefix(BUILTIN_PREFIX))
    else:
        path = resolve_path_or_builtin(source, builtin_paths)
    if path is None:
        raise UnknownNameError("recipe", str(source), builtin_paths, hint="Or give the path of a YAML file.")
    return path


def load_recipe(
    source: str | Path,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    is_resuming: bool = False,
) -> tuple[str, Recipe]:
    """Load and validate a recipe.

    The recipe stored in a run directory may always have settings with no effect, but `overrides` may not add one.

    Args:
        source: The name of a built-in recipe, or the path of a YAML or Python file.
        seed: Replaces the recipe's seed.
        overrides: Values in a recipe's layout. `config` is merged into the recipe's, and other keys replace.
        is_resuming: Whether to list settings with no effect in `Recipe.notes` instead of rejecting them.

    Returns:
        The experiment's name and the recipe.

    Raises:
        CavokError: If the file is missing or invalid. The message starts with its path.
    """
    path = resolve_recipe_path(source)
    content = {path.stem: load_script_experiment(path)} if path.suffix == ".py" else read_recipe_file(path)
    if not isinstance(content, dict) or len(content) != 1:
        raise CavokError(f"{path} must hold one experiment: a name, and indented under it env, run, stop and config.")
    [(name, experiment)] = content.items()
    try:
        if path in plugins.list_builtin_files("recipes", ".yaml").values():
            experiment = pin_builtin_scenario(experiment)
        else:
            experiment = resolve_scenario_paths(experiment, path.parent)
        is_stored = is_stored_recipe(path, experiment)
        if is_stored:
            experiment = add_stored_setting_defaults(experiment)
        recipe = make_recipe(experiment, seed, overrides, is_resuming=is_resuming or is_stored)
        if is_stored and not is_resuming and overrides and overrides.get("config"):
            _check_added_settings(recipe, make_recipe(experiment, seed, is_resuming=True))
    except CavokError as error:
        raise CavokError(f"{path}: {error}") from error
    return str(name), recipe


def make_recipe(
    experiment: Any, seed: int | None = None, overrides: Mapping[str, Any] | None = None, *, is_resuming: bool = False
) -> Recipe:
    """Create and validate a recipe. Legacy keys are translated, and scenario files are read into it.

    Args:
        experiment: The mapping under the experiment's name in a recipe file.
        seed: Replaces the experiment's seed, which defaults to 0.
        overrides: Values in a recipe's layout. `config` is merged into the experiment's, and other keys replace.
        is_resuming: Whether to list settings with no effect in `Recipe.notes` instead of rejecting them.

    Returns:
        The recipe.

    Raises:
        CavokError: If a key or a value is invalid.
    """
    experiment = translate_legacy_keys(experiment)
    new_values = translate_legacy_keys(dict(overrides or {}))
    if "script" in experiment and new_values.get("run", experiment.get("run")) != experiment.get("run"):
        raise CavokError(f"The Python file configures {experiment.get('run')}, so run cannot be {new_values['run']}.")
    for key, replaced_key in permutations((TOTAL_BATCH_SIZE, LEARNER_BATCH_SIZE)):
        if key in new_values["config"]:
            experiment["config"].pop(replaced_key, None)
    config = merge_dicts(experiment["config"], new_values["config"])
    if seed is None:
        seed = config.get("seed") or 0
    config["seed"] = seed
    experiment |= new_values | {"config": config}
    # A setting that never applied to a stored run must not start to apply when the run resumes.
    if not (is_resuming and "versions" in experiment):
        experiment = translate_legacy_settings(experiment)
    return Recipe.parse(experiment).resolve(is_resuming=is_resuming)


def _check_added_settings(recipe: Recipe, stored_recipe: Recipe) -> None:
    """Reject the settings with no effect that `recipe` has and `stored_recipe` does not."""
    stored_names = {name for config in stored_recipe.build_trial_configs() for name in find_ignored_settings(config)}
    for config in recipe.build_trial_configs():
        added_names = [name for name in find_ignored_settings(config) if name not in stored_names]
        if added_names:
            raise create_ignored_settings_error(config, added_names)
