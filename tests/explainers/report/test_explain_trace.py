"""`cavok explain --trace`."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import cavok
from cavok.trace import record_trace


def find_last_speed_change(trace_path):
    """Return the last row of episode 1 whose action is not to hold speed."""
    table = pq.read_table(trace_path).drop(["state"]).to_pandas()
    return table[(table.episode == 1) & (table.action != 1)].iloc[-1]


@pytest.fixture(scope="module")
def trace_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.parquet"
    return record_trace(cavok.load_policy("sector-a", aircraft=12), path, episodes=2).path


@pytest.mark.slow
def test_explain_reproduces_recorded_decision(run_cli, tmp_path):
    run_cli("record", "sector-a", "--episodes", 2, "--set", "aircraft=12", "--out", "trace.parquet")
    row = find_last_speed_change("trace.parquet")
    options = ["--at", f"1:{row.step}:{row.agent}", "--figures", "pdf", "--out", "report", "--json"]
    result = run_cli("explain", "sector-a", "--trace", "trace.parquet", *options)
    decisions = json.loads(result.stdout)["decisions"]
    requested_decision = decisions[0]
    assert requested_decision["agent"] == row.agent
    assert requested_decision["decided"] == row.step
    assert requested_decision["action"] == row.action
    probabilities = cavok.load_policy("sector-a").probabilities(np.array(row.observation))
    assert requested_decision["saliency"]["probabilities"] == pytest.approx(probabilities, abs=1e-5)
    assert any(decision["tree_agrees"] for decision in decisions)
    assert (tmp_path / f"report/figures/1-{row.step}-{row.agent}-saliency-map.pdf").is_file()


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ("1:0:aircraft_5", "Unknown live agent"),
        ("1:9999:aircraft_0", "A step of episode 1 must be"),
        ("7:0:aircraft_0", "Unknown episode"),
    ],
)
def test_explain_rejects_decision_missing_from_trace(run_cli, trace_path, decision, message):
    assert message in run_cli("explain", "sector-a", "--trace", trace_path, "--at", decision, expected_status=2).stderr


def test_explain_rejects_trace_of_other_policy(run_cli, trace_path):
    row = find_last_speed_change(trace_path)
    options = ["--trace", trace_path, "--tree", "sector-a-tree", "--at", f"1:{row.step}:{row.agent}"]
    assert "did not make the recorded decision" in run_cli("explain", "hold", *options, expected_status=2).stderr


@pytest.mark.slow
def test_explain_applies_names_to_trace_without_tree(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("explainers.report.commands._EVALUATION_EPISODES", 2)
    (tmp_path / "balance.py").write_text("def act(x):\n    return (x[:, 2] > 0).astype(int)\n")
    (tmp_path / "names.yaml").write_text("actions: [push left, push right]")
    run_cli("record", "balance:act", "--env", "CartPole-v1", "--episodes", 3, "--out", "trace.parquet")
    options = ["--trace", "trace.parquet", "--names", "names.yaml", "--no-tree", "--replay", 2, "--json"]
    [decision] = json.loads(run_cli("explain", "balance:act", *options).stdout)["decisions"]
    assert decision["episode"] == 2
    assert decision["sentence"].startswith("Push ")
