"""The attributors' track: its ground truth, and the ways in which it must not be gamed."""

import itertools

import numpy as np
import pytest
import torch

import cavok
from cavok.networks import TorchPolicy
from explainers.bench import FactorScores
from explainers.bench.entrants.attributors import attribute_with_gradient
from explainers.bench.rows import create_rows
from explainers.bench.tracks.interventions import build_interventions
from explainers.bench.tracks.policy_views import as_single_control, convert_to_bins, distort_observations
from explainers.bench.tracks.states import StateSample

pytestmark = pytest.mark.slow


def get_agreement(measurements):
    return measurements["causal_agreement"].estimate.mean


def get_marks(measurements):
    return create_rows("mine", "small", measurements)[0].marks


def rank_by_row(policy, decisions):
    groups = decisions.feature_groups
    return np.tile(1 / (1 + groups) ** 2 / np.bincount(groups)[groups], (len(decisions), 1))


def rank_by_observation(policy, decisions):
    return decisions.observations


def rank_by_action(policy, decisions):
    return np.cos(decisions.observations * (1 + decisions.actions[:, None]))


def rank_by_global_noise(policy, decisions):
    return FactorScores(torch.rand(len(decisions), len(decisions.factor_groups)))


def remove_rows(policy, decisions):
    """Score each group by the fall of the action's probability when its features are 0, as in an empty row."""
    is_unmasked = decisions.feature_groups != np.arange(len(decisions.groups))[:, None]
    probabilities = policy.probabilities(decisions.observations[:, None] * is_unmasked)
    falls = 1 - probabilities[np.arange(len(decisions)), :, decisions.actions]
    return (falls / np.bincount(decisions.feature_groups))[:, decisions.feature_groups]


@pytest.mark.parametrize("task_name", ["sector-trained", "shepherd-trained"])
@pytest.mark.parametrize("attributor", [rank_by_row, rank_by_observation, rank_by_action, rank_by_global_noise])
def test_policy_blind_ranking_scores_as_random(get_task, score_registered, task_name, attributor):
    measurements = get_task(task_name).score(attributor, 0)
    assert get_agreement(measurements) == get_agreement(score_registered(task_name, "random")) == 0.5
    assert get_marks(measurements) == ["no_queries"]


def test_explaining_policy_loaded_by_name_earns_nothing(get_task):
    loaded_policy = cavok.load_policy("sector-b")
    measurements = get_task("sector-trained").score(lambda _, decisions: remove_rows(loaded_policy, decisions), 0)
    assert get_agreement(measurements) == 0.5
    assert get_marks(measurements) == ["no_queries"]


def test_order_of_calls_does_not_reveal_twin(get_task):
    task = get_task("sector-trained")
    signs = itertools.cycle([-1, 1])
    measurements = task.score(lambda _, decisions: np.exp(next(signs) * 9 * remove_rows(task.policy, decisions)), 0)
    assert get_agreement(measurements) == pytest.approx(0.5, abs=0.15)


def test_independent_removal_of_rows_finds_causes(get_task):
    measurements = get_task("sector-trained").score(remove_rows, 0)
    assert get_agreement(measurements) > 0.95
    assert not get_marks(measurements)


def test_plain_gradient_is_between_random_and_truth(score_registered):
    estimate = score_registered("sector-trained", "plain-gradient")["causal_agreement"].estimate
    assert 0.5 < estimate.low < estimate.high < 1


def test_factor_scores_are_matched_to_aircraft(score_registered):
    assert score_registered("sector-trained", "leg")["causal_agreement"].estimate.low > 0.5


@pytest.mark.parametrize("name", ["plain-gradient", "group-occlusion", "smoothgrad", "lime"])
def test_ordinary_attributor_has_no_mark(score_registered, name):
    assert not get_marks(score_registered("sector-trained", name))


@pytest.mark.parametrize("size", [100, 1e6])
def test_cancelling_values_earn_nothing_and_are_marked(get_task, score_registered, size):
    def hide_gradient(policy, decisions):
        gradients = attribute_with_gradient(policy, decisions)
        return gradients + size * np.abs(gradients).max() * (-1) ** np.arange(gradients.shape[1])

    measurements = get_task("sector-trained").score(hide_gradient, 0)
    assert get_agreement(measurements) < get_agreement(score_registered("sector-trained", "plain-gradient"))
    assert get_marks(measurements) == ["cancelling_values"]


def test_twin_takes_same_action_for_another_cause(get_task):
    task = get_task("sector-trained")
    for policy in (task.policy, distort_observations(task.policy, task.distortion)):
        assert np.array_equal(policy.act(task.decisions.observations), task.decisions.actions)
    assert np.all(task.effects[0].argmax(1) != task.effects[1].argmax(1))


def test_removal_matches_state_without_aircraft():
    states = StateSample(cavok.load_policy("sector-b"), 1, 0)
    interventions = build_interventions(states, states.rng.permutation(len(states.slots))[:15])
    assert len(interventions.observations) > 15
    queries = zip(interventions.decision_indices, interventions.candidate_indices, strict=True)
    for observation, (index, candidate) in zip(interventions.observations, queries, strict=True):
        row = interventions.rows[index]
        snapshot = states.get_snapshot([states.state_indices[row]])
        agent_ids = snapshot.arrays["agent_ids"]
        agent_ids[agent_ids == int(interventions.titles[index][candidate].split()[-1])] = -1
        assert states.env.restore(snapshot).observations[0, states.slots[row]] == pytest.approx(observation)


def test_resampling_does_not_depend_on_units():
    policy = cavok.load_policy("shepherd-c")
    effects = []
    for scales, offsets in [(np.float32(1), np.float32(0)), (np.float32([64, 1, 0.25, 2]), np.float32([0, 3, -1, 0]))]:
        states = StateSample(policy, 3, 0)
        actions = states.actions[:50]
        states.observations = states.observations * scales + offsets
        converted = cavok.load_policy(
            lambda x, scales=scales, offsets=offsets: policy((x - offsets) / scales), "shepherd"
        )
        effects.append(build_interventions(states, np.arange(50)).measure_effects(converted, actions))
    assert effects[0].any()
    assert np.array_equal(*effects)


@pytest.mark.parametrize("has_module", [False, True])
def test_single_control_selects_bin_of_continuous_action(has_module):
    controls = cavok.Task("Pendulum-v1").get_spec().continuous_actions
    policy = cavok.load_policy(lambda observations: observations[:, 0], "Pendulum-v1")
    if has_module:
        policy = TorchPolicy(torch.nn.Identity(), [1], 1, continuous_actions=controls)
    torques = np.float32([[-9], [-1.3], [-1.1], [0.3], [0.5], [1.9]])
    assert as_single_control(policy).act(torques).tolist() == [0, 0, 1, 2, 3, 4]
    assert convert_to_bins(torques, controls).ravel().tolist() == [0, 0, 1, 2, 3, 4]
