"""The sector's built-in policies, scripted and trained, on episodes that were not used for training."""

import numpy as np
import pytest

import cavok
from sepenv import sector_v0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "min_exited", "max_speed_changes"),
    [
        ("sector-a", 29.95, 0.1),
        ("sector-b", 29.95, 0.08),
        ("sector-a-tree", 29.8, 0.095),
        ("sector-b-tree", 29.8, 0.17),
    ],
)
def test_builtin_policy_reaches_documented_scores(name, min_exited, max_speed_changes):
    metrics = cavok.evaluate(cavok.load_policy(name), episodes=1000, seed=2027).metrics
    assert metrics["exited"].mean >= min_exited
    assert metrics["speed_changes"].mean <= max_speed_changes


@pytest.mark.parametrize(("name", "max_depth"), [("sector-a-tree", 3), ("sector-b-tree", 5)])
def test_builtin_tree_has_documented_depth(name, max_depth):
    assert cavok.load_policy(name).depth <= max_depth


@pytest.mark.parametrize(
    ("name", "scenario"), [("sector-a", "A"), ("sector-b", "B"), ("sector-a-tree", "A"), ("sector-b-tree", "B")]
)
def test_builtin_policy_stores_default_settings(name, scenario):
    expected_settings = cavok.Task("sector", {"scenario": scenario}).get_spec().task.settings
    assert cavok.load_policy(name).task.settings == expected_settings


def test_sector_any_was_trained_on_random_routes():
    assert cavok.load_policy("sector-any").task.settings["scenario"]["random"]


def test_sector_any_ignores_route_indices(collect_observations):
    policy = cavok.load_policy("sector-any")
    batch = sector_v0.batch_env(1, scenario="B")
    batch.reset(0)
    observations = collect_observations(batch, 100).reshape(-1, 44)
    is_route = [feature.name == "route" for feature in batch.features]
    assert np.array_equal(policy(observations), policy(np.where(is_route, 1 - observations, observations)))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["A", "B", "cross", "ladder", "merge", "joliet"])
def test_sector_any_generalizes_to_builtin_scenarios(scenario):
    policy = cavok.load_policy("sector-any", scenario=scenario)
    assert cavok.evaluate(policy, episodes=100, seed=2027).metrics["exited"].mean >= 29.5


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["A", "B", "cross", "ladder", "merge"])
def test_right_of_way_policy_separates_traffic(scenario):
    metrics = cavok.evaluate(cavok.load_policy("right-of-way", scenario=scenario), episodes=100).metrics
    assert metrics["exited"].mean > 29.9
