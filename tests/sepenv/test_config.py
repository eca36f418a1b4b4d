"""Invalid settings, and settings that a scenario would override."""

import pytest

import cavok
from cavok import CavokError
from cavok.env.base import Task
from sepenv import sector_v0

SCENARIO = {
    "name": "pair",
    "routes": [[[41, -93.5], [41, -92]], [[40.4, -92.75], [41.2, -92.75]]],
    "altitude_ft": 30_000,
    "arrivals": [{"route": 0, "time_s": 0, "cas_kt": 280}, {"route": 1, "time_s": 30, "cas_kt": 270}],
}
CONFLICTS = [
    ({"aircraft": 100}, "aircraft=100 conflicts with the scenario pair, whose timetable has 2 aircraft"),
    ({"aircraft": 30}, "aircraft=30 conflicts"),
    ({"altitude_ft": 10_000}, "altitude_ft=10000.* conflicts with the scenario pair, whose altitude is 30000 ft"),
    ({"altitude_ft": 25_000, "timetable": False}, "altitude_ft=25000.* conflicts"),
    ({"entry_gaps": [5]}, "entry_gaps.* conflicts .*timetable=false"),
    ({"entry_cas_kt": 200}, "entry_cas_kt=200.* conflicts"),
]


@pytest.mark.parametrize(("settings", "message"), CONFLICTS)
def test_sector_rejects_overridden_setting(settings, message):
    with pytest.raises(CavokError, match=message):
        sector_v0.parallel_env(scenario=SCENARIO, **settings)


@pytest.mark.parametrize(("settings", "message"), CONFLICTS)
def test_load_policy_rejects_overridden_change_to_stored_task(settings, message):
    with pytest.raises(CavokError, match=message):
        cavok.load_policy("sector-a", scenario=SCENARIO, **settings)


@pytest.mark.parametrize(
    "settings", [{"aircraft": 2}, {"altitude_ft": 30_000}, {"min_cas_kt": 260, "entry_cas_kt": 265}]
)
def test_sector_accepts_setting_consistent_with_scenario(settings):
    assert len(sector_v0.parallel_env(scenario=SCENARIO, **settings).possible_agents) == 2


def test_sector_applies_traffic_settings_without_timetable():
    env = sector_v0.parallel_env(scenario=SCENARIO, timetable=False, aircraft=100, entry_cas_kt=200)
    env.reset(seed=0)
    assert len(env.possible_agents) == 100
    assert env.aircraft()["aircraft_0"].cas_kt == pytest.approx(200)


def test_stored_task_with_unused_settings_loads():
    stored_settings = sector_v0.batch_env(1, aircraft=100, altitude_ft=10_000).task.settings | {"scenario": SCENARIO}
    batch = Task("sector", stored_settings).with_default_backend().with_settings(max_cycles=5).batch()
    assert len(batch.possible_agents) == 2
    assert batch.settings.get_conditions().altitudes_ft == (30_000,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": "C"}, "Unknown scenario 'C'.*A, B, cross, joliet, ladder, merge, random"),
        ({"scenario": "a"}, "Did you mean 'A'"),
        ({"aircarft": 3}, "Unknown setting 'aircarft'. Did you mean 'aircraft'.*separation_nm"),
        ({"aircraft": 0}, "aircraft: .*greater than or equal to 1"),
        ({"aircraft": 10**9}, "aircraft: .*100000"),
        ({"separation_nm": float("nan")}, "separation_nm: .*finite"),
        ({"entry_cas_kt": 400}, "entry_cas_kt .400. must lie between"),
        ({"entry_gaps": []}, "entry_gaps"),
        ({"render_mode": "ansi"}, "human, rgb_array"),
        ({"backend": "bluesky", "acceleration_m_s2": 1}, "requires acceleration_m_s2=0.5"),
        ({"backend": "bluesky", "scenario": "random"}, "cannot be random"),
        ({"scenario": {"routes": [[[95, 0], [0, 1]]]}}, r"routes\[0\]\[0\]: the latitude 95.*90"),
        ({"scenario": {"routes": [[[0, 0], [0, 0]]]}}, r"routes\[0\]: the leg .* has no length"),
        ({"scenario": {"routes": [[[0, 0]]]}}, "at least two waypoints"),
        ({"scenario": {"routes": [[[0, index / 100] for index in range(150)]] * 30}}, "4,500 waypoints in total"),
        ({"scenario": {"routes": [[[0, 0], [0, 1]]], "arrivals": [{"route": 1, "time_s": 0}]}}, "on route 1"),
    ],
)
def test_sector_rejects_invalid_setting(settings, message):
    with pytest.raises(CavokError, match=message):
        sector_v0.parallel_env(**settings)
