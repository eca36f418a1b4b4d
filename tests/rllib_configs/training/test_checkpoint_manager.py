"""Atomic storage of checkpoints, and the checks on a run directory."""

import json
import shutil
from pathlib import Path

import pytest

from cavok.errors import CavokError, FileFormatError
from rllib_configs.training.checkpoints import CheckpointManager, find_corruption
from rllib_configs.training.run_directory import check_resumable


def add_checkpoint(manager, iteration):
    manager.add(iteration, lambda directory: (directory / "state").write_text(str(iteration)))


@pytest.mark.parametrize(("snapshot_index", "expected_state"), [(0, "1"), (1, "1"), (2, "2"), (3, "2")])
def test_add_leaves_valid_checkpoint_at_every_rename(tmp_path, monkeypatch, snapshot_index, expected_state):
    run_directory = tmp_path / "run"
    run_directory.mkdir()
    manager = CheckpointManager(run_directory, max_count=1)
    original_rename = Path.rename
    snapshots = []

    def take_snapshot():
        snapshots.append(shutil.copytree(run_directory, tmp_path / str(len(snapshots))))

    def rename_after_snapshot(source, destination):
        take_snapshot()
        return original_rename(source, destination)

    add_checkpoint(manager, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_after_snapshot)
        add_checkpoint(manager, 2)
    take_snapshot()
    assert len(snapshots) == 4
    checkpoint = CheckpointManager(snapshots[snapshot_index], max_count=1).find_latest_valid()
    assert (checkpoint / "state").read_text() == expected_state


def test_find_corruption_rejects_later_version(tmp_path):
    add_checkpoint(CheckpointManager(tmp_path, None), 1)
    manifest_path = tmp_path / "checkpoint/manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"version": 3}))
    with pytest.raises(FileFormatError):
        find_corruption(tmp_path / "checkpoint")


def test_check_resumable_rejects_sweep_with_trial_without_checkpoint(tmp_path):
    for trial_name in ("000-a", "001-b"):
        (tmp_path / trial_name / "checkpoint").mkdir(parents=True)
        (tmp_path / trial_name / "recipe.yaml").touch()
    check_resumable(tmp_path, is_sweep=True)
    (tmp_path / "001-b/checkpoint").rmdir()
    with pytest.raises(CavokError, match="001-b"):
        check_resumable(tmp_path, is_sweep=True)
