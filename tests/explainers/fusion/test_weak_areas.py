import numpy as np
import pytest

from cavok import CavokError
from explainers.fusion import WeakAreas, Weighting
from explainers.fusion.rollouts import collect_trajectories
from explainers.rules import extract_rules


@pytest.fixture
def weak_areas(create_constant_policy, strips_task):
    """The weak areas of a policy that fails exactly where x > 1/3 and y > 0.8."""
    policy = create_constant_policy(0, 1 / 3, 2 / 3)
    trajectories = collect_trajectories(policy, strips_task, episodes=300, seed=0, gamma=1.0)
    return WeakAreas.from_trajectories(extract_rules(policy).partition, trajectories)


def test_weak_areas_are_cells_where_agents_fail(weak_areas):
    expected_cells = set(weak_areas.partition.locate([[0.5, 0.9], [0.9, 0.9]]))
    assert set(weak_areas.visited_cells[weak_areas.is_weak]) == expected_cells
    assert (weak_areas.failure_rates == weak_areas.is_weak).all()


def test_weak_areas_count_each_agent_once(weak_areas):
    assert weak_areas.visit_counts.sum() == 600


def test_weighting_volume_centers_are_centroids(weak_areas):
    centers = Weighting.from_weak_areas(weak_areas, "volume").centres
    assert np.sort(centers, 0) == pytest.approx(np.array([[1 / 2, 0.9], [5 / 6, 0.9]]), abs=1e-6)


def test_weighting_visit_centers_approach_centroids_for_uniform_states(weak_areas):
    centroids = Weighting.from_weak_areas(weak_areas, "volume").centres
    assert Weighting.from_weak_areas(weak_areas, "visits").centres == pytest.approx(centroids, abs=0.05)


def test_weighting_exploration_factor_uses_cell_centroid(weak_areas):
    # Both states are in the cell whose centroid is (1/6, 0.4).
    states = np.array([[0.01, 0.01], [0.3, 0.7]])
    min_distance = 5 / 80
    expected = np.exp(-0.5 * (np.hypot(1 / 3, 0.5) - min_distance) / (np.sqrt(2) - min_distance))
    factors = Weighting.from_weak_areas(weak_areas, "volume").compute_exploration_factors(states, 0.5)
    assert factors == pytest.approx(expected, abs=1e-6)


def test_weighting_factor_matches_paper():
    """In an 80 m square, equation 4 is exp(-0.25 d / (80√2 - 5)), which is 0.89 at d = 50 m beyond d_min."""
    weighting = Weighting(0, 80, [[0, 0], [80, 80]])
    factors = weighting.compute_replay_factors(np.array([[3.0, 0], [55, 0], [80, 25], [80, 80]]), 0.25)
    assert factors == pytest.approx([1, 0.891, 0.891, 1], abs=1e-3)


def test_weighting_without_centers_is_one():
    states = np.random.default_rng(0).random((5000, 2))
    assert (Weighting([0, 0], [1, 1], []).compute_replay_factors(states, 0.25) == 1).all()


def test_weighting_from_dict_requires_bounds():
    with pytest.raises(CavokError, match="low and high"):
        Weighting.from_dict({"centres": [[0, 0]]})


def test_weighting_rejects_wrong_state_shape():
    with pytest.raises(CavokError, match=r"for states \[n, 2\]"):
        Weighting(0, 1, [[0, 0]]).compute_replay_factors(np.zeros((4, 3)), 1.0)
