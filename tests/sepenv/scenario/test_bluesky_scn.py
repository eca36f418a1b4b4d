import json
from pathlib import Path

import numpy as np
import pytest

import cavok
from cavok import CavokError
from sepenv import sector_v0

SCN_PATH = Path(__file__).parent.parent / "data" / "two-routes.scn"
SCN = SCN_PATH.read_text()
ROUTES = (((41.0, -93.5), (41.0, -92.0)), ((40.4, -92.75), (41.2, -92.75), (41.7, -92.5)))


def summarize_scenario(env):
    scenario = env.batch.settings.scenario
    arrivals = [(arrival.route, arrival.time_s, arrival.cas_kt) for arrival in scenario.arrivals]
    return scenario.routes, scenario.altitude_ft, arrivals


def test_scn_reads_routes_altitude_and_arrivals(load_scenario_text):
    expected = (ROUTES, 30_000, [(0, 0, 250), (1, 30, 270), (0, 300, 250)])
    assert summarize_scenario(load_scenario_text(SCN, "scn")) == expected


@pytest.mark.slow
def test_scn_trajectories_match_bluesky(load_scenario_text, run_python):
    """BlueSky reads the same file. KL2 enters between two steps, and the speeds and level are not the defaults."""
    code = """
import json, sys
from sepenv.bluesky_process import get_simulator
bluesky = get_simulator().bluesky
from bluesky.stack.simstack import readscn
commands = readscn(sys.argv[1])
bluesky.core.simtime.setdt(1.0)
for second in range(360):
    for _, command in filter(lambda timed_command: timed_command[0] == second, commands):
        bluesky.stack.stack(command)
    bluesky.sim.step()
print(json.dumps([[*state] for state in zip(bluesky.traf.lat, bluesky.traf.lon, bluesky.traf.tas * 3600 / 1852)]))
"""
    expected_states = json.loads(run_python(code, SCN_PATH).splitlines()[-1])
    env = load_scenario_text(SCN, "scn", separation_nm=0.01)
    env.reset()
    for _ in range(30):
        env.step(dict.fromkeys(env.agents, 1))
    states = [[aircraft.lat, aircraft.lon, aircraft.tas_kt] for aircraft in env.aircraft().values()]
    assert np.array(states) == pytest.approx(np.array(expected_states), abs=0.003)


def test_scn_timetable_repeats_in_every_episode():
    batch = sector_v0.batch_env(2, scenario=SCN_PATH)
    batch.reset(0)
    episode_metrics = []
    while len(episode_metrics) < 6:
        step = batch.step(np.ones(batch.action_shape, int))
        episode_metrics += step.episode_metrics[step.episode_done].tolist()
    assert episode_metrics == episode_metrics[:1] * 6
    _, exited_count, conflict_count, _ = episode_metrics[0]
    assert exited_count + conflict_count == 3


def test_scn_timetable_can_be_disabled():
    assert len(sector_v0.parallel_env(scenario=SCN_PATH, timetable=False).possible_agents) == 30


SCN_VARIANTS = {
    "bom_and_crlf": "\ufeff" + SCN.replace("\n", "\r\n"),
    "lower_case": SCN.lower(),
    "spaces": SCN.replace(",", " ").replace(">", "> "),
    "tabs_and_comments": SCN.replace(",", " ,\t").replace("\n", "  # comment\n\n"),
    "callsign_first_and_alias": SCN.replace("ADDWPT KL2,", "KL2 ADDWPT ").replace("CRE", "CREATE"),
    "hemispheres": SCN.replace("41.0,-93.5", "N41'00'00\",W093'30'00\"").replace("40.4,-92.75", "N40.4,W92.75"),
    "feet_and_constraints": SCN.replace("FL300", "30000").replace("EXIT1\n", "EXIT1,FL300,250\n"),
    "destination_and_continuation": SCN.replace("ADDWPT KL2,41.7,-92.5", "DEST KL2,\\\n 41.7,-92.5"),
    "unsorted": "\n".join([*SCN.splitlines()[7:], *SCN.splitlines()[:7]]),
}


@pytest.mark.parametrize("variant", SCN_VARIANTS)
def test_scn_accepts_syntax_variant(load_scenario_text, variant):
    expected = summarize_scenario(load_scenario_text(SCN, "scn"))
    assert summarize_scenario(load_scenario_text(SCN_VARIANTS[variant], "SCN")) == expected


def test_scn_warns_about_ignored_content(load_scenario_text):
    with pytest.warns(UserWarning, match="line") as warning_records:
        load_scenario_text(SCN.replace("KL2,A320", "KL2,B744") + "00:00:00.00>ZOOM 2\n", "scn")
    assert "ZOOM (line 10)" in str(warning_records[0].message)
    assert "B744 (line 5)" in str(warning_records[1].message)


@pytest.mark.slow
def test_scn_resolves_names_from_navigation_data(load_scenario_text):
    text = "0:0:0>CRE A1 A320 40.1 -92.6 50 FL360 M.78\n0:0:0>ADDWPT A1 MZV\n0:0:0>ADDWPT A1 JOT\n0:0:0>DEST A1 KORD"
    route = load_scenario_text(text, "scn").batch.settings.scenario.routes[0]
    expected_waypoints = [[41.321, -90.638], [41.546, -88.318], [41.98, -87.905]]
    assert np.array(route[1:]) == pytest.approx(np.array(expected_waypoints), abs=0.01)


def test_scn_converts_mach_number(load_scenario_text):
    env = load_scenario_text("0:0:0>CRE A1 A320 40.1 -92.6 50 FL360 M.78\n0:0:0>ADDWPT A1 41.3 -90.6", "scn")
    env.reset()
    assert env.aircraft()["aircraft_0"].tas_kt == pytest.approx(0.78 * 573.8, abs=0.3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("000,FL300", "000,FL1310", "line 5: the level FL1310 is not between"),
        ("ADDWPT KL3,EXIT1", "HDG KL3,180M", "line 9: KL3 flies a magnetic heading"),
        ("ADDWPT KL3,EXIT1", "KL3 ALT FL100", "line 9: ALT FL100 changes the level of KL3"),
        ("ADDWPT KL3,EXIT1", "ADDWPT KL3,EXIT1,FL200;VNAV KL3 ON", "line 9: KL3 has a waypoint at FL200 and VNAV on"),
        ("ADDWPT KL3,EXIT1", "WIND 41,-92,FL300,270,50", "line 9: this changes the wind after the first aircraft"),
        ("ADDWPT KL3,EXIT1", "MCRE 5", "line 9: MCRE generates aircraft"),
        ("ADDWPT KL3,EXIT1", "ADWPT KL3,EXIT1", "line 9: ADWPT is not a command that cavok knows"),
        ("ADDWPT KL3,EXIT1", "KL9 ADDWPT EXIT1", "line 9: ADDWPT refers to KL9"),
        ("ADDWPT KL3,EXIT1", "CALL missing", "line 9: CALL needs MISSING.scn"),
        ("ADDWPT KL3,EXIT1", "CRE KL4,A320,41,-93,0,0,0", "line 9: KL4 starts at 0 kt"),
        ("ADDWPT KL3,EXIT1", "ADDWPT KL9,EXIT1", "line 9: ADDWPT refers to KL9"),
        ("ADDWPT KL3,EXIT1", "DEST KL1,42,-91;ADDWPT KL1,42,-92", "line 9: ADDWPT reroutes KL1 in flight"),
        pytest.param(
            "ADDWPT KL3,EXIT1", "ADDWPT KL3,NOSUCHFIX", "line 9: no DEFWPT defines NOSUCHFIX", marks=pytest.mark.slow
        ),
        ("ADDWPT KL3,EXIT1", "ADDWPT KL3,41.0,0", "line 8: KL3: waypoints: .* and the limit is 30°"),
        ("CRE KL3", "CRE KL1", "line 8: CRE creates KL1 again, after line 3"),
        ("40.4,", "95,", "line 5: the latitude 95 is not between"),
        ("40.4,", "nan,", "line 5: the latitude 'NAN' is not a number"),
        ("40.4,-92.75", "40,4,-92,75", "line 5: CRE takes"),
        (",270", ",4200", "line 5: KL2 starts at 4200 kt"),
        ("00:05:00.00>CRE", "CRE", "line 8: .* does not start with a time"),
    ],
)
def test_scn_error_names_file_and_line(load_scenario_text, old, new, message):
    with pytest.raises(CavokError, match=f"custom.*{message}"):
        load_scenario_text(SCN.replace(old, new), "scn")


def test_saved_policy_retains_scenario_after_file_is_deleted(tmp_path):
    scenario_path = tmp_path / "traffic.scn"
    scenario_path.write_text(SCN)
    policy_path = tmp_path / "policy.safetensors"
    cavok.load_policy("sector-a", scenario=scenario_path).save(policy_path)
    scenario_path.unlink()
    assert cavok.evaluate(cavok.load_policy(policy_path), episodes=1).metrics["exited"].mean == 3
