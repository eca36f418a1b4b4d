"""Comparisons with recordings of BlueSky. The `method` key of each data file describes how they were made."""

import json
import math
from pathlib import Path

import pytest

import cavok
from sepenv import sector_v0

DATA_DIRECTORY = Path(__file__).parent / "data"
FLIGHTS = json.loads((DATA_DIRECTORY / "bluesky-flights.json").read_text())["flights"]
EPISODES = json.loads((DATA_DIRECTORY / "bluesky-episodes.json").read_text())["episodes"]


def compute_flight_errors(flight, step_count=None, **settings):
    """Replay a recorded flight, and return the maximum position error in NM and speed error in kt."""
    env = sector_v0.parallel_env(scenario=flight["scenario"], **settings)
    env.reset(options={"arrivals": [[flight["route"], 0]]})
    errors_nm = []
    errors_kt = []
    for step, action in enumerate(flight["actions"][:step_count]):
        env.step({"aircraft_0": action})
        aircraft = env.unwrapped.aircraft()["aircraft_0"]
        north_nm = (aircraft.lat - flight["lat"][step]) * 60.04
        east_nm = (aircraft.lon - flight["lon"][step]) * 60.04 * math.cos(math.radians(aircraft.lat))
        errors_nm += [abs(aircraft.flown_nm - flight["flown_nm"][step]), math.hypot(north_nm, east_nm)]
        errors_kt += [abs(aircraft.cas_kt - flight["cas_kt"][step]), abs(aircraft.tas_kt - flight["tas_kt"][step])]
    return max(errors_nm), max(errors_kt)


def replay_episode(episode, **settings):
    """Replay a recorded episode at constant speeds. Return each agent's outcome and final step, and the metrics."""
    env = sector_v0.parallel_env(scenario=episode["scenario"], **settings)
    env.reset(options={"arrivals": [[aircraft["route"], aircraft["enters"]] for aircraft in episode["aircraft"]]})
    outcomes = {}
    while env.agents:
        clock = int(env.batch.clock[0])
        infos = env.step(dict.fromkeys(env.agents, 1))[4]
        outcomes |= {agent: (info["outcome"], clock + 1) for agent, info in infos.items() if info}
    return outcomes, env.episode_metrics


def get_recorded_outcomes(episode):
    return {
        f"aircraft_{index}": (aircraft["outcome"], aircraft["leaves"])
        for index, aircraft in enumerate(episode["aircraft"])
    }


@pytest.mark.parametrize("flight", FLIGHTS)
def test_kernel_matches_recorded_flight(flight):
    error_nm, error_kt = compute_flight_errors(flight)
    assert error_nm < 0.01
    assert error_kt < 0.01


@pytest.mark.parametrize("episode", EPISODES)
def test_kernel_matches_recorded_episode(episode):
    outcomes, metrics = replay_episode(episode)
    assert outcomes == get_recorded_outcomes(episode)
    assert metrics["exited"] == episode["exited"]


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "expected_exited"), [("A", 18), ("B", 18), ("cross", 22), ("ladder", 22)])
def test_hold_policy_matches_recorded_score(scenario, expected_exited):
    metrics = cavok.evaluate(cavok.load_policy("hold", "sector", scenario=scenario), episodes=250).metrics
    assert metrics["exited"].mean == pytest.approx(expected_exited, abs=1)


@pytest.mark.slow
def test_bluesky_backend_matches_recorded_flight():
    error_nm, error_kt = compute_flight_errors(FLIGHTS[0], 25, backend="bluesky", bluesky_dt_s=0.25)
    assert error_nm < 0.01
    assert error_kt < 0.01


@pytest.mark.slow
def test_bluesky_backend_matches_recorded_episode():
    episode = next(episode for episode in EPISODES if episode["scenario"] == "A")
    outcomes, _ = replay_episode(episode, backend="bluesky", bluesky_dt_s=4)
    assert outcomes == get_recorded_outcomes(episode)
