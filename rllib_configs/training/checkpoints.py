"""Atomic storage of a run's checkpoints. If the process dies at any time, the last finished one remains valid."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from cavok.errors import FileFormatError
from cavok.utils.parsing import check_format
from rllib_configs.training.run_directory import (
    CORRUPT_CHECKPOINTS_DIRECTORY,
    EARLIER_CHECKPOINTS_DIRECTORY,
    LATEST_CHECKPOINT_DIRECTORY,
    MANIFEST_FILE,
    list_checkpoints,
)
from rllib_configs.training.write_errors import name_path_in_errors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Version 1 pickled instances of cavok's classes in the run's state and in the replay buffer's."""
_WRITING_DIRECTORY = ".checkpoint-draft"
_DELETING_DIRECTORY = ".checkpoint-bin"


def find_corruption(checkpoint: Path) -> str | None:
    """Verify a checkpoint's files against its manifest, which is written last.

    Args:
        checkpoint: The checkpoint's directory.

    Returns:
        A description of the first invalid file, or None if the checkpoint is valid.

    Raises:
        FileFormatError: If the manifest has another format, or a later version.
    """
    manifest_path = checkpoint / MANIFEST_FILE
    # Not `read_versioned_json`: an unreadable manifest means corruption, whereas a later version is an error.
    try:
        manifest = json.loads(manifest_path.read_bytes())
    except OSError, ValueError:
        return f"{manifest_path} is missing or truncated"
    check_format(manifest_path, manifest, "checkpoint", FORMAT_VERSION)
    for name, checksum in manifest["sha256"].items():
        if not (checkpoint / name).is_file():
            return f"{checkpoint / name} is missing"
        if _compute_checksum(checkpoint / name) != checksum:
            return f"{checkpoint / name} is truncated or modified"
    return None


class CheckpointManager:
    """The checkpoints of one run: the latest in `checkpoint/`, and earlier ones numbered by iteration.

    Args:
        run_directory: The run's directory.
        max_count: The number of checkpoints to retain, or None for all.
    """

    def __init__(self, run_directory: Path, max_count: int | None) -> None:
        self._run_directory = run_directory.resolve()
        self._max_count = max_count
        self._latest_path = self._run_directory / LATEST_CHECKPOINT_DIRECTORY

    def add(self, iteration: int, write_files: Callable[[Path], None]) -> None:
        """Write a checkpoint. It becomes the latest only after all of its files are on disk.

        Args:
            iteration: The number of finished training iterations.
            write_files: Writes the checkpoint's files into the directory that it receives.
        """
        temporary_path = self._run_directory / _WRITING_DIRECTORY
        self._delete_temporary_directories()
        try:
            temporary_path.mkdir()
            with name_path_in_errors(self._latest_path):
                write_files(temporary_path)
                _write_manifest(temporary_path, iteration)
            if self._latest_path.exists():
                previous_iteration = json.loads((self._latest_path / MANIFEST_FILE).read_bytes())["iteration"]
                self._move_checkpoint(self._latest_path, EARLIER_CHECKPOINTS_DIRECTORY, f"{previous_iteration:06}")
            temporary_path.rename(self._latest_path)
            if self._max_count:
                for checkpoint in list_checkpoints(self._run_directory)[self._max_count :]:
                    # It is renamed first, so that a partly deleted directory is never listed as a checkpoint.
                    shutil.rmtree(checkpoint.rename(self._run_directory / _DELETING_DIRECTORY))
        finally:
            self._delete_temporary_directories()

    def find_latest_valid(self) -> Path | None:
        """Make the most recent valid checkpoint the latest. Corrupt ones after it are moved, not deleted.

        Returns:
            Its path, or None if the run has no checkpoint.

        Raises:
            FileFormatError: If all checkpoints are corrupt. Nothing is moved then.
        """
        problems_by_checkpoint: dict[Path, str] = {}
        for checkpoint in list_checkpoints(self._run_directory):
            problem = find_corruption(checkpoint)
            if problem is None:
                self._move_corrupt_checkpoints(problems_by_checkpoint)
                return checkpoint if checkpoint == self._latest_path else checkpoint.rename(self._latest_path)
            problems_by_checkpoint[checkpoint] = problem
        if problems_by_checkpoint:
            first_problem = next(iter(problems_by_checkpoint.values()))
            raise FileFormatError(f"{first_problem}, and the run has no valid earlier checkpoint.")
        return None

    def _move_corrupt_checkpoints(self, problems_by_checkpoint: dict[Path, str]) -> None:
        for checkpoint, problem in problems_by_checkpoint.items():
            new_path = self._move_checkpoint(checkpoint, CORRUPT_CHECKPOINTS_DIRECTORY, checkpoint.name)
            logger.warning("%s. That checkpoint is now %s, and an earlier one is used.", problem, new_path)

    def _move_checkpoint(self, checkpoint: Path, parent_name: str, name: str) -> Path:
        parent_directory = self._run_directory / parent_name
        parent_directory.mkdir(exist_ok=True)
        while (parent_directory / name).exists():
            name += "-again"
        return checkpoint.rename(parent_directory / name)

    def _delete_temporary_directories(self) -> None:
        for name in (_WRITING_DIRECTORY, _DELETING_DIRECTORY):
            shutil.rmtree(self._run_directory / name, ignore_errors=True)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_manifest(checkpoint: Path, iteration: int) -> None:
    """Write the manifest, and flush every file of the checkpoint to disk."""
    paths = sorted(path for path in checkpoint.rglob("*") if path.is_file())
    checksums = {path.relative_to(checkpoint).as_posix(): _compute_checksum(path) for path in paths}
    manifest = {"format": "cavok-checkpoint", "version": FORMAT_VERSION, "iteration": iteration, "sha256": checksums}
    (checkpoint / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    for path in [*paths, checkpoint / MANIFEST_FILE]:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
