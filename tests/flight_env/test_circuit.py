"""The circuit: its stages, rewards and outcomes, and its agreement with unmodified JSBSim."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import cavok
from cavok import Task
from cavok.evaluation.episodes import run_episodes
from cavok.wrappers.single_agent import SingleAgentWrapper
from flight_env import flight_v0, simulator, tables
from flight_env.tables import (
    HAS_TOUCHDOWN,
    HEIGHT,
    NORTH_SPEED,
    ON_WHEELS,
    PITCH,
    ROLL,
    TOUCHDOWN_BANK,
    TOUCHDOWN_SINK_RATE,
    X,
    Y,
)

FULL_POWER_ACTION = [5, 2, 4, 0]
IDLE_ACTION = [5, 2, 0, 0]
CIRCUIT_SEED = 5


class Episode(NamedTuple):
    env: SingleAgentWrapper
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    outcome: str


def run_episode(env, select_action, seed=0):
    observations = [env.reset(seed=seed)[0]]
    actions = []
    rewards = []
    while True:
        actions.append(select_action(observations[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        if terminated or truncated:
            return Episode(env, np.array(observations), np.array(actions), np.array(rewards), info["outcome"])


@pytest.fixture(scope="module")
def circuit(pilot):
    """One episode of the scripted pilot in strong wind."""
    return run_episode(flight_v0.single_env(scenario="strong"), pilot.act, CIRCUIT_SEED)


@pytest.fixture(scope="module")
def columns(circuit):
    """The time series of each feature of `circuit` in physical units, by label."""
    features = circuit.env.batch.features
    return dict(zip(features.labels, features.to_units(circuit.observations).T, strict=True))


@pytest.mark.slow
def test_circuit_passes_stages_in_order(columns):
    stages = np.rint(columns["stage"])
    assert np.diff(stages).min() == 0
    assert len(set(stages)) == 7


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "label", "threshold"), [(2, "height", 1950), (3, "y", 32_000), (4, "y", 42_000)])
def test_stage_starts_at_threshold(columns, stage, label, threshold):
    first_index = np.argmax(np.rint(columns["stage"]) == stage)
    assert columns[label][first_index - 1] < threshold <= columns[label][first_index]


@pytest.mark.slow
def test_circuit_turns_right_then_left_at_cruise_height(columns):
    stages = np.rint(columns["stage"])
    assert columns["heading"][np.argmax(stages == 4)] == pytest.approx(30, abs=12)
    assert np.median(columns["roll"][stages == 4]) < -15
    assert np.abs(columns["height"][(stages > 1) & (stages < 6)] - 2000).max() < 300


@pytest.mark.slow
def test_circuit_ends_southbound_on_runway(circuit, columns):
    assert circuit.outcome == "landed"
    assert abs(columns["x"][-1]) < 75
    assert 0 < columns["y"][-1] < 6000
    assert -10 <= columns["north speed"][-1] < 0


@pytest.mark.slow
def test_observations_are_in_observation_space(circuit):
    assert all(map(circuit.env.observation_space.contains, circuit.observations))


@pytest.mark.slow
def test_return_is_progress_plus_landing_reward_minus_errors(circuit, columns):
    height_errors = np.minimum(np.abs(columns["height error"][1:]) / 200, 1)
    track_errors = np.minimum(np.abs(columns["track error"][1:]) / 30, 1)
    assert circuit.rewards.sum() == pytest.approx(circuit.env.episode_metrics["return"])
    assert circuit.rewards.sum() == pytest.approx(7 + 10 - 0.001 * (height_errors + track_errors).sum(), abs=0.08)


@pytest.mark.slow
def test_circuit_matches_unmodified_jsbsim(circuit):
    """The reference sets properties by name, always simulates the ground, and reads latitude and longitude."""
    env = circuit.env
    reference = simulator.create_simulator(
        env.batch.settings.scenario, int(env.snapshot().arrays["flights"]["seed"][0])
    )
    # A second run of the episode supplies the automatic steering and brakes of each step.
    replay_env = flight_v0.single_env(scenario="strong")
    replay_env.reset(seed=CIRCUIT_SEED)
    sink_rates = []
    for action, state in zip(circuit.actions, env.batch.features.to_units(circuit.observations[1:]), strict=True):
        steering, brakes, _ = replay_env.batch._ground_controls[0]
        replay_env.step(action)
        elevator, ailerons, throttle, flaps_deg = (
            control.values[index] for control, index in zip(tables.CONTROLS, action, strict=True)
        )
        commands = {
            "elevator": elevator,
            "aileron": ailerons,
            "throttle": throttle,
            "flap": flaps_deg / 30,
            "steer": steering,
            "rudder": -steering,
            "left-brake": brakes,
            "right-brake": brakes,
        }
        for name, value in commands.items():
            reference[f"fcs/{name}-cmd-norm"] = value
        for _ in range(15):
            was_airborne = not reference["gear/wow"]
            reference.run()
            if was_airborne and reference["gear/wow"] and reference.get_sim_time() > 100:
                sink_rates.append(-reference["velocities/h-dot-fps"])
        assert state[HEIGHT] == pytest.approx(reference["position/h-agl-ft"], abs=1e-3)
        assert state[X] == pytest.approx(reference["position/long-gc-rad"] * 20_925_646, abs=2)
        assert state[Y] == pytest.approx(100 + reference["position/lat-geod-rad"] * 20_785_562, abs=8)
    assert env.episode_metrics["sink_ft_s"] == max(sink_rates)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "distinct_return_count"), [("calm", 1), ("light", 2), ("moderate", 2), ("strong", 2)]
)
def test_pilot_lands(pilot, scenario, distinct_return_count):
    evaluation = cavok.evaluate(pilot, Task("flight", {"scenario": scenario}), episodes=2, seed=1)
    assert evaluation.metrics["landed"].mean == 1
    assert len(set(evaluation.per_episode["return"])) == distinct_return_count


@pytest.mark.slow
def test_seeded_episode_is_independent_of_previous_episode(pilot, circuit):
    env = flight_v0.single_env(scenario="strong")
    assert run_episode(env, lambda _: [0, 4, 4, 2]).outcome != "landed"
    assert np.array_equal(run_episode(env, pilot.act, CIRCUIT_SEED).observations, circuit.observations)


@pytest.mark.slow
def test_seeded_episode_is_independent_of_other_sub_environments(pilot, circuit):
    episode_steps = run_episodes(pilot, Task("flight", {"scenario": "strong", "max_cycles": 200}), 3, CIRCUIT_SEED)
    observations = np.array([episode_step.step.observations[:, 0] for episode_step in episode_steps])[:200]
    assert np.array_equal(observations[:, 0], circuit.observations[:200])
    assert not np.array_equal(observations[:, 1], circuit.observations[:200])


@pytest.mark.parametrize(
    ("stage", "sensor_overrides", "expected_outcome"),
    [
        (7, {NORTH_SPEED: -9}, "landed"),
        (7, {}, ""),
        (7, {TOUCHDOWN_SINK_RATE: 10.1}, "hard_landing"),
        (7, {TOUCHDOWN_BANK: 10.1}, "banked"),
        (7, {X: 76}, "missed_runway"),
        (7, {Y: 5901}, "missed_runway"),
        (7, {HAS_TOUCHDOWN: 0, Y: -101}, "ran_off"),
        (7, {HAS_TOUCHDOWN: 0, ROLL: 25}, "crashed"),
        (7, {TOUCHDOWN_SINK_RATE: 60, X: 500}, "crashed"),
        (1, {}, "crashed"),
        (2, {HAS_TOUCHDOWN: 0, ON_WHEELS: 0, HEIGHT: 8001}, "lost"),
        (2, {PITCH: math.nan}, "diverged"),
        (2, {HEIGHT: math.inf}, "diverged"),
    ],
)
def test_step_derives_outcome_from_sensors(monkeypatch, stage, sensor_overrides, expected_outcome):
    env = flight_v0.single_env()
    env.reset(seed=0)
    env.batch._state["aircraft"][0, tables.STAGE] = stage
    env.batch._state["flights"]["airborne"] = True
    touchdown_sensors = {
        HEIGHT: 4.5,
        Y: 4000,
        NORTH_SPEED: -90,
        ON_WHEELS: 1,
        HAS_TOUCHDOWN: 1,
        TOUCHDOWN_SINK_RATE: 10,
        TOUCHDOWN_BANK: 10,
    }
    sensors = [(touchdown_sensors | sensor_overrides).get(column, 0.0) for column in range(tables.SENSOR_COUNT)]
    monkeypatch.setattr(simulator.Cessna, "step", lambda *_: sensors)
    observation, reward, terminated, _, info = env.step(FULL_POWER_ACTION)
    assert info.get("outcome", "") == expected_outcome
    assert terminated == bool(expected_outcome)
    assert env.observation_space.contains(observation)
    assert math.isfinite(reward)


def test_time_limit_truncates_episode():
    episode = run_episode(flight_v0.single_env(time_limit_s=5, max_cycles=99), lambda _: IDLE_ACTION)
    assert len(episode.actions) == 20
    assert episode.outcome == "timeout"
