"""`cavok train`, and the parts of it that `rllib train` reuses."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import AsJson, allow_local_modules
from cavok.commands.output import print_json, print_table
from cavok.errors import CavokError
from cavok.utils.validation import require_extra
from rllib_configs.commands.options import (
    ConfigOverrides,
    RayAddress,
    Resume,
    RunDirectory,
    StopConditions,
    TrainingSeed,
    parse_recipe_overrides,
)

if TYPE_CHECKING:
    from rllib_configs.recipe.schema import Recipe
    from rllib_configs.training.run import RunOptions

logger = logging.getLogger(__name__)


def train(
    recipe: Annotated[
        str, typer.Argument(help="A recipe file or a built-in recipe's name; with --resume, also a run directory.")
    ],
    out: RunDirectory = None,
    seed: TrainingSeed = None,
    config: ConfigOverrides = None,
    stop: StopConditions = None,
    resume: Resume = False,
    env_runners: Annotated[int | None, typer.Option(min=0, help="Sample in this many Ray processes.")] = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Train a policy with RLlib, explain it, and write a report."""
    require_extra("rllib")
    allow_local_modules()
    from rllib_configs.recipe.loading import load_recipe
    from rllib_configs.runtime.cluster import Cluster
    from rllib_configs.runtime.log_filter import suppress_rllib_logs
    from rllib_configs.training.run import RunOptions
    from rllib_configs.training.run_directory import is_resuming_run

    overrides = parse_recipe_overrides(config, stop)
    if env_runners is not None:
        overrides["config"]["num_env_runners"] = env_runners
    recipe_path, out = resolve_recipe_argument(recipe, out, resume)
    with suppress_rllib_logs():
        options = RunOptions(out, resume=resume, cluster=Cluster(ray_address))
        name, loaded_recipe = load_recipe(recipe_path, seed, overrides, is_resuming=is_resuming_run(out, resume))
        train_and_print(name, loaded_recipe, options, as_json)


def resolve_recipe_argument(recipe: str, out: Path | None, resume: bool) -> tuple[str, Path | None]:
    """Resolve the recipe argument, and log which file it is. A resumed run directory selects its stored recipe.

    Args:
        recipe: A file, a run directory or a built-in recipe's name, in that order of precedence.
        out: The value of `--out`.
        resume: The value of `--resume`.

    Returns:
        The recipe's path, and the run directory if one was given.

    Raises:
        CavokError: If `recipe` is unknown, or is a run directory without `resume` or with another `out`.
    """
    from cavok.policy.loading import BUILTIN_PREFIX
    from cavok.utils import plugins
    from rllib_configs.recipe.loading import resolve_recipe_path
    from rllib_configs.training.run_directory import RECIPE_FILE

    path = Path(recipe, RECIPE_FILE)
    if not path.is_file():
        path = resolve_recipe_path(recipe)
    elif resume and (out is None or out.resolve() == path.parent.resolve()):
        out = path.parent
    else:
        message = f"{recipe} is a run. To continue it, give --resume and no --out; to repeat it, give {path}."
        if recipe in plugins.list_builtin_files("recipes", ".yaml"):
            message += f" For the built-in recipe, give {BUILTIN_PREFIX}{recipe}."
        raise CavokError(message)
    log_recipe_source(path)
    return str(path), out


def log_recipe_source(path: Path) -> None:
    """Log whether `path` is a built-in recipe or the user's file."""
    from cavok.utils import plugins

    if path in plugins.list_builtin_files("recipes", ".yaml").values():
        logger.info("Recipe: built-in %s", path.stem)
    else:
        logger.info("Recipe: %s", path)


def train_and_print(name: str, recipe: "Recipe", options: "RunOptions", as_json: bool) -> None:
    """Train a run or a sweep, and print its scores and its path.

    Args:
        name: The recipe's name.
        recipe: The recipe.
        options: Where and how it runs.
        as_json: Whether to print JSON instead of a table.

    Raises:
        CavokError: If training fails, or a sweep has unfinished trials.
    """
    if recipe.is_sweep:
        _sweep_and_print(name, recipe, options, as_json)
    else:
        _run_and_print(name, recipe, options, as_json)


def _run_and_print(name: str, recipe: "Recipe", options: "RunOptions", as_json: bool) -> None:
    from explainers.report.page import REPORT_FILE_NAME
    from rllib_configs.training.run import train_recipe

    # Ray and users' callbacks also print, which would corrupt the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        run_directory, report = train_recipe(name, recipe, options)
    evaluations = report.scores if report else {}
    if as_json:
        scores = {policy_name: evaluation.to_dict() for policy_name, evaluation in evaluations.items()}
        print_json({"run": str(run_directory), "scores": scores})
        return
    if evaluations:
        rows = [[policy_name, *evaluation.metrics.values()] for policy_name, evaluation in evaluations.items()]
        print_table(["", *evaluations["policy"].metrics], rows)
        print()
    print((run_directory / REPORT_FILE_NAME if report else run_directory).resolve())


def _sweep_and_print(name: str, recipe: "Recipe", options: "RunOptions", as_json: bool) -> None:
    from rllib_configs.training.sweep import run_sweep

    with redirect_stdout(sys.stderr):
        sweep_directory, trials = run_sweep(name, recipe, options)
    if as_json:
        print_json({"run": str(sweep_directory), "trials": trials})
    else:
        column_names = [key for key in trials[0] if key not in ("run", "error")]
        rows = [[index, *(_format_cell(trial[key]) for key in column_names)] for index, trial in enumerate(trials)]
        print_table(["trial", *column_names], rows)
        print(f"\n{sweep_directory.resolve()}")
    failed_trials = [trial for trial in trials if trial["error"]]
    if failed_trials:
        raise CavokError(
            f"{len(failed_trials)} of {len(trials)} trials did not finish. "
            f"{failed_trials[0]['run']}: {failed_trials[0]['error']}"
        )


def _format_cell(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value
