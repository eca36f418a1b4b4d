"""The offline report of a policy that has conflicts, as files and in a real browser."""

import json
import re
import shlex
import sys

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

import cavok
from cavok.commands.app import build_app

pytestmark = pytest.mark.slow

SCORED_EPISODE_COUNT = 20


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("explain") / "report"


@pytest.fixture(scope="module")
def report_json(report_directory, crossing_scenario):
    """Run `cavok explain` once for the module, with a tree of another policy, and return its output."""
    scenario_path = report_directory.with_name("my scenario.yaml")
    scenario_path.write_text(json.dumps(crossing_scenario))
    arguments = ["explain", "hold", "--scenario", str(scenario_path), "--set", "aircraft=4", "--tree", "sector-a-tree"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr("explainers.report.commands._EVALUATION_EPISODES", SCORED_EPISODE_COUNT)
        monkeypatch.setattr("explainers.report.commands._FIGURE_EVENT_COUNT", 1)
        arguments += ["--out", str(report_directory), "--json"]
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def trace_table(report_directory, report_json):
    return pq.read_table(report_directory / "trace.parquet").drop(["state", "observation"]).to_pandas()


@pytest.fixture
def report_page(page, report_directory, report_json):
    page.set_viewport_size({"width": 1366, "height": 650})
    page.goto((report_directory / "report.html").as_uri())
    expect(page.locator("#details")).not_to_be_empty()
    return page


def test_report_lists_each_conflict_once_with_both_aircraft(report_json, trace_table):
    conflicts = trace_table[trace_table.outcome == "conflict"].groupby(["episode", "step"]).agent
    expected = sorted((episode, step, sorted(agents)) for (episode, step), agents in conflicts)
    actual = sorted(
        (event["episode"], event["step"], sorted([event["subject"] or event["agent"], event["other"]]))
        for event in report_json["decisions"]
        if event["kind"] == "failure"
    )
    assert expected
    assert actual == expected


def test_report_accounts_for_every_failing_scored_episode(report_page, report_json, trace_table, crossing_scenario):
    policy = cavok.load_policy("hold", "sector", scenario=crossing_scenario, aircraft=4)
    conflict_counts = cavok.evaluate(policy, episodes=SCORED_EPISODE_COUNT).per_episode["conflicts"]
    expected = set(conflict_counts.nonzero()[0].tolist())
    replayed = {event["episode"] for event in report_json["decisions"] if event["kind"] == "failure"}
    text = report_page.locator("#failures").inner_text()
    listed = set(map(int, re.search(r"Not replayed: (.*)\.", text)[1].split(", ")))
    assert replayed - {0, 1}
    assert replayed | listed == expected == set(report_json["failing_episodes"])
    assert shlex.split(report_page.locator("#failures code").inner_text())[-2:] == ["--replay", str(min(listed))]


def test_report_opens_each_event_offline(report_page, report_json):
    request_urls = []
    report_page.on("request", lambda request: request_urls.append(request.url))
    for button, event in zip(report_page.locator("#events button").all(), report_json["decisions"], strict=True):
        button.click()
        expect(report_page.locator("#caption")).to_contain_text(f"Step {event['decided']}:")
        expect(report_page.locator("#advisory")).to_have_text(event["sentence"])
        expect(report_page.locator("#details")).to_contain_text(event["sentences"]["saliency"])
        expect(report_page.locator("#event-summary")).to_contain_text(event["note"])
        expect(button).to_contain_text(event["other"].replace("_", " "))
        expect(report_page.locator(".agent.party")).to_have_count(2)
    assert report_json["decisions"][0]["note"]
    assert not request_urls


def test_report_first_screen_has_recall_map_and_explanation(report_page):
    expect(report_page.locator("header")).to_contain_text('sector <b>&"')
    expect(report_page.locator("header")).to_contain_text("distilled from another policy")
    expect(report_page.locator("#fidelity")).to_contain_text(re.compile("recall.*precision", re.DOTALL))
    for selector in ("#fidelity", "#map", "#advisory", "#figure-buttons", "#timeline"):
        expect(report_page.locator(selector)).to_be_in_viewport(ratio=1)
    map_box = report_page.locator("#map").bounding_box()
    assert report_page.locator("#advisory").bounding_box()["x"] > map_box["x"] + map_box["width"]

    report_page.get_by_role("button", name="Saliency map").click()
    report_page.wait_for_function("() => document.querySelector('#figure img')?.naturalWidth > 0")


def test_report_has_sentence_for_any_agent_at_any_step(report_page, click_center):
    report_page.select_option("#episode", index=0)
    expect(report_page.locator("#caption")).to_contain_text("Step 0:")
    expect(report_page.locator("#details")).to_be_empty()
    report_page.click("#step")
    click_center("[data-agent=aircraft_1] .ring")
    expect(report_page.locator("#advisory")).to_contain_text("Hold speed. Nothing in view is the cause")
    arguments = shlex.split(report_page.locator("#details code").inner_text())
    assert arguments[-2:] == ["--at", "0:1:aircraft_1"]
    assert arguments[arguments.index("--scenario") + 1].endswith("my scenario.yaml")


def test_map_selects_nearest_of_overlapping_aircraft(report_page, report_json, click_center):
    event = report_json["decisions"][0]
    report_page.set_viewport_size({"width": 390, "height": 844})
    report_page.get_by_role("button", name=f"Event ({event['step']})").click()
    expect(report_page.locator("#caption")).to_contain_text(f"Step {event['step']}:")
    agents = [event["subject"] or event["agent"], event["other"]]
    first, second = (report_page.locator(f"[data-agent={agent}] .ring").bounding_box() for agent in agents)
    assert max(abs(first["x"] - second["x"]), abs(first["y"] - second["y"])) < first["width"]
    for agent in reversed(agents):
        click_center(f"[data-agent={agent}] .ring")
        expect(report_page.locator(".agent.selected")).to_have_attribute("data-agent", agent)


def test_event_link_opens_that_event(report_page, report_json):
    report_page.goto(f"{report_page.url}#event-1")
    expect(report_page.locator("#events button").nth(1)).to_have_attribute("aria-pressed", "true")
    expect(report_page.locator("#time")).to_have_value(str(report_json["decisions"][1]["decided"]))
