import pickle

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from cavok import CavokError
from explainers.soft_tree.simplification import truncate_tree


@pytest.fixture(scope="module")
def sklearn_actions(oblique_dataset):
    return DecisionTreeClassifier(max_depth=4).fit(*oblique_dataset.train).predict(oblique_dataset.samples)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["soft", "soft-plain"])
def test_soft_tree_recovers_oblique_splits(create_fitter, oblique_dataset, kind):
    tree = create_fitter(kind=kind, terms=2).fit(*oblique_dataset.train)
    split_inputs = {tuple(sorted(tree.get_split_inputs(node))) for node in tree.paths if not tree.is_leaf(node)}
    assert oblique_dataset.compute_test_accuracy(tree) > 0.97
    assert split_inputs == {(0, 1), (2, 3)}


def test_hard_tree_underfits_oblique_splits(create_fitter, oblique_dataset):
    tree = create_fitter(kind="hard").fit(*oblique_dataset.train)
    assert oblique_dataset.compute_test_accuracy(tree) < 0.8


@pytest.mark.slow
def test_soft_tree_with_batch_norm_is_invariant_to_units(create_fitter, oblique_dataset):
    scales = np.float32([1000, 0.1, 1, 50, 1, 1])
    offsets = np.float32([5000, 0, -40, 0, 3, 0])
    dataset = oblique_dataset._replace(samples=oblique_dataset.samples * scales + offsets)
    assert dataset.compute_test_accuracy(create_fitter().fit(*dataset.train)) > 0.97


def test_hard_tree_matches_sklearn(create_fitter, oblique_dataset, sklearn_actions):
    tree = create_fitter(kind="hard", depth=4).fit(*oblique_dataset.train)
    assert (tree.act(oblique_dataset.samples) == sklearn_actions).mean() > 0.999


def test_truncate_tree_matches_shallower_sklearn_tree(create_fitter, oblique_dataset, sklearn_actions):
    tree = truncate_tree(create_fitter(kind="hard", depth=7).fit(*oblique_dataset.train), 4)
    assert (tree.act(oblique_dataset.samples) == sklearn_actions).mean() > 0.999


def test_fitter_set_state_continues_identically(create_fitter, oblique_dataset):
    fitter = create_fitter(updates=20)
    fitter.fit(*oblique_dataset.train)
    serialized_state = pickle.dumps(fitter.get_state())
    restored_fitter = create_fitter(seed=1, updates=20)
    restored_fitter.set_state(pickle.loads(serialized_state))
    assert str(restored_fitter.fit(*oblique_dataset.train)) == str(fitter.fit(*oblique_dataset.train))
    np.testing.assert_equal(restored_fitter.get_state(), fitter.get_state())


def test_fitter_state_references_no_project_class(create_fitter):
    serialized_state = pickle.dumps(create_fitter().get_state())
    assert b"explainers" not in serialized_state
    assert b"cavok" not in serialized_state


def test_fitter_set_state_rejects_other_depth(create_fitter):
    with pytest.raises(CavokError, match="saved parameters"):
        create_fitter(depth=3).set_state(create_fitter(depth=2).get_state())
