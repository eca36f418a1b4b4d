"""Where a run writes its policy, explanations and report, so that final outputs are replaced only by final ones."""

import os
import shutil
from pathlib import Path

from explainers.report.page import REPORT_FILE_NAME
from rllib_configs.training.progress import has_reached_stop, read_last_row
from rllib_configs.training.run_directory import RECIPE_FILE, STAGING_DIRECTORY, is_progress_log, is_run_directory
from rllib_configs.training.run_recipe import load_run_recipe

_UNCHANGED_MTIME = 1_000_000_000
"""The modification time of the copies in the staging directory. Any write changes it, at any clock resolution."""


def prepare_output_directory(run_directory: Path) -> Path:
    """Choose the directory for a run's outputs. Call this before the stored recipe and `progress.csv` change.

    Args:
        run_directory: A new or resumed run.

    Returns:
        `run_directory` for a run that has never finished. Otherwise its staging directory, which remains until
        `publish_outputs`, however often training is interrupted.
    """
    staging_directory = run_directory / STAGING_DIRECTORY
    if staging_directory.is_dir():
        return staging_directory
    if not _is_finished(run_directory):
        return run_directory
    temporary_directory = run_directory / f".{STAGING_DIRECTORY}"
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir()
    # An explainer may read or append to a file that it wrote earlier.
    for path in run_directory.glob("[!.]*"):
        if path.is_file() and path.name != RECIPE_FILE and not is_progress_log(path):
            copy_path = shutil.copy(path, temporary_directory)
            os.utime(copy_path, (_UNCHANGED_MTIME, _UNCHANGED_MTIME))
    return temporary_directory.rename(staging_directory)


def publish_outputs(run_directory: Path) -> None:
    """Move the files written to the staging directory, if there is one, into `run_directory`."""
    staging_directory = run_directory / STAGING_DIRECTORY
    if not staging_directory.is_dir():
        return
    for path in [path for path in staging_directory.rglob("*") if path.is_file()]:
        destination = run_directory / path.relative_to(staging_directory)
        # An unchanged copy must not replace a file that the user has edited or deleted since.
        if path.stat().st_mtime != _UNCHANGED_MTIME:
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)
    shutil.rmtree(staging_directory)


def _is_finished(run_directory: Path) -> bool:
    if not is_run_directory(run_directory):
        return False
    if (run_directory / REPORT_FILE_NAME).is_file():
        return True
    return has_reached_stop(read_last_row(run_directory), load_run_recipe(run_directory).stop)
