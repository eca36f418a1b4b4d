import json
from pathlib import Path

import pytest


@pytest.mark.slow
def test_fuse_command_writes_run_directory(run_cli):
    arguments = ["shepherd-a", "shepherd-b", "--scenario", "C", "--out", "run", "--json", "--test-episodes", 30]
    evaluations = json.loads(run_cli("fuse", *arguments).stdout)["evaluations"]
    receiver_success, _, fused_success = (evaluation["metrics"]["success"] for evaluation in evaluations)
    saved_evaluation = json.loads(run_cli("evaluate", "run", "--episodes", 30, "--json").stdout)
    assert fused_success["low"] > receiver_success["high"]
    assert saved_evaluation["metrics"]["success"] == fused_success
    assert "What was taken from whom" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("sender", "message"), [("shepherd-a", "only once"), ("southwest", "ScriptedPolicy is not one")]
)
def test_fuse_command_rejects_invalid_sender(run_cli, sender, message):
    assert message in run_cli("fuse", "shepherd-a", sender, expected_status=2).stderr
    assert not list(Path().rglob("*.*"))


@pytest.mark.slow
def test_compare_conversions_command_shows_benefit_of_fusion(run_cli):
    output = run_cli("compare-conversions", "--runs", 2, "--epochs", 8, "--json").stdout
    rows = {(row["network"], row["start"]): row for row in json.loads(output)["rows"]}
    assert len(rows) == 7
    for network in ("type 1", "type 2"):
        scratch_row = rows[network, "from scratch"]
        assert scratch_row["after"]["mean"] > scratch_row["before"]["mean"] + 5
        assert rows[network, "fused"]["before"]["mean"] > scratch_row["before"]["mean"] + 10
