"""`cavok train`."""

import base64
import contextlib
import csv
import gzip
import io
import json
import logging
import re
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import yaml
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils import force_list
from tensorboardX.proto.event_pb2 import Event

import cavok
from cavok.commands.app import main as cavok_main
from cavok.utils import plugins
from rllib_configs import RECIPES
from rllib_configs.callbacks import StatefulCallback
from rllib_configs.commands.options import parse_recipe_overrides
from rllib_configs.commands.rllib import main as rllib_main
from rllib_configs.commands.train import resolve_recipe_argument
from rllib_configs.export.policy import ModulePolicy
from rllib_configs.recipe.loading import load_recipe

OBSERVATIONS = np.random.default_rng(0).normal(size=(20, 44)) * 0.3
QUICK_OPTIONS = {"leg": {"decisions": 1, "samples": 64}, "soft-tree": {"updates_in_training": 5}}
LEGACY_RECIPE = """
ancien-modèle:
  env: sector
  run: PPO
  stop: {timesteps_total: 2e2, episode_reward_mean: 1}
  report_episodes: 0
  config: {lr: 1e-4, num_sgd_iter: 2, sgd_minibatch_size: 64, train_batch_size: 200, num_workers: 0, lambda: 0.9,
           framework: torch, model: {fcnet_hiddens: [7]}}
"""


def read_scalars(run_directory, tag):
    """Read a TensorBoard file, whose records have a 12-byte header with their size, and a 4-byte checksum."""
    content = next(run_directory.glob("events.out.tfevents.*")).read_bytes()
    scalars = []
    offset = 0
    while offset < len(content):
        (size,) = struct.unpack_from("<Q", content, offset)
        event = Event.FromString(content[offset + 12 : offset + 12 + size])
        scalars += [value.simple_value for value in event.summary.value if value.tag == tag]
        offset += size + 16
    return scalars


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, format_recipe):
    """A small run with both explainer callbacks and a report."""
    directory = tmp_path_factory.mktemp("finished")
    tree_callback = "- soft-tree: {every: 2, rounds: 1, episodes: 4, updates: 100}"
    # Without `checkpoint_freq`, the number of checkpoints would depend on the machine's speed.
    replacements = {"report_episodes: 0": "report_episodes: 10\n  checkpoint_freq: 3"}
    (directory / "quick.yaml").write_text(
        format_recipe("callbacks:", tree_callback, "- leg", replacements=replacements)
    )
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        monkeypatch.chdir(directory)
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setattr("sys.argv", ["cavok", "train", "quick.yaml", "--out", "run", "--seed", "3"])
        with pytest.raises(SystemExit) as exit_info:
            cavok_main()
    assert exit_info.value.code == 0, stderr.getvalue()
    with (directory / "run/progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    return SimpleNamespace(directory=directory / "run", stdout=stdout.getvalue(), stderr=stderr.getvalue(), rows=rows)


@pytest.mark.slow
def test_train_prints_progress_and_report_path(finished_run):
    assert "steps, exited" in finished_run.stderr
    assert finished_run.stdout.splitlines()[-1] == str(finished_run.directory / "report.html")


@pytest.mark.slow
def test_train_writes_expected_files(finished_run):
    names = {path.name.split(".tfevents")[0] for path in finished_run.directory.iterdir()}
    assert sorted(names) == [
        "checkpoint", "events.out", "policy.safetensors", "progress.csv", "recipe.yaml", "report.html",
        "saliency.json", "trace.parquet", "tree.safetensors",
    ]  # fmt: skip


@pytest.mark.slow
def test_progress_csv_has_row_per_iteration(finished_run):
    assert [row["num_env_steps_sampled_lifetime"] for row in finished_run.rows] == ["1024", "2048", "3072"]


@pytest.mark.slow
def test_explainer_logs_at_its_interval(finished_run):
    assert [bool(row["explainers/soft-tree/fidelity"]) for row in finished_run.rows] == [True, False, True]


@pytest.mark.slow
def test_tensorboard_log_matches_progress_csv(finished_run):
    expected = float(finished_run.rows[-1]["env_runners/exited"])
    assert read_scalars(finished_run.directory, "env_runners/exited")[-1] == pytest.approx(expected)


@pytest.mark.slow
def test_policy_file_matches_checkpoint(finished_run, no_cluster_context):
    module_policy = ModulePolicy(Algorithm.from_checkpoint(str(finished_run.directory / "checkpoint")))
    policy = cavok.load_policy(finished_run.directory)
    assert policy(OBSERVATIONS) == pytest.approx(module_policy(OBSERVATIONS), abs=1e-6)


@pytest.mark.slow
def test_report_shows_score_of_evaluate(finished_run, run_cli):
    evaluation = json.loads(run_cli("evaluate", finished_run.directory, "--episodes", 10, "--json").stdout)
    assert f"{evaluation['metrics']['return']['mean']:.3f}" in (finished_run.directory / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("text", ["right-of-way", "Learning curve"])
def test_report_has_section(finished_run, text):
    assert text in (finished_run.directory / "report.html").read_text()


@pytest.mark.slow
def test_report_embeds_saliency_map(finished_run):
    encoded_figures = re.search(r'"figures":"([^"]+)"', (finished_run.directory / "report.html").read_text())[1]
    figures = gzip.decompress(base64.b64decode(encoded_figures)).decode()
    assert re.search(r'saliency-map": ?"[^"]*<', figures)


@pytest.mark.slow
def test_stored_recipe_has_seed_and_versions(finished_run):
    stored = yaml.safe_load((finished_run.directory / "recipe.yaml").read_text())["quick"]
    assert stored["config"]["seed"] == 3
    assert stored["versions"]["ray"] == ray.__version__


@pytest.mark.slow
def test_stored_recipe_reproduces_run_through_rllib_command(run_cli, write_recipe, tmp_path):
    run_cli("train", write_recipe(), "--out", "original", "--seed", 5)
    run_cli("train", "file", "original/recipe.yaml", "--out", "repeated", entry_point=rllib_main)
    run_cli("train", "-f", "original/recipe.yaml", "--out", "reseeded", "--seed", 6, entry_point=rllib_main)
    original_scores = cavok.load_policy(tmp_path / "original")(OBSERVATIONS)
    np.testing.assert_array_equal(cavok.load_policy(tmp_path / "repeated")(OBSERVATIONS), original_scores)
    assert not np.allclose(cavok.load_policy(tmp_path / "reseeded")(OBSERVATIONS), original_scores)


@pytest.mark.slow
def test_train_applies_legacy_keys(run_cli, tmp_path):
    (tmp_path / "legacy.yaml").write_bytes(LEGACY_RECIPE.replace("\n", "\r\n").encode("utf-8-sig"))
    config = load_recipe("legacy.yaml")[1].to_algorithm_config()
    assert config.lr == 1e-4
    assert config.num_epochs == 2
    assert config.minibatch_size == 64
    assert config.lambda_ == 0.9
    run_directory = json.loads(run_cli("train", "legacy.yaml", "--json").stdout)["run"]
    assert cavok.load_policy(run_directory).network["hidden"] == [7]
    assert "num_epochs: 2" in (tmp_path / run_directory / "recipe.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("config_line", "replacements", "message"),
    [
        ("gama: 0.9", {}, "Did you mean 'gamma'"),
        ("lr: fast", {}, "lr must be a number"),
        ("lr: {grid_search: [1, fast]}", {}, "lr must be a number"),
        ("lr: [[5, 0.1], [9, 0]]", {}, "first timestep must be 0"),
        ("train_batch_size: 5", {}, "same setting"),
        ("callbacks: [lge]", {}, "soft-tree"),
        ("callbacks: [{soft-tree: {dept: 3}}]", {}, "Did you mean 'depth'"),
        ("", {"aircraft: 6": "scenario: Q"}, "Unknown scenario 'Q'"),
        ("", {"aircraft: 6": "aircarft: 6"}, "Did you mean 'aircraft'"),
        ("", {"ArrayPPO": "ppo"}, "Did you mean 'PPO'"),
        ("", {"ArrayPPO": "SAC"}, "fcnet_hiddens"),
        ("", {"env: sector": "env: sectors"}, "Did you mean 'sector'"),
        ("", {"pairwise": "{type: pairwise, hiden: [3]}"}, "Did you mean 'hidden'"),
        ("", {"network: pairwise": "fcnet_hidden: [3]"}, "Did you mean 'fcnet_hiddens'"),
        ("", {"  stop: {training_iteration: 3}\n": ""}, "stop: this is required"),
        pytest.param(
            "",
            {"training_iteration": "training_iterations"},
            "Did you mean 'training_iteration'",
            marks=pytest.mark.slow,
        ),
        ("", {"runner: 8": "runner: 0"}, "num_envs_per_env_runner must be"),
    ],
)
def test_train_rejects_invalid_recipe(run_cli, write_recipe, tmp_path, config_line, replacements, message):
    path = write_recipe(config_line, replacements=replacements)
    assert message in run_cli("train", path, "--out", "run", expected_status=2).stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_train_rejects_missing_gpu(run_cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    result = run_cli("train", "sector-a", "--config", "{num_gpus_per_learner: 1}", expected_status=2)
    assert "torch finds none" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", plugins.list_builtin_files("recipes", ".yaml"))
def test_builtin_recipe_trains_with_its_callbacks(name, no_cluster_context):
    config = load_recipe(name)[1].to_algorithm_config().reporting(min_sample_timesteps_per_iteration=1)
    callback_classes = [
        callback_class.with_options(**dict(callback_class.options) | QUICK_OPTIONS.get(callback_class.name, {}))
        for callback_class in force_list(config.callbacks_class)
        if issubclass(callback_class, StatefulCallback)
    ]
    result = config.callbacks(callback_classes).build_algo().train()
    assert result["num_env_steps_sampled_lifetime"] > 0
    assert result.get("explainers", {}).keys() == {callback_class.name for callback_class in callback_classes}


@pytest.mark.slow
def test_train_prefers_user_file_to_builtin_recipe(run_cli, write_recipe, tmp_path):
    write_recipe(name="sector-a")
    result = run_cli("train", "sector-a", "--stop", "{training_iteration: 1}", "--out", "run")
    assert "Recipe: sector-a\n" in result.stderr
    assert (tmp_path / "run/recipe.yaml").read_text().startswith("quick:")


def test_train_rejects_run_with_builtin_recipe_name(run_cli, write_recipe, tmp_path):
    (tmp_path / "sector-a").mkdir()
    write_recipe(name="sector-a/recipe.yaml")
    assert "builtin:sector-a" in run_cli("train", "sector-a", expected_status=2).stderr


def test_builtin_prefix_selects_builtin_recipe(write_recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_recipe(name="sector-a")
    with caplog.at_level(logging.INFO, "rllib_configs"):
        path, _ = resolve_recipe_argument("builtin:sector-a", None, False)
    assert Path(path) == RECIPES / "sector-a.yaml"
    assert caplog.messages == ["Recipe: built-in sector-a"]


def test_config_flag_reads_yaml_1_2_numbers():
    overrides = parse_recipe_overrides("{seed: 010, lr: 1e-3, use_gae: no}", None)
    assert overrides == {"config": {"seed": 10, "lr": 0.001, "use_gae": False}}
