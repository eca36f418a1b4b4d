"""The files that explainer commands load, and that a rejected command leaves no output."""

import pytest

import cavok
from cavok import Task
from cavok.networks import NetworkPolicy
from explainers.report.commands import resolve_tree


@pytest.fixture
def run_directory(tmp_path):
    """A user's run that has the name of a built-in policy."""
    directory = tmp_path / "sector-a"
    NetworkPolicy({"type": "mlp", "hidden": [2]}, [2], 4, Task("CartPole-v1")).save(directory / "policy.safetensors")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("decision", ["0:9999:aircraft_0", "0:0:nobody"])
def test_explain_writes_nothing_for_invalid_decision(run_cli, tmp_path, decision):
    run_cli("explain", "sector-a", "--at", decision, "--out", "report", expected_status=2)
    assert not list(tmp_path.iterdir())


def test_distil_rejects_pickle_suffix_before_loading_policy(run_cli, tmp_path):
    result = run_cli("distil", "no-such-policy", "--out", "tree.pt", expected_status=2)
    assert "tree.safetensors" in result.stderr
    assert not list(tmp_path.iterdir())


def test_rules_names_loaded_policy(run_cli, run_directory):
    result = run_cli("rules", "sector-a", "--low=-5", "--high=5", "--at", "0,0,0,0")
    assert "policy file sector-a/policy.safetensors" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "x.png", "--figure", "x.png"], "two outputs"),
        (["--out", "x.pt", "--figure", "x.png"], "denotes a pickle"),
        (["--out", "x.json", "--figure", "x.bmp"], "bmp"),
    ],
)
def test_rules_rejects_invalid_outputs(run_cli, run_directory, tmp_path, options, message):
    result = run_cli("rules", "sector-a", "--low=-5", "--high=5", *options, expected_status=2)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [run_directory]


def test_resolve_tree_distils_none_for_several_controls():
    assert resolve_tree("pilot", cavok.load_policy("pilot"), None, seed=0) is None
