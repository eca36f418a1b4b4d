"""The recipe settings `counterexamples` and `counterexample_fraction`."""

import json
import shutil

import numpy as np
import pytest

from cavok import CavokError, Task
from rllib_configs.algorithms.rollout import TERMINATED_INDEX, collect_rollout
from rllib_configs.recipe.loading import make_recipe
from rllib_configs.repair.batch import CounterexampleBatch

pytestmark = pytest.mark.usefixtures("no_cluster_context")

ROUTES = [[[41.0, -92.15], [41.0, -91.5]], [[40.887, -92.0], [41.4, -92.0]]]
SCENARIOS = {
    "failures/conflict.yaml": {"routes": ROUTES, "arrivals": [{"route": 0, "time_s": 0}, {"route": 1, "time_s": 0}]},
    "episodes/single.yaml": {"routes": ROUTES, "arrivals": [{"route": 0, "time_s": 0}]},
}


@pytest.fixture
def audit_directory(tmp_path):
    for name, scenario in SCENARIOS.items():
        path = tmp_path / "audit" / name
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(scenario))
    return tmp_path / "audit"


def create_recipe(run="ArrayPPO", env="sector", **config):
    defaults = {"num_envs_per_env_runner": 4, "train_batch_size_per_learner": 80, "rollout_fragment_length": 20}
    return make_recipe({"env": env, "run": run, "stop": {"training_iteration": 1}, "config": defaults | config})


def hold_speed(observations):
    return np.ones(len(observations), np.int64), {}


def test_counterexample_batch_replays_the_file_with_the_training_reward(audit_directory):
    path = audit_directory / "failures/conflict.yaml"
    task = Task("sector", {"conflict_penalty": 7.0, "entry_gaps": [5, 6], "aircraft": 9, "timetable": False})
    batch = CounterexampleBatch(task, path, 1, seed=0)
    rollout, _, failures = collect_rollout(batch, batch.observe(), hold_speed, 20)
    env = Task("sector", {"conflict_penalty": 7.0, "scenario": str(path)}).batch()
    expected, _, metrics = collect_rollout(env, env.reset(0), hold_speed, 20)
    assert np.array_equal(rollout.observations, expected.observations)
    assert np.array_equal(rollout.next_observation_indices, expected.next_observation_indices)
    assert np.array_equal(rollout.rewards, expected.rewards)
    assert set(rollout.rewards[rollout.next_observation_indices == TERMINATED_INDEX]) == {-7}
    assert failures.tolist() == [[1]] * len(metrics)


def test_counterexample_batch_favors_the_counterexamples_that_still_fail(audit_directory):
    batch = CounterexampleBatch(Task("sector"), audit_directory, 4, seed=0)
    _, _, failures = collect_rollout(batch, batch.observe(), hold_speed, 200)
    assert 0.75 < failures.mean() < 1


@pytest.mark.parametrize("run", ["ArrayPPO", "ArrayDQN"])
def test_counterexamples_take_their_fraction_of_the_steps_and_resume_exactly(audit_directory, run):
    recipe = create_recipe(run, counterexamples=str(audit_directory), counterexample_fraction=0.75)
    runner, resumed_runner = (recipe.to_algorithm_config().build_algo().env_runner for _ in range(2))
    assert [rollout.env_steps() for rollout in runner.sample(num_timesteps=200)] == [50, 150]
    assert 0 <= runner.get_metrics()["counterexample_failure_rate"].peek() <= 1
    resumed_runner.set_state(runner.get_state())
    resumed_runner.set_sampler_state(runner.get_sampler_state())
    for rollout, expected in zip(resumed_runner.sample(), runner.sample(), strict=True):
        assert np.array_equal(rollout.observations, expected.observations)


@pytest.mark.slow
def test_train_with_counterexamples_gives_a_run_that_outlives_the_audit(audit_directory, run_cli, tmp_path):
    config = {"counterexamples": "audit", "num_envs_per_env_runner": 4, "train_batch_size_per_learner": 40}
    config["env_config"] = {"aircraft": 3}
    experiment = {"env": "sector", "run": "ArrayPPO", "stop": {"training_iteration": 1}, "report_episodes": 0}
    (tmp_path / "repair.yaml").write_text(json.dumps({"repair": experiment | {"config": config}}))
    run_cli("train", "repair.yaml", "--out", "run")
    assert str(audit_directory) in (tmp_path / "run/recipe.yaml").read_text()
    run_cli("train", "run", "--resume", "--stop", '{"training_iteration": 2}')
    shutil.rmtree(audit_directory)
    assert "sector A" in run_cli("evaluate", "run", "--episodes", 1).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counterexamples": "missing"}, "no file or directory at"),
        ({"counterexamples": "."}, "has no scenario file"),
        ({"counterexamples": 3}, "must be the path"),
        ({"counterexamples": []}, "must be the path"),
        ({"counterexample_fraction": 0.5}, "would have no effect"),
        ({"counterexamples": "audit", "counterexample_fraction": 1}, "above 0 and below 1"),
        ({"counterexamples": "audit", "num_envs_per_env_runner": 1}, "at least 2"),
        ({"counterexamples": "audit", "env": "shepherd"}, "conflict.yaml cannot be used in shepherd"),
        ({"counterexamples": "audit", "env": "CartPole-v1"}, "external environment"),
        ({"counterexamples": "audit", "run": "PPO"}, "ArrayPPO"),
    ],
)
def test_recipe_rejects_invalid_counterexample_settings(audit_directory, monkeypatch, options, message):
    monkeypatch.chdir(audit_directory.parent)
    with pytest.raises(CavokError, match=message):
        create_recipe(**options)
