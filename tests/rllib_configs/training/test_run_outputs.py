"""`cavok train` overwrites no finished output, and names the file that it cannot write."""

import errno
import os
import shutil
import signal

import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from tensorboardX.record_writer import RecordWriter

import cavok
from cavok import CavokError
from rllib_configs.callbacks import ExplainerCallback

pytestmark = pytest.mark.slow

TREE_CALLBACK = "{soft-tree: {every: 1, updates_in_training: 2, rounds: 0, episodes: 1, updates: 5}}"
FINAL_OUTPUTS = ("policy.safetensors", "tree.safetensors")


class InterruptingCallback(RLlibCallback):
    def on_train_result(self, *, algorithm, **_):
        if algorithm.iteration in (2, 3):
            os.kill(os.getpid(), signal.SIGINT)


class FailOnceCallback(RLlibCallback):
    error = None

    def on_train_result(self, **_):
        error = FailOnceCallback.error
        FailOnceCallback.error = None
        if error is not None:
            raise error


class AppendingExplainer(ExplainerCallback):
    name = "appending"

    def explain(self, policy, observations, seed, directory):
        with (directory / "calls.txt").open("a") as file:
            file.write(f"{seed} ")
        return {}


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def run_train(run_cli):
    """Return a function that runs `cavok train` up to an iteration count, and returns its standard error."""

    def run_command(source, iteration_count, *flags, expected_status=0):
        stop = f"{{training_iteration: {iteration_count}}}"
        return run_cli("train", source, "--stop", stop, *flags, expected_status=expected_status).stderr

    return run_command


def test_train_rejects_existing_directory(run_train, write_recipe, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/policy.safetensors").write_text("existing")
    assert "already exists" in run_train(write_recipe(), 1, "--out", "run", expected_status=2)
    assert [path.read_text() for path in (tmp_path / "run").iterdir()] == ["existing"]


@pytest.mark.parametrize("keeps_policy_file", [True, False])
def test_resume_rejects_run_with_deleted_checkpoints(run_train, write_recipe, tmp_path, keeps_policy_file):
    run_train(write_recipe(), 1, "--out", "run")
    shutil.rmtree(tmp_path / "run/checkpoint")
    if not keeps_policy_file:
        (tmp_path / "run/policy.safetensors").unlink()
    expected_files = read_files(tmp_path / "run")
    assert "no checkpoint in run" in run_train("run", 2, "--resume", expected_status=2)
    assert read_files(tmp_path / "run") == expected_files


@pytest.mark.parametrize("config_line", ["", "lr: {grid_search: [0.1, 0.2]}"], ids=["run", "sweep"])
def test_resume_rejects_user_directory(run_train, write_recipe, tmp_path, config_line):
    (tmp_path / "project").mkdir()
    path = write_recipe("# A comment.", config_line, name="project/recipe.yaml")
    expected_files = read_files(tmp_path / "project")
    assert "no checkpoint in project" in run_train(path, 1, "--out", "project", "--resume", expected_status=2)
    assert read_files(tmp_path / "project") == expected_files


def test_resume_restarts_run_stopped_before_first_checkpoint(run_train, write_recipe, tmp_path):
    FailOnceCallback.error = KeyboardInterrupt()
    run_train(write_recipe(f"callbacks: ['{__name__}:FailOnceCallback']"), 1, "--out", "run", expected_status=130)
    assert not (tmp_path / "run/checkpoint").exists()
    run_train("run", 1, "--resume")
    assert (tmp_path / "run/policy.safetensors").is_file()


def test_error_in_first_iteration_leaves_no_directory(run_train, write_recipe, tmp_path):
    FailOnceCallback.error = CavokError("Invalid option.")
    run_train(write_recipe(f"callbacks: ['{__name__}:FailOnceCallback']"), 1, "--out", "run", expected_status=2)
    assert not (tmp_path / "run").exists()


def test_sigint_saves_trained_weights(run_train, write_recipe, tmp_path):
    path = write_recipe(f"callbacks: ['{__name__}:InterruptingCallback']")
    assert "Stopped" in run_train(path, 5, "--out", "interrupted", expected_status=130)
    run_train(write_recipe(), 2, "--out", "finished")
    expected_weights = cavok.load_policy(tmp_path / "finished").to_parts()[1]
    np.testing.assert_equal(cavok.load_policy(tmp_path / "interrupted").to_parts()[1], expected_weights)
    np.testing.assert_equal(cavok.load_policy(tmp_path / "interrupted/checkpoint").to_parts()[1], expected_weights)


def test_finished_outputs_are_replaced_only_by_final_outputs(run_train, write_recipe, tmp_path):
    run_train(write_recipe(f"callbacks: [{TREE_CALLBACK}, '{__name__}:InterruptingCallback']"), 1, "--out", "run")
    finished_files = read_files(tmp_path / "run")
    for _ in range(2):
        run_train("run", 4, "--resume", expected_status=130)
        for name in FINAL_OUTPUTS:
            assert (tmp_path / "run" / name).read_bytes() == finished_files[name]
    run_train("run", 4, "--resume")
    files = read_files(tmp_path / "run")
    assert files["tree.safetensors"] != finished_files["tree.safetensors"]
    assert files["policy.safetensors"] != finished_files["policy.safetensors"]
    policies = [cavok.load_policy(tmp_path / directory) for directory in ("run", "run/checkpoint")]
    np.testing.assert_equal(policies[0].to_parts()[1], policies[1].to_parts()[1])
    assert not (tmp_path / "run/in-progress").exists()


def test_further_training_keeps_appended_and_edited_files(run_train, write_recipe, tmp_path):
    callbacks = f"callbacks: ['{__name__}:AppendingExplainer', '{__name__}:InterruptingCallback']"
    run_train(write_recipe(callbacks), 1, "--out", "run")
    (tmp_path / "run/notes.txt").write_text("first")
    run_train("run", 2, "--resume", expected_status=130)
    (tmp_path / "run/notes.txt").write_text("second")
    run_train("run", 2, "--resume")
    assert (tmp_path / "run/calls.txt").read_text() == "1 1 2 "
    assert (tmp_path / "run/notes.txt").read_text() == "second"


def test_full_disk_error_names_event_file(run_train, write_recipe, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(RecordWriter, "flush", raise_disk_full)
    assert "Cannot write to run/events.out.tfevents." in run_train(write_recipe(), 1, "--out", "run", expected_status=2)
