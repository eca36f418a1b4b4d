import re

import numpy as np
import pytest
from playwright.sync_api import expect

import cavok
from cavok import Task
from explainers.ripple import RipplePolicy, read_logs
from explainers.ripple.teaching.app import create_teaching_app
from explainers.ripple.teaching.session import TeachingSession

pytestmark = pytest.mark.slow

DEFAULT_RULE_COUNT = 28
FLAPS_CHANGE = "add rule 1 of stage 'take off', flaps: if height < 10 then 10"
THROTTLE_CHANGE = "add rule 1 of stage 'take off', throttle: if height < 20 then 1"


def load_saved_policy(session):
    return cavok.load_policy(session.store.path)


def count_added_rules(session):
    return len(load_saved_policy(session).rules) - DEFAULT_RULE_COUNT


def test_page_supports_correction_workflow(page, serve_app, session):
    """Pause, add a rule, reload, step with it, rewind, and undo it."""
    initial_rule_count = len(session.policy.rules)
    title = "<img src=x onerror=alert(1)>"
    page.goto(serve_app(create_teaching_app(title, session)))
    expect(page.locator("h1")).to_contain_text(title)
    page.select_option("#speed", "64")
    page.click("#play")
    expect(page.locator("#caption")).to_contain_text(re.compile("Step [1-9]"))
    page.click("#play")
    # The step at which playback pauses depends on the machine's load.
    expect(page.locator("#editor")).to_be_visible()
    page.locator("#timeline").fill("60")
    expect(page.locator("#caption")).to_contain_text("Step 60:")

    page.click("[data-control=flaps] > button")
    expect(page.locator("#editor-title")).to_have_text("Correct the flaps")
    page.click(".gauge[data-attribute=height]")
    page.select_option("#conclusion", "10")
    expect(page.locator("#preview")).to_contain_text("keeps every cornerstone")
    page.fill("#conditions input", "99999")
    expect(page.locator("#preview")).to_contain_text("would change the cornerstone of rule 0")
    expect(page.locator("#add")).to_be_disabled()
    page.fill("#conditions input", "600")
    page.click("#add")
    expect(page.locator("#study")).to_contain_text("Added by hand: 1. Learned: 0, in 0 runs. Interruptions: 1.")
    assert str(load_saved_policy(session).rules.get_rule((0, 3), 1)) == "if height <= 600 then 10"

    page.reload()
    explanation = page.locator("[data-control=flaps] .explanation")
    expect(explanation).to_have_text("flaps: 10, by rule 1, because height <= 600.")
    paused_step = session.timeline.step_index
    page.click("#step")
    expect(page.locator("#caption")).to_contain_text(f"Step {paused_step + 1}:")
    # The bits from 12 upward of an entry of the action history are the flaps' action.
    assert session.env.snapshot().arrays["history"][0, paused_step] >> 12 == 1
    page.click("#draw")
    expect(page.locator("#tree img")).to_be_visible()

    page.locator("#timeline").fill("5")
    expect(page.locator("#caption")).to_contain_text("Step 5:")
    page.click("#undo")
    expect(explanation).to_have_text("flaps: 0, by the default rule.")
    assert len(load_saved_policy(session).rules) == initial_rule_count


def test_page_learns_from_keyboard_demonstration(page, serve_app, tmp_path):
    session = TeachingSession(RipplePolicy.create_empty(Task("flight")), tmp_path / "rules.json")
    page.goto(serve_app(create_teaching_app("new", session)))
    expect(page.locator("#caption")).to_contain_text("Step 0:")
    page.select_option("#control-mode", "manual")
    page.select_option("#speed", "16")
    for key in ["w"] * 6 + ["ArrowDown", " "]:
        page.keyboard.press(key)
    expect(page.locator("#caption")).not_to_contain_text("Step 0:")
    page.keyboard.press(" ")
    page.click("#learn")
    expect(page.locator("#message")).to_contain_text("agree with 100.0%")
    [log] = read_logs([session.recorder.directory], session.policy.rules.schema)
    assert log.is_human
    assert log.actions.tolist() == [[4, 2, 4, 0]] * session.timeline.step_index
    assert load_saved_policy(session).rules.decide(log.cases[:1]).tolist() == [[4, 2, 4, 0]]


def test_page_patches_network_only_where_rule_fires(page, serve_app, tmp_path):
    network = cavok.load_policy("sector-a")
    session = TeachingSession(RipplePolicy.create_patch(network), tmp_path / "patch.json")
    session.advance(60)
    page.goto(serve_app(create_teaching_app("sector-a", session)))
    frame = session.timeline.current_frame
    agent = list(frame.agent_slots)[1]
    page.click(f".agent[data-agent={agent}] .ring")
    expect(page.locator("#selected-agent")).to_contain_text(agent)
    observation = frame.observations[1]
    expected_action = (network.act(observation) + 1) % 3
    page.click("tr[data-attribute='ownship: distance to exit']")
    page.click("tr[data-attribute='ownship: distance to exit']")
    page.select_option("#conclusion", index=int(expected_action))
    page.click("#add")
    expect(page.locator(".explanation")).to_contain_text("by rule 1")

    patch = load_saved_policy(session)
    observations = np.concatenate([frame.observations for frame in session.timeline.frames])
    low, high = sorted(condition.value for condition in patch.rules.get_rule((0, 0), 1).conditions)
    distances = session.env.features.to_units(observations)[:, 0].round(4)
    is_covered = (low <= distances) & (distances <= high)
    assert 0 < is_covered.mean() < 0.5
    assert patch.act(observation) == expected_action
    np.testing.assert_array_equal(patch(observations)[~is_covered], network(observations)[~is_covered])
    assert (patch.act(observations)[is_covered] == expected_action).all()


@pytest.fixture
def undo_page(page, serve_app, two_rule_session):
    page.goto(serve_app(create_teaching_app("rules", two_rule_session)))
    expect(page.locator("#undo")).to_be_enabled()
    return page


def test_page_describes_changes_to_undo_and_redo(undo_page):
    expect(undo_page.locator("#undo-description")).to_have_text(THROTTLE_CHANGE)
    undo_page.click("#undo")
    expect(undo_page.locator("#undo-description")).to_have_text(FLAPS_CHANGE)
    expect(undo_page.locator("#redo-description")).to_have_text(THROTTLE_CHANGE)


def test_space_after_clicking_undo_starts_playback(undo_page, two_rule_session):
    undo_page.click("#undo")
    expect(undo_page.locator("#study")).to_contain_text("Added by hand: 1.")
    undo_page.keyboard.press("Space")
    expect(undo_page.locator("#caption")).not_to_contain_text("Step 0:")
    assert count_added_rules(two_rule_session) == 1


def test_double_click_on_undo_removes_one_rule(undo_page, two_rule_session):
    undo_page.dblclick("#undo", delay=150)
    undo_page.click("#step")
    expect(undo_page.locator("#caption")).to_contain_text("Step 1:")
    assert count_added_rules(two_rule_session) == 1


def test_redo_by_keyboard_restores_rule(undo_page, two_rule_session):
    expected = str(two_rule_session.policy.rules)
    undo_page.click("#undo")
    expect(undo_page.locator("#redo")).to_be_enabled()
    undo_page.locator("#redo").press("Space")
    expect(undo_page.locator("#study")).to_contain_text("Added by hand: 2.")
    assert str(load_saved_policy(two_rule_session).rules) == expected


def test_undo_is_rejected_after_another_client_adds_rule(undo_page, two_rule_session):
    two_rule_session.add_rule("pilot_0", "ailerons", [("height", "<", 30)], "0.6")
    undo_page.click("#undo")
    expect(undo_page.locator("#error")).to_contain_text("the rules have changed")
    assert count_added_rules(two_rule_session) == 3


@pytest.fixture
def empty_session(tmp_path):
    return TeachingSession(RipplePolicy.create_empty(Task("flight")), tmp_path / "rules.json")


@pytest.mark.parametrize("width", [390, 700])
def test_slider_follows_mouse_while_paused(page, serve_app, session, width):
    session.advance(100)
    page.set_viewport_size({"width": width, "height": 650})
    page.goto(serve_app(create_teaching_app("rules", session)))
    expect(page.locator("#caption")).to_contain_text("Step 100:")
    box = page.locator("#timeline").bounding_box()
    assert box["width"] > 300
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + box["height"] / 2, steps=4)
    expect(page.locator("#caption")).to_contain_text("Step 50:")
    page.mouse.up()
    assert session.timeline.step_index == 50


def test_held_key_moves_control_once_and_steps_share_a_recording(page, serve_app, empty_session):
    page.goto(serve_app(create_teaching_app("new", empty_session)))
    expect(page.locator("#caption")).to_contain_text("Step 0:")
    page.select_option("#control-mode", "manual")
    for _ in range(5):
        page.keyboard.down("w")
    page.keyboard.up("w")
    expect(page.locator("[data-control=throttle] .selected")).to_have_text("0.35")
    for _ in range(4):
        page.click("#step")
    expect(page.locator("#recordings tbody tr")).to_have_text([re.compile(r"take-001.csv\s*1.0 s\s*take off")])


def test_double_clicks_act_once(page, serve_app, empty_session):
    empty_session.advance(20, "pilot_0", [5, 2, 4, 0])
    page.goto(serve_app(create_teaching_app("new", empty_session)))
    page.dblclick("#learn")
    page.dblclick("#next")
    expect(page.locator("#episode")).to_have_text("Episode 1")
    page.dblclick("#play")
    expect(page.locator("#caption")).to_contain_text(re.compile("Step [2-9]"))
    assert empty_session.timeline.episode_index == 1
    assert empty_session.study.totals["learning_runs"] == 1


def test_page_shows_final_instruments_and_recording_outcomes(page, serve_app, empty_session):
    empty_session.advance(8, "pilot_0", [5, 2, 4, 0])
    empty_session.seek(0)
    # With full throttle and the elevator never raised, the aircraft leaves the runway.
    empty_session.advance(1000, "pilot_0", [9, 2, 4, 0])
    [outcome] = empty_session.timeline.current_frame.outcomes.values()
    speed_column = empty_session.policy.rules.schema.get_attribute_index("airspeed")
    previous_speed_kt = empty_session.timeline.frames[-2].cases[0, speed_column]
    page.goto(serve_app(create_teaching_app("new", empty_session)))
    expect(page.locator("#outcome")).to_contain_text(outcome.replace("_", " "))
    readout = page.locator(".gauge[data-attribute=airspeed] b").inner_text()
    assert float(readout.removesuffix(" kt")) == pytest.approx(previous_speed_kt, abs=3)

    rows = page.locator("#recordings tbody tr")
    expect(rows.first).to_have_text(re.compile("2.0 s.*take off.*unfinished"))
    expect(rows.last).to_contain_text(outcome.replace("_", " "))
    expect(rows.last.locator("input")).not_to_be_checked()
    rows.first.locator("input").click()
    page.reload()
    expect(rows.first.locator("input")).not_to_be_checked()
