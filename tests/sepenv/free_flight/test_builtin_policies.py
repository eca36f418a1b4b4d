"""Free flight's built-in policies, scripted and trained, on scenarios that were not used for training or tuning."""

from pathlib import Path

import numpy as np
import pytest

import cavok
from cavok.errors import CavokError

REFERENCE_PATH = Path(__file__).parents[1] / "data/free-flight-scenarios.json"


def evaluate_on_reference(name):
    return cavok.evaluate(cavok.load_policy(name, scenario=REFERENCE_PATH)).metrics


@pytest.mark.slow
def test_direct_matches_the_reference_implementation():
    metrics = evaluate_on_reference("direct")
    expected = {"clean": 0.179, "flight_time": 852, "intrusion_time": 64.5, "time_in_restricted_area": 125.8}
    assert {name: metrics[name].mean for name in expected} == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "min_clean", "max_time_s"), [("velocity-obstacle", 0.972, 963), ("free-flight", 0.975, 930)]
)
def test_policy_reaches_documented_scores(name, min_clean, max_time_s):
    metrics = evaluate_on_reference(name)
    assert metrics["clean"].mean >= min_clean
    assert metrics["flight_time"].mean <= max_time_s


@pytest.mark.parametrize("name", ["direct", "velocity-obstacle", "mvp"])
@pytest.mark.parametrize("action_type", ["continuous", "discrete"])
def test_baseline_acts_alike_with_both_observations(name, action_type):
    policies = [
        cavok.load_policy(name, action_type=action_type, observation=observation, max_cycles=40)
        for observation in ("default", "competition")
    ]
    first, second = (cavok.evaluate(policy, episodes=2).per_episode["return"] for policy in policies)
    assert np.array_equal(first, second)


def test_baseline_rejects_competition_observations_without_their_batch():
    with pytest.raises(CavokError, match="cannot act on observations alone"):
        cavok.load_policy("direct", observation="competition")(np.zeros((1, 124)))


def test_free_flight_policy_stores_default_settings():
    expected_settings = cavok.Task("free-flight", {"action_type": "discrete"}).get_spec().task.settings
    assert cavok.load_policy("free-flight").task.settings == expected_settings


def test_network_ignores_the_order_and_the_number_of_empty_intruder_rows():
    network = cavok.load_policy("free-flight").module
    torch = pytest.importorskip("torch")
    step = cavok.Task("free-flight").batch(8).reset(0)
    observations = torch.from_numpy(step.observations[step.active])
    ownship, *intruders = observations.split([136, 16, 16, 16], 1)
    rearranged = torch.cat([ownship, torch.zeros_like(intruders[0]), *reversed(intruders)], 1)
    assert torch.allclose(network(rearranged), network(observations), atol=1e-4)
