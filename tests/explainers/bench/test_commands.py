"""The command `cavok bench`."""

import json
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import cavok

FAULTY_MODULE = """
import os, time
import numpy as np

def raise_error(policy, decisions):
    print("noise on standard output")
    raise KeyError("<b>oops")

def sleep_forever(policy, decisions):
    time.sleep(1000)

def exit_process(policy, decisions):
    os._exit(3)

def return_wrong_shape(policy, decisions):
    return decisions.observations.T

def return_nan(policy, decisions):
    return decisions.observations * np.nan

def modify_observations(policy, decisions):
    decisions.observations[:] = 0
    return decisions.observations

def modify_weights(policy, decisions):
    policy.module.head.bias.data += 1
    return decisions.observations
"""
CART_MODULE = """
import gymnasium

def create_env():
    return gymnasium.make("CartPole-v1", max_episode_steps=60)

def balance(observations):
    return (observations @ [0.1, 0.5, 10, 1.5])[:, None] * [-1, 1]

def wrap_teacher(teacher, experience):
    return teacher
"""
FAILURE_MESSAGES = {
    "raise_error": r"raised KeyError\('<b>oops'\) at faulty.py:7",
    "sleep_forever": "exceeded the time limit of 3 s",
    "exit_process": "exited with status 3",
    "return_wrong_shape": r"shape \(4, 30\) with dtype float32; expected a numeric array of shape \(30, 4\)",
    "return_nan": "NaN",
    "modify_observations": "modified its inputs: observations",
    "modify_weights": "modified its inputs: the policy's head.bias",
}


def get_means(rows, explainer):
    return {row["metric"]: row["mean"] for row in rows if row["explainer"] == explainer and row["metric"] != "cpu_ms"}


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("bench")


def run_bench(working_directory, *arguments):
    """Run the command on one task in a new process, and return the result rows."""
    command = [sys.executable, "-m", "cavok", "bench", "--task", "shepherd-relu", "--json", *arguments]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)["rows"]


@pytest.fixture(scope="module")
def docs_example(repository):
    page_text = (repository / "docs/explainers/benchmark.md").read_text()
    return re.search(r"```python\n(.*?)```", page_text, re.DOTALL)[1]


@pytest.fixture(scope="module")
def example_rows(working_directory, docs_example):
    """The rows of a run of the documented attributor, which is saved in `example/`."""
    (working_directory / "mine.py").write_text(docs_example)
    return run_bench(working_directory, "--explainer", "mine:occlusion", "--out", "example")


@pytest.fixture(scope="module")
def faulty_rows(working_directory):
    """The rows of a run of the faulty attributors, which is saved in `faulty-results/`."""
    (working_directory / "faulty.py").write_text(FAULTY_MODULE)
    arguments = [f"--explainer=faulty:{name}" for name in FAILURE_MESSAGES]
    return run_bench(working_directory, *arguments, "--time-limit", "3", "--out", "faulty-results")


@pytest.fixture
def merge_output(run_cli, working_directory, example_rows, faulty_rows):
    """The output of merging both runs into `merged/`."""
    paths = (working_directory / "example", working_directory / "faulty-results/results.json")
    return run_cli("bench", "--merge", paths[0], "--merge", paths[1], "--out", "merged").stdout


def test_docs_example_is_short(docs_example):
    assert len(docs_example.splitlines()) <= 15


@pytest.mark.slow
def test_bench_scores_docs_example(example_rows):
    means = get_means(example_rows, "mine:occlusion")
    assert 0 < means["top_k_agreement"] < get_means(example_rows, "truth")["top_k_agreement"]
    assert means["queries"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "message"), FAILURE_MESSAGES.items())
def test_bench_records_failure(faulty_rows, name, message):
    [row] = [row for row in faulty_rows if row["explainer"] == f"faulty:{name}"]
    assert row["metric"] == "failed"
    assert row["mean"] is None
    assert re.search(message, row["message"])


@pytest.mark.slow
def test_failures_do_not_affect_other_explainers(example_rows, faulty_rows):
    expected = get_means(example_rows, "truth")
    assert expected
    assert get_means(faulty_rows, "truth") == expected


@pytest.mark.slow
def test_merge_lists_each_explainer_once(merge_output):
    assert [merge_output.count(name) for name in ("mine:occlusion", "faulty:sleep_forever", "\nrandom")] == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.usefixtures("merge_output")
def test_leaderboard_page_shows_intervals_and_escaped_messages(page, tmp_path):
    page.goto((tmp_path / "merged/leaderboard.html").as_uri())
    expect(page.locator(".error").first).to_contain_text("<b>oops")
    expect(page.locator("tr", has_text="mine:occlusion")).to_contain_text(" to ")
    expect(page.get_by_text(re.compile("^Leading metric:")).first).to_contain_text("top k agreement")
    for header in page.locator("thead a").all():
        header.click()
        expect(page.locator("dt:target + dd")).not_to_be_empty()


@pytest.fixture(scope="module")
def policy_results(working_directory, repository):
    """The results of the documented explainers on a policy for CartPole, which are saved in `cart/`."""
    blocks = re.findall(r"```python\n(.*?)```", (repository / "docs/explainers/benchmark.md").read_text(), re.DOTALL)
    (working_directory / "cart.py").write_text("\n".join([*blocks, CART_MODULE]))
    arguments = ["--policy", "cart:balance", "--env", "cart:create_env", "--out", "cart", "--json"]
    arguments += [f"--explainer=cart:{name}" for name in ("occlusion", "wrap_teacher", "rank_by_confidence")]
    command = [sys.executable, "-m", "cavok", "bench", *arguments]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.slow
def test_bench_scores_explainers_on_users_policy(policy_results):
    rows = policy_results["rows"]
    assert get_means(rows, "cart:occlusion")["causal_agreement"] > get_means(rows, "random")["causal_agreement"] == 0.5
    assert get_means(rows, "cart:wrap_teacher")["macro_f1"] == 1
    assert [row["explainer"] for row in rows if row["message"]] == ["scripted-baseline"]
    assert "cannot step from one" in policy_results["skipped"]["steps"]


@pytest.mark.slow
@pytest.mark.usefixtures("policy_results")
@pytest.mark.parametrize("width", [390, 1366])
def test_leaderboard_page_shows_leading_metric_without_scrolling(page, working_directory, width):
    page.set_viewport_size({"width": width, "height": 650})
    page.goto((working_directory / "cart/leaderboard.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    interval = page.locator(".scores tr", has_text="cart:occlusion").locator(".interval").bounding_box()
    assert interval["width"] > 0
    assert interval["x"] + interval["width"] < width
    expect(page.get_by_text("The task steps does not apply")).to_be_visible()
    page.locator(".scores tr", has_text="cart:wrap_teacher").get_by_text("teacher copy").click()
    expect(page.locator("dt:target + dd")).to_contain_text("teacher in another form")


@pytest.mark.slow
def test_export_writes_decisions_and_policy(run_cli, tmp_path):
    run_cli("bench", "--export", "--task", "sector-relu", "--out", "suite")
    table = pq.read_table(tmp_path / "suite/sector-relu.parquet")
    policy = cavok.load_policy(tmp_path / "suite/sector-relu.safetensors")
    expected_probabilities = np.array(table["probabilities"].to_pylist())
    assert policy.probabilities(table["observation"].to_pylist()) == pytest.approx(expected_probabilities)
    assert len(json.loads(table.schema.metadata[b"cavok"])["factor_groups"]) == len(table["true_factors_scores"][0])


@pytest.mark.slow
def test_export_writes_arrays_of_any_rank(run_cli, tmp_path):
    (tmp_path / "small.yaml").write_text(
        "{name: small, seed: 0, steps: {small: {description: Small., policy: shepherd-c, episodes: 30}}}"
    )
    run_cli("bench", "--export", "--suite", "small.yaml", "--out", "suite")
    columns = pq.read_table(tmp_path / "suite/small.parquet").to_pydict()
    actions = cavok.load_policy("shepherd-c").act(np.array(columns["observations"]))
    assert actions.tolist() == columns["actions"]
    assert np.shape(columns["losses"]) == actions.shape


@pytest.mark.slow
def test_export_writes_train_and_test_splits(run_cli, tmp_path):
    run_cli("bench", "--export", "--task", "shepherd-imitation", "--out", "suite")
    assert set(pq.read_table(tmp_path / "suite/shepherd-imitation.parquet")["split"].to_pylist()) == {"train", "test"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--explainer", "lge"], "Unknown explainer 'lge'"),
        (["--explainer", "nowhere:nothing"], "Cannot import"),
        (["--explainer", "math:pi"], "not a function"),
        (["--task", "sector-step"], "Did you mean 'sector-steps'"),
        (["--explainer", "leg", "--task", "flight-imitation"], "None of the selected tasks of core-1 is in the track"),
        (["--track", "steps"], "Unknown track 'steps'"),
        (["--policy", "shepherd-c", "--suite", "core-2"], "cannot be combined with the suite"),
        (["--policy", "random", "--env", "shepherd"], "chooses at random"),
        (["--scenario", "B"], "require --policy"),
        (["--suite", "core"], "Did you mean 'core-[12]'"),
        (["--merge", "missing.json"], "Cannot read missing.json"),
        (["--export", "--explainer", "leg"], "--export cannot be combined"),
    ],
)
def test_bench_rejects_invalid_arguments_without_creating_directory(run_cli, tmp_path, arguments, message):
    result = run_cli("bench", *arguments, "--out", "out", expected_status=2)
    assert re.search(message, result.stderr)
    assert not (tmp_path / "out").exists()
