"""The features, readings, factors, scenes and clearances that the shepherd environment gives to explainers."""

import numpy as np
import pytest

from cavok.env.scene import Marker
from shepherd_env import shepherd_v0


def create_batch(sheep=((50, 29), (52, 31)), dogs=((60, 26), (5, 5))):
    """Return a batch of one sub-environment with these positions, and its observations `[2, 4]`."""
    batch = shepherd_v0.batch_env(1, scenario="B", sheep=2, dogs=2, collected_radius_m=3)
    return batch, batch.reset(options={"sheep": sheep, "dogs": dogs}).observations[0]


def test_features_convert_observation_to_units():
    batch, observations = create_batch()
    expected = [np.hypot(9, 4), np.degrees(np.arctan2(4, -9)), np.hypot(51, 30), np.degrees(np.arctan2(-30, -51))]
    assert batch.features.to_units(observations[0]) == pytest.approx(expected)


def test_readings_are_cartesian_offsets():
    batch, observations = create_batch()
    expected = np.array([[51, 30, 9, -4], [51, 30, -46, -25]])
    assert batch.readings.compute(observations) == pytest.approx(expected, abs=1e-4)


def test_describe_features_covers_features_and_readings():
    batch, _ = create_batch()
    assert batch.describe_features(0, {0: batch.features.labels + batch.readings.features.labels})[0] == [
        "the dog is 9.8 m from the flock",
        "the flock lies northwest of the dog",
        "the flock is 59.2 m from the target",
        "the target lies southwest of the flock",
        "the flock is 51.0 m east of the target",
        "the flock is 30.0 m north of the target",
        "the dog is 9.0 m east of the flock",
        "the dog is 4.0 m south of the flock",
    ]


def test_factors_observe_matches_reset_at_new_positions():
    batch, _ = create_batch()
    factors = batch.factors(0, 1)
    _, expected = create_batch(sheep=((47, 36), (49, 38)), dogs=((60, 26), (6, 3)))
    assert factors.observe(factors.values[None] + [1, -2, -3, 7])[0] == pytest.approx(expected[1])


def test_factors_range_ends_at_fences_and_obstacles():
    batch, _ = create_batch()
    factors = batch.factors(0, 1)
    # Westward, the flock reaches the obstacle's circle 7 m before its center. In other directions it reaches a fence.
    assert factors.low == pytest.approx([0, 0, 38, 1])
    assert factors.high == pytest.approx([80, 80, 79, 79])


def test_scene_has_marker_for_each_animal():
    batch, _ = create_batch()
    shapes = batch.scene(0, 1).shapes
    markers = {shape.position: (shape.role, shape.slot) for shape in shapes if isinstance(shape, Marker)}
    assert markers == {
        (50, 29): ("other", None),
        (52, 31): ("other", None),
        (51, 30): ("observed", None),
        (60, 26): ("other", 0),
        (5, 5): ("focus", 1),
    }


def test_scene_has_highlight_for_each_feature():
    batch, _ = create_batch()
    highlights = batch.scene(0, 1).highlights
    assert list(highlights) == batch.features.labels + batch.readings.features.labels
    assert highlights["flock: east of target"][0].points == ((51, 30), (0, 30))
    assert highlights["dog: distance to flock"][0].points == ((5, 5), (51, 30))


def test_get_clearances_returns_nearest_sheep_distance():
    batch, _ = create_batch(sheep=((40, 30), (41, 31)), dogs=((48, 30), (5, 5)))
    batch.step([[2, 2]])
    expected_m = np.linalg.norm(batch.flock().sheep - 30, axis=1).min() - 50**0.5
    assert batch.get_clearances()[0] == pytest.approx([expected_m, expected_m], abs=1e-4)
