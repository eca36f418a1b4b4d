import json

import numpy as np
import pytest

import cavok
from explainers.ripple import RipplePolicy, learn
from explainers.ripple.logs.csv_logs import write_log

CLONE_OVEN_ARGUMENTS = ["clone", "logs", "--control", "gas", "--control", "vent", "--stage", "phase"]


@pytest.fixture
def oven_log_directory(oven_schema, generate_oven_log, tmp_path):
    for seed in range(3):
        write_log(generate_oven_log(seed), oven_schema, tmp_path / "logs" / f"{seed}.csv")


@pytest.fixture
def oven_rule_file(empty_oven_rules, generate_oven_log, tmp_path):
    RipplePolicy(learn(empty_oven_rules, [generate_oven_log(0)]).rules).save(tmp_path / "rules.json")


def assert_is_small_and_lands(policy):
    assert len(policy.rules) <= 150
    assert cavok.evaluate(policy, episodes=4, seed=3).metrics["landed"].mean == 1


@pytest.mark.usefixtures("oven_log_directory")
def test_clone_learns_from_logs_without_environment(run_cli, generate_oven_log, tmp_path):
    result = run_cli(*CLONE_OVEN_ARGUMENTS, "--out", "rules.json", "--json")
    policy = cavok.load_policy(tmp_path / "rules.json")
    test_log = generate_oven_log(7)
    control_offsets = np.array([0, 3])
    names = np.array(policy.action_names)[policy.act(test_log.cases) + control_offsets]
    expected = np.array(["gas 0", "gas 0.5", "gas 1", "vent shut", "vent open"])[test_log.actions + control_offsets]
    assert json.loads(result.stdout)["logs"] == 3
    assert (names == expected).mean() > 0.99


@pytest.mark.usefixtures("oven_log_directory", "oven_rule_file")
def test_clone_rejects_existing_output(run_cli):
    assert "already exists" in run_cli(*CLONE_OVEN_ARGUMENTS, "--out", "rules.json", expected_status=2).stderr


@pytest.mark.usefixtures("oven_log_directory")
def test_clone_rejects_logs_without_schema(run_cli):
    assert "--control COLUMN" in run_cli("clone", "logs", expected_status=2).stderr


def test_clone_reads_txt_log(run_cli, write_csv):
    write_csv("speed|rpm", ["20|900"] * 5 + ["95|2400"] * 9, "log.txt")
    assert json.loads(run_cli("clone", "log.txt", "--control", "rpm", "--json").stdout)["agreement"] == 1


def test_clone_saves_rules_inside_log_directory(run_cli, write_csv, tmp_path):
    write_csv("speed,rpm", ["20,900"] * 5 + ["95,2400"] * 9)
    run_cli("clone", "log.csv", "--control", "rpm", "--save-logs", "out", "--out", "out/rules.json")
    assert len(cavok.load_policy(tmp_path / "out" / "rules.json").rules) == 2


@pytest.mark.slow
def test_clone_writes_nothing_when_evaluation_arguments_are_rejected(run_cli, tmp_path):
    arguments = ["pilot", "--set", "max_cycles=20", "--out", "rules.json", "--save-logs", "logs"]
    result = run_cli("clone", *arguments, "--test-episodes", 10**12, expected_status=2)
    assert "episodes must be" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_clone_pilot_gives_landing_rules_that_its_logs_reproduce(run_cli, tmp_path):
    result = run_cli("clone", "pilot", "--out", "from_policy.json", "--save-logs", "logs", "--test-episodes", 0)
    run_cli("clone", "logs", "--env", "flight", "--out", "from_logs.json", "--test-episodes", 0)
    assert "flight director" in result.stdout
    assert (tmp_path / "from_policy.json").read_text() == (tmp_path / "from_logs.json").read_text()
    # Turbulence comes from the C++ library's generator, so on another platform the rules differ from flight-clone.
    assert_is_small_and_lands(cavok.load_policy(tmp_path / "from_policy.json"))


@pytest.mark.slow
def test_builtin_clone_lands():
    assert_is_small_and_lands(cavok.load_policy("flight-clone"))


@pytest.mark.slow
def test_clone_table_scores_learners_and_references(run_cli):
    row_arguments = ["--row", "gain:director:2", "--row", "commonest::1"]
    result = run_cli("clone-table", *row_arguments, "--sets", 1, "--episodes", 1, "--test-in", "light", "--json")
    rows = {row["method"]: row for row in json.loads(result.stdout)["rows"]}
    scores = {method: row["scenarios"]["light"]["mean"] for method, row in rows.items()}
    assert scores == {"teacher": 1, "random": 0, "gain": 1, "commonest": 0}
    assert [rows[method]["rules"] for method in ("teacher", "random", "commonest")] == [[], [], [28]]


@pytest.mark.usefixtures("oven_rule_file")
def test_carry_copies_rules_to_target_stage(run_cli):
    run_cli("carry", "rules.json", "--from", 1, "--to", 2, "--out", "copy.json")
    expected = run_cli("ripple", "rules.json").stdout.splitlines()[1:4]
    assert run_cli("ripple", "copy.json", "--stage", 2).stdout.splitlines()[1:4] == expected


@pytest.mark.slow
@pytest.mark.usefixtures("oven_rule_file")
def test_ripple_writes_png(run_cli, tmp_path):
    run_cli("ripple", "rules.json", "--stage", 1, "--control", "gas", "--out", "tree.png")
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


def test_ripple_writes_python(run_cli, tmp_path):
    policy = cavok.load_policy("flight-clone")
    rules = policy.rules.add({"stage": 1, "height": 4}, [("height", "<", 5)], "10", "flaps")
    policy.with_rules(rules).save(tmp_path / "rules.json")
    run_cli("ripple", "rules.json", "--out", "rules.py")
    assert "x[A0_HEIGHT] < 5.0:\n        return 1" in (tmp_path / "rules.py").read_text()
