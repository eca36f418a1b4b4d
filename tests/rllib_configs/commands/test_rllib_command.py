"""`rllib train` and `rllib evaluate`."""

import contextlib
import csv
import io
import json
from functools import partial
from types import SimpleNamespace

import pytest

import cavok
from cavok.trace.file import Trace
from cavok.utils.parsing import read_yaml
from cavok.utils.yaml_io import format_yaml
from explainers.report.page import Report
from rllib_configs.commands.rllib import main
from rllib_configs.export.checkpoint import SavedAlgorithm

ONE_ITERATION = ("--stop", '{"training_iteration": 1}')
SMALL_PPO = {"train_batch_size": 100, "sgd_minibatch_size": 50, "num_sgd_iter": 1}
SMALL_REPLAY = {
    "learning_starts": 40,
    "train_batch_size": 8,
    "min_sample_timesteps_per_iteration": 50,
    "min_time_s_per_iteration": 0,
}
REPORT_EPISODE_COUNT = 40


def read_last_row(run_directory):
    with (run_directory / "progress.csv").open() as file:
        return list(csv.DictReader(file))[-1]


@pytest.fixture
def run_rllib(run_cli):
    return partial(run_cli, entry_point=main)


@pytest.fixture(scope="module", autouse=True)
def shorten_reports():
    add_scores = Report.add_scores
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            Report, add_scores.__name__, lambda report, count: add_scores(report, min(count, REPORT_EPISODE_COUNT))
        )
        yield


@pytest.fixture(scope="module")
def cartpole_run(tmp_path_factory, repository, shorten_reports):
    """The example recipe with RLlib's legacy keys, trained to its stop condition."""
    run_directory = tmp_path_factory.mktemp("cartpole") / "run"
    arguments = ["train", "file", str(repository / "examples/cartpole-ppo.yaml"), "--out", str(run_directory), "--json"]
    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.redirect_stdout(io.StringIO()) as stdout:
        monkeypatch.syspath_prepend(run_directory.parent)
        monkeypatch.setattr("sys.argv", ["rllib", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
    assert exit_info.value.code == 0
    scores = json.loads(stdout.getvalue())["scores"]
    return SimpleNamespace(directory=run_directory, scores=scores, last_row=read_last_row(run_directory))


@pytest.mark.slow
def test_legacy_recipe_learns_cartpole(cartpole_run):
    scores = cartpole_run.scores
    assert scores["policy"]["metrics"]["return"]["low"] > 3 * scores["random"]["metrics"]["return"]["high"]
    assert float(cartpole_run.last_row["env_runners/episode_return_mean"]) >= 150
    assert int(cartpole_run.last_row["num_env_steps_sampled_lifetime"]) < 100_000


@pytest.mark.slow
def test_legacy_recipe_values_reach_runner_and_learner(cartpole_run):
    row = cartpole_run.last_row
    # RLlib steps all eight environments at once, so it exceeds a batch by up to seven steps.
    assert 2000 <= int(row["num_env_steps_sampled_lifetime"]) / int(row["training_iteration"]) <= 2007
    # These are the learner's measurements, not the config: six epochs in minibatches of 250.
    assert float(row["learners/default_policy/module_train_batch_size_mean"]) == 250
    assert float(row["learners/default_policy/num_module_steps_trained"]) == pytest.approx(6 * 2000, rel=0.05)
    assert float(row["learners/default_policy/default_optimizer_learning_rate"]) == pytest.approx(3e-3)
    assert cavok.load_policy(cartpole_run.directory).network["hidden"] == [16]


@pytest.mark.slow
def test_legacy_recipe_is_stored_with_current_keys(cartpole_run):
    stored = read_yaml(cartpole_run.directory / "recipe.yaml")["cartpole-ppo"]
    expected_config = {"num_epochs": 6, "minibatch_size": 250, "num_env_runners": 0, "gamma": 0.99}
    assert expected_config.items() <= stored["config"].items()
    assert stored["stop"]["env_runners/episode_return_mean"] == 150


@pytest.mark.slow
def test_evaluate_reproduces_report_scores(cartpole_run, run_rllib):
    flags = ["--algo", "PPO", "--env", "CartPole-v1", "--json", "--episodes", REPORT_EPISODE_COUNT]
    result = run_rllib("evaluate", cartpole_run.directory / "checkpoint", *flags)
    assert json.loads(result.stdout) == cartpole_run.scores["policy"]


@pytest.mark.slow
def test_evaluate_stops_after_episode_that_reaches_steps(cartpole_run, run_rllib, tmp_path):
    flags = ["--algo", "PPO", "--env", "CartPole-v1", "--json", "--steps", 600, "--out", "trace.parquet"]
    evaluation = json.loads(run_rllib("evaluate", cartpole_run.directory / "checkpoint", *flags).stdout)
    lengths = [len(episode) for episode in Trace(tmp_path / "trace.parquet")]
    assert len(lengths) == evaluation["episodes"]
    assert sum(lengths[:-1]) < 600 <= sum(lengths)


@pytest.mark.slow
def test_evaluate_rejects_other_algorithm(cartpole_run, run_rllib):
    assert (
        "trained with PPO" in run_rllib("evaluate", cartpole_run.directory, "--algo", "DQN", expected_status=2).stderr
    )


@pytest.mark.parametrize("env_config", ["3", "[a]", "{1: 2}"])
def test_evaluate_rejects_non_mapping_env_config(run_rllib, env_config):
    result = run_rllib("evaluate", "sector-a", "--config", f"{{env_config: {env_config}}}", expected_status=2)
    assert "env_config must map setting names to values" in result.stderr


def test_evaluate_rejects_existing_output(run_rllib, tmp_path):
    (tmp_path / "trace.parquet").write_text("existing")
    run_rllib("evaluate", "sector-a", "--out", "trace.parquet", expected_status=2)
    assert (tmp_path / "trace.parquet").read_text() == "existing"


@pytest.mark.slow
def test_train_uses_config_and_callback_of_python_file(run_rllib, repository, tmp_path):
    stop = '{"timesteps_total": 1000}'
    run_rllib("train", "file", repository / "examples/cartpole_dqn.py", "--stop", stop, "--out", "run")
    assert cavok.load_policy(tmp_path / "run").network["hidden"] == [64]
    assert len(json.loads((tmp_path / "run/saliency.json").read_text())["decisions"][0]["values"]) == 4
    assert SavedAlgorithm(tmp_path / "run/checkpoint").config.n_step == 3
    assert "Resuming" in run_rllib("train", "file", "run", "--resume").stderr


@pytest.mark.slow
def test_train_applies_checkpoint_flags(run_rllib, tmp_path):
    command = ["train", "--run", "PPO", "--env", "CartPole-v1", "--config", json.dumps(SMALL_PPO)]
    command += ["--framework", "torch"]
    storage_flags = ["--local-dir", "results", "--experiment-name", "pole"]
    storage_flags += ["--checkpoint-freq", 1, "--keep-checkpoints-num", 3]
    run_rllib(*command, *storage_flags, *ONE_ITERATION)
    run_rllib(*command, *storage_flags, "--stop", '{"training_iteration": 4}', "--resume")
    [run_directory] = (tmp_path / "results/pole").iterdir()
    assert sorted(path.name for path in (run_directory / "earlier-checkpoints").iterdir()) == ["000002", "000003"]
    checkpoint = run_directory / "earlier-checkpoints/000002"
    run_rllib(*command, "--restore", checkpoint, "--stop", '{"timesteps_total": 300}', "--out", "restored")
    assert (tmp_path / "restored/progress.csv").read_text().count("\n") == 2
    assert read_last_row(tmp_path / "restored")["training_iteration"] == "3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm_name", "env", "config"),
    [
        ("PPO", "CartPole-v1", SMALL_PPO | {"observation_filter": "MeanStdFilter"}),
        ("PPO", "mpe2:mpe/simple_adversary-v3", SMALL_PPO),
    ],
)
def test_unexportable_run_is_evaluated_from_checkpoint(run_rllib, algorithm_name, env, config):
    flags = ["--algo", algorithm_name, "--env", env, "--config", json.dumps(config), "--out", "run"]
    assert "no policy file" in run_rllib("train", *flags, *ONE_ITERATION).stderr
    assert "give pickle:run/checkpoint" in run_rllib("evaluate", "run/checkpoint", expected_status=2).stderr
    evaluation = json.loads(run_rllib("evaluate", "pickle:run/checkpoint", "--episodes", 2, "--json").stdout)
    assert evaluation["episodes"] == 2
    assert evaluation["metrics"]["steps"]["mean"] >= 8


@pytest.mark.slow
def test_continuous_run_has_policy_file_that_scores_as_checkpoint(run_rllib):
    flags = ["--algo", "SAC", "--env", "Pendulum-v1", "--config", json.dumps(SMALL_REPLAY), "--out", "run"]
    run_rllib("train", *flags, *ONE_ITERATION)
    file_result, checkpoint_result = (
        json.loads(run_rllib("evaluate", source, "--episodes", 2, "--json").stdout)
        for source in ("run", "pickle:run/checkpoint")
    )
    assert file_result["metrics"] == checkpoint_result["metrics"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm_name", "env", "config"),
    [
        ("PPO", "mpe2:mpe/simple_spread-v4", SMALL_PPO),
        ("PPO", "gymnasium.envs.classic_control:CartPoleEnv", SMALL_PPO),
        ("ArrayPPO", "CartPole-v1", {"num_envs_per_env_runner": 4, "train_batch_size": 100}),
    ],
)
def test_callbacks_explain_external_environment(run_rllib, tmp_path, algorithm_name, env, config):
    callbacks = [{"soft-tree": {"rounds": 0, "episodes": 2, "updates": 20}}, {"leg": {"decisions": 2}}]
    recipe = {"env": env, "run": algorithm_name, "report_episodes": 0, "config": config | {"callbacks": callbacks}}
    (tmp_path / "external.yaml").write_text(format_yaml({"external": recipe}))
    run_rllib("train", "-f", "external.yaml", *ONE_ITERATION, "--out", "run")
    assert 0 <= float(read_last_row(tmp_path / "run")["explainers/soft-tree/fidelity"]) <= 1
    assert cavok.load_policy(tmp_path / "run/tree.safetensors").task.env == env
    assert len(json.loads((tmp_path / "run/saliency.json").read_text())["decisions"]) == 2
    assert "Resuming" in run_rllib("train", "file", "run", "--resume").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--framework", "jax"], "framework: jax is not supported"),
        (["--upload-dir", "there"], "--upload-dir is not supported"),
        (["--scheduler=pbt"], "--scheduler is not supported"),
        (["--config", "lr=3"], "--config takes a JSON object"),
        (["--config", '{"framework": "tf", "model": {"custom_model": "a"}}'], "names a TensorFlow"),
        (["--config", '{"exploration_config": {"type": "Random"}}'], "exploration_config would have no effect"),
        (["--config", '{"lr": {"grid_search": 3}}'], "write a grid as"),
        (["--config", '{"lr": {"grid_search": [0.1, "fast"]}}'], "lr must be a number"),
        (["--ray-address", "127.0.0.1:9"], "--ray-address would have no effect"),
        (["--ray-address", "127.0.0.1:9", "--ray-num-cpus", 2], "--ray-num-cpus sizes a new Ray"),
        pytest.param(["--restore", "nowhere"], "--restore", marks=pytest.mark.slow),
        (["--env", "CartPole"], "Did you mean 'CartPole-v"),
    ],
)
def test_train_rejects_unsupported_flag(run_rllib, tmp_path, flags, message):
    command = ["train", "--algo", "PPO", "--env", "CartPole-v1", *ONE_ITERATION, "--out", "run"]
    assert message in run_rllib(*command, *flags, expected_status=2).stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()
