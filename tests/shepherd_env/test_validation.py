"""Validation of the shepherd environment's settings, reset options, actions and snapshots."""

import numpy as np
import pytest

from cavok import CavokError
from shepherd_env import shepherd_v0

WALL = [[x, 80 - x] for x in range(0, 81, 8)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sheep": 0}, "sheep: .*greater than or equal to 1"),
        ({"sheep": 10**6}, "sheep: .*10000"),
        ({"dogs": 65}, "dogs: .*64"),
        ({"shep": 3}, "Did you mean 'sheep'"),
        ({"noise": float("nan")}, "noise: "),
        ({"cohesion_range_m": 0}, "cohesion_range_m: "),
        ({"checkpoints": [[1.5, 1]]}, r"checkpoints\[0\]\[0\]"),
        ({"scenario": "c"}, "Did you mean 'C'"),
        ({"scenario": {}}, "obstacles: .*required"),
        ({"scenario": {"obstacles": [[90, 5]]}}, r"obstacles\[0\] \[90.0, 5.0\] is outside the field"),
        ({"scenario": {"obstacles": [[20, 20], [50, 50]]}}, r"obstacles\[1\] .* overlaps flock_start"),
        ({"scenario": {"obstacles": [[4, 4]]}}, "overlaps the target"),
        ({"scenario": {"obstacles": WALL}}, "no path from flock_start to the target"),
        ({"scenario": {"obstacles": [], "size_m": 50}}, r"flock_start\[0\] .* is outside"),
        ({"scenario": {"obstacles": [], "flock_start": [[9, 9], [5, 20]]}}, "south-west corner"),
        ({"num_envs": 10**6, "sheep": 10_000}, "the limit is 2 GiB"),
    ],
)
def test_batch_env_rejects_invalid_settings(settings, message):
    with pytest.raises(CavokError, match=message):
        shepherd_v0.batch_env(**settings)


def test_scenario_file_sets_layout(tmp_path):
    path = tmp_path / "field.yaml"
    path.write_text(
        "size_m: 200\nobstacles: [[50, 50]]\nflock_start: [[150, 100], [152, 102]]\n"
        "dog_start: [151, 120]\ntarget: [151, 1]\n"
    )
    env = shepherd_v0.single_env(scenario=path)
    observation, _ = env.reset(seed=0)
    assert env.batch.features.to_units(observation) == pytest.approx([19, -90, 100, -90], abs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheep": [[1, 1]] * 3}, r"shape \(2, 2\), because sheep=2; got shape \(3, 2\)"),
        ({"sheep": [[1, 1], [1]]}, "finite numbers"),
        ({"headings": [0, np.inf]}, "finite numbers"),
        ({"dogs": "here"}, "finite numbers"),
        ({"dogs": [[-1, 5]]}, r"dogs\[0\] .* is outside the field"),
        ({"sheep": [[1, 1], [31, 36]]}, r"sheep\[1\] is inside the circle"),
    ],
)
def test_reset_rejects_invalid_options_without_changing_state(options, message):
    env = shepherd_v0.single_env(scenario="B", sheep=2)
    env.reset(seed=0)
    expected_arrays = env.snapshot().arrays
    with pytest.raises(CavokError, match=message):
        env.reset(seed=1, options=options)
    for name, array in env.snapshot().arrays.items():
        assert np.array_equal(array, expected_arrays[name]), name


def test_single_env_rejects_several_dogs():
    with pytest.raises(CavokError, match=r"has 3.* Use parallel_env"):
        shepherd_v0.single_env(dogs=3)


def test_flock_requires_reset():
    with pytest.raises(CavokError, match="before reset"):
        shepherd_v0.single_env().flock()


def test_step_rejects_out_of_range_action():
    env = shepherd_v0.single_env()
    env.reset()
    with pytest.raises(CavokError, match=r"4 \(drive north\)"):
        env.step(5)


def test_step_rejects_call_after_episode_end():
    env = shepherd_v0.single_env(max_cycles=1)
    env.reset()
    env.step(4)
    with pytest.raises(CavokError, match="after the episode ended"):
        env.step(4)


@pytest.mark.parametrize(
    ("state_key", "index", "value"),
    [
        ("flocks", (0, 0, 3), np.nan),
        ("flocks", (0, 1, 3), -1e9),
        ("flocks", (0, 0, 31), 5),
        ("dogs", (0, 1, 0), np.inf),
        ("agent_ids", (0, 1), -1),
        ("episodes", "checkpoints", -7),
        ("episodes", "outcome", 9),
    ],
)
def test_restore_rejects_corrupt_snapshot(state_key, index, value):
    batch = shepherd_v0.batch_env(1, dogs=2)
    batch.reset(seed=0)
    snapshot = batch.snapshot()
    snapshot.arrays[state_key][index] = value
    with pytest.raises(CavokError, match="corrupt"):
        batch.restore(snapshot)
