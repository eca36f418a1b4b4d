"""Training of a recipe with `grid_search` or `num_samples` through Tune. Each trial has an ordinary run directory."""

import csv
import logging
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.commands.log_handler import log_to_stderr
from cavok.utils.output_files import atomic_write, sanitize_file_name
from rllib_configs.recipe.schema import Recipe
from rllib_configs.runtime.cluster import Cluster, list_remote_workers
from rllib_configs.runtime.log_filter import suppress_rllib_logs
from rllib_configs.training.progress import RETURN_KEY, STEPS_KEY, read_last_row
from rllib_configs.training.run import RunOptions, lock_run_directory, train_recipe
from rllib_configs.training.run_directory import NO_CHECKPOINT_MARKER, SWEEP_SUMMARY_FILE, list_trial_directories
from rllib_configs.training.run_recipe import save_run_recipe

logger = logging.getLogger(__name__)

_SUMMARY_KEYS = ("training_iteration", STEPS_KEY, RETURN_KEY)


class _SweepTrial(NamedTuple):
    grid_point: dict[str, Any]
    recipe: Recipe
    run_directory: Path
    resource_bundles: list[dict[str, float]]


def run_sweep(name: str, recipe: Recipe, options: RunOptions) -> tuple[Path, list[dict[str, Any]]]:
    """Train every trial of a sweep, and write `trials.csv`. This starts Ray unless `options` names a cluster.

    Args:
        name: The recipe's name.
        recipe: A recipe with a grid or several samples.
        options: Where and how it runs.

    Returns:
        The sweep's directory, and a row for each trial: its run directory, grid values, last metrics and error.

    Raises:
        CavokError: If any trial's config is invalid, or the directory cannot be used.
    """
    trial_recipes = recipe.expand_trials()
    configs = [trial_recipe.to_algorithm_config() for _, trial_recipe in trial_recipes]
    for config in configs:
        options.cluster.check_config(config, has_remote_workers=True)
    bundles_by_trial = [_list_resource_bundles(config) for config in configs]
    with (
        lock_run_directory(name, recipe, options) as sweep_directory,
        options.cluster.connect(max(bundles_by_trial, key=len)),
    ):
        save_run_recipe(name, recipe, sweep_directory)
        trials = []
        for index, (grid_point, trial_recipe) in enumerate(trial_recipes):
            label = "-".join(f"{key}-{value}" for key, value in grid_point.items())
            run_directory = sweep_directory.resolve() / f"{index:03}-{sanitize_file_name(label)}"
            trials.append(_SweepTrial(grid_point, trial_recipe, run_directory, bundles_by_trial[index]))
        restore = None if options.restore is None else options.restore.resolve()
        logger.info("Running %d trials", len(trials))
        errors = _run_trials(name, trials, replace(options, resume=True, restore=restore, cluster=Cluster()))
        if list_trial_directories(sweep_directory):
            (sweep_directory / NO_CHECKPOINT_MARKER).unlink(missing_ok=True)
        rows = [_summarize_trial(trial, error) for trial, error in zip(trials, errors, strict=True)]
        _write_summary(sweep_directory / SWEEP_SUMMARY_FILE, rows)
    return sweep_directory, rows


def _list_resource_bundles(config: AlgorithmConfig) -> list[dict[str, float]]:
    """List the resources of a trial's main process, and then of each of its remote workers."""
    main_process = {"CPU": 1.0, "GPU": 0 if config.num_learners else config.num_gpus_per_learner}
    return [main_process, *list_remote_workers(config)]


def _run_trials(name: str, trials: list[_SweepTrial], options: RunOptions) -> list[str | None]:
    """Run the trials through Tune, and return each one's error message, or None if it finished."""
    working_directory = Path.cwd()
    import_paths = list(sys.path)

    def train_trial(parameters: dict[str, int]) -> None:
        os.chdir(working_directory)
        sys.path += [path for path in import_paths if path not in sys.path]
        trial = trials[parameters["trial"]]
        trial_options = replace(options, out=trial.run_directory, on_result=lambda result: tune.report(result))
        with log_to_stderr(), suppress_rllib_logs():
            train_recipe(name, trial.recipe, trial_options)
        tune.report({"finished": True})

    # A trial writes its run directory itself, so its main process stays on this node. Its runners may use any.
    node_resource = {f"node:{ray.util.get_node_ip_address()}": 0.001}

    def create_placement_group(parameters: dict[str, int]) -> tune.PlacementGroupFactory:
        main_process, *workers = trials[parameters["trial"]].resource_bundles
        return tune.PlacementGroupFactory([main_process | node_resource, *workers])

    with tempfile.TemporaryDirectory() as storage_path:
        results = tune.Tuner(
            tune.with_resources(train_trial, create_placement_group),
            param_space={"trial": tune.grid_search(list(range(len(trials))))},
            run_config=tune.RunConfig(storage_path=storage_path, verbose=0),
        ).fit()
        errors: list[str | None] = ["Stopped before its end; --resume continues it."] * len(trials)
        for result in results:
            if result.config and result.error:
                errors[result.config["trial"]] = str(result.error).strip().splitlines()[-1]
            elif result.config and result.metrics.get("finished"):
                errors[result.config["trial"]] = None
    return errors


def _summarize_trial(trial: _SweepTrial, error: str | None) -> dict[str, Any]:
    last_row = read_last_row(trial.run_directory)
    metrics = {key: last_row.get(key) for key in _SUMMARY_KEYS}
    return {"run": str(trial.run_directory), **trial.grid_point, **metrics, "error": error}


def _write_summary(path: Path, rows: list[dict[str, Any]]) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
