"""BlueSky scenario commands whose meaning depends on other commands."""

import json
import warnings

import pytest

from cavok import CavokError
from sepenv.scenario.schema import SectorScenario

CREATE = "CRE KL1,A320,41,-93.5,90,FL100,250"
ROUTE = ((41, -93.5), (41, -93.3), (41, -93))
FIRST_WAYPOINT = "ADDWPT KL1,41,-93.3"
DESTINATION = "DEST KL1,41,-93"
DESCENT_CASES = [
    ([DESTINATION], 2),
    ([DESTINATION, FIRST_WAYPOINT], 2),
    (["ORIG KL1,41,-93.5", DESTINATION], 3),
    ([FIRST_WAYPOINT, DESTINATION, "VNAV KL1,ON"], 4),
    ([FIRST_WAYPOINT, "KL1 VNAV YES", DESTINATION], 4),
]
LEVEL_CASES = [
    [FIRST_WAYPOINT, DESTINATION],
    [DESTINATION, FIRST_WAYPOINT, "VNAV KL1,OFF"],
    [DESTINATION, FIRST_WAYPOINT, "ALT KL1,FL100"],
    ["VNAV KL1,ON", FIRST_WAYPOINT, DESTINATION],
    [FIRST_WAYPOINT, "ADDWPT KL1,41,-93", "VNAV KL1,ON", "LNAV KL1,YES"],
]
REPEATED_FIX_COMMANDS = ["DEFWPT ZZTOP,41,-93", "DEFWPT ZZTOP,45,-80", FIRST_WAYPOINT, "ADDWPT KL1,ZZTOP"]


@pytest.fixture
def load_commands(tmp_path):
    def load_scenario(commands, suffix=""):
        path = tmp_path / "traffic.scn"
        path.write_text("\n".join(f"00:00:00>{command}" for command in [CREATE, *commands]) + suffix)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return SectorScenario.find(path)

    return load_scenario


@pytest.mark.parametrize("suffix", [" \\", " \\\n", "\\\n\n# comment\n"])
def test_scn_keeps_last_command_with_dangling_continuation(load_commands, suffix):
    assert load_commands([FIRST_WAYPOINT, "ADDWPT KL1,41,-93"], suffix).routes == (ROUTE,)


def test_scn_continuation_skips_comment_lines(load_commands):
    assert load_commands([FIRST_WAYPOINT, "ADDWPT KL1,\\\n# comment\n41,-93"]).routes == (ROUTE,)


def test_scn_keeps_commands_after_semicolon(load_commands):
    assert load_commands([f"ZOOM 2;{FIRST_WAYPOINT}", "ADDWPT KL1,41,-93"]).routes == (ROUTE,)


@pytest.mark.parametrize(("commands", "line"), DESCENT_CASES)
def test_scn_rejects_descent_to_destination(load_commands, commands, line):
    with pytest.raises(CavokError, match=f"line {line}: KL1 has a DEST and VNAV on"):
        load_commands(commands)


def test_scn_rejects_descent_that_ends_in_flight(load_commands):
    with pytest.raises(CavokError, match="line 3: since line 2, KL1 has a DEST and VNAV on"):
        load_commands([DESTINATION], "\n00:10:00>VNAV KL1,OFF")


@pytest.mark.parametrize("commands", LEVEL_CASES)
def test_scn_accepts_level_flight(load_commands, commands):
    assert load_commands(commands).routes == (ROUTE,)


def test_scn_takes_nearest_fix_of_repeated_name(load_commands):
    assert load_commands(REPEATED_FIX_COMMANDS).routes == (ROUTE,)


def test_scn_deletes_only_latest_fix_of_repeated_name(load_commands):
    definitions = ["DEFWPT P,41,-93", "DEFWPT P,41,-93.2", "DEFWPT P,41,-93.2,DEL"]
    assert load_commands([*definitions, FIRST_WAYPOINT, "ADDWPT KL1,P"]).routes == (ROUTE,)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("DEFWPT P,41,5,4,5", "4,5 follows the position"),
        ("DEFWPT P,41,5,4", "4 follows the position"),
        ("DEST KL1,41,5,4,5", "DEST with 5 is not supported"),
        ("DEST KL1,KORD,RW09L", "the runway at KORD"),
        ("DEST KL1,KORD/RWY09L", "the runway at KORD/RWY09L"),
        ("LNAV KL1,OF", "LNAV takes ON or OFF"),
        ("CRE KL2,A320,41,-93,90,FL100,M-.5", "the speed M-.5 is not positive"),
    ],
)
def test_scn_rejects_command_by_line(load_commands, command, message):
    with pytest.raises(CavokError, match=f"line 3: .*{message}"):
        load_commands([FIRST_WAYPOINT, command])


@pytest.mark.slow
def test_scn_cases_match_bluesky(run_python):
    """BlueSky descends in exactly the rejected cases, and takes the same fix of a repeated name."""
    code = """
import json, sys
from sepenv.bluesky_process import get_simulator
bluesky = get_simulator().bluesky
bluesky.core.simtime.setdt(1.0)
for index, commands in enumerate(json.loads(sys.argv[1])):
    bluesky.stack.stack(*(command.replace("KL1", f"KL{index}") for command in commands))
for _ in range(120):
    bluesky.sim.step()
print(json.dumps([(bluesky.traf.alt / 0.3048).tolist(), float(bluesky.traf.ap.route[-1].wplon[-1])]))
"""
    cases = [*(commands for commands, _ in DESCENT_CASES), *LEVEL_CASES, REPEATED_FIX_COMMANDS]
    output = run_python(code, json.dumps([[CREATE, *commands] for commands in cases]))
    altitudes_ft, last_longitude = json.loads(output.splitlines()[-1])
    assert max(altitudes_ft[: len(DESCENT_CASES)]) < 9500
    assert altitudes_ft[len(DESCENT_CASES) :] == pytest.approx([10_000] * (len(LEVEL_CASES) + 1))
    assert last_longitude == -93
