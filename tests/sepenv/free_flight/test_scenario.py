"""The generator's statistics, and the order and the validation of scenario sets."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as PolygonPath

import cavok
from cavok.errors import CavokError
from sepenv import free_flight_v0
from sepenv.free_flight.episodes import export_layout

REFERENCE_PATH = Path(__file__).parents[1] / "data/free-flight-scenarios.json"
OFFICIAL_STATISTICS = {
    "sector area": (16_532, 37),
    "sector vertices": (8.20, 0.07),
    "obstacle area": (655, 7),
    "obstacle vertices": (5.30, 0.02),
    "flight length": (134.0, 0.2),
    "start to origin": (48.2, 0.2),
    "blocked fraction": (0.538, 0.008),
    "close goals": (0.628, 0.025),
}
"""The mean and its standard error over the competition's 1,000 scenarios."""


def convert_to_plane(points):
    return (np.array(points) - (52, 4)) * (60, 60 * np.cos(np.radians(52)))


def compute_area(polygon):
    x, y = polygon.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def compute_statistics(layout):
    sector = convert_to_plane(layout["sector"])
    areas = [convert_to_plane(area) for area in layout["obstacles"]]
    starts, goals = (convert_to_plane([flight[key] for flight in layout["aircraft"]]) for key in ("start", "goal"))
    outlines = [PolygonPath([*area, area[0]], closed=True) for area in areas]
    legs = [PolygonPath(leg) for leg in zip(starts, goals, strict=True)]
    return [
        compute_area(sector),
        len(sector),
        np.mean([compute_area(area) for area in areas]),
        np.mean([len(area) for area in areas]),
        np.linalg.norm(goals - starts, axis=1).mean() * 1.852,
        np.linalg.norm(starts, axis=1).mean(),
        np.mean([any(outline.intersects_path(leg) for outline in outlines) for leg in legs]),
        np.triu(np.linalg.norm(goals[:, None] - goals, axis=2) < 5, 1).sum(),
    ]


def list_layouts(env):
    return [export_layout(env.arrays, env_index) for env_index in range(env.num_envs)]


def test_generator_matches_official_statistics():
    env = free_flight_v0.batch_env(1000)
    env.reset(0)
    samples = np.array([compute_statistics(layout) for layout in list_layouts(env)])
    for (name, (mean, error)), column in zip(OFFICIAL_STATISTICS.items(), samples.T, strict=True):
        assert column.mean() == pytest.approx(mean, abs=4 * error), name


def test_restart_generates_a_new_scenario():
    env = free_flight_v0.batch_env(1, max_cycles=1)
    env.reset(0)
    [first_layout] = list_layouts(env)
    env.step(np.zeros(env.action_shape))
    assert list_layouts(env)[0]["sector"] != first_layout["sector"]


def test_generator_keeps_traffic_density_for_many_aircraft():
    env = free_flight_v0.batch_env(1, aircraft=100)
    assert env.reset(0).active.sum() == 100
    [layout] = list_layouts(env)
    starts = convert_to_plane([flight["start"] for flight in layout["aircraft"]])
    assert compute_area(convert_to_plane(layout["sector"])) >= 150_000
    assert np.sort(np.linalg.norm(starts[:, None] - starts, axis=2))[:, 1].min() >= 10


def test_reset_starts_scenario_k_in_episode_k():
    expected = json.loads(REFERENCE_PATH.read_text())["scenarios"]
    env = free_flight_v0.batch_env(2, scenario=REFERENCE_PATH)
    env.reset(5, first=17)
    assert list_layouts(env) == expected[17:19]
    env.reset()
    assert list_layouts(env) == expected[18:20]
    env.reset(options={"scenario": 199})
    assert list_layouts(env) == [expected[199], expected[0]]


def test_restart_samples_the_entire_set():
    env = free_flight_v0.batch_env(40, scenario=REFERENCE_PATH, max_cycles=1)
    env.reset(0)
    env.step(np.zeros(env.action_shape))
    assert len(np.unique(env.arrays.episodes["scenario"] // 50)) == 4


def test_evaluate_flies_each_scenario_of_a_set_once(build_layout):
    layouts = [
        build_layout([((0, 0), (length_nm, 0))] + [((0, 30), (length_nm, 30))] * (length_nm == 20))
        for length_nm in (10, 20, 30)
    ]
    evaluation = cavok.evaluate(cavok.load_policy("direct", scenario={"scenarios": layouts}))
    expected_s = (np.array([10, 20, 30]) * 1852 - 5000) / 152.4
    assert evaluation.per_episode["flight_time"] == pytest.approx(expected_s, abs=1.1)


def test_layout_without_aircraft_gets_random_flights(build_layout):
    layout = build_layout([], sector=((0, 0), (0, 40), (20, 40), (20, 20), (40, 20), (40, 0)))
    env = free_flight_v0.batch_env(3, scenario={"scenarios": [layout]}, aircraft=4)
    env.reset(0)
    points = [flight[key] for item in list_layouts(env) for flight in item["aircraft"] for key in ("start", "goal")]
    assert len(np.unique(points, axis=0)) == 24
    assert PolygonPath(layout["sector"]).contains_points(points).all()


def test_reset_reports_random_flights_that_do_not_fit(build_layout):
    layout = build_layout([], sector=((0, 0), (0, 5), (5, 0)))
    with pytest.raises(CavokError, match="Only 0 of 10 random flights fit"):
        free_flight_v0.batch_env(1, scenario={"scenarios": [layout]}).reset(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obstacles": [[[52, 4], [52.2, 4.2], [52, 4.2], [52.2, 4]]]}, r"obstacles\[0\]: the polygon crosses itself"),
        ({"obstacles": [[[52, 4], [52.25, 4], [52.5, 4]]]}, "no area"),
        ({"sector": [[52, 4], [53, 4], [52, 4]]}, "at least 3 distinct vertices"),
        (
            {"aircraft": [{"start": [52, 4], "goal": [55, 4]}]},
            r"goal \[55.0, 4.0\] of aircraft\[0\] is outside the sector",
        ),
        ({"aircraft": [{"start": [52, float("nan")], "goal": [52, 4]}]}, r"aircraft\[0\].start\[1\].*finite"),
        ({"aircraft": [{"start": [52, 4], "goal": [52.5, 4]}] * 1001}, "the limit is 1,000"),
    ],
)
def test_scenario_set_rejects_invalid_layout(build_layout, tmp_path, change, message):
    path = tmp_path / "set.json"
    path.write_text(json.dumps({"scenarios": [build_layout([((0, 0), (30, 0))]) | change]}))
    with pytest.raises(CavokError, match=rf"set.json: scenarios\[0\].*{message}"):
        free_flight_v0.parallel_env(scenario=path)


def test_settings_reject_aircraft_count_with_listed_flights(build_layout):
    with pytest.raises(CavokError, match="aircraft=4 conflicts with the scenario set"):
        free_flight_v0.batch_env(1, scenario={"scenarios": [build_layout([((0, 0), (30, 0))])]}, aircraft=4)
