"""`cavok evaluate`."""

import json

import pytest

import cavok
from cavok.utils.output_files import reserve_output_files


def test_evaluate_prints_metrics_as_json(run_cli):
    output = run_cli("evaluate", "hold", "--env", "sector", "--scenario", "cross", "--episodes", 99, "--json").stdout
    result = json.loads(output)
    exited = result["metrics"]["exited"]
    assert result["episodes"] == 99
    assert 20 < exited["low"] < exited["mean"] < exited["high"] < 24
    assert result["metrics"]["speed_changes"] == {"mean": 0, "low": 0, "high": pytest.approx(1 - 0.025 ** (1 / 99))}


def test_evaluate_seeds_random_policy(run_cli):
    arguments = ("evaluate", "random", "--env", "sector", "--episodes", 5, "--json")
    output = run_cli(*arguments).stdout
    assert run_cli(*arguments).stdout == output
    assert run_cli(*arguments, "--seed", 1).stdout != output


@pytest.mark.slow
def test_evaluate_bounds_conflict_rate_without_conflicts(run_cli):
    output = run_cli("evaluate", "sector-a", "--episodes", 100).stdout
    rows = dict(line.split(maxsplit=1) for line in output.splitlines() if line)
    # No event in 100 episodes: 3.689 / 100 for a Poisson rate, and each conflict involves two aircraft.
    assert rows["conflicts"] == "0.000 [0.000, 0.074]"
    assert rows["exited"] == "30.000 [29.926, 30.000]"
    assert rows["failure_rate"] == "0.000 [0.000, 0.037] (0 of 100)"


def test_evaluate_prints_no_interval_for_one_episode(run_cli):
    output = run_cli("evaluate", "sector-a", "--episodes", 1).stdout
    assert "[" not in output
    assert "(0 of 1)" in output


def test_evaluate_names_builtin_source(run_cli):
    assert run_cli("evaluate", "sector-a", "--episodes", 1).stdout.startswith("built-in policy sector-a in")


def test_evaluate_names_file_that_shadows_builtin_policy(run_cli, tmp_path):
    cavok.load_policy("sector-b").save(tmp_path / "sector-a/policy.safetensors")
    result = json.loads(run_cli("evaluate", "sector-a", "--episodes", 1, "--json").stdout)
    assert result["source"] == "policy file sector-a/policy.safetensors"


def test_evaluate_imports_function_from_working_directory(run_cli, tmp_path):
    (tmp_path / "my_policy.py").write_text("import numpy\ndef speed_up(x): return numpy.tile([0, 0, 1], (len(x), 1))")
    result = run_cli(
        "evaluate", "my_policy:speed_up", "--env", "sector", "--set", "aircraft=1", "--episodes", 2, "--json"
    )
    metrics = json.loads(result.stdout)["metrics"]
    assert metrics["exited"]["mean"] == 1
    assert metrics["speed_changes"]["mean"] == 1


def test_evaluate_rejects_reserved_gif_path(run_cli, tmp_path):
    with reserve_output_files(tmp_path / "episode.gif"):
        run_cli("evaluate", "sector-a", "--episodes", 1, "--gif", "episode.gif", expected_status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sector-z"], "Unknown policy 'sector-z'"),
        (["sector-a", "--scenario", "Z"], "A, B, cross"),
        (["sector-a", "--env", "sektor"], "Did you mean 'sector'"),
        (["sector-a", "--set", "intruders=2"], "takes 44 features"),
        (["sector-a", "--episodes", "0"], "episodes must be"),
        (["sector-a", "--seed", "-1"], "seed must be"),
        (["runs/none"], "no policy file or run directory"),
        (["numpy:zeros_like"], "--env"),
        (["numpy:zeros_like", "--env", "sector"], "one for each action"),
        (["nowhere:policy"], "Cannot import"),
    ],
)
def test_evaluate_reports_invalid_argument_in_one_line(run_cli, arguments, message):
    result = run_cli("evaluate", *arguments, expected_status=2)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
