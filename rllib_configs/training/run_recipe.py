"""The copy of its recipe that a run directory stores."""

from pathlib import Path

from cavok.errors import CavokError
from cavok.utils.output_files import write_text_atomically
from rllib_configs.recipe.loading import load_recipe
from rllib_configs.recipe.schema import Recipe
from rllib_configs.training.run_directory import NO_CHECKPOINT_MARKER, RECIPE_FILE, strip_builtin_prefixes

_CHANGEABLE_KEYS = ("num_env_runners", "evaluation_num_env_runners", "num_gpus_per_learner", "log_level")


def save_run_recipe(name: str, recipe: Recipe, run_directory: Path) -> None:
    """Store a recipe with its defaults filled in, and mark a new run as having no checkpoint yet.

    Args:
        name: The recipe's name.
        recipe: The recipe.
        run_directory: The directory of a new or resumed run.
    """
    is_new = not (run_directory / RECIPE_FILE).exists()
    write_text_atomically(run_directory / RECIPE_FILE, recipe.with_defaults().to_yaml(name))
    if is_new:
        (run_directory / NO_CHECKPOINT_MARKER).touch()


def load_run_recipe(run_directory: Path) -> Recipe:
    """Load and return the recipe that is stored in `run_directory`."""
    return load_recipe(run_directory / RECIPE_FILE, is_resuming=True)[1]


def check_recipe_matches(recipe: Recipe, run_directory: Path) -> None:
    """Check that a recipe can resume a run. It may train for longer or on other machines, but not differently.

    Args:
        recipe: The recipe to resume with.
        run_directory: The existing run.

    Raises:
        CavokError: If a setting that affects training differs from the stored one.
    """
    stored = _get_training_settings(load_run_recipe(run_directory))
    requested = _get_training_settings(recipe)
    for key in stored | requested:
        if stored.get(key) != requested.get(key) and key not in _CHANGEABLE_KEYS:
            raise CavokError(
                f"The run in {run_directory} has {key}: {stored.get(key)!r:.80}, "
                f"and this recipe has {requested.get(key)!r:.80}. "
                f"To resume it unchanged, run: cavok train {run_directory} --resume"
            )


def _get_training_settings(recipe: Recipe) -> dict[str, object]:
    complete_recipe = recipe.with_defaults()
    return {"env": complete_recipe.env, "run": complete_recipe.run, **strip_builtin_prefixes(complete_recipe.config)}
