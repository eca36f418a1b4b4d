"""BlueSky scenarios with headings, levels, wind, called files and commands in flight."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pytest

from cavok import CavokError
from sepenv import sector_v0
from sepenv.geometry.sphere import convert_to_unit_vectors
from sepenv.scenario.schema import SectorScenario
from sepenv.tables import HOLD

pytestmark = pytest.mark.filterwarnings("ignore:.*scn:UserWarning")

CREATE = "0:00:00.00>CRE A1 A320 52 4 070 FL240 280\n"
FLOWN_CASES = {
    "headings_and_levels": CREATE
    + "0:00:07.00>CRE A2 A320 70 179.5 100 9000 200\n0:01:00.00>CRE A3 A320 -40 0 200 FL350 .76",
    "uniform_wind": "0:00:00.00>WIND 52 4 300 80\n" + CREATE + "0:00:31.00>CRE A2 A320 53 4 180 FL100 250",
    "wind_after_creation": CREATE + "0:00:00.00>WIND 52 4 300 80",
    "wind_field_on_route": (
        "0:00:00.00>WIND 52 4 10000 180 20 30000 270 100\n0:00:00.00>WIND 52.5 6 10000 90 30 30000 360 60\n"
        + CREATE
        + "0:00:00.00>ADDWPT A1 52.15 4.65\n0:00:00.00>ADDWPT A1 52.7 6.5"
    ),
    "heading_in_flight": CREATE + "0:03:00.00>A1 TURN 80\n0:00:00.00>DELAY 400 A1 HEADING 75",
    "lnav_off": CREATE + "0:00:00.00>ADDWPT A1 51 4\n0:00:00.00>LNAV A1 NO",
    "constraints_without_vnav": CREATE + "0:00:00.00>ADDWPT A1 52.2 4.9 FL100 200\n0:00:00.00>ADDWPT A1 52.6 6.7",
    "distant_destination": CREATE + "0:00:00.00>DEST A1 52.9 8.3",
}
BLUESKY_CODE = """
import json, sys, tempfile
from pathlib import Path
import bluesky
directory = Path(tempfile.mkdtemp())
defaults = (Path(bluesky.__file__).parent / "resources" / "default.cfg").read_text()
(directory / "settings.cfg").write_text(defaults + "\\nenabled_plugins = []\\n")
bluesky.init(mode="sim", detached=True, workdir=directory)
from bluesky.stack.simstack import merge, readscn
results = {}
for path in sys.argv[1:]:
    bluesky.traf.reset()
    bluesky.core.simtime.setdt(1.0)
    merge(readscn(path))
    for _ in range(600):
        bluesky.sim.op()
        bluesky.sim.step()
    results[Path(path).stem] = list(zip(bluesky.traf.lat, bluesky.traf.lon, bluesky.traf.alt / 0.3048))
print(json.dumps(results))
"""


@pytest.fixture
def load_scn(tmp_path):
    def load_scenario(text, encoding="utf-8"):
        path = tmp_path / "traffic.scn"
        path.write_bytes(text.encode(encoding))
        return SectorScenario.find(path)

    return load_scenario


@pytest.fixture(scope="module")
def bluesky_states(tmp_path_factory):
    """Each aircraft's position and altitude after ten minutes in BlueSky, with its default performance model."""
    directory = tmp_path_factory.mktemp("scn")
    for name, text in FLOWN_CASES.items():
        (directory / f"{name}.scn").write_text(text)
    output = subprocess.check_output([sys.executable, "-c", BLUESKY_CODE, *directory.iterdir()], text=True)
    return json.loads(output.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOWN_CASES)
def test_scn_positions_match_bluesky_after_ten_minutes(load_scenario_text, bluesky_states, name):
    env = load_scenario_text(FLOWN_CASES[name], "scn")
    env.reset()
    for _ in range(50):
        env.step(dict.fromkeys(env.agents, HOLD))
    states = np.array([(aircraft.lat, aircraft.lon, aircraft.altitude_ft) for aircraft in env.aircraft().values()])
    expected_states = np.array(bluesky_states[name])
    offsets = convert_to_unit_vectors(states[:, :2]) - convert_to_unit_vectors(expected_states[:, :2])
    assert np.linalg.norm(offsets, axis=1).max() * 3440 < 0.3
    assert states[:, 2] == pytest.approx(expected_states[:, 2], abs=1)


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        ("0:02:00>SPD A1 250", "speed commands are not applied: SPD A1 (line 2)"),
        ("0:00:00>ADDWPT A1 52.3 5.3,,200", "not applied: ADDWPT A1 (line 2)"),
        ("0:00:00>RESO MVP;SNAPLOG ON;++", "are skipped: RESO (line 2), SNAPLOG (line 2), ++ (line 2)"),
        ("0:00:00>NOISE ON", "turbulence, which is not simulated here: NOISE (line 2)"),
        ("0:00:00>AREA 50 0 55 8", "complete their routes: AREA (line 2)"),
        ("0:00:00>ADDWPT A1 51 4", "deviate from BlueSky's turns: A1 by about"),
        ("0:02:00>HDG A1 75", "at its entry speed: HDG A1 (line 2)"),
        ("0:00:00>CRE A2 A320 50 4 0 FL240 400", "BlueSky enforces and the sector does not: A2 (line 2)"),
        ("0:00:00>CRE A2 A320 50 4 0 FL240 0", "here they enter at 156 kt: A2 (line 2)"),
        ("0:00:00>DEST A1 52.9 8.3", "starts their descent to DEST: A1 (line 2)"),
    ],
)
def test_scn_reports_difference_from_bluesky(load_scn, lines, note):
    assert note in "\n".join(load_scn(CREATE + lines).notes)


def test_scn_reports_all_errors_at_once(load_scn):
    text = (
        CREATE + "0:01:00>ALT A1 FL300\n0:00:00>CRE A2 A320 95 4 0 FL240 280\n0:00:00>HDG A2 90\n0:00:30>MOVE A1 50 4"
    )
    with pytest.raises(CavokError) as error:
        load_scn(text)
    assert [line.split(", line ")[1][0] for line in str(error.value).splitlines()] == ["2", "3", "5"]


def test_scn_lists_line_of_every_error_beyond_the_described_ones(load_scn):
    with pytest.raises(CavokError, match=r"more errors in lines 52, 53, .* 101\.$"):
        load_scn(CREATE + "0:00:00>MCRE 1\n" * 100)


def test_scn_deleted_aircraft_exits_at_its_time_and_frees_its_callsign(load_scenario_text):
    env = load_scenario_text(CREATE + "0:10:00>DELETE A1\n0:20:00>CRE A1 A320 50 4 0 FL240 280", "scn")
    env.reset()
    step_count = 0
    while "aircraft_0" in env.agents:
        env.step(dict.fromkeys(env.agents, HOLD))
        step_count += 1
    assert step_count * 12 == pytest.approx(600, abs=12)
    assert env.agents == ["aircraft_1"]


def test_scn_call_includes_file_with_arguments_and_relative_times(load_scn, tmp_path):
    (tmp_path / "Parts").mkdir()
    (tmp_path / "Parts" / "Flight.SCN").write_text("0:00:00>CRE %0 A320 %1 4 0 FL240 280\n0:00:05>ADDWPT %0 54 4")
    scenario = load_scn("0:01:00>PCALL parts\\flight B1 50\n0:02:00>CALL Parts/Flight.scn B2 51;ADDWPT B1 55 4")
    assert [arrival.time_s for arrival in scenario.arrivals] == [60, 120]
    assert scenario.routes == (((50, 4), (54, 4), (55, 4)), ((51, 4), (54, 4)))


def test_scn_error_names_the_called_file(load_scn, tmp_path):
    (tmp_path / "part.scn").write_text("\n0:00:00>MCRE 3")
    with pytest.raises(CavokError, match=r"part\.scn, line 2: MCRE"):
        load_scn(CREATE + "0:00:00>CALL part")


@pytest.mark.parametrize(("call_count", "message"), [(1, "call itself"), (30, "more than the limit")])
def test_scn_rejects_recursive_calls(load_scn, monkeypatch, call_count, message):
    monkeypatch.setattr("sepenv.scenario.scn.script.MAX_COMMANDS", 2000)
    with pytest.raises(CavokError, match=message):
        load_scn("0:00:00>CALL traffic\n" * call_count)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_scn_encoding_does_not_matter(load_scn, encoding):
    text = "# Départ à 52°N\n0:00:00:00>CRE A1 A320 N52°30' E4°15' 070 FL240 280"
    assert load_scn(text, encoding).routes[0][0] == (52.5, 4.25)


@pytest.mark.parametrize("cas_kt", [60, 420])
def test_scn_speed_outside_default_range_is_held(load_scenario_text, cas_kt):
    env = load_scenario_text(CREATE.replace("280", str(cas_kt)), "scn")
    env.reset()
    observations, *_ = env.step({"aircraft_0": HOLD})
    assert env.aircraft()["aircraft_0"].cas_kt == pytest.approx(cas_kt)
    assert env.observation_space("aircraft_0").contains(observations["aircraft_0"])


def test_scn_speed_conflicts_with_explicit_limit(load_scenario_text):
    with pytest.raises(CavokError, match=r"max_cas_kt=400.* an aircraft flies at 420 kt"):
        load_scenario_text(CREATE.replace("280", "420"), "scn", max_cas_kt=400)


def test_scn_task_round_trips_through_json(load_scenario_text):
    task = load_scenario_text(FLOWN_CASES["uniform_wind"].replace("280", "420"), "scn").batch.task
    with warnings.catch_warnings(action="error"):
        assert sector_v0.batch_env(1, **json.loads(json.dumps(task.settings))).task == task
