"""Resuming after a stop, a kill, a corrupt checkpoint or a full disk."""

import csv
import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback

import cavok
from cavok import CavokError
from cavok.utils.output_files import create_output_directory
from rllib_configs.commands.rllib import main as rllib_main
from rllib_configs.training import train
from rllib_configs.training.checkpoints import find_corruption
from rllib_configs.training.serialization import build_callback_keys

pytestmark = pytest.mark.slow

PPO_RECIPE = """
run:
  env: sector
  run: ArrayPPO
  stop: {training_iteration: 5}
  report_episodes: 0
  checkpoint_freq: 1
  config:
    env_config: {aircraft: 6}
    model_config: {network: pairwise}
    minibatch_size: 256
    num_envs_per_env_runner: 8
    train_batch_size_per_learner: 512
    lr: [[0, 3e-3], [3000, 0.0]]
    entropy_coeff: [[0, 0.5], [2000, 0.0]]
    callbacks: [{soft-tree: {every: 1, updates_in_training: 5, rounds: 0, episodes: 1, updates: 5}}]
"""
DQN_RECIPE = """
run:
  env: shepherd
  run: ArrayDQN
  stop: {training_iteration: 5}
  report_episodes: 0
  checkpoint_freq: 1
  config:
    model_config: {network: {type: mlp, hidden: [10]}}
    min_sample_timesteps_per_iteration: 4000
    replay_buffer_config: {capacity: 10_000}
    lr: [[0, 3e-3], [30_000, 0.0]]
    epsilon: [[0, 1.0], [20_000, 0.1]]
    target_network_update_freq: 3000
"""
FIVE_ITERATIONS = ("--stop", "{training_iteration: 5}")


class CountingCallback(RLlibCallback):
    count = 0

    def on_train_result(self, *, algorithm, result, **_):
        self.count += 1
        result["counted"] = self.count
        result["stored"] = algorithm.local_replay_buffer.get_added_timesteps()

    def get_state(self):
        return {"count": self.count}

    def set_state(self, algorithm, state):
        self.count = state["count"]


class NamedCallback(CountingCallback):
    name = "counter"


def read_weights(run_directory):
    return np.concatenate([array.ravel() for array in cavok.load_policy(run_directory).to_parts()[1].values()])


def read_column(run_directory, key):
    with (run_directory / "progress.csv").open() as file:
        return [row[key] for row in csv.DictReader(file)]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def train_recipe_text(directory, text, iteration_count):
    recipe_path = directory / "run.yaml"
    recipe_path.write_text(text.replace("training_iteration: 5", f"training_iteration: {iteration_count}"))
    return train(str(recipe_path), directory / f"run-{iteration_count}")[0]


@pytest.fixture(scope="module")
def uninterrupted_weights(tmp_path_factory):
    """The DQN's weights after five iterations."""
    return read_weights(train_recipe_text(tmp_path_factory.mktemp("uninterrupted"), DQN_RECIPE, 5))


@pytest.fixture(scope="module")
def stopped_run_template(tmp_path_factory):
    return train_recipe_text(tmp_path_factory.mktemp("stopped"), DQN_RECIPE, 2)


@pytest.fixture
def stopped_run(stopped_run_template, tmp_path):
    """A copy of the DQN's run directory after two iterations."""
    return shutil.copytree(stopped_run_template, tmp_path / "déjà vu")


def assert_resume_matches(run_cli, run_directory, expected_weights):
    """Equal weights need the optimizer, the schedules, the replay buffer, the episodes and every generator."""
    assert not np.array_equal(read_weights(run_directory), expected_weights)
    result = run_cli("train", run_directory, "--resume", *FIVE_ITERATIONS)
    assert "Resuming after iteration 2" in result.stderr
    np.testing.assert_array_equal(read_weights(run_directory), expected_weights)
    assert read_column(run_directory, "training_iteration") == list("12345")
    assert np.all(np.diff(np.array(read_column(run_directory, "time_total_s"), float)) > 0)


def test_resumed_dqn_equals_uninterrupted_run(run_cli, stopped_run, uninterrupted_weights):
    assert_resume_matches(run_cli, stopped_run, uninterrupted_weights)


def test_resumed_ppo_equals_uninterrupted_run(run_cli, tmp_path):
    expected_weights = read_weights(train_recipe_text(tmp_path, PPO_RECIPE, 5))
    assert_resume_matches(run_cli, train_recipe_text(tmp_path, PPO_RECIPE, 2), expected_weights)


def test_resumed_stock_dqn_has_buffer_and_callback_state(run_cli, tmp_path):
    config = "min_sample_timesteps_per_iteration: 50, min_time_s_per_iteration: 0"
    config += f", callbacks: '{__name__}:CountingCallback'"
    recipe = f"a: {{env: CartPole-v1, run: DQN, stop: {{counted: 2}}, report_episodes: 0, config: {{{config}}}}}"
    run_directory = train_recipe_text(tmp_path, recipe, 2)
    run_cli("train", run_directory, "--resume", "--stop", "{counted: 3}")
    assert read_column(run_directory, "counted") == list("123")
    assert read_column(run_directory, "training_iteration") == list("123")
    assert read_column(run_directory, "stored") == read_column(run_directory, "num_env_steps_sampled_lifetime")


def test_build_callback_keys_prefers_name_to_class_name():
    callbacks = [NamedCallback(), RLlibCallback(), CountingCallback(), NamedCallback()]
    assert build_callback_keys(callbacks) == ["counter", None, "CountingCallback", "counter#2"]


def test_resume_rejects_unmatched_callback_state(run_cli, tmp_path, monkeypatch):
    run_directory = train_recipe_text(tmp_path, f"{DQN_RECIPE}    callbacks: '{__name__}:NamedCallback'", 1)
    expected_files = read_files(run_directory)
    monkeypatch.setattr(NamedCallback, "name", "renamed")
    result = run_cli("train", run_directory, "--resume", *FIVE_ITERATIONS, expected_status=2)
    assert "state of the callback 'counter'" in result.stderr
    assert read_files(run_directory) == expected_files


def test_restore_warns_about_unused_callback_state(run_cli, tmp_path):
    run_directory = train_recipe_text(tmp_path, f"{DQN_RECIPE}    callbacks: '{__name__}:NamedCallback'", 1)
    (tmp_path / "run.yaml").write_text(DQN_RECIPE)
    flags = ["--restore", run_directory / "checkpoint", "--stop", "{training_iteration: 2}"]
    result = run_cli("train", "file", "run.yaml", *flags, entry_point=rllib_main)
    assert "warning: --restore: this config has no callback 'counter'" in result.stderr


def test_resume_after_sigkill_during_checkpoint(run_cli, tmp_path, uninterrupted_weights):
    code = """
import os, pathlib, signal
from ray.rllib.algorithms.algorithm import Algorithm
from rllib_configs.training import train
save_to_path = Algorithm.save_to_path
def save_and_kill(algorithm, *arguments):
    save_to_path(algorithm, *arguments)
    if algorithm.iteration == 3:
        os.kill(os.getpid(), signal.SIGKILL)
Algorithm.save_to_path = save_and_kill
train("run.yaml", pathlib.Path("killed"))
"""
    (tmp_path / "run.yaml").write_text(DQN_RECIPE)
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert "Resuming after iteration 2" in run_cli("train", "killed", "--resume").stderr
    np.testing.assert_array_equal(read_weights(tmp_path / "killed"), uninterrupted_weights)
    assert list((tmp_path / "killed").glob(".*")) == []


def test_resume_skips_truncated_checkpoint(run_cli, stopped_run, uninterrupted_weights):
    os.truncate(stopped_run / "checkpoint/algorithm_state.pkl", 1000)
    result = run_cli("train", stopped_run, "--resume", *FIVE_ITERATIONS)
    assert "algorithm_state.pkl is truncated" in result.stderr
    assert "Resuming after iteration 1" in result.stderr
    np.testing.assert_array_equal(read_weights(stopped_run), uninterrupted_weights)
    assert (stopped_run / "damaged-checkpoints/checkpoint/algorithm_state.pkl").stat().st_size == 1000


def test_resume_rejects_run_without_valid_checkpoint(run_cli, stopped_run):
    os.truncate(stopped_run / "checkpoint/algorithm_state.pkl", 1000)
    (stopped_run / "earlier-checkpoints/000001/manifest.json").write_text("{")
    expected_files = read_files(stopped_run)
    assert "no valid earlier checkpoint" in run_cli("train", stopped_run, "--resume", expected_status=2).stderr
    assert read_files(stopped_run) == expected_files


def test_failed_write_leaves_run_resumable(run_cli, stopped_run):
    resource = pytest.importorskip("resource")
    expected_weights = read_weights(stopped_run)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, original_limits[1]))
    try:
        result = run_cli("train", stopped_run, "--resume", *FIVE_ITERATIONS, expected_status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    expected_message = f"Cannot write to {stopped_run / 'checkpoint'}: {os.strerror(errno.EFBIG)}"
    assert expected_message in result.stderr.splitlines()[-1]
    assert find_corruption(stopped_run / "checkpoint") is None
    np.testing.assert_array_equal(read_weights(stopped_run), expected_weights)
    run_cli("train", stopped_run, "--resume", *FIVE_ITERATIONS)
    assert read_column(stopped_run, "training_iteration") == list("12345")


@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=["new run", "resume"])
def test_train_rejects_locked_run_directory(run_cli, stopped_run, flags):
    expected_files = read_files(stopped_run)
    with create_output_directory(stopped_run, "", reuse=True):
        result = run_cli("train", stopped_run / "recipe.yaml", "--out", stopped_run, *flags, expected_status=2)
    assert "Another command is writing" in result.stderr
    assert read_files(stopped_run) == expected_files


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "{gamma: 0.5}"], "has gamma: 0.99, and this recipe has 0.5"),
        (["--stop", "{iterations: 2}"], "Unknown stop key"),
    ],
)
def test_resume_rejects_invalid_override(run_cli, stopped_run, flags, message):
    expected_files = read_files(stopped_run)
    assert message in run_cli("train", stopped_run, "--resume", *flags, expected_status=2).stderr
    assert read_files(stopped_run) == expected_files


def test_create_output_directory_rejects_existing_run(stopped_run):
    with pytest.raises(CavokError, match="already exists"), create_output_directory(stopped_run, ""):
        pass
