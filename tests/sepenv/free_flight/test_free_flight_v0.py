"""Conformance to the environment interfaces, and agreement with episodes recorded in BlueSky."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pettingzoo
import pytest
from pettingzoo import test as conformance
from pettingzoo.test.state_test import state_test

import cavok
from cavok.errors import CavokError
from cavok.testing import check_batch_env
from sepenv import free_flight_v0
from sepenv.free_flight.batch import FreeFlightBatch

EPISODES = json.loads((Path(__file__).parents[1] / "data/free-flight-episodes.json").read_text())["episodes"]
SETTINGS = [{"aircraft": 3}, {"aircraft": 3, "action_type": "discrete", "observation": "competition"}]

pytestmark = pytest.mark.filterwarnings("ignore:Unknown reset option", "ignore:There is no display")


@pytest.mark.parametrize("episode", EPISODES, ids=lambda episode: str(episode["seed"]))
def test_replay_matches_bluesky_recording(episode):
    env = free_flight_v0.parallel_env(scenario={"scenarios": [episode["scenario"]]}, reward="competition")
    env.reset(seed=0)
    states_by_step = {state["step"]: state["aircraft"] for state in episode["states"]}
    returns = dict.fromkeys(env.agents, 0.0)
    final_infos = {}
    for step, actions in enumerate(episode["actions"], 1):
        live_actions = {f"aircraft_{index}": action for index, action in enumerate(actions) if action is not None}
        assert env.agents == list(live_actions)
        _, rewards, _, _, infos = env.step(live_actions)
        final_infos |= infos
        returns |= {agent: returns[agent] + reward for agent, reward in rewards.items()}
        for agent, aircraft in env.aircraft().items() if step in states_by_step else ():
            lat, lon, heading_deg, tas_kt = states_by_step[step][env.possible_agents.index(agent)]
            assert (aircraft.lat, aircraft.lon) == pytest.approx((lat, lon), abs=1e-4 / 60)
            assert (aircraft.heading_deg, aircraft.tas_kt) == pytest.approx((heading_deg, tas_kt), abs=1e-3)
    assert not env.agents
    for agent, expected in zip(env.possible_agents, episode["metrics"], strict=True):
        assert {name: final_infos[agent][name] for name in expected} == pytest.approx(expected, abs=1e-5)
        assert returns[agent] == pytest.approx(expected["total_reward"], abs=1e-5)
    for name in episode["metrics"][0]:
        assert env.episode_metrics[name] == pytest.approx(np.mean([row[name] for row in episode["metrics"]]))


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
def test_free_flight_passes_pettingzoo_tests(settings):
    conformance.api_test(free_flight_v0.env(**settings), num_cycles=300)
    conformance.parallel_api_test(free_flight_v0.parallel_env(**settings), num_cycles=300)
    conformance.seed_test(lambda: free_flight_v0.env(**settings))
    conformance.parallel_seed_test(lambda: free_flight_v0.parallel_env(**settings))
    state_test(free_flight_v0.env(**settings), free_flight_v0.parallel_env(**settings), num_cycles=20)


def test_free_flight_passes_pettingzoo_max_cycles_test():
    conformance.max_cycles_test(SimpleNamespace(env=free_flight_v0.env, parallel_env=free_flight_v0.parallel_env))


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
def test_batch_follows_subclass_contract(settings):
    check_batch_env(FreeFlightBatch, settings | {"max_cycles": 30}, num_steps=70)


def test_registry_creates_parallel_env():
    observations, _ = pettingzoo.make("parallel", "sepenv/free_flight-v0", aircraft=2).reset(seed=0)
    assert list(observations) == ["aircraft_0", "aircraft_1"]


def test_step_clips_actions_to_their_bounds():
    envs = [free_flight_v0.parallel_env(aircraft=1) for _ in range(2)]
    for env, action in zip(envs, ([7.0, -1e9], [1.0, -1.0]), strict=True):
        env.reset(seed=0)
        env.step({"aircraft_0": action})
    assert envs[0].aircraft() == envs[1].aircraft()


def test_step_rejects_nan():
    env = free_flight_v0.parallel_env(aircraft=1)
    env.reset(seed=0)
    with pytest.raises(CavokError, match="aircraft_0"):
        env.step({"aircraft_0": [np.nan, 0.0]})


@pytest.mark.parametrize(
    ("action", "expected_heading_deg", "is_faster"), [(1, 0, True), (4, 348, True), (19, 5, False)]
)
def test_discrete_action_turns_to_its_candidate(create_batch, action, expected_heading_deg, is_faster):
    env = create_batch([((-40, 0), (40, 0))], action_type="discrete")
    initial_kt = env.aircraft()["aircraft_0"].tas_kt
    env.step([[action]])
    aircraft = env.aircraft()["aircraft_0"]
    assert aircraft.heading_deg == pytest.approx(expected_heading_deg, abs=1e-6)
    assert (aircraft.tas_kt > initial_kt) == is_faster


def test_outcome_distinguishes_violations_timeouts_and_clean_arrivals(build_layout):
    flights = [((-20, 0), (20, 0)), ((20, 1), (-20, 1)), ((-20, 30), (20, 30)), ((-50, -30), (50, -30))]
    env = free_flight_v0.parallel_env(scenario={"scenarios": [build_layout(flights)]}, max_cycles=60)
    env.reset(seed=0)
    final_infos = {}
    while env.agents:
        final_infos |= env.step(dict.fromkeys(env.agents, (0.0, 0.0)))[-1]
    assert [info["outcome"] for info in final_infos.values()] == ["violation", "violation", "arrived", "timeout"]
    assert env.episode_metrics["clean"] == 0.25


def test_default_reward_penalizes_a_violation_and_its_duration(create_batch):
    area = ((-5, -30), (-5, 30), (5, 30), (5, -30))
    env = create_batch([((-20, 0), (20, 0))], [area], delay_penalty=0, deviation_penalty=0, proximity_penalty=0)
    step = env.observe()
    while step.active.any():
        step = env.step([[[0.0, 0.0]]])
    metrics = dict(zip(env.metric_names, step.episode_metrics[0], strict=True))
    assert metrics["time_in_restricted_area"] == pytest.approx(10 * 1852 / 152.4, abs=1)
    assert metrics["return"] == pytest.approx(-1 - 0.01 * metrics["time_in_restricted_area"])


def test_restore_rejects_waypoint_out_of_range():
    env = free_flight_v0.batch_env(1)
    env.reset(0)
    snapshot = env.snapshot()
    snapshot.arrays["successors"][0, 0, 0] = 30_000
    with pytest.raises(CavokError, match="corrupt"):
        env.restore(snapshot)


def test_scene_has_markers_areas_and_the_route(create_batch):
    env = create_batch([((-30, 0), (30, 0)), ((0, 40), (0, 20))], [((-5, -9), (-5, 5), (5, 5), (5, -9))])
    scene = env.scene(0, 0)
    shapes = cavok.env.scene
    aircraft = [shape for shape in scene.shapes if isinstance(shape, shapes.Marker) and shape.slot is not None]
    assert np.allclose([marker.position for marker in aircraft], [(0, -30), (40, 0)], atol=1e-6)
    assert [marker.heading for marker in aircraft] == pytest.approx([np.pi / 2, -np.pi])
    assert [shape.label for shape in scene.background if isinstance(shape, shapes.Polygon)] == ["area 0"]
    [route] = [shape for shape in scene.shapes if isinstance(shape, shapes.Line)]
    assert all(5 < east_nm < 7 for east_nm, _ in route.points[1:-1])


def test_route_does_not_orbit_a_goal_at_the_center_of_the_turn(build_layout):
    layout = build_layout([((0, 0), (0, 3.2))])
    layout["aircraft"][0]["heading_deg"] = 0
    env = free_flight_v0.batch_env(1, scenario={"scenarios": [layout]}, action_type="discrete")
    env.reset(0)
    snapshot = env.snapshot()
    snapshot.arrays["aircraft"]["tas_m_s"] = 165.5
    env.restore(snapshot)
    assert any(env.step([[0]]).terminated.any() for _ in range(30))
