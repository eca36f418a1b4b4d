"""The sector's advisories, against deleting aircraft from the simulator and running it."""

import re
from itertools import combinations, islice

import numpy as np
import pytest

import cavok
from cavok import CavokError
from cavok.env.scene import Line, Marker
from cavok.policy.basic import ScriptedPolicy
from explainers.audit.shield import Shield
from explainers.causal import compute_advisories, find_causes, find_maneuvers
from sepenv import sector_v0
from tests.references.sector_interventions import (
    HOLD,
    Case,
    iterate_speed_changes,
    parse_named_aircraft,
    select_actions_without,
    simulate_closest_approaches,
)

CONSEQUENCE = re.compile(
    r"you would pass (?:it|aircraft (\d+)) at (\S+) NM in (\S+) min; (slowing|speeding up), at (\S+) NM\."
)


def collect_advisories(policy, count):
    """Return the advisories of `count` speed changes, and their cases with the aircraft that the sentences name."""
    advisories = []
    cases = []
    for env, env_index, slots, actions in iterate_speed_changes(policy, count, seed=7):
        snapshot = env.snapshot([env_index])
        for slot, advisory in compute_advisories(policy, env, actions, env_index, slots).items():
            advisories.append(advisory)
            cases.append(Case(snapshot, slot, parse_named_aircraft(advisory.sentence)))
    return advisories, cases


def hold_speeds(step_count, arrivals, **settings):
    env = sector_v0.batch_env(1, **settings)
    env.reset(0, {"arrivals": arrivals})
    for _ in range(step_count):
        env.step(np.full(env.action_shape, HOLD))
    return env


def create_cautious_policy(env):
    """Slow down if any aircraft is in view. The last feature of the first intruder row is its presence."""
    return ScriptedPolicy(env, lambda observations: np.where(observations[:, 11] > 0, 0, HOLD))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sector-a", "sector-b", "sector-any"])
def test_advisory_names_true_causes_of_speed_changes(name):
    policy = cavok.load_policy(name)
    advisories, cases = collect_advisories(policy, 3000)
    assert [case.others for case in cases] == [advisory.to_dict()["causes"] for advisory in advisories]
    is_changed = select_actions_without(policy, cases) != [advisory.action for advisory in advisories]
    assert len(is_changed) == 3000
    assert is_changed.mean() >= 0.98


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scenario"), [("sector-b", "B"), ("sector-any-tree", "merge")])
def test_advisory_names_smallest_set(name, scenario):
    policy = cavok.load_policy(name, scenario=scenario)
    advisories, cases = collect_advisories(policy, 200)
    assert (select_actions_without(policy, cases) != [advisory.action for advisory in advisories]).mean() >= 0.98
    smaller_cases = []
    actions = []
    joint_causes = (pair for pair in zip(advisories, cases, strict=True) if len(pair[1].others) in (2, 3))
    for advisory, case in islice(joint_causes, 12):
        agent_ids = np.delete(case.snapshot.arrays["agent_ids"][0], case.slot)
        names = [f"aircraft_{agent_id}" for agent_id in agent_ids if agent_id >= 0]
        for size in range(1, len(case.others)):
            for others in combinations(names, size):
                smaller_cases.append(case._replace(others=list(others)))
                actions.append(advisory.action)
    assert select_actions_without(policy, smaller_cases).tolist() == actions


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"scenario": "merge"}, {"scenario": "random", "step_s": 20}])
def test_advisory_quotes_simulated_closest_approaches(settings):
    policy = cavok.load_policy("sector-any", **settings)
    cases = []
    quotes = []
    for advisory, case in zip(*collect_advisories(policy, 120), strict=True):
        for number, *quote in CONSEQUENCE.findall(advisory.sentence):
            cases.append(case._replace(others=[f"aircraft_{number}"] if number else case.others))
            quotes.append(quote)
    assert len(cases) > 60
    holding_nm, minutes, maneuvers, maneuver_nm = np.array(quotes).T
    distances_nm = simulate_closest_approaches(cases, HOLD)
    assert holding_nm.astype(float) == pytest.approx(distances_nm.min(0), abs=0.051)
    step_minutes = policy.task.get_spec().settings.step_s / 60
    # Two aircraft in trail can stay at their least distance for many steps, so any of them is a correct time.
    step_centers = (np.arange(len(distances_nm))[:, None] + 0.5) * step_minutes
    is_at_quoted_time = np.abs(step_centers - minutes.astype(float)) <= step_minutes / 2 + 0.051
    assert np.where(is_at_quoted_time, distances_nm, np.inf).min(0) == pytest.approx(distances_nm.min(0), abs=1e-3)
    distances_nm = simulate_closest_approaches(cases, np.where(maneuvers == "slowing", 0, 2))
    assert maneuver_nm.astype(float) == pytest.approx(distances_nm.min(0), abs=0.051)


def test_advisory_names_true_causes_of_scripted_policy():
    policy = cavok.load_policy("right-of-way", scenario="B")
    advisories, cases = collect_advisories(policy, 100)
    assert (select_actions_without(policy, cases) != [advisory.action for advisory in advisories]).all()


def test_advisory_includes_aircraft_that_takes_freed_row():
    env = hold_speeds(70, [[0, 0], [0, 30], [0, 60]], intruders=1)
    advisory = compute_advisories(create_cautious_policy(env), env)[0]
    assert advisory.to_dict()["causes"] == ["aircraft_1", "aircraft_2"]
    assert advisory.sentence.startswith("Slow down for aircraft 1 and aircraft 2. ")


def test_advisory_quotes_present_distance_in_trail():
    env = hold_speeds(40, [[0, 0], [0, 30]])
    distance_nm = env.aircraft()["aircraft_0"].flown_nm - env.aircraft()["aircraft_1"].flown_nm
    advisory = compute_advisories(create_cautious_policy(env), env)[1]
    assert advisory.sentence == (
        f"Slow down for aircraft 0. Holding speed, you would be closest to it now, at {distance_nm:.1f} NM; "
        f"slowing, at {distance_nm:.1f} NM."
    )
    assert advisory.to_dict()["encounters"][0]["time_s"] == pytest.approx(0, abs=3)


def test_advisory_reports_speed_limit():
    env = hold_speeds(40, [[0, 0], [0, 30]], min_cas_kt=251)
    assert compute_advisories(create_cautious_policy(env), env)[1].sentence.endswith("already at the minimum speed.")


@pytest.mark.parametrize("arrivals", [[[0, 0]], [[0, 0], [1, 0]]])
def test_advisory_reports_no_cause_for_constant_policy(arrivals):
    env = hold_speeds(5, arrivals)
    advisory = compute_advisories(ScriptedPolicy(env, lambda observations: np.full(len(observations), 2)), env)[0]
    assert advisory.sentence.startswith("Speed up. Nothing in view is the cause")
    assert advisory.to_dict()["causes"] == advisory.to_dict()["encounters"] == []


def test_advisory_gives_no_cause_for_action_of_other_policy():
    env = hold_speeds(5, [[0, 0], [1, 0]])
    advisory = compute_advisories(create_cautious_policy(env), env, np.full(env.action_shape, 2))[0]
    assert advisory.sentence.startswith("Speed up. The policy would choose “slow down”")
    assert advisory.causes == ()


def test_advisory_shapes_mark_cause_and_closest_approach():
    env = hold_speeds(20, [[0, 0], [1, 5]])
    advisory = compute_advisories(create_cautious_policy(env), env)[0]
    [expected_position] = [shape.position for shape in env.scene().shapes if shape.slot == 1]
    env.step(np.full(env.action_shape, 2))
    marker, *_, separation_line = advisory.build_shapes()
    assert isinstance(marker, Marker)
    assert isinstance(separation_line, Line)
    assert marker.position == pytest.approx(expected_position)
    length_nm = np.linalg.norm(np.subtract(*separation_line.points))
    assert length_nm == pytest.approx(advisory.encounters[0].values["closest_approach_nm"], abs=0.02)
    assert separation_line.label in advisory.sentence


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hold", "sector-a"])
def test_advisory_names_true_causes_under_shield(name):
    shield = Shield(cavok.load_policy(name, "sector", entry_gaps=[10, 15, 20], aircraft=12))
    advisories, cases = collect_advisories(shield, 40)
    assert (select_actions_without(shield, cases) != [advisory.action for advisory in advisories]).all()
    proposed_actions = select_actions_without(shield.unshielded, [case._replace(others=[]) for case in cases])
    for advisory, proposed_action in zip(advisories, proposed_actions, strict=True):
        assert ("The shield replaced" in advisory.sentence) == (advisory.action != proposed_action)


def test_find_maneuvers_excludes_holding():
    assert find_maneuvers(sector_v0.batch_env(1), np.array([[0, 1, 2]])).tolist() == [[True, False, True]]


def test_find_causes_rejects_empty_slot():
    env = hold_speeds(1, [[0, 0]])
    with pytest.raises(CavokError, match=r"active slots \[0\], not \[3\]"):
        find_causes(create_cautious_policy(env), env, [3])
