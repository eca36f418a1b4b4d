"""The package in examples/custom_env, registered as a third party's plugin and used through every main command."""

import json
import sys
import tomllib

import pytest
from pettingzoo.test import parallel_api_test

from cavok import Task
from cavok.testing import check_batch_env
from cavok.trace import Trace
from cavok.utils import plugins
from cavok.wrappers.parallel import ParallelWrapper

pytestmark = pytest.mark.slow


def clear_entry_point_caches():
    plugins._read_all_entry_points.cache_clear()
    plugins.get_entry_points.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def installed_example(repository, tmp_path_factory):
    """Put the package and a dist-info directory with the entry points of its pyproject.toml on the path."""
    project_directory = repository / "examples/custom_env"
    project = tomllib.loads((project_directory / "pyproject.toml").read_text())["project"]
    site_directory = tmp_path_factory.mktemp("site")
    dist_info = site_directory / f"docking_env-{project['version']}.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, targets in project["entry-points"].items():
        lines.append(f"[{group}]")
        lines.extend(f"{name} = {target}" for name, target in targets.items())
    (dist_info / "entry_points.txt").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", [str(site_directory), str(project_directory), *sys.path])
        clear_entry_point_caches()
        yield
    clear_entry_point_caches()


def test_example_follows_the_contract():
    check_batch_env(Task("docking").env_class, {"carts": 3})


def test_example_passes_parallel_api_test():
    parallel_api_test(ParallelWrapper("docking"), 100)


def test_list_shows_the_example(run_cli):
    listing = json.loads(run_cli("list", "--json").stdout)
    assert "docking" in listing["environments"]
    assert "docking-ppo" in listing["recipes"]
    assert listing["baselines"]["docking"] == ["brake-in-time", "random"]


def test_evaluate_docks_every_cart_with_the_baseline(run_cli):
    result = run_cli("evaluate", "brake-in-time", "--set", "carts=3", "--episodes", 200, "--json")
    assert json.loads(result.stdout)["metrics"]["docked"]["mean"] == 3


def test_record_stores_restorable_decisions(run_cli, tmp_path):
    run_cli("record", "brake-in-time", "--episodes", 2, "--out", "trace.parquet")
    decision = Trace(tmp_path / "trace.parquet").read_decision(1, 2, "cart_1")
    _, speed_m_s = decision.factors.values
    assert speed_m_s == 2


def test_explain_uses_the_feature_names(run_cli, tmp_path):
    run_cli("distil", "brake-in-time", "--depth", 2, "--rounds", 0, "--episodes", 10, "--out", "tree.safetensors")
    result = run_cli(
        "explain", "brake-in-time", "--tree", "tree.safetensors", "--at", "0:7:cart_0", "--out", "report", "--json"
    )
    explanation = json.loads(result.stdout)["decisions"][0]
    assert explanation["counterfactual"]["factor"] in ("distance", "speed")
    assert "cart_0" in (tmp_path / "report/report.html").read_text(encoding="utf-8")


def test_train_learns_to_dock(run_cli):
    run_cli("train", "docking-ppo", "--seed", 0, "--out", "run")
    trained = json.loads(run_cli("evaluate", "run", "--episodes", 200, "--json").stdout)["metrics"]["docked"]
    random = json.loads(run_cli("evaluate", "random", "--env", "docking", "--json").stdout)["metrics"]["docked"]
    assert trained["low"] > random["high"]
