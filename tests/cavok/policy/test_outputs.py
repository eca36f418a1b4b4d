"""What a user's function or module returns, and whether it depends on the observation alone."""

import numpy as np
import pytest
import torch
from torch import nn

import cavok
from cavok import CavokError
from cavok.decision import sample_decisions
from cavok.evaluation.determinism import check_deterministic
from cavok.policy.basic import FunctionPolicy
from explainers.advisory import explain
from explainers.saliency import leg
from explainers.saliency.counterfactuals import find_counterfactual
from explainers.soft_tree import distil

ENV = "CartPole-v1"
OBSERVATIONS = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)


def compute_probabilities(observations):
    right_probabilities = 1 / (1 + np.exp(-5 * observations[:, 2]))
    return np.column_stack([1 - right_probabilities, right_probabilities])


class SoftmaxModule(nn.Module):
    def forward(self, observations):
        return (5 * observations[:, :2]).softmax(1)


class BatchSequenceModule(nn.Module):
    """Reads the rows of a batch as one sequence."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2)

    def forward(self, observations):
        return self.lstm(observations)[0]


class HiddenStateModule(BatchSequenceModule):
    state = None

    def forward(self, observations):
        outputs, self.state = self.lstm(observations[None], self.state)
        return outputs[0]


class RowSequenceModule(BatchSequenceModule):
    """Reads each row as a separate sequence, so it is stateless."""

    def forward(self, observations):
        return self.lstm(observations[None])[0][0]


def test_function_policy_splits_scores_by_control():
    policy = FunctionPolicy(lambda observations: np.tile(np.log([1.0, 3, 2, 1, 1]), (len(observations), 1)), [2, 3])
    assert policy.act(np.zeros((2, 1))).tolist() == [[1, 0], [1, 0]]
    assert policy.probabilities(np.zeros((1, 1)))[0] == pytest.approx([0.25, 0.75, 0.5, 0.25, 0.25])


def test_function_policy_accepts_tensor_that_requires_grad():
    weights = torch.tensor([[1.0, -1.0]], requires_grad=True)
    policy = FunctionPolicy(lambda observations: torch.as_tensor(observations, dtype=torch.float32) @ weights, [2])
    assert policy.act(np.array([[2.0], [-2.0]])).tolist() == [0, 1]


def test_function_policy_keeps_returned_probabilities():
    policy = cavok.load_policy(compute_probabilities, ENV)
    assert policy.probabilities(OBSERVATIONS) == pytest.approx(compute_probabilities(OBSERVATIONS), abs=1e-6)


def test_function_policy_keeps_scores_when_one_row_sums_to_one():
    policy = cavok.load_policy(lambda observations: observations[:, :2], ENV)
    policy(OBSERVATIONS)
    assert policy([[0.25, 0.75, 0, 0]]).tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize("module", [SoftmaxModule(), nn.Sequential(nn.Linear(4, 2), nn.Softmax(1))])
def test_module_policy_keeps_returned_probabilities(module):
    expected = module(torch.tensor(OBSERVATIONS)).detach().numpy()
    assert cavok.load_policy(module, ENV).probabilities(OBSERVATIONS) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["act", "probabilities"])
@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (np.array([[0, 1], [-np.inf, -np.inf]]), "masked every action"),
        (np.ma.masked_all((2, 2)), "masked every action"),
        (np.full((2, 2), "a"), "array of numbers.*dtype <U1"),
        ((np.zeros(2, int), None), "its tuple is not one"),
        (None, "not NoneType"),
    ],
)
def test_function_policy_rejects_invalid_outputs(method, outputs, message):
    policy = cavok.load_policy(lambda _: outputs, ENV)
    with pytest.raises(CavokError, match=message):
        getattr(policy, method)(OBSERVATIONS[:2])


def test_function_policy_accepts_partial_mask():
    policy = cavok.load_policy(lambda _: np.array([[-np.inf, -3], [np.inf, 0]]), ENV)
    assert policy.probabilities(OBSERVATIONS[:2]).tolist() == [[0, 1], [1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("explainer", ["distil", "explain", "leg", "counterfactual"])
def test_explainer_rejects_sampling_policy(explainer):
    teacher = cavok.load_policy("sector-a")
    generator = np.random.default_rng(0)

    def sample_actions(observations):
        return (teacher(observations) / 10 + generator.gumbel(size=(len(observations), 3))).argmax(1)

    policy = cavok.load_policy(sample_actions, "sector", aircraft=3)
    decision = next(iter(sample_decisions(policy, count=1, episodes=1)))
    calls = {
        "distil": lambda: distil(policy, depth=1, rounds=0, episodes=1, test_episodes=1),
        "explain": lambda: explain(policy, cavok.load_policy("sector-a-tree"), decision),
        "leg": lambda: leg(policy, decision.factors),
        "counterfactual": lambda: find_counterfactual(policy, decision.factors),
    }
    with pytest.raises(CavokError, match=r"requires a deterministic.*this policy samples"):
        calls[explainer]()


@pytest.mark.parametrize(
    ("module_class", "message"), [(BatchSequenceModule, "other rows of the batch"), (HiddenStateModule, "keeps state")]
)
def test_load_policy_rejects_stateful_module(module_class, message):
    with pytest.raises(CavokError, match=message):
        cavok.load_policy(module_class(), ENV)


@pytest.mark.parametrize("source", [RowSequenceModule(), compute_probabilities])
def test_check_deterministic_accepts_stateless_policy(source):
    policy = cavok.load_policy(source, ENV)
    check_deterministic(policy, policy.task, "A test")
    assert policy.is_deterministic
