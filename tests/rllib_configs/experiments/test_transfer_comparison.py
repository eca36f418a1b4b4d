"""`cavok compare-transfer`."""

import json
from pathlib import Path

import pytest

from tests.rllib_configs.dqn_helpers import write_small_fusion_recipe

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cluster_context")]


def read_json(path):
    return json.loads(Path(path).read_text())


def test_compare_transfer_selects_best_setting_and_resumes_missing_run(run_cli, repository, tmp_path):
    recipe_path = write_small_fusion_recipe(repository, tmp_path / "small.yaml")
    arguments = ["compare-transfer", recipe_path, "--out", "table", "--seeds", 2, "--tuning-seeds", 1, "--tests", 20]
    arguments += ["--workers", 1, "--method", "multipolar"]
    result = run_cli(*arguments, "--json")
    [row] = json.loads(result.stdout)["methods"]
    run_paths = sorted(Path("table/runs").iterdir())
    assert len(run_paths) == 4 + 2
    assert "Comparing: 2 of 2 runs" in result.stderr
    tuning_runs = [run for run in map(read_json, run_paths) if run["seed"] > 1]
    best_run = max(tuning_runs, key=lambda run: run["metrics"]["return"])
    assert row["setting"] == read_json("table/plan.json")["grid"][best_run["setting"]]
    assert row["most_episodes"] <= 200

    modified_times = {path: path.stat().st_mtime_ns for path in run_paths}
    deleted_path = next(path for path in run_paths if path.stem.endswith("seed1"))
    deleted_path.unlink()
    assert "west-then-south" in run_cli(*arguments).stdout
    assert [path for path in run_paths if path.stat().st_mtime_ns != modified_times[path]] == [deleted_path]
    assert read_json("table/table.json")["methods"][0]["metrics"] == row["metrics"]

    assert "other settings" in run_cli(*arguments, "--scenario", "gate", expected_status=2).stderr
