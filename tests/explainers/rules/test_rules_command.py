import json
from pathlib import Path

import numpy as np
import pytest

import cavok

SMALL_BOX_ARGUMENTS = ["--low=0.05,-3,0.3,-2.6", "--high=0.15,-1.5,0.6,-2"]


@pytest.fixture
def bare_module(run_cli):
    """The import path of a torch module in the working directory of `run_cli`."""
    source = "from torch import nn\nnetwork = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2))"
    Path("bare_module.py").write_text(source)
    return "bare_module:network"


@pytest.mark.slow
def test_rules_command_saves_equivalent_policy(run_cli):
    result = run_cli("rules", "shepherd-b", "--out", "rules.json", "--figure", "rules.png", "--tree", 2)
    rules_evaluation = json.loads(run_cli("evaluate", "rules.json", "--episodes", 20, "--json").stdout)
    network_evaluation = json.loads(run_cli("evaluate", "shepherd-b", "--episodes", 20, "--json").stdout)
    assert "flock: distance to target [m]" in result.stdout
    assert Path("rules.png").read_bytes().startswith(b"\x89PNG")
    assert rules_evaluation == network_evaluation | {"source": "policy file rules.json"}


def test_rules_command_rejects_existing_output(run_cli):
    Path("rules.json").write_text("existing")
    assert "already exists" in run_cli("rules", "shepherd-b", "--out", "rules.json", expected_status=2).stderr


@pytest.mark.slow
def test_rules_command_certifies_file_only_against_its_network(cdd, run_cli):
    result = run_cli("rules", "shepherd-b", *SMALL_BOX_ARGUMENTS, "--certify", "--out", "rules.json", "--json")
    assert json.loads(result.stdout)["certificate"]["holds"] is True
    assert "Certified" in run_cli("rules", "shepherd-b", "--check", "rules.json").stdout
    assert "Not certified" in run_cli("rules", "shepherd-a", "--check", "rules.json", expected_status=1).stdout


@pytest.mark.slow
def test_rules_command_reads_rules_that_cover_part_of_observation_space(run_cli):
    run_cli("rules", "shepherd-b", *SMALL_BOX_ARGUMENTS, "--out", "rules.json")
    assert "rules tile the box" in run_cli("rules", "rules.json").stdout


def test_rules_command_requires_box_for_bare_module(run_cli, bare_module):
    assert "low and high are required" in run_cli("rules", bare_module, expected_status=2).stderr


def test_rules_command_extracts_bare_module(run_cli, bare_module):
    output = run_cli("rules", bare_module, "--low=-9", "--high=9", "--out", "rules.json").stdout
    assert "Rule 0:\nIF x" in output
    assert run_cli("rules", "rules.json").stdout == output.removesuffix("\nSaved as rules.json\n")


@pytest.mark.slow
def test_rules_command_prints_one_rule_when_over_limit(run_cli):
    result = run_cli("rules", "shepherd-b", "--max-regions", 10, expected_status=2)
    assert "more than 10 regions" in result.stderr
    assert "THEN drive" in result.stdout


def test_rules_command_prints_rule_at_state(run_cli):
    state = [0.1, -2, 0.5, -2.3]
    rule = json.loads(run_cli("rules", "shepherd-b", "--at=0.1,-2,0.5,-2.3", "--json").stdout)
    assert (np.array(rule["A"]) @ state <= rule["b"]).all()
    assert rule["actions"] == [cavok.load_policy("shepherd-b").act(state)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sector-a"], "`cavok distil` fits a tree"),
        (["shepherd-b", "--at", "1,x"], "numbers separated by commas"),
        (["shepherd-b", "--at", "9,0,0,0"], "outside the box"),
        (["shepherd-b", "--at", "0,0,0,0", "--out", "rules.json"], "--at prints one rule"),
        pytest.param(
            ["shepherd-b", "--figure", "rules.png", "--slice", "0,speed"],
            "Unknown input 'speed'",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_rules_command_rejects_invalid_arguments(run_cli, arguments, message):
    assert message in run_cli("rules", *arguments, expected_status=2).stderr
    assert not list(Path().rglob("*.*"))
