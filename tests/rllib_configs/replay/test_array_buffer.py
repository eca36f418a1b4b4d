"""`ArrayReplay` and its sum tree."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

from cavok import CavokError
from rllib_configs.replay.array_buffer import NO_NEXT_INDEX, ArrayReplay, TrainingDivergedError, Transitions

ROW_COUNT = 37


def create_transitions(start, count, next_index=NO_NEXT_INDEX):
    """Return transitions whose observation and reward are their index."""
    indices = np.arange(start, start + count, dtype=np.float32)
    actions = np.zeros(count, np.int64)
    terminated = np.zeros(count, bool)
    return Transitions(indices[:, None], actions, indices, indices[:, None] + 1, terminated, np.full(count, next_index))


def create_replay(count, capacity, alpha=0.5):
    replay = ArrayReplay(create_transitions(0, 1), capacity, alpha, seed=0)
    replay.add(create_transitions(0, count))
    return replay


def create_prioritized_replay(alpha):
    """Return a buffer with random priorities, and those priorities before the exponent."""
    replay = create_replay(ROW_COUNT, 50, alpha)
    td_errors, scales = np.random.default_rng(1).uniform(0.1, 3, (2, ROW_COUNT))
    replay.set_priority_scales(scales)
    replay.set_errors(np.arange(ROW_COUNT), td_errors)
    return replay, td_errors * scales


def compute_p_value(replay, priorities):
    # Batches of one are independent. Larger ones are stratified, and would pass too easily.
    counts = np.bincount([replay.sample(1, 0.5).first_indices[0] for _ in range(8000)], minlength=len(priorities))
    return stats.chisquare(counts, priorities / priorities.sum() * counts.sum()).pvalue


@pytest.mark.parametrize("alpha", [0.0, 0.5, 0.8])
def test_sample_frequencies_match_priorities(alpha):
    replay, priorities = create_prioritized_replay(alpha)
    assert compute_p_value(replay, priorities**alpha) > 0.001
    assert compute_p_value(replay, priorities ** (alpha + 0.2)) <= 0.001


@pytest.mark.parametrize("alpha", [0.0, 0.5, 0.8])
def test_sample_is_stratified(alpha):
    replay, priorities = create_prioritized_replay(alpha)
    expected_counts = priorities**alpha / (priorities**alpha).sum() * 100_000
    assert np.bincount(replay.sample(100_000, beta=0.4).first_indices) == pytest.approx(expected_counts, abs=2)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 0.8])
def test_sample_has_normalized_importance_weights(alpha):
    replay, priorities = create_prioritized_replay(alpha)
    batch = replay.sample(100_000, beta=0.4)
    expected_weights = (priorities[batch.first_indices] ** alpha / (priorities**alpha).min()) ** -0.4
    np.testing.assert_allclose(batch.weights, expected_weights, rtol=1e-4)


@pytest.mark.parametrize("capacity", [1, 8, 13])
def test_add_retains_newest_transitions(capacity):
    replay = create_replay(5, capacity)
    replay.add(create_transitions(5, 30))
    replay.add(create_transitions(35, 3))
    assert set(replay.transitions.rewards[replay.sample(200, 0.5).first_indices]) == set(range(38 - capacity, 38))


@pytest.mark.parametrize("updated_count", [1, ROW_COUNT], ids=["by path", "all nodes"])
def test_sum_tree_nodes_equal_sum_of_children(updated_count):
    replay, _ = create_prioritized_replay(0.5)
    replay.set_errors(np.arange(updated_count), np.full(updated_count, 9.0))
    tree = replay.priorities.tree
    np.testing.assert_array_equal(tree[1 : len(tree) // 2], tree[2::2] + tree[3::2])


def test_from_state_continues_with_same_samples():
    replay, _ = create_prioritized_replay(0.5)
    restored = ArrayReplay.from_state(copy.deepcopy(replay.get_state()))
    np.testing.assert_equal(restored.sample(32, 0.5), replay.sample(32, 0.5))


def test_set_errors_raises_for_nan():
    with pytest.raises(TrainingDivergedError, match="diverged"):
        create_replay(3, 5).set_errors([0], [np.nan])


def test_training_diverged_error_survives_pickling():
    assert str(pickle.loads(pickle.dumps(TrainingDivergedError()))) == str(TrainingDivergedError())


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: create_replay(1, 10**12), "the limit is 16 GiB"),
        (lambda: create_replay(0, 5).sample(1, 0.5), "empty"),
        (lambda: create_replay(3, 5).set_errors([3], [1.0]), "rows from 0 to 2"),
        (lambda: create_replay(3, 5).set_priority_scales([1, 0, 1]), "positive"),
        (lambda: create_replay(3, 5).add(create_transitions(0, 1, next_index=7)), "next index"),
    ],
)
def test_array_replay_rejects_invalid_input(invalid_call, message):
    with pytest.raises(CavokError, match=message):
        invalid_call()
