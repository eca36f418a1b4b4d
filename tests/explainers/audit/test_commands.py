import json
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

import cavok
from cavok.utils.parsing import read_yaml
from explainers.audit import audit, pipeline

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _save_few_episodes(monkeypatch):
    monkeypatch.setattr(pipeline, "_SAVED_EPISODES", pipeline._Quota(100, 2, 2))


def _replay(run_cli, failure):
    output = run_cli(*shlex.split(failure["replay"])[1:], "--json").stdout
    return json.loads(output)["metrics"]["failure_rate"]["mean"]


def _count_failures(policy, scenario):
    return cavok.evaluate(policy, policy.task.with_settings(scenario=scenario)).metrics["failure_rate"].mean


def test_audit_saves_minimal_legal_counterexamples_that_fail_again(run_cli, page):
    settings = ["--set", "entry_gaps=[10,15,20]", "--set", "aircraft=12", "--set", "separation_nm=4"]
    output = run_cli("audit", "hold", "--env", "sector", *settings, "--episodes", 40, "--out", "a b", "--json")
    result = json.loads(output.stdout)
    assert "independent episodes failed" in output.stderr
    assert result == json.loads(Path("a b/audit.json").read_text())
    assert result["episodes"] == 40
    assert sum(group["share"] for group in result["groups"]) == pytest.approx(1)
    assert [sweep["name"] for sweep in result["sweeps"]] == ["traffic density", "speed range"]
    assert len(result["failures"]) == 2
    for failure in result["failures"]:
        assert _replay(run_cli, failure) == 1
        assert len(read_yaml(Path(failure["scenario_file"]))["arrivals"]) == failure["agents"] == 2
    for path in result["episode_files"]:
        arrivals = read_yaml(Path(path))["arrivals"]
        assert len(arrivals) == 12
        for route in range(3):
            times_s = [arrival["time_s"] for arrival in arrivals if arrival["route"] == route]
            assert times_s[0] == 0
            assert {later - earlier for earlier, later in pairwise(times_s)} <= {120, 180, 240}
    page.goto(Path(result["report"]).resolve().as_uri())
    page.get_by_text("Show it in the replay.").nth(1).click()
    assert result["failures"][1]["post_mortem"]["sentence"] in page.inner_text("main")


def test_audit_of_a_timetable_is_exact_and_keeps_only_necessary_aircraft():
    policy = cavok.load_policy("sector-a")
    entries = [(0, 0), (2, 0), (0, 1020), (1, 1188), (1, 1428), (0, 1848), (2, 2376), (1, 9000), (2, 9000)]
    arrivals = [{"route": route, "time_s": time_s + 6000 * (time_s > 0)} for route, time_s in entries]
    task = policy.task.with_settings(scenario=policy.task.settings["scenario"] | {"arrivals": arrivals})
    result = audit(policy, task, sweeps=False)
    assert (result.estimate.method, result.estimate.episodes, result.estimate.probability.mean) == ("exact", 1, 1)
    [counterexample] = result.counterexamples
    remaining = counterexample.scenario["arrivals"]
    assert counterexample.is_minimal
    assert len(remaining) <= 5
    assert _count_failures(policy, counterexample.scenario) == 1
    for index in range(len(remaining)):
        smaller = counterexample.scenario | {"arrivals": remaining[:index] + remaining[index + 1 :]}
        assert _count_failures(policy, smaller) == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["hold", "--env", "sector", "--scenario", "random", "--set", "aircraft=8"],
        ["southwest", "--env", "shepherd", "--scenario", "C"],
        ["random", "--env", "flight"],
    ],
    ids=["random routes", "shepherd", "flight"],
)
def test_audit_counterexamples_fail_again_in_each_environment(run_cli, monkeypatch, arguments):
    monkeypatch.setattr(pipeline, "_COUNTEREXAMPLES", pipeline._Quota(1, 1, 1))
    result = json.loads(run_cli("audit", *arguments, "--episodes", 6, "--no-sweeps", "--json").stdout)
    [failure] = result["failures"]
    assert _replay(run_cli, failure) == 1
    assert Path(result["report"]).is_file()


def test_audit_of_a_counterexample_finds_the_same_failure():
    policy = cavok.load_policy("southwest", "shepherd", scenario="C")
    first = audit(policy, episodes=5, sweeps=False).counterexamples[0]
    second = audit(policy, first.task, sweeps=False)
    assert second.estimate.method == "exact"
    assert second.counterexamples[0].post_mortem == first.post_mortem


def test_audit_with_a_shield_reports_only_a_bound(run_cli):
    arguments = ["hold", "--env", "sector", "--set", "aircraft=9", "--episodes", 20, "--no-sweeps", "--out", "out"]
    output = run_cli("audit", *arguments, "--shield").stdout
    assert "below 0.17" in output
    assert "No failure was found" in Path("out/audit.html").read_text()
    assert "already exists" in run_cli("audit", *arguments, expected_status=2).stderr


def test_audit_sweep_finds_the_worse_point_and_needs_no_scene(create_walk_policy, tmp_path):
    result = audit(create_walk_policy(edge_m=10), episodes=1000)
    assert [point.is_worse for point in result.sweeps[0].points] == [False, True]
    assert "first measurably worse at 0.0 m" in result.sweeps[0].sentence()
    result.save(tmp_path)
    assert "Counterexamples" in (tmp_path / "audit.html").read_text()
