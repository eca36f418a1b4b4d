"""Sectors, restricted areas and flights from GeoJSON."""

import json

import pytest

import cavok
from cavok import CavokError
from sepenv import free_flight_v0
from sepenv.free_flight.scenario import FreeFlightScenario


def create_rectangle(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def create_feature(geometry_type, coordinates, **properties):
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": geometry_type, "coordinates": coordinates},
    }


SECTOR = create_feature("Polygon", [create_rectangle(2, 51, 6, 53)], name="North Sea")
AREA = create_feature("Polygon", [create_rectangle(3.8, 51.8, 4.2, 52.2)], name="EHR 4")
FLIGHT = create_feature("LineString", [[3, 52], [5, 52]], role="flight")


@pytest.fixture
def write_features(tmp_path):
    def write_file(*features, name="airspace.geojson"):
        (tmp_path / name).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        return str(tmp_path / name)

    return write_file


def test_flight_crosses_restricted_area_for_its_width(write_features):
    env = free_flight_v0.parallel_env(scenario=write_features(AREA, FLIGHT, SECTOR))
    env.reset(seed=0)
    aircraft = env.aircraft()["aircraft_0"]
    assert (aircraft.lat, aircraft.lon, aircraft.heading_deg, aircraft.goal) == (52, 3, 90, (52, 5))
    while env.agents:
        info = env.step({"aircraft_0": [0, 0]})[4]["aircraft_0"]
    # 0.4° of longitude at 52° N is 27.4 km, at 152.4 m/s.
    assert info["time_in_restricted_area"] == pytest.approx(180, abs=1)
    assert (info["waypoint_reached"], info["sector_exit_events"]) == (1, 0)


def test_polygons_without_lines_get_random_flights(write_features):
    env = free_flight_v0.parallel_env(scenario=write_features(SECTOR, AREA), aircraft=4)
    env.reset(seed=0)
    assert [2 < aircraft.lon < 6 and 51 < aircraft.lat < 53 for aircraft in env.aircraft().values()] == [True] * 4


def test_role_selects_sector_smaller_than_area(write_features):
    large_area = create_feature("Polygon", [create_rectangle(5, 45, 15, 60)])
    for features in (
        [large_area, SECTOR | {"properties": {"TYPE": "Sector"}}],
        [large_area | {"properties": {"kind": "restricted_area"}}, SECTOR],
    ):
        [layout] = FreeFlightScenario.find(write_features(*features)).scenarios
        assert layout.sector == ((51, 2), (51, 6), (53, 6), (53, 2))


def test_holes_and_parts_are_restricted_areas(write_features):
    sector = create_feature("Polygon", [create_rectangle(2, 51, 6, 53), create_rectangle(3, 52, 3.5, 52.5)])
    areas = create_feature("MultiPolygon", [[create_rectangle(4, 52, 4.5, 52.5)], [create_rectangle(5, 52, 7, 52.5)]])
    scenario = FreeFlightScenario.find(write_features(sector, areas, create_feature("Point", [3, 52], name="SPY")))
    assert [area[0] for area in scenario.scenarios[0].obstacles] == [(52, 3), (52, 4), (52, 5)]
    assert "left out: feature 3 'SPY'" in scenario.description


def test_flight_crosses_antimeridian(write_features):
    sector = create_feature("Polygon", [create_rectangle(178, -1, -178, 1)])
    path = write_features(sector, create_feature("LineString", [[179.5, 0], [-179.5, 0]]))
    policy = cavok.load_policy(lambda observations: observations[:, :2] * 0, "free-flight", scenario=path)
    assert cavok.evaluate(policy, episodes=1).metrics["clean"].mean == 1


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (
            [SECTOR, create_feature("Polygon", [[[3, 52], [4, 52.5], [4, 52], [3, 52.5], [3, 52]]], name="bow tie")],
            "feature 2 'bow tie'.*crosses itself",
        ),
        ([SECTOR, create_feature("LineString", [[3, 52], [7, 52]])], r"feature 2: its goal \[7, 52\] is outside"),
        ([SECTOR, create_feature("LineString", [[3, 52]])], "needs two points"),
        ([SECTOR, create_feature("LineString", [[3, 52], [4, 52]], heading_deg="east")], "heading_deg"),
        ([SECTOR, create_feature("Polygon", [create_rectangle(6, 51, 7, 53)])], "could be the sector"),
        ([SECTOR | {"properties": {"role": "sector"}}] * 2, "2 polygons that are sectors"),
        ([FLIGHT], "no polygon that can be the sector"),
        ([create_feature("Polygon", [[[3, 52], [4, float("nan")], [4, 53]]])], r"\[4, nan\] is not \[longitude"),
        ([create_feature("Polygon", [[[3, 52], [4, "53"], [4, 53]]])], r"is not \[longitude, latitude\]"),
        ([create_feature("Polygon", create_rectangle(2, 51, 6, 53))], "each point must be"),
        ([create_feature("MultiPolygon", None)], "must be a list"),
        ([create_feature("Polygon", [[]])], "at least 3 distinct vertices"),
        ([create_feature("Poligon", [])], "Did you mean 'Polygon'"),
        ([SECTOR, *[AREA] * 61], "61 restricted areas, and the limit is 60"),
    ],
)
def test_find_rejects_invalid_file(write_features, features, message):
    with pytest.raises(CavokError, match=message):
        FreeFlightScenario.find(write_features(*features))


@pytest.mark.parametrize(
    ("features", "expected_env"),
    [
        ([SECTOR, AREA], "free-flight"),
        ([SECTOR, FLIGHT], "free-flight"),
        ([SECTOR, FLIGHT | {"properties": {}}], "sector"),
    ],
)
@pytest.mark.slow
def test_scenario_show_infers_environment(run_cli, write_features, features, expected_env):
    assert json.loads(run_cli("scenario", "show", write_features(*features), "--json").stdout)["env"] == expected_env


def test_scenario_show_reports_error_in_scenario_set(run_cli, tmp_path):
    (tmp_path / "set.json").write_text(json.dumps({"scenarios": [{"sector": [[52, 3], [53, 4], [53, 3], [52, 4]]}]}))
    assert "crosses itself" in run_cli("scenario", "show", "set.json", expected_status=2).stderr


def test_evaluate_runs_each_scenario_of_a_set_once(run_cli, tmp_path):
    sector = [[51, 2], [51, 6], [53, 6], [53, 2]]
    layouts = [{"sector": sector, "aircraft": [{"start": [52, 3], "goal": [52, lon]}]} for lon in (3.2, 3.4, 3.6)]
    (tmp_path / "set.json").write_text(json.dumps({"scenarios": layouts}))
    assert json.loads(run_cli("evaluate", "direct", "--scenario", "set.json", "--json").stdout)["episodes"] == 3
