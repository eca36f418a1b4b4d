"""Causes in environments without entities, for discrete and continuous actions."""

from itertools import combinations

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import cavok
from cavok.decision import Decision
from explainers.advisory import explain


class ConstantEnv(gymnasium.Env):
    def __init__(self, observation, action_space):
        self.observation = np.array(observation, np.float32)
        self.observation_space = spaces.Box(-10, 10, self.observation.shape)
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, True, False, {}


def explain_function(function, observation, action_space=None, **settings):
    policy = cavok.load_policy(function, ConstantEnv(observation, action_space or spaces.Discrete(2)), **settings)
    policy.is_deterministic = True
    env = policy.task.batch()
    env.reset(0)
    return explain(policy, None, Decision.of(env, "agent_0"))


def find_smallest_size(weights, observation):
    """Return the size of the smallest set of features that, when zero, changes the sign of the weighted sum."""
    terms = weights * observation
    for size in range(1, len(terms) + 1):
        if any((terms.sum() - sum(subset) > 1e-9) != (terms.sum() > 0) for subset in combinations(terms, size)):
            return size
    return 0


@pytest.mark.parametrize("seed", range(8))
def test_explain_matches_exhaustive_search(seed):
    generator = np.random.default_rng(seed)
    weights = generator.normal(0.7, 1, 8)
    observation = generator.uniform(0.5, 2, 8)
    causes = explain_function(lambda rows: rows @ weights > 0, observation).to_dict()["causes"]
    assert len(causes) == find_smallest_size(weights, observation) > 0
    changed = np.where([f"x{column}" in causes for column in range(8)], 0, observation)
    assert (changed @ weights > 0) != (observation @ weights > 0)


def test_explain_reports_irreducible_set_beyond_search_limit():
    result = explain_function(lambda rows: rows[:, :6].sum(1) > 0, np.ones(80)).to_dict()
    assert result["causes"] == [f"x{column}" for column in range(6)]
    assert not result["is_smallest"]


def test_explain_names_feature_in_its_unit():
    names = {"features": ["x", {"name": "angle", "unit": "deg", "scale": 10}], "actions": ["wait", "push"]}
    assert explain_function(lambda rows: rows[:, 1] > 1, [3, 2], names=names).sentence() == (
        "Push because of angle (20.0 deg). With angle at 0 deg, the action would be “wait”."
    )


def test_explain_removes_group_as_one_cause():
    features = [{"name": "x", "group": "the ball"}, {"name": "y", "group": "the ball"}, "time"]
    explanation = explain_function(lambda rows: rows[:, :2].max(1) > 0, [1, 1, 1], names={"features": features})
    assert explanation.to_dict()["causes"] == ["the ball"]


def test_explain_reports_no_feature_for_constant_policy():
    explanation = explain_function(lambda rows: np.ones(len(rows), int), [1, 2])
    assert explanation.sentence().startswith("Action 1. No feature is the cause")


def test_explain_accepts_several_controls():
    explanation = explain_function(lambda rows: (rows > 0.52).astype(int), [0, 1], spaces.MultiDiscrete([2, 2]))
    result = explanation.to_dict()
    assert (result["action"], result["causes"], result["alternative"]) == ([0, 1], ["x1"], [0, 0])
    assert result["counterfactual"]["action"] == [0, 0]


@pytest.mark.parametrize(
    ("observation", "expected_causes"),
    [([0.19, 0, 5], []), ([0.21, 0, 5], ["x0"]), ([0.3, 0.6, 5], ["x1"]), ([0.15, 0.15, 5], ["x0", "x1"])],
)
def test_explain_applies_tolerance_to_continuous_action(observation, expected_causes):
    """The range is 4, so the tolerance is 0.2."""
    explanation = explain_function(lambda rows: rows[:, :1] + rows[:, 1:2], observation, spaces.Box(-2, 2, (1,)))
    assert explanation.to_dict()["causes"] == expected_causes


def test_explain_describes_mean_of_continuous_action():
    names = {"features": ["a", "b"], "actions": [{"name": "turn", "unit": "deg", "scale": 45}, "thrust"]}
    weights = np.array([[0.1, 0.0], [-0.3, 0.05]])
    explanation = explain_function(lambda rows: rows @ weights, [1, 1], spaces.Box(-1, 1, (2,)), names=names)
    assert explanation.saliency.gradient == pytest.approx(weights.T, abs=1e-6)
    assert explanation.sentences() == {
        "advisory": "Turn -9.0 deg, thrust 0.05 because of b (1.0). With b at 0, the action would be "
        "“turn 4.5 deg, thrust 0”.",
        "saliency": "The control “turn” is -9 deg, and would be -15.75 deg if b were 0.5 higher.",
        "counterfactual": "It would be “turn -13.7 deg, thrust 0.068” if b were 0.35 higher.",
    }


def test_explain_ignores_change_beyond_action_bounds():
    explanation = explain_function(lambda rows: rows[:, :1] + 15, [1], spaces.Box(-1, 1, (1,)))
    assert explanation.advisory.causes == ()
    assert explanation.counterfactual is None
    assert "does not respond" in explanation.saliency.sentence()
