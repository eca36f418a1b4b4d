"""The entity, disturbance and safety models and the factors, each against a real run of the changed scenario."""

import numpy as np
import pytest

import cavok
from cavok.policy.conversion import as_policy
from explainers.audit.shield import Shield
from explainers.causal import compute_advisories
from sepenv import free_flight_v0
from sepenv.free_flight.episodes import export_layout

SPEED_NM_S = 152.403577 / 1852
HEAD_ON = [((-12, 0), (40, 0)), ((12, 2), (-40, 2))]
WALL = ((-5, -30), (-5, 10), (5, 10), (5, -30))


@pytest.mark.parametrize("observation", ["default", "competition"])
def test_observe_without_equals_the_scenario_without_the_entities(observation):
    env = free_flight_v0.batch_env(1, observation=observation)
    env.reset(3)
    layout = export_layout(env.arrays, 0)
    removed = np.random.default_rng(0).random((12, 15)) < 0.3
    removed[:, 0] = False
    observations, in_view = env.entity_model(env).observe_without(0, np.zeros(len(removed), int), removed)
    for row, is_removed in zip(observations, removed, strict=True):
        reduced_layout = layout | {
            key: [item for item, is_absent in zip(layout[key], flags, strict=True) if not is_absent]
            for key, flags in (("aircraft", is_removed[:10]), ("obstacles", is_removed[10:]))
        }
        reduced_env = free_flight_v0.batch_env(1, scenario={"scenarios": [reduced_layout]}, observation=observation)
        assert row == pytest.approx(reduced_env.reset(0).observations[0, 0], abs=1e-5)
    hidden_removed, _ = env.entity_model(env).observe_without(0, np.zeros(len(removed), int), ~in_view)
    assert np.array_equal(hidden_removed, observations)


@pytest.mark.parametrize("action_type", ["continuous", "discrete"])
def test_advisory_names_the_aircraft_in_conflict(create_batch, action_type):
    env = create_batch([((-8, 0), (40, 0)), ((8, 2), (-40, 2)), ((0, 45), (40, 45))], action_type=action_type)
    policy = as_policy(cavok.load_policy("velocity-obstacle", env.task), env)
    advisory = compute_advisories(policy, env)[0]
    [encounter] = advisory.to_dict()["encounters"]
    assert [cause.name for cause in advisory.causes] == ["aircraft_1"]
    assert encounter["closest_approach_nm"] == pytest.approx(2, abs=0.02)
    assert encounter["time_s"] == pytest.approx(8 / SPEED_NM_S, abs=1)
    assert encounter["maneuver_closest_approach_nm"] > 5
    assert len(advisory.build_shapes()) == 4


def test_advisory_names_the_area_in_the_way(create_batch):
    env = create_batch([((-20, 0), (20, 0))], [((30, 30), (30, 40), (40, 40)), WALL])
    advisory = compute_advisories(as_policy(cavok.load_policy("velocity-obstacle", env.task), env), env)[0]
    assert [cause.name for cause in advisory.causes] == ["area_1"]
    assert f"you would enter it in {np.ceil(15 / SPEED_NM_S):.0f} s" in advisory.sentence


def test_factors_observe_the_moved_intruder(create_batch):
    factors = create_batch(HEAD_ON).factors(0, 0)
    values = factors.values.copy()
    values[factors.features.labels.index("intruder 1: position north")] += 3
    expected = create_batch([HEAD_ON[0], ((15, 2), (-40, 2))]).observe().observations[0, 0]
    assert factors.observe(values[None])[0] == pytest.approx(expected, abs=1e-4)


def test_disturbance_scenario_replays_the_episode():
    env = free_flight_v0.batch_env(1, restart=False)
    model = env.disturbance_model(env)
    disturbances = np.random.default_rng(0).random((1, model.size))
    included = np.arange(10)[None] % 3 == 1
    step = model.reset(disturbances, included)
    replay = free_flight_v0.batch_env(1, scenario=model.build_scenario(disturbances[0], included[0]))
    assert step.active.sum() == 3
    assert np.array_equal(replay.reset(9).observations[0], step.observations[step.active])


def test_disturbance_element_changes_only_its_flight():
    env = free_flight_v0.batch_env(2, restart=False)
    model = env.disturbance_model(env)
    disturbances = np.random.default_rng(0).random(model.size)[None].repeat(2, 0)
    disturbances[1, -1] = 0.5
    model.reset(disturbances, np.ones((2, 10), bool))
    assert [agent for agent, aircraft in env.aircraft(0).items() if aircraft != env.aircraft(1)[agent]] == [
        "aircraft_9"
    ]


def test_safety_model_forbids_holding_when_no_escape_remains(create_batch):
    env = create_batch([((-8.3, -10), (20, -10))], [WALL])
    model = env.safety_model(env)
    prediction = model.predict(np.array([0]), np.array([0]), np.array([[[0.0, 0.0], [1.0, 0.0]]]), None)
    assert prediction.is_allowed.tolist() == [[False, True]]
    assert model.get_threat_name(prediction.threat_ids[0, 0]) == "area_0"
    turn_radius_nm = 152.403577**2 / (9.80665 * np.tan(np.radians(25))) / 1852
    assert prediction.clearances[0, 1] == pytest.approx(3.3 - turn_radius_nm, abs=0.05)


@pytest.mark.parametrize("action_type", ["continuous", "discrete"])
def test_shield_keeps_direct_flights_apart(build_layout, action_type):
    scenario = {"scenarios": [build_layout([*HEAD_ON, ((-25, 40), (25, 40))], [((0, 39), (5, 45), (-5, 45))])]}
    policy = cavok.load_policy("direct", scenario=scenario, action_type=action_type)
    assert cavok.evaluate(policy).metrics["clean"].mean == 0
    assert cavok.evaluate(Shield(policy)).metrics["clean"].mean == 1
