"""Flight levels and wind in the sector."""

import math

import numpy as np
import pytest

from cavok import CavokError
from cavok.testing import check_batch_env
from sepenv import sector_v0
from sepenv.batch import SectorBatch
from sepenv.dynamics.observation import OWNSHIP_SIZE, SPEED
from sepenv.tables import ACCELERATE, HOLD

CROSSING = [[[0, -1], [0, 1]], [[-1, 0], [1, 0]]]
TOGETHER = [{"route": 0, "time_s": 0}, {"route": 1, "time_s": 0}]


def run_to_end(scenario, **settings):
    batch = sector_v0.batch_env(1, scenario=scenario, restart=False, **settings)
    steps = [batch.reset(0)]
    while steps[-1].active.any():
        steps.append(batch.step(np.full(batch.action_shape, HOLD)))
    return steps


@pytest.mark.parametrize(("altitude", "conflict_count"), [("FL300", 2), (30_999, 2), ("31,000", 0), ("FL290", 0)])
def test_levels_separate_aircraft_from_1000_ft(altitude, conflict_count):
    steps = run_to_end({"routes": CROSSING, "route_altitudes_ft": [30_000, altitude], "arrivals": TOGETHER})
    assert steps[-1].episode_metrics[0, 2] == conflict_count


def test_separated_level_does_not_change_observations():
    """The aircraft of one level observe what they would if the other level had no traffic."""
    routes = [*CROSSING, *CROSSING]
    arrivals = [{"route": 0, "time_s": 0}, {"route": 1, "time_s": 120}]
    other_arrivals = [{"route": 2, "time_s": 132}, {"route": 3, "time_s": 144}]
    alone = run_to_end({"routes": CROSSING, "altitude_ft": 30_000, "arrivals": arrivals})
    levels = [30_000, 30_000, 31_000, 31_000]
    together = run_to_end({"routes": routes, "route_altitudes_ft": levels, "arrivals": arrivals + other_arrivals})
    assert any(step.observations[0, 0, OWNSHIP_SIZE:].any() for step in alone)
    for expected_step, step in zip(alone, together, strict=False):
        np.testing.assert_array_equal(step.observations[0, :2], expected_step.observations[0])


def test_speed_limits_are_calibrated_at_each_level():
    env = sector_v0.parallel_env(scenario={"routes": CROSSING, "route_altitudes_ft": ["FL100", "FL350"]}, aircraft=2)
    env.reset(seed=0)
    assert [aircraft.cas_kt for aircraft in env.aircraft().values()] == pytest.approx([251, 251])
    for _ in range(20):
        env.step(dict.fromkeys(env.agents, ACCELERATE))
    assert [aircraft.cas_kt for aircraft in env.aircraft().values()] == pytest.approx([346, 346])


def test_wind_gives_ground_speed_of_the_wind_triangle():
    scenario = {"routes": CROSSING, "arrivals": TOGETHER, "wind": {"from_deg": 270, "speed_kt": 100}}
    env = sector_v0.parallel_env(scenario=scenario)
    env.reset()
    for _ in range(25):
        observations, *_ = env.step(dict.fromkeys(env.agents, HOLD))
    eastbound, northbound = env.aircraft().values()
    expected_kt = [eastbound.tas_kt + 100, math.sqrt(northbound.tas_kt**2 - 100**2)]
    assert [eastbound.flown_nm * 12, northbound.flown_nm * 12] == pytest.approx(expected_kt)
    observed_kt = env.batch.features.to_units(np.array(list(observations.values())))[:, SPEED]
    assert observed_kt == pytest.approx(expected_kt, abs=0.01)


def test_wind_closest_approach_matches_short_steps():
    """One aircraft turns into the wind within the step of the closest approach."""
    routes = [[[0, -0.5], [0, 0], [0.1, -0.5]], [[-0.33, 0.08], [1, 0.08]]]
    scenario = {"routes": routes, "arrivals": TOGETHER, "wind": {"from_deg": 250, "speed_kt": 120}}
    closest_nm = []
    for step_s in (60, 0.5):
        batch = sector_v0.batch_env(1, scenario=scenario, step_s=step_s, separation_nm=0.1)
        batch.reset(0)
        clearances_nm = []
        for _ in range(int(360 / step_s)):
            batch.step(np.full(batch.action_shape, HOLD))
            clearances_nm.append(batch.get_clearances().min())
        closest_nm.append(min(clearances_nm))
    assert closest_nm[0] == pytest.approx(closest_nm[1], abs=0.06)
    assert closest_nm[0] < 10


def test_wind_that_can_stop_an_aircraft_is_rejected():
    with pytest.raises(CavokError, match="the wind can stop an aircraft"):
        sector_v0.batch_env(1, scenario={"routes": CROSSING, "wind": {"from_deg": 0, "speed_kt": 300}})


@pytest.mark.slow
def test_levels_and_wind_satisfy_the_batch_contract():
    wind = {"from_deg": 40, "speed_kt": 90}
    scenario = {"routes": [*CROSSING, CROSSING[0]], "route_altitudes_ft": [10_000, 10_000, 35_000], "wind": wind}
    check_batch_env(SectorBatch, {"scenario": scenario, "aircraft": 6})


@pytest.mark.slow
def test_levels_and_wind_match_bluesky_backend():
    wind = [
        {"from_deg": 40, "speed_kt": 30, "lat": 0, "lon": -1, "altitude_ft": 10_000},
        {"from_deg": 300, "speed_kt": 90, "lat": 0, "lon": -1, "altitude_ft": 30_000},
        {"from_deg": 200, "speed_kt": 60, "lat": 0.5, "lon": 0.5},
    ]
    scenario = {"routes": CROSSING, "route_altitudes_ft": [20_000, 22_000], "wind": wind, "arrivals": TOGETHER}
    flown_nm = []
    for backend in ("kernel", "bluesky"):
        env = sector_v0.parallel_env(scenario=scenario, backend=backend, separation_nm=10)
        env.reset()
        for step_index in range(60):
            env.step(dict.fromkeys(env.agents, ACCELERATE if step_index < 3 else HOLD))
        flown_nm.append([aircraft.flown_nm for aircraft in env.aircraft().values()])
    assert len(flown_nm[0]) == 2
    assert flown_nm[0] == pytest.approx(flown_nm[1], abs=0.2)
