import numpy as np
import pytest
from sklearn import metrics

from cavok.env.features import Feature, Features
from explainers.soft_tree import Fidelity, RegressionFidelity


def test_fidelity_of_constant_surrogate_equals_baselines():
    fidelity = Fidelity.from_actions(np.repeat([0, 1, 2], [5, 90, 5]), np.ones(100, int), [3], ["down", "hold", "up"])
    assert (fidelity.fidelity, fidelity.majority, fidelity.mean_recall) == pytest.approx((0.9, 0.9, 1 / 3))
    assert fidelity.format_table()[1] == [
        ["down", "5", "0.0%", "n/a"],
        ["hold", "90", "100.0%", "90.0%"],
        ["up", "5", "0.0%", "n/a"],
        ["all but hold", "10", "0.0%", "n/a"],
    ]


def test_fidelity_recall_and_precision_match_sklearn():
    expected, actual = np.random.default_rng(0).choice(4, (2, 500), p=[0.1, 0.2, 0.6, 0.1])
    fidelity = Fidelity.from_actions(expected, actual)
    precisions, recalls, _, counts = metrics.precision_recall_fscore_support(expected, actual, average=None)
    rows = [(action.precision, action.recall, action.decisions) for action in fidelity.actions]
    np.testing.assert_allclose(rows, np.column_stack([precisions, recalls, counts]))
    rare_metrics = metrics.precision_recall_fscore_support(expected, actual, labels=[0, 1, 3], average="micro")
    assert (fidelity.rare_actions.precision, fidelity.rare_actions.recall) == pytest.approx(rare_metrics[:2])


def test_fidelity_with_several_controls_needs_all_to_agree():
    expected = np.array([[0, 0], [0, 0], [1, 0], [0, 1]])
    fidelity = Fidelity.from_actions(expected, np.array([[0, 0], [0, 1], [1, 0], [0, 1]]))
    assert (fidelity.fidelity, fidelity.majority) == (0.75, 0.5)
    assert (fidelity.rare_actions.recall, fidelity.rare_actions.precision) == pytest.approx((1, 2 / 3))


def test_regression_fidelity_matches_sklearn_in_physical_units():
    expected, noise = np.random.default_rng(0).normal(size=(2, 300, 2))
    actual = expected + noise * [0.2, 0.7]
    fidelity = RegressionFidelity.from_actions(expected, actual, Features([Feature("a", scale=10), Feature("b")]))
    errors = metrics.root_mean_squared_error(expected, actual, multioutput="raw_values") * [10, 1]
    assert fidelity.r_squared == pytest.approx(metrics.r2_score(expected, actual))
    assert [control.error for control in fidelity.controls] == pytest.approx(errors)
