import numpy as np
import pytest

from explainers.soft_tree.decision_path import compute_decision_paths


@pytest.fixture(scope="module")
def single_split_path(create_fitter, oblique_dataset):
    """A path through the split 3 x0 + x1 > 0, at a state where x1 contributes more than x0."""
    samples = oblique_dataset.train.samples
    tree = create_fitter(depth=1).fit(samples, (3 * samples[:, 0] + samples[:, 1] > 0).astype(int))
    [path] = compute_decision_paths(tree, np.float32([[0.1, 3, 0, 0, 0, 0]]))
    return path


@pytest.mark.slow
def test_decision_path_matches_tree_evaluation(tree, sector_observations):
    observations = sector_observations[::20]
    for path, action in zip(compute_decision_paths(tree, observations), tree.act(observations), strict=True):
        assert path.action == action
        assert 1 <= len(path.splits) <= tree.depth
        for node, branch in path.splits:
            assert (tree.nodes.weights[node] @ path.input_values > tree.nodes.thresholds[node]) == branch


def test_get_key_inputs_ranks_by_contribution_by_default(single_split_path):
    assert single_split_path.get_key_inputs() == [1]


def test_get_key_inputs_ranks_by_weight(single_split_path):
    assert single_split_path.get_key_inputs("weight") == [0]


def test_decision_path_reason_is_largest_contribution(single_split_path):
    assert single_split_path.select_reasons() == ["x1"]
