"""Both observations, against geometry that is worked out by hand."""

import numpy as np
import pytest

from sepenv import free_flight_v0

SPEED_NM_S = 152.403577 / 1852
WALL = ((-5, -30), (-5, 10), (5, 10), (5, -30))


def read_features(env, slot=0):
    quantities = env.features.to_units(env.observe().observations[0, slot])
    return dict(zip(env.features.labels, quantities, strict=True))


def test_observation_predicts_a_head_on_encounter(create_batch):
    features = read_features(create_batch([((-12, 0), (40, 0)), ((12, 2), (-40, 2))]))
    expected = {
        "intruder 1: distance ahead": 24,
        "intruder 1: distance to the right": 2,
        "intruder 1: velocity ahead": -SPEED_NM_S * 3600,
        "intruder 1: miss distance": 2,
        "intruder 1: miss distance to the right": 2,
        "intruder 1: time to closest approach": 12 / SPEED_NM_S,
        "intruder 2: presence": 0,
        "the route: routed miss distance in 110 to 240 s": 2,
        "the present heading: straight miss distance in 40 to 110 s": np.hypot(24 - 220 * SPEED_NM_S, 2),
        "the heading 12° left: turn": -12,
    }
    assert {label: features[label] for label in expected} == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("action", [4, 7, 10, 13])
def test_candidate_miss_distance_matches_the_flown_one(create_batch, action):
    env = create_batch([((-7, 0), (50, 0)), ((0, 8), (0, -50))], delay_penalty=0)
    name = env.features[8 + action].group
    features = read_features(env)
    predicted_nm = min(features[f"{name}: straight miss distance in {window} s"] for window in ("0 to 40", "40 to 110"))
    target_deg = features[f"{name}: turn"]
    clearances_nm = []
    for _ in range(11):
        turn_deg = (target_deg - env.aircraft()["aircraft_0"].heading_deg + 180) % 360 - 180
        env.step([[[turn_deg / 45, 0], [0, 0]]])
        clearances_nm.append(env.get_clearances()[0, 0])
    assert predicted_nm == pytest.approx(min(clearances_nm) + 5, abs=0.2)


def test_observation_measures_the_route_around_an_area(create_batch):
    features = read_features(create_batch([((-20, 0), (20, 0))], [WALL]))
    corner_path_nm = 2 * np.hypot(15, 10) + 10
    assert corner_path_nm < features["ownship: route length"] < corner_path_nm + 3
    assert features["ownship: turn to route"] == pytest.approx(np.degrees(np.arctan2(10, 15)), abs=6)
    assert features["ownship: turn to goal"] == pytest.approx(0, abs=0.01)
    assert features["the present heading: time to edge"] == pytest.approx(15 / SPEED_NM_S, rel=0.01)
    assert features["the route: time to edge"] == 240


def test_observation_describes_a_shared_passage(create_batch):
    areas = [((0, -2), (-8, -55), (8, -55)), ((0, 2), (8, 55), (-8, 55))]
    features = read_features(create_batch([((-12, 0), (40, 0)), ((20, 0), (-40, 0))], areas))
    expected = {
        "ownship: distance to passage": 12,
        "ownship: passage width": 4,
        "intruder 1: shared passage width": 4,
        "intruder 1: lag at shared passage": 8,
        "intruder 1: opposition at shared passage": 1,
    }
    assert {label: features[label] for label in expected} == pytest.approx(expected, abs=0.01)


def test_readings_give_the_least_clear_deviation_to_each_side(create_batch):
    env = create_batch([((-12, 0), (40, 0)), ((12, 3), (-40, 3))])
    values = env.readings.compute(env.observe().observations[0])[0]
    readings = dict(zip(env.readings.features.labels, values, strict=True))
    assert readings["the route: miss distance"] == pytest.approx(3, abs=0.02)
    assert readings["ownship: least clear deviation left"] == 20
    assert readings["ownship: least clear deviation right"] == 70


def test_competition_observation_follows_its_specification(create_batch):
    square = ((10, 10), (10, 20), (20, 20), (20, 10))
    env = create_batch(
        [((0, 0), (40, 0)), ((0, 30), (0, -30)), ((-10, 0), (-50, 0))], [square], observation="competition"
    )
    observation = env.observe().observations[0, 0]
    speed = 152.403577 / 150
    diagonal = np.sqrt(0.5)
    assert observation.shape == (124,)
    assert observation[:4] == pytest.approx([1, 0, 40 * 1.852 / 170, 2.403577 / 20], abs=1e-5)
    assert observation[4:11] == pytest.approx([-0.01852, 0, -2 * speed, 0, -1, 0, 10 / 250], abs=1e-5)
    assert observation[11:18] == pytest.approx([0, 0.05556, -speed, -speed, -diagonal, -diagonal, 30 / 250], abs=1e-5)
    assert not observation[18:67].any()
    expected_area = [15 / diagonal * 1.852 / 170, diagonal, -diagonal, 5 / diagonal / 17.84]
    assert observation[67:71] == pytest.approx(expected_area, abs=2e-3)
    assert not observation[71:87].any()
    assert observation[87:90] == pytest.approx([60 / diagonal * 1.852 / 170, -diagonal, diagonal], abs=6e-3)
    assert observation[-1] == 1


@pytest.mark.parametrize("observation", ["default", "competition"])
def test_observations_stay_in_their_space_far_outside_the_sector(observation):
    env = free_flight_v0.batch_env(4, observation=observation, restart=False)
    step = env.reset(1)
    actions = np.zeros(env.action_shape)
    for step_index in range(299):
        actions[..., 0] = step_index < 6
        actions[..., 1] = np.arange(10) % 3 - 1
        step = env.step(actions)
        rows = step.observations[step.active]
        assert np.all((env.observation_space.low <= rows) & (rows <= env.observation_space.high))
