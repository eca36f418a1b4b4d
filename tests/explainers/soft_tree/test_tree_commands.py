import json
from pathlib import Path

import pytest

import cavok

DISTIL_ARGUMENTS = ["distil", "right-of-way", "--kind", "hard", "--depth", 4, "--episodes", 5, "--rounds", 1, "--json"]


@pytest.mark.slow
def test_distil_command_saves_reported_tree(run_cli):
    result = json.loads(run_cli(*DISTIL_ARGUMENTS, "--test-episodes", 10, "--out", "tree.safetensors").stdout)
    evaluation = json.loads(run_cli("evaluate", "tree.safetensors", "--episodes", 10, "--json").stdout)
    assert result["depth"] <= 4
    assert cavok.load_policy("tree.safetensors").depth == result["depth"]
    assert run_cli("show", "tree.safetensors").stdout.strip() == result["text"]
    assert evaluation == result["flown"] | {"source": "policy file tree.safetensors"}


def test_distil_command_rejects_existing_output(run_cli):
    Path("tree.safetensors").write_text("existing")
    assert "already exists" in run_cli(*DISTIL_ARGUMENTS, "--out", "tree.safetensors", expected_status=2).stderr


@pytest.mark.slow
def test_fidelity_command_reports_every_kind(run_cli):
    rows = json.loads(run_cli("fidelity", "sector-a", "--depths", 1, "--episodes", 2, "--json").stdout)["rows"]
    assert [(row["kind"], row["depth"]) for row in rows] == [("hard", 1), ("soft-plain", 1), ("soft", 1)]
    for row in rows:
        assert row["majority"] - 0.02 > 0.9
        assert row["fidelity"] > row["majority"] - 0.02
        assert row["flown"]["metrics"]["exited"]["mean"] < row["teacher"]["metrics"]["exited"]["mean"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["distil", "sector-a", "--depth", 11], "depth: Input should be less than or equal to 10"),
        (["distil", "sector-a", "--aim", "flight"], "'explain', 'fly' or 'match'"),
        (["distil", "sector-a", "--aim", "explain", "--kind", "soft"], "needs the kind 'oblique' or 'hard'"),
        (["distil", "shepherd-a", "--inputs", "extended"], "has no extended readings"),
        (["show", "sector-a"], "is not a tree"),
        (["show", "sector-a-tree", "--figure", "tree.bmp"], "png, svg, pdf"),
    ],
)
def test_tree_commands_reject_invalid_arguments(run_cli, arguments, message):
    assert message in run_cli(*arguments, expected_status=2).stderr
