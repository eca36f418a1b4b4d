"""The live page in a real browser, with real mouse and keyboard events."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import cavok
from cavok.decision import Decision
from cavok.evaluation.episodes import run_episodes
from cavok.policy.loading import add_shield
from explainers.advisory import explain
from explainers.report.live import create_live_app

pytestmark = pytest.mark.slow

HOLD = 1
TITLE = '<b>&"'


@pytest.fixture(scope="module")
def policy():
    return cavok.load_policy("sector-b", aircraft=12)


@pytest.fixture(scope="module")
def app(policy):
    return create_live_app(TITLE, policy, None)


@pytest.fixture(scope="module")
def speed_changes(policy):
    """The step and the decision at the start of each speed change of episode 0, in order of step and agent."""
    previous_actions = {}
    changes = []
    for episode_step in run_episodes(policy, policy.task, 1, 0):
        agent_ids = episode_step.step.agent_ids[0]
        for slot in sorted(np.flatnonzero(agent_ids >= 0).tolist(), key=agent_ids.__getitem__):
            action = episode_step.actions[0, slot]
            if action not in (HOLD, previous_actions.get(agent_ids[slot])):
                changes.append((episode_step.step_index, Decision(episode_step.env.snapshot(), slot)))
            previous_actions[agent_ids[slot]] = action
    return changes


@pytest.fixture
def live_page(page, serve_app, app):
    page.set_viewport_size({"width": 1366, "height": 650})
    page.goto(serve_app(app))
    expect_step(page, 0)
    return page


def expect_step(page, step):
    expect(page.locator("#caption")).to_contain_text(f"Step {step}:")


def expect_selected(page, agent):
    expect(page.locator(".agent.selected")).to_have_attribute("data-agent", agent)
    expect(page.locator("#agent")).to_have_text(agent.replace("_", " "))


def get_step(page):
    return int(page.locator("#time").input_value())


def test_next_advisory_shows_cause_and_closest_approach(live_page, policy, speed_changes):
    expect(live_page.locator("h1")).to_have_text(TITLE)
    expect(live_page.locator("#advisories button")).to_have_count(len(speed_changes))
    for step, decision in speed_changes[:2]:
        live_page.get_by_role("button", name="Next advisory").click()
        expect_step(live_page, step)
        expect_selected(live_page, decision.agent)
        result = explain(policy, None, decision).to_dict()
        expect(live_page.locator("#advisory")).to_have_text(result["sentence"])
        expect(live_page.locator(".agent.selected.advised")).to_contain_text(result["action_text"])
        causes = [agent.get_attribute("data-agent") for agent in live_page.locator(".agent.cause").all()]
        assert sorted(causes) == sorted(result["causes"])
        expect(live_page.locator(".measurement")).to_have_count(len(causes))
        distance_nm = result["encounters"][0]["closest_approach_nm"]
        expect(live_page.locator(".overlay")).to_contain_text(f"{distance_nm:.1f} NM")
    live_page.keyboard.press("p")
    expect_step(live_page, speed_changes[0][0])
    assert live_page.evaluate("document.documentElement.scrollHeight") <= 650
    expect(live_page.locator("#details")).to_be_in_viewport(ratio=1)


def test_explanation_follows_step_scrub_and_episode(live_page, policy, speed_changes, click_center):
    step, decision = speed_changes[0]
    saliency = explain(policy, None, decision).sentences()["saliency"]
    live_page.keyboard.press("n")
    expect(live_page.locator("#details")).to_contain_text(saliency)
    # No details arrive from here on, so any that are displayed are stale.
    live_page.route("**/details/**", lambda route: None)
    live_page.click("#step")
    expect(live_page.locator("#decision-step")).to_have_text(f"step {step + 1}")
    expect(live_page.locator("#details")).to_be_empty()
    expect(live_page.locator("#figure-buttons")).to_be_empty()
    live_page.click("#step-back")
    expect(live_page.locator("#decision-step")).to_have_text(f"step {step}")

    click_center("#time")
    middle_step = get_step(live_page)
    assert middle_step == pytest.approx(int(live_page.locator("#time").get_attribute("max")) / 2, abs=1)
    expect_step(live_page, middle_step)
    expect(live_page.locator("#decision-step")).to_have_text(f"step {middle_step}")

    live_page.dblclick("#next-episode")
    expect_step(live_page, 0)
    expect(live_page.locator("#episode")).to_have_value("Episode 1")
    expect(live_page.locator("#decision")).to_be_hidden()
    live_page.unroute_all(behavior="ignoreErrors")


def test_keyboard_reaches_every_agent_and_keeps_focus(live_page):
    live_page.locator("#zoom-in").focus()
    live_page.keyboard.press("Shift+Tab")
    last_agent = live_page.locator(".agent").last
    expect(last_agent).to_be_focused()
    live_page.keyboard.press("Shift+Tab")
    agent = live_page.locator(".agent").nth(-2).get_attribute("data-agent")
    live_page.keyboard.press("Enter")
    expect_selected(live_page, agent)
    live_page.keyboard.press("Shift+ArrowRight")
    live_page.keyboard.press("ArrowLeft")
    expect_step(live_page, 9)
    expect(live_page.locator(f"[data-agent={agent}]")).to_be_focused()
    live_page.keyboard.press("Space")
    expect(live_page.locator("#caption")).not_to_contain_text("Step 9:")
    expect(live_page.locator(f"[data-agent={agent}]")).to_be_focused()
    live_page.keyboard.press("Space")
    expect(live_page.locator("#play")).to_have_text("Play")

    expect(live_page.locator("#figure-buttons")).not_to_be_empty()
    live_page.keyboard.press("f")
    live_page.wait_for_function("() => document.querySelector('#figure img')?.naturalWidth > 0")
    live_page.keyboard.press("Escape")
    expect(live_page.locator("#figures")).to_be_hidden()


def test_playback_retains_advisory_on_map_after_it_ends(live_page, speed_changes):
    live_page.keyboard.press("n")
    expect_step(live_page, speed_changes[0][0])
    live_page.keyboard.press("]")
    expect(live_page.locator("#speed")).to_have_value("2")
    live_page.click("#play")
    live_page.wait_for_selector(".agent.recent")
    live_page.keyboard.press("Space")
    expect(live_page.locator(".agent.recent")).to_have_count(0)


def test_phone_width_keeps_labels_legible_and_clickable(live_page, click_center):
    live_page.set_viewport_size({"width": 390, "height": 844})
    live_page.keyboard.press("Shift+ArrowRight")
    expect_step(live_page, 10)
    assert live_page.evaluate("document.documentElement.scrollWidth") == 390
    get_heights = "(labels) => labels.map((label) => label.getBoundingClientRect().height)"
    assert min(live_page.eval_on_selector_all(".agent text", get_heights)) >= 12
    click_center("[data-agent=aircraft_2] text")
    expect_selected(live_page, "aircraft_2")
    expect(live_page.locator("#advisory")).to_be_in_viewport(ratio=1)


def test_late_response_does_not_move_map(live_page, click_center):
    delayed_routes = []
    live_page.route("**/frame/0/1", lambda route: delayed_routes.append(route))
    live_page.route("**/frame/0/3", lambda route: delayed_routes.append(route))
    live_page.click("#step")
    live_page.click("#step")
    expect_step(live_page, 2)
    live_page.click("#step")
    click_center("[data-agent=aircraft_1] .ring")
    expect(live_page.locator("#details")).not_to_be_empty()
    assert len(delayed_routes) == 2
    for route in delayed_routes:
        with live_page.expect_request_finished():
            route.continue_()
        live_page.wait_for_timeout(50)
        expect_step(live_page, 2)
        expect(live_page.locator("#decision-step")).to_have_text("step 2")


def test_tabs_have_independent_positions(live_page, browser):
    other_page = browser.new_page()
    other_page.goto(live_page.url)
    expect_step(other_page, 0)
    other_page.click("#next-episode")
    expect(other_page.locator("#episode")).to_have_value("Episode 1")
    other_page.keyboard.press("Shift+ArrowRight")
    expect_step(other_page, 10)
    other_page.close()
    live_page.click("#step")
    expect_step(live_page, 1)
    expect(live_page.locator("#episode")).to_have_value("Episode 0")


def test_open_tab_shows_new_routes_after_server_restart(page, serve_app, app, crossing_scenario):
    apps = [app]

    async def forward_request(scope, receive, send):
        await apps[-1](scope, receive, send)

    page.goto(serve_app(forward_request))
    expect(page.locator(".background polyline")).to_have_count(4)
    apps.append(create_live_app("restarted", cavok.load_policy("hold", scenario=crossing_scenario, aircraft=2), None))
    page.click("#step")
    expect(page.locator("h1")).to_have_text("restarted")
    expect(page.locator(".background polyline")).to_have_count(2)


def test_shield_overrides_are_marked(page, serve_app, crossing_scenario):
    shield = add_shield(cavok.load_policy("hold", scenario=crossing_scenario, aircraft=6))
    page.goto(serve_app(create_live_app("shield", shield, None)))
    expect_step(page, 0)
    page.keyboard.press("n")
    expect(page.locator("#action")).to_have_text(re.compile("shield: (slow down|speed up)"))
    expect(page.locator(".agent.selected")).to_have_class(re.compile("overridden"))
    page.locator("#event-marks button").last.click()
    expect(page.locator(".agent.close")).to_have_count(2)
