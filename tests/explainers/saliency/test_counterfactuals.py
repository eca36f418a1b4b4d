"""Counterfactuals are minimal, valid, and hold in the simulator."""

from dataclasses import replace

import numpy as np
import pytest

import cavok
from cavok.decision import Decision
from cavok.env.features import Factors
from cavok.policy.basic import FunctionPolicy
from explainers.saliency.counterfactuals import find_counterfactual
from sepenv import sector_v0

FACTORS = Factors.from_observation(np.zeros(2), radius=1.0)
STATE_FIELDS = {"position": "flown_nm", "speed": "tas_kt"}


def compute_interval_scores(observations):
    """Select action 1 if x1 is in a narrow interval around -2, or if x0 exceeds 3."""
    selects_second = (np.abs(observations[:, 1] + 2.02) < 0.04) | (observations[:, 0] > 3)
    return np.column_stack([np.full(len(observations), 0.5), selects_second])


def select_action_after_change(policy, decision, feature, change):
    """Change one aircraft in the simulator's state, and return the policy's action."""
    slot = Decision.of(decision.env, feature.group.replace(" ", "_")).slot
    snapshot = decision.env.snapshot()
    snapshot.arrays["aircraft"][STATE_FIELDS[feature.name]][0, slot] += change
    step = sector_v0.batch_env(1, scenario="B").restore(snapshot)
    return policy.select_actions(step)[0, decision.slot]


def test_counterfactual_finds_narrow_interval():
    result = find_counterfactual(FunctionPolicy(compute_interval_scores, [2]), FACTORS)
    assert result.factor_index == 1
    assert result.change == -2.0
    assert result.action == 1
    assert result.sentence() == "It would be “action 1” if x1 were 2 lower."


def test_counterfactual_stays_in_valid_range():
    result = find_counterfactual(FunctionPolicy(compute_interval_scores, [2]), replace(FACTORS, low=np.full(2, -1.0)))
    assert result.factor_index == 0
    assert result.change == 3.05


@pytest.mark.slow
def test_counterfactual_is_minimal_in_simulator(policy, decisions):
    tested_count = 0
    for decision in decisions:
        result = find_counterfactual(policy, decision.factors)
        if result is None:
            continue
        feature = decision.factors.features[result.factor_index]
        smaller_change = result.change - np.sign(result.change) * result.factors.radius[result.factor_index] / 20
        original_action = policy.act(decision.observation)
        assert result.action != original_action
        assert select_action_after_change(policy, decision, feature, result.change) == result.action
        assert select_action_after_change(policy, decision, feature, smaller_change) == original_action
        tested_count += 1
    assert tested_count > 40


def test_counterfactual_is_none_for_constant_policy(decisions):
    assert find_counterfactual(cavok.load_policy("hold", "sector"), decisions[0].factors) is None
