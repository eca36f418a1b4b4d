"""The readings, and their descriptions, in encounters whose geometry is known."""

import numpy as np
import pytest

from cavok.decision import Decision
from sepenv import sector_v0
from sepenv.features import EXTENDED_READINGS, READINGS

ENTRY_KT = 364.80
STEP_NM = ENTRY_KT * 12 / 3600
DEGREE_NM = 60.0405
MINUTES_TO_CROSSING = (DEGREE_NM - 30 * STEP_NM) / ENTRY_KT * 60


def compute_agent_readings(env, agent):
    values = READINGS.compute(Decision.of(env, agent).observation[None])[0]
    return dict(zip(READINGS.features.labels, values.tolist(), strict=True))


@pytest.fixture(scope="module")
def encounter_env(run_crossing):
    """After 30 steps: aircraft 1 entered the other route 2 steps after aircraft 0, and aircraft 2 trails by 20."""
    return run_crossing(30, [[0, 0], [1, 2], [0, 20]])


@pytest.mark.parametrize(("agent", "sign"), [("aircraft_0", 1), ("aircraft_1", -1)])
def test_readings_describe_most_urgent_crossing(encounter_env, agent, sign):
    readings = compute_agent_readings(encounter_env, agent)
    crossing = [readings[f"crossing 1: {name}"] for name in ("gap", "ownship first", "time to go", "lead")]
    assert crossing == pytest.approx([2 * STEP_NM, sign, MINUTES_TO_CROSSING, sign * 2 * STEP_NM], abs=2e-3)


def test_readings_describe_second_crossing(encounter_env):
    readings = compute_agent_readings(encounter_env, "aircraft_1")
    assert readings["crossing 2: gap"] == pytest.approx(18 * STEP_NM, abs=2e-3)


@pytest.mark.parametrize(
    ("agent", "ahead_nm", "behind_nm"), [("aircraft_0", 40, 20 * STEP_NM), ("aircraft_2", 20 * STEP_NM, 40)]
)
def test_readings_describe_gaps_in_trail(encounter_env, agent, ahead_nm, behind_nm):
    readings = compute_agent_readings(encounter_env, agent)
    assert readings["ahead: gap"] == pytest.approx(ahead_nm, abs=2e-3)
    assert readings["behind: gap"] == pytest.approx(behind_nm, abs=2e-3)


def test_describe_features_gives_one_clause_per_intruder(encounter_env):
    labels_by_slot = {1: ["crossing 1: gap", "crossing 1: lead"], 2: ["ahead: gap", "behind: gap"]}
    assert encounter_env.batch.describe_features(0, labels_by_slot) == {
        1: [f"aircraft 0 reaches the crossing before you, in {MINUTES_TO_CROSSING:.1f} min"],
        2: ["aircraft 0 is 24.3 NM ahead along the route, at the same speed", "no aircraft is in view behind"],
    }


def test_readings_predict_gap_at_constant_speeds(run_crossing):
    env = run_crossing(6, [[0, 0], [1, 0]], actions={"aircraft_0": 2, "aircraft_1": 0})
    readings = compute_agent_readings(env, "aircraft_0")
    fast, slow = env.aircraft().values()
    hours = (DEGREE_NM - fast.flown_nm) / fast.tas_kt
    assert readings["crossing 1: gap"] == pytest.approx(DEGREE_NM - slow.flown_nm - slow.tas_kt * hours, abs=2e-3)
    assert readings["crossing 1: speed advantage"] == pytest.approx(fast.tas_kt - slow.tas_kt, abs=1e-3)


def test_readings_break_tie_for_first(run_crossing):
    env = run_crossing(5, [[0, 0], [1, 0]])
    assert sorted(compute_agent_readings(env, agent)["crossing 1: ownship first"] for agent in env.agents) == [-1, 1]


def test_extended_readings_predict_least_distance_on_straight_routes():
    env = sector_v0.batch_env(1, scenario={"routes": [[[0, -1], [0, 1]], [[-1, 0], [1, 0]]]})
    step = env.reset(3)
    labels = EXTENDED_READINGS.features.labels
    rows = []
    for _ in range(150):
        rows.append(EXTENDED_READINGS.compute(step.observations[step.active]))
        step = env.step(np.ones(env.action_shape, int))
    readings = dict(zip(labels, np.concatenate(rows).T, strict=True))
    is_ahead = (readings["crossing 1: time to go"] > 1) & (readings["crossing 1: gap"] < 30)
    # At equal speeds on perpendicular routes, the least distance is the along-route gap over the square root of 2.
    expected_nm = readings["crossing 1: gap"][is_ahead] / np.sqrt(2)
    assert is_ahead.sum() > 100
    assert readings["crossing 1: straight-line miss"][is_ahead] == pytest.approx(expected_nm, abs=0.15)
    is_first = is_ahead & (readings["crossing 1: ownship first"] > 0)
    assert (readings["going first: close crossings"] >= np.exp(-readings["crossing 1: gap"] / 8) - 1e-6)[is_first].all()
