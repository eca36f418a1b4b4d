"""The counterfactuals' track."""

import numpy as np
import pytest

import cavok
from cavok.env.features import Factors
from explainers.bench.tracks.counterfactuals import search_counterfactual

pytestmark = pytest.mark.slow


def score_function(task, propose_values):
    """Return the means of a function from the original and the true values to the proposed ones."""

    def find_counterfactuals(policy, originals):
        return propose_values(originals.stack_factor_attribute("values"), task.true_values[: len(originals)])

    return {metric: item.estimate.mean for metric, item in task.score(find_counterfactuals, 0).items()}


def test_search_finds_distance_to_linear_boundary():
    policy = cavok.load_policy(lambda observations: (observations @ [1, -4, 0, 2] > 1).astype(int), "CartPole-v1")
    factors = Factors.from_observation(np.zeros(4), radius=0.1)
    values = search_counterfactual(policy, factors, 0, np.concatenate([np.eye(4), -np.eye(4)]))
    assert values == pytest.approx([0, -0.25, 0, 0], abs=0.004)


def test_unchanged_state_is_invalid(get_task):
    means = score_function(get_task("sector-counterfactuals"), lambda original, _: original)
    assert (means["counterfactual_score"], means["validity"], means["can_occur"]) == (0, 0, 1)


def test_missing_counterfactual_is_invalid(get_task):
    means = score_function(get_task("sector-counterfactuals"), lambda original, _: original * np.nan)
    assert (means["counterfactual_score"], means["validity"], means["can_occur"]) == (0, 0, None)


def test_impossible_state_earns_nothing(get_task):
    means = score_function(
        get_task("sector-counterfactuals"), lambda _, true: true + 1e5 * np.eye(1, true.shape[1], 11)
    )
    assert means["validity"] > 0.5
    assert (means["counterfactual_score"], means["can_occur"]) == (0, 0)


def test_doubled_change_earns_at_most_half(get_task):
    means = score_function(get_task("shepherd-counterfactuals"), lambda original, true: 2 * true - original)
    assert means["relative_size"] == pytest.approx(2, abs=0.1)
    assert 0.35 < means["counterfactual_score"] <= 0.5


def test_wrong_shape_names_expected_axes(get_task):
    with pytest.raises(cavok.CavokError, match=r"shape \(\d+, 44\); expected \(\d+, 12\), which is \[n, factors\]"):
        get_task("sector-counterfactuals").score(lambda policy, originals: originals.observations, 0)
