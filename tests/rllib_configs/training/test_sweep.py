"""Recipes with `grid_search` or `num_samples`."""

import csv
import json
from pathlib import Path

import pytest

import cavok
from rllib_configs.commands.rllib import main
from rllib_configs.recipe.loading import load_recipe, make_recipe


def test_trials_are_product_of_grid_and_samples(repository):
    trials = load_recipe(str(repository / "examples/sweep.yaml"), seed=7)[1].expand_trials()
    configs = [trial.to_algorithm_config() for _, trial in trials]
    assert [(config.lr, config.seed) for config in configs] == [(1e-3, 7), (1e-3, 8), (4e-3, 7), (4e-3, 8)]


def test_trials_expand_nested_grid():
    config = {"env_config": {"scenario": {"grid_search": ["A", "B"]}}}
    recipe = make_recipe({"env": "sector", "run": "ArrayPPO", "stop": {"training_iteration": 1}, "config": config})
    assert [str(trial.task) for _, trial in recipe.expand_trials()] == ["sector A", "sector B"]


@pytest.mark.slow
@pytest.mark.cluster
def test_sweep_writes_run_directory_per_trial(run_cli, repository, tmp_path):
    flags = ("--num-samples", 1, "--stop", '{"training_iteration": 2}', "--out", "sweep", "--json")
    result = run_cli("train", "file", repository / "examples/sweep.yaml", *flags, entry_point=main)
    trials = json.loads(result.stdout)["trials"]
    assert [(trial["lr"], trial["training_iteration"]) for trial in trials] == [(1e-3, 2), (4e-3, 2)]
    for trial in trials:
        with Path(trial["run"], "progress.csv").open() as file:
            learning_rate = next(csv.DictReader(file))["learners/shared/default_optimizer_learning_rate"]
        assert float(learning_rate) == pytest.approx(trial["lr"])
        assert cavok.load_policy(trial["run"]).network["hidden"] == [10, 10]
    assert (tmp_path / "sweep/trials.csv").read_text().count("\n") == 3
