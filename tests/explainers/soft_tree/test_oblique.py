from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import cavok
from cavok import CavokError
from cavok.env import ContinuousActions
from cavok.env.features import Feature, Features
from explainers.soft_tree import TreeFitter, TreeOptions, measure_fidelity
from explainers.soft_tree.nodes import Inputs

TURN = ContinuousActions(Features([Feature("turn", unit="deg", scale=45)]), (-1,), (1,))


def fit_tree(inputs, samples, actions, **options):
    return TreeFitter(inputs, TreeOptions.parse(options)).fit(samples, actions)


def test_oblique_tree_recovers_oblique_splits(create_fitter, oblique_dataset):
    tree = create_fitter(kind="oblique", terms=2).fit(*oblique_dataset.train)
    assert oblique_dataset.compute_test_accuracy(tree) > 0.97
    assert sorted(tree.get_split_inputs(0)) == [0, 1]


def test_oblique_tree_is_invariant_to_units_and_ignores_constant_input(create_fitter, oblique_dataset):
    scales = np.float32([1000, 0.001, 1, 50, 0, 1])
    offsets = np.float32([5000, 0, -40, 0, 0.3, 0])
    dataset = oblique_dataset._replace(samples=oblique_dataset.samples * scales + offsets)
    tree = create_fitter(kind="oblique").fit(*dataset.train)
    assert dataset.compute_test_accuracy(tree) > 0.97
    assert not tree.nodes.weights[:, 4].any()


@pytest.mark.parametrize(("options", "max_terms"), [({"kind": "hard"}, 1), ({"terms": 2}, 2)])
def test_explaining_fit_respects_depth_and_terms(oblique_dataset, options, max_terms):
    tree = fit_tree(Inputs.create_generic(6, [3]), *oblique_dataset.train, depth=4, **options)
    assert tree.depth <= 4
    assert np.count_nonzero(tree.nodes.weights, 1).max() == max_terms


@pytest.mark.parametrize("row_count", [1, 500])
def test_oblique_tree_of_constant_policy_is_one_leaf(oblique_dataset, row_count):
    tree = fit_tree(Inputs.create_generic(6, [3]), oblique_dataset.samples[:row_count], np.full(row_count, 2))
    assert str(tree) == "action 2  # 100.0%"


def test_tree_with_several_controls_survives_saving(oblique_dataset, tmp_path):
    samples = oblique_dataset.samples
    actions = np.column_stack([oblique_dataset.actions, samples[:, 5] > 0.5])
    tree = fit_tree(Inputs.create_generic(6, [3, 2]), samples[:6000], actions[:6000])
    tree.save(tmp_path / "tree.json")
    loaded_tree = cavok.load_policy(tmp_path / "tree.json")
    assert (loaded_tree.act(samples[6000:]) == actions[6000:]).all(1).mean() > 0.95
    assert "action 2, action 4" in str(loaded_tree)


def test_regression_tree_beats_sklearn_on_oblique_function(oblique_dataset):
    samples = oblique_dataset.samples
    actions = np.tanh(samples[:, :1] - samples[:, 1:2] + samples[:, 2:3])
    tree = fit_tree(Inputs.create_generic(6, [1], TURN), samples[:6000], actions[:6000], depth=3)
    reference = DecisionTreeRegressor(max_depth=3).fit(samples[:6000], actions[:6000])
    r_squared = measure_fidelity(tree, samples[6000:], actions[6000:]).r_squared
    assert r_squared > 0.97 > reference.score(samples[6000:], actions[6000:])


def test_regression_leaves_print_and_store_physical_values(oblique_dataset, tmp_path):
    samples = oblique_dataset.samples
    actions = np.where(samples[:, :1] > 0, 0.5, -0.2)
    fit_tree(Inputs.create_generic(6, [1], TURN), samples, actions, depth=1).save(tmp_path / "tree.safetensors")
    tree = cavok.load_policy(tmp_path / "tree.safetensors")
    turns_deg = [float(line.split()[1]) for line in str(tree).splitlines() if "turn" in line]
    assert turns_deg == pytest.approx([22.5, -9], abs=0.2)
    assert tree.act([[1, 0, 0, 0, 0, 0], [-1, 0, 0, 0, 0, 0]]).ravel() * 45 == pytest.approx(turns_deg)


def test_soft_tree_rejects_continuous_actions():
    inputs = replace(Inputs.create_generic(6, [1]), continuous_actions=TURN)
    with pytest.raises(CavokError, match="needs one discrete control"):
        TreeFitter(inputs, TreeOptions(kind="soft"))
