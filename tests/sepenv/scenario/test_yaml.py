"""Values in YAML scenario files, and the precedence of files over built-in names."""

import pytest

from cavok import CavokError
from sepenv import sector_v0
from sepenv.scenario.schema import SectorScenario

ROUTES = "routes: [[[41, -075], [41, -073]], [[40, -074], [42, -074]]]\n"


@pytest.fixture
def load_yaml(tmp_path):
    def load_scenario(text):
        path = tmp_path / "sector.yaml"
        path.write_text(ROUTES + text)
        return SectorScenario.find(path)

    return load_scenario


def test_yaml_scenario_reads_leading_zeros_as_decimal(load_yaml):
    scenario = load_yaml("arrivals: [{route: 0, time_s: 060}, {route: 01, time_s: 0300}]")
    assert scenario.routes[0] == ((41, -75), (41, -73))
    assert [arrival.time_s for arrival in scenario.arrivals] == [60, 300]


@pytest.mark.parametrize("names", [("NO", "ON"), ("010", "1.10"), ("1e3", "0x1F")])
def test_yaml_scenario_keeps_text_of_route_names(load_yaml, names):
    assert load_yaml(f"route_names: [{', '.join(names)}]").route_names == names


def test_yaml_scenario_reads_date_as_text(load_yaml):
    assert load_yaml("description: 2026-02-30").description == "2026-02-30"


def test_yaml_scenario_rejects_clock_time(load_yaml):
    with pytest.raises(CavokError, match=r"arrivals\[0\].time_s: .*number.*'10:30'"):
        load_yaml("arrivals:\n- route: 0\n  time_s: 10:30")


def test_scenario_file_takes_precedence_over_builtin_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "A").write_text(ROUTES)
    assert len(sector_v0.batch_env(1, scenario="A").settings.scenario.routes) == 2
    assert len(sector_v0.batch_env(1).settings.scenario.routes) == 3


def test_scenario_rejects_unknown_home_directory():
    with pytest.raises(CavokError, match="Unknown scenario"):
        SectorScenario.find("~no-such-user/routes.scn")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("routes: [[[0, 0], [0, 1]]]\nroutes: []", "line 2.*'routes' is given twice"),
        ("route: [[[0, 0], [0, 1]]]", "Did you mean 'routes'"),
        ("routes:\n\t- x", "line 2"),
        ("", "key: value"),
        ("routes: [[[0, .nan], [0, 1]]]", r"routes\[0\]\[0\]\[1\].*finite"),
    ],
)
def test_yaml_scenario_error_names_file(load_scenario_text, text, message):
    with pytest.raises(CavokError, match=f"custom.yaml.*{message}"):
        load_scenario_text(text, "yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_scenario_accepts_windows_encoding(load_scenario_text, encoding):
    env = load_scenario_text("name: Zürich\r\nroutes:\r\n- [[47, 8], [4.8e1, 9]]\r\n", "yaml", encoding)
    scenario = env.batch.settings.scenario
    assert scenario.name == "Zürich"
    assert scenario.routes == (((47, 8), (48, 9)),)


TYPED_ROUTES = "routes: [[[41, -93], [41, -92]], [[40, -92.5], [42, -92.5]]]\n"


@pytest.mark.parametrize("altitude", ["FL300", "fl 300", "30,000", "30 000", "30000 ft", "30,000ft"])
def test_yaml_reads_typed_altitude(load_scenario_text, altitude):
    env = load_scenario_text(f"{TYPED_ROUTES}altitude_ft: {altitude}", "yaml")
    assert env.batch.settings.scenario.altitude_ft == 30_000


@pytest.mark.parametrize(
    ("routes", "name"),
    [
        (f"{TYPED_ROUTES}route_names: [east, 北行]", "北行"),
        (f"{TYPED_ROUTES}route_names: [east, 60]", "60"),
        (f"{TYPED_ROUTES}route_names: [01, 00]", "00"),
        (TYPED_ROUTES, "R1"),
        ("routes:\n  east: [[41, -93], [41, -92]]\n  north: [[40, -92.5], [42, -92.5]]", "north"),
    ],
)
def test_yaml_reads_route_of_arrival_by_name(load_scenario_text, routes, name):
    env = load_scenario_text(f"{routes}\narrivals: [{{route: {name}, time_s: 0}}]", "yaml")
    assert env.batch.settings.scenario.arrivals[0].route == 1


@pytest.mark.parametrize(("names", "message"), [("[east, west]", "north"), ("[north, north]", "are all named 'north'")])
def test_yaml_rejects_unknown_or_ambiguous_route_name(load_scenario_text, names, message):
    with pytest.raises(CavokError, match=rf"arrivals\[0\]: .*{message}"):
        load_scenario_text(f"{TYPED_ROUTES}route_names: {names}\narrivals: [{{route: north, time_s: 0}}]", "yaml")
