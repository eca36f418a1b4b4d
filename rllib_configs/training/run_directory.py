"""The names of the files in a run directory, and queries that need only those names. It does not import Ray."""

from pathlib import Path
from typing import Any

from cavok.errors import CavokError
from cavok.policy.loading import BUILTIN_PREFIX
from cavok.utils.output_files import list_dated_directories

RECIPE_FILE = "recipe.yaml"
PROGRESS_FILE = "progress.csv"
EVENT_FILE_PREFIX = "events.out.tfevents."
SWEEP_SUMMARY_FILE = "trials.csv"
NO_CHECKPOINT_MARKER = ".no-checkpoint-yet"
"""Exists from a run's start until its first checkpoint. Only such a run may be resumed from the beginning."""
STAGING_DIRECTORY = "in-progress"
LATEST_CHECKPOINT_DIRECTORY = "checkpoint"
EARLIER_CHECKPOINTS_DIRECTORY = "earlier-checkpoints"
CORRUPT_CHECKPOINTS_DIRECTORY = "damaged-checkpoints"
MANIFEST_FILE = "manifest.json"
"""In each checkpoint: the format version, the iteration and the checksums."""
STATE_FILE = "cavok_state.pkl"
"""In each checkpoint: the state that RLlib's own files omit."""


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` has a stored recipe."""
    return (directory / RECIPE_FILE).is_file()


def is_progress_log(path: Path) -> bool:
    """Return whether `path` is a run's `progress.csv` or a TensorBoard event file."""
    return path.name == PROGRESS_FILE or path.name.startswith(EVENT_FILE_PREFIX)


def is_resuming_run(out: Path | None, resume: bool) -> bool:
    """Return whether `--resume` continues an existing run. With a new `--out` directory it starts one."""
    return resume and (out is None or is_run_directory(out))


def list_checkpoints(run_directory: Path) -> list[Path]:
    """List the checkpoints in `run_directory`, valid or not, from the latest to the earliest."""
    numbered = [path for path in (run_directory / EARLIER_CHECKPOINTS_DIRECTORY).glob("*") if path.name.isdecimal()]
    earlier = sorted(numbered, key=lambda path: -int(path.name))
    latest = run_directory / LATEST_CHECKPOINT_DIRECTORY
    return [latest, *earlier] if latest.exists() else earlier


def list_trial_directories(sweep_directory: Path) -> list[Path]:
    """List the run directories of the trials that have started in `sweep_directory`."""
    return sorted(path.parent for path in sweep_directory.glob(f"[0-9][0-9][0-9]-*/{RECIPE_FILE}"))


def find_latest_run(parent_directory: Path, name: str) -> Path:
    """Find the run that `--resume` continues when there is no `--out`.

    Args:
        parent_directory: The directory of the runs, such as `runs`.
        name: The recipe's name.

    Returns:
        The most recent run directory of that name.

    Raises:
        CavokError: If there is none.
    """
    run_directories = [path for path in list_dated_directories(parent_directory, name) if is_run_directory(path)]
    if not run_directories:
        raise CavokError(f"--resume found no run of {name} in {parent_directory}. Give the run directory with --out.")
    return run_directories[-1]


def check_resumable(directory: Path, is_sweep: bool = False) -> None:
    """Check that `--resume` would not train from the beginning over existing files.

    Args:
        directory: A directory that has a `recipe.yaml`.
        is_sweep: Whether to check its trials instead.

    Raises:
        CavokError: If it has no checkpoint, and is not a run that stopped before writing its first one.
    """
    trial_directories = list_trial_directories(directory) if is_sweep else []
    for run_directory in trial_directories or [directory]:
        if not list_checkpoints(run_directory) and not (run_directory / NO_CHECKPOINT_MARKER).exists():
            raise CavokError(
                f"--resume found no checkpoint in {run_directory}, and training from the beginning would overwrite "
                f"its files. Move that directory away, or start a new run: cavok train {directory / RECIPE_FILE}"
            )


def delete_run_files(run_directory: Path) -> None:
    """Delete the files that a new run wrote to `run_directory` before its first result. The lock file remains."""
    for path in [*run_directory.glob("[!.]*.*"), run_directory / NO_CHECKPOINT_MARKER]:
        if path.is_file():
            path.unlink()


def strip_builtin_prefixes(value: Any) -> Any:
    """Return nested settings without the prefix `builtin:`, for comparison with `value` as older runs stored it."""
    if isinstance(value, dict):
        return {key: strip_builtin_prefixes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strip_builtin_prefixes(item) for item in value]
    return value.removeprefix(BUILTIN_PREFIX) if isinstance(value, str) else value
