"""Sampled and listed layouts of the herding environment, and invalid input."""

import numpy as np
import pytest

from cavok.errors import CavokError
from shepherd_env import herding_v0


def compute_distances(points, other_points):
    return np.linalg.norm(points[:, None] - other_points, axis=2)


def test_sampled_layouts_keep_their_distances_after_automatic_reset():
    batch = herding_v0.batch_env(200, max_ticks=1)
    batch.reset(seed=0)
    first_pens = np.array([batch.flock(index).pen for index in range(200)])
    batch.step(np.zeros(batch.action_shape, int))
    for index in range(200):
        flock = batch.flock(index)
        assert not np.array_equal(flock.pen, first_pens[index])
        assert np.abs(flock.pen - 60).max() <= 60 - 20 - 12
        assert compute_distances(flock.obstacles, flock.obstacles)[np.triu_indices(4, 1)].min() >= 2 * 7.07 + 10
        assert compute_distances(flock.obstacles, flock.pen[None]).min() >= 7.07 + 12 + 5
        assert compute_distances(flock.sheep, flock.pen[None]).min() > 35
        assert compute_distances(flock.sheep, flock.obstacles).min() > 7.07
        assert compute_distances(flock.dogs, flock.pen[None]).max() < 12
        assert [len(group.columns) for group in batch.view_field(index).groups] == [8, 8, 7, 7]


@pytest.mark.parametrize(("sheep_count", "group_count"), [(2, 4), (300, 300), (5, 1)])
def test_any_number_of_groups_fits(sheep_count, group_count):
    batch = herding_v0.batch_env(1, sheep=sheep_count, groups=group_count)
    batch.reset(seed=0)
    assert compute_distances(batch.flock().sheep, batch.flock().pen[None]).min() > 35
    batch.restore(batch.snapshot())


def test_scenario_file_fixes_what_it_lists(tmp_path):
    path = tmp_path / "field.yaml"
    path.write_text("size_m: 200\npen: [30, 40]\ngroups: [[150, 150], [20, 180]]\n")
    batch = herding_v0.batch_env(2, scenario=str(path), sheep=5)
    batch.reset(seed=0)
    flock = batch.flock()
    assert flock.pen.tolist() == [30, 40]
    assert np.abs(flock.sheep - [[150, 150], [20, 180], [150, 150], [20, 180], [150, 150]]).max() <= 3
    assert not np.array_equal(flock.obstacles, batch.flock(1).obstacles)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": {"pen": [130, 5]}}, r"pen \[130.0, 5.0\] is outside the field"),
        ({"scenario": {"pen": [50, 50], "obstacles": [[60, 50]]}}, r"obstacles\[0\] .* overlaps pen"),
        ({"scenario": {"pen": [50, 50], "groups": [[55, 50]]}}, r"groups\[0\] .* overlaps pen"),
        ({"scenario": {"pen": [90, 90], "obstacles": [[5, 18], [15, 15], [18, 5]], "groups": [[3, 3]]}}, "no path"),
        ({"scenario": "corners", "groups": 3}, "groups=3, but scenario corners lists 4"),
        ({"obstacles": 40}, "Cannot fit 40 obstacles"),
        ({"scenario": {"size_m": 50}}, "Cannot fit the pen"),
        ({"group_distance_m": 500}, "Cannot fit the groups of sheep"),
        ({"action_type": "box"}, "action_type"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(CavokError, match=message):
        herding_v0.batch_env(1, **settings).reset(seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pen": [1, 2, 3]}, r"'pen' must be finite numbers of shape \(2,\)"),
        ({"dogs": [[0, 0], [0, 0], [-11, 0]]}, r"dogs\[2\] .* is outside the field"),
        ({"sheep": [[38, 36]] * 30}, "inside the circle of the obstacle"),
    ],
)
def test_invalid_reset_options_raise(options, message):
    with pytest.raises(CavokError, match=message):
        herding_v0.batch_env(1, scenario="corners").reset(seed=0, options=options)


@pytest.mark.parametrize("key", ["sheep_ids", "free_count", "flocks"])
def test_restore_rejects_corrupt_snapshot(key):
    batch = herding_v0.batch_env(1)
    batch.reset(seed=0)
    snapshot = batch.snapshot()
    (snapshot.arrays | {"free_count": snapshot.arrays["episodes"]["free_count"]})[key].flat[0] = 1000
    with pytest.raises(CavokError, match="corrupt"):
        batch.restore(snapshot)
