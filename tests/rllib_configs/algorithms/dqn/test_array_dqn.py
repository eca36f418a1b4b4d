"""`ArrayDQN` from end to end: learning, checkpoints and recipes."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cavok
from cavok import CavokError
from cavok.env.registry import register_env_factory
from cavok.errors import UnsupportedEnvError
from rllib_configs import ArrayDQN, export_policy, no_cluster, use_network
from rllib_configs.recipe.loading import load_recipe
from tests.rllib_configs.dqn_helpers import PAPER_NETWORK, create_small_config, get_flat_weights, get_learner

RECIPE = """
herd:
  env: shepherd
  run: ArrayDQN
  stop: {episodes_total: 30}
  report_episodes: 5
  config:
    model_config: {start_from: shepherd-a}
    num_envs_per_env_runner: 16
    min_sample_timesteps_per_iteration: 2000
    epsilon: 0.05
"""
CUSTOM_BUFFER_CODE = """
from rllib_configs.episode_replay import PrioritizedEpisodeReplayBuffer

class DistanceWeightedBuffer(PrioritizedEpisodeReplayBuffer):
    def priority_factors(self, observations, module_id):
        return 1 + observations[:, 2]
"""


def read_progress(run_directory):
    return np.genfromtxt(f"{run_directory}/progress.csv", delimiter=",", names=True, deletechars="")


def build_algorithm(path, recipe_text):
    path.write_text(recipe_text)
    _, recipe = load_recipe(path)
    return recipe.to_algorithm_config().build_algo()


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """The policy before and after 250,000 steps, the algorithm, and its result."""
    config = use_network(create_small_config(), PAPER_NETWORK).env_runners(num_envs_per_env_runner=64)
    config.reporting(min_sample_timesteps_per_iteration=250_000)
    config.training(lr=3e-3, n_step=5, epsilon=[[0, 1.0], [300, 0.05]], epsilon_by="episodes")
    with no_cluster(tmp_path_factory.mktemp("dqn")):
        algorithm = config.training(store_buffer_in_checkpoints=True).build_algo()
        initial_policy = export_policy(algorithm)
        result = algorithm.train()
        return initial_policy, export_policy(algorithm), algorithm, result


@pytest.mark.slow
def test_array_dqn_learns_to_drive_flock_to_goal(trained_run):
    initial_policy, trained_policy, _, _ = trained_run
    assert cavok.evaluate(initial_policy, episodes=50).metrics["success"].mean < 0.5
    assert cavok.evaluate(trained_policy, episodes=100).metrics["success"].mean > 0.95


@pytest.mark.slow
def test_array_dqn_updates_every_fifth_step_after_learning_starts(trained_run):
    *_, result = trained_run
    update_count = result["num_env_steps_sampled_lifetime"] // 5 - 1000 // 5
    assert result["learners"]["shared"]["num_module_steps_trained_lifetime"] == 32 * update_count


@pytest.mark.slow
def test_checkpoint_continues_updates_and_epsilon_schedule(trained_run, no_cluster_context, tmp_path):
    *_, algorithm, _ = trained_run
    assert algorithm.env_runner.epsilon == 0.05
    restored = ArrayDQN.from_checkpoint(algorithm.save_to_path(tmp_path / "checkpoint"))
    for instance in (algorithm, restored):
        get_learner(instance).learn(instance.local_replay_buffer.replays["shared"], 0.5, np.arange(1, 20))
    assert np.array_equal(get_flat_weights(get_learner(restored)), get_flat_weights(get_learner(algorithm)))
    restored.training_step()
    assert restored.env_runner.epsilon == 0.05


@pytest.mark.slow
def test_run_with_explainer_callbacks_stops_on_episode_count_and_is_explainable(run_cli, no_cluster_context):
    callbacks = "    callbacks: [{soft-tree: {depth: 2, rounds: 0, episodes: 4, updates: 100}}, {leg: {decisions: 3}}]"
    Path("herd.yaml").write_text(RECIPE + callbacks)
    run_cli("train", "herd.yaml", "--out", "run")
    episode_counts = read_progress("run")["env_runners/num_episodes_lifetime"]
    assert episode_counts[-2] < 30 <= episode_counts[-1]
    assert "west-then-south" in Path("run/report.html").read_text()
    assert len(json.loads(Path("run/saliency.json").read_text())["decisions"]) == 3
    assert "Drive " in run_cli("explain", "run", "--at", "0:20:dog_0", "--out", "explanation").stdout


@pytest.mark.slow
@pytest.mark.cluster
def test_remote_runner_fills_replay_buffer(run_cli):
    recipe_text = RECIPE.replace("report_episodes: 5", "report_episodes: 0") + "    num_env_runners: 1\n"
    Path("herd.yaml").write_text(recipe_text)
    run_cli("train", "herd.yaml", "--out", "run")
    assert read_progress("run")["learners/shared/num_module_steps_trained_lifetime"][-1] > 10_000


@pytest.mark.slow
@pytest.mark.parametrize("run", ["ArrayDQN", "DQN"])
def test_recipe_uses_custom_buffer_priorities(run, no_cluster_context, tmp_path, monkeypatch):
    (tmp_path / "custom_buffer.py").write_text(CUSTOM_BUFFER_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    recipe_text = RECIPE.replace("ArrayDQN", run).replace("2000", "50")
    recipe_text += "    replay_buffer_config: {type: custom_buffer.DistanceWeightedBuffer}\n"
    recipe_text += "    num_steps_sampled_before_learning_starts: 0\n"
    algorithm = build_algorithm(tmp_path / "custom.yaml", recipe_text)
    algorithm.train()
    buffer = algorithm.local_replay_buffer
    replay = buffer.replays["shared"]
    td_errors = replay.priorities.errors[: len(replay)]
    _, leaves = np.split(replay.priorities.tree, 2)
    expected = (1 + replay.transitions.observations[: len(replay), 2]) * (td_errors + 1e-6)
    assert len(set(td_errors)) > 10
    assert leaves[: len(replay)] == pytest.approx(expected**buffer.alpha)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("num_atoms: 51", "does not support num_atoms"),
        ("n_step: [1, 3]", "a range of n_step"),
        ("epsilon_by: ticks", "Unknown epsilon_by"),
        ("training_intensity: 0", "training_intensity must be"),
        ("replay_buffer_config: {alfa: 1}", "Did you mean 'alpha'"),
        ("replay_buffer_config: {type: no.such.Buffer}", "Cannot import"),
        ("replay_buffer_config: {type: types.SimpleNamespace}", "or a subclass"),
        ("dueling: true", "dueling"),
    ],
)
def test_recipe_rejects_invalid_setting_before_training(line, message, no_cluster_context, tmp_path):
    with pytest.raises(CavokError, match=message):
        build_algorithm(tmp_path / "invalid.yaml", f"{RECIPE}    {line}\n")


class TwoControlEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.MultiDiscrete([2, 3])


def test_config_rejects_external_environment_with_several_controls():
    with pytest.raises(UnsupportedEnvError, match="one control"):
        create_small_config(env=register_env_factory(TwoControlEnv)).validate()
