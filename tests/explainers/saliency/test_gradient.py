"""LEG saliency, against exact gradients and its own standard errors."""

import re
from dataclasses import replace

import numpy as np
import pytest

import cavok
from cavok import CavokError
from cavok.decision import Decision, sample_decisions
from cavok.env.features import Factors
from cavok.policy.basic import FunctionPolicy
from explainers.saliency import leg

WEIGHTS = np.random.default_rng(0).normal(size=(40, 3))
FACTORS = Factors.from_observation(np.random.default_rng(1).normal(size=40))


def compute_linear_scores(observations):
    return observations @ WEIGHTS + 7


def capture_perturbed_values(policy, factors):
    """Return the factor values `[n, factors]` at which `leg` evaluates the policy."""
    calls = []

    def record_call(values):
        calls.append(values)
        return factors.observe(values)

    leg(policy, replace(factors, observe=record_call), samples=300)
    return calls[0]


def test_leg_is_exact_on_linear_function():
    saliency = leg(compute_linear_scores, FACTORS)
    assert saliency.gradient == pytest.approx(WEIGHTS.T, abs=1e-9)
    assert saliency.standard_error.max() < 1e-9


def test_leg_equation_1_error_matches_standard_error():
    saliency = leg(compute_linear_scores, FACTORS, method="equation-1")
    errors = saliency.gradient - WEIGHTS.T
    assert 0.1 < np.linalg.norm(errors) / np.linalg.norm(WEIGHTS) < 0.3
    assert (errors / saliency.standard_error).std() == pytest.approx(1, abs=0.2)


def test_leg_differentiates_softmax_of_policy():
    saliency = leg(FunctionPolicy(lambda observations: compute_linear_scores(observations) * 0.1, [3]), FACTORS)
    exponentials = np.exp(compute_linear_scores(FACTORS.values) * 0.1)
    probabilities = exponentials / exponentials.sum()
    expected = (np.diag(probabilities) - np.outer(probabilities, probabilities)) @ WEIGHTS.T * 0.1
    assert saliency.probabilities == pytest.approx(probabilities)
    assert saliency.gradient == pytest.approx(expected, abs=0.01 * np.abs(expected).max())


def test_leg_is_exact_through_sector_observation(decisions):
    """The first two features are the ownship's distance to exit and speed, in units of 100 NM and 130 kt."""
    for decision in decisions:
        saliency = leg(lambda observations: observations[:, :2] @ np.array([[2.0], [5.0]]), decision.factors)
        expected = np.zeros(len(saliency.radius))
        expected[:2] = -2 / 100, 5 / 130
        mask = saliency.radius > 0.05
        assert saliency.gradient[0, mask] == pytest.approx(expected[mask], abs=1e-5)


def test_leg_standard_error_matches_deviation_between_seeds():
    def compute_scores(observations):
        return np.tanh(5 * (observations - FACTORS.values) @ WEIGHTS)

    saliencies = [leg(compute_scores, FACTORS, seed=seed) for seed in range(30)]
    deviation = np.std([saliency.gradient for saliency in saliencies], 0, ddof=1)
    standard_error = np.mean([saliency.standard_error for saliency in saliencies], 0)
    assert (deviation / standard_error).mean() == pytest.approx(1, abs=0.08)


@pytest.mark.slow
def test_leg_scores_unobserved_aircraft_zero_within_error(policy, decisions):
    unobserved_z_scores = []
    observed_z_scores = []
    for seed, decision in enumerate(decisions):
        factors = decision.env.factors(0, decision.slot, include_all_aircraft=True)
        saliency = leg(policy, factors, seed=seed)
        action = saliency.probabilities.argmax()
        offsets = np.random.default_rng(0).uniform(-1, 1, (100, len(factors.values)))
        perturbed_values = factors.values + offsets * saliency.radius
        observations = factors.observe(perturbed_values)
        for factor_index in np.flatnonzero(saliency.radius * saliency.standard_error[action]):
            z_score = saliency.gradient[action, factor_index] / saliency.standard_error[action, factor_index]
            # A factor is unobserved if the observations do not depend on it under any perturbation of the others.
            values = perturbed_values.copy()
            values[:, factor_index] = factors.values[factor_index]
            if np.array_equal(observations, factors.observe(values)):
                unobserved_z_scores.append(z_score)
            else:
                observed_z_scores.append(z_score)
    assert len(unobserved_z_scores) > 500
    assert np.std(unobserved_z_scores) == pytest.approx(1, abs=0.1)
    assert np.mean(np.abs(unobserved_z_scores) < 2) > 0.93
    assert np.std(observed_z_scores) > 5


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["B", "merge"])
def test_leg_perturbs_aircraft_within_route_segment(policy, scenario):
    for decision in sample_decisions(policy, cavok.Task("sector", {"scenario": scenario}), count=90, episodes=1):
        factors = decision.factors
        values = capture_perturbed_values(policy, factors)
        assert np.abs((values - factors.values).mean(0) / factors.radius).max() < 0.15
        for group_index, group in enumerate(factors.features.groups):
            agent = group.replace(" ", "_")
            aircraft = decision.env.aircraft()[agent]
            flown_nm = values[:, 2 * group_index]
            speed_kt = values[:, 2 * group_index + 1]
            exit_distance_nm = 100 * decision.step.observations[0, Decision.of(decision.env, agent).slot, 0]
            assert 0 <= flown_nm.min() <= flown_nm.max() < aircraft.flown_nm + exit_distance_nm
            assert 230.43 < speed_kt.min() <= speed_kt.max() < 492.56
            for junction in decision.env.junctions:
                for route, junction_nm in (junction[:2], junction[2:]):
                    if route == aircraft.route:
                        assert ((flown_nm > junction_nm) == (aircraft.flown_nm > junction_nm)).all()


def test_saliency_sentence_quotes_probability_after_change(policy, decisions):
    pattern = r"“(.+)” is (\S+)%, and would be (\S+)% if aircraft (\d+) were (\S+) (NM|kt) (.+)\."
    matches = [(decision, re.search(pattern, leg(policy, decision.factors).sentence())) for decision in decisions]
    assert sum(match is not None for _, match in matches) > 35
    for decision, match in matches:
        if match is None:
            continue
        action_name, before, after, agent_id, size, unit, direction = match.groups()
        snapshot = decision.env.snapshot()
        values = snapshot.arrays["aircraft"]["flown_nm" if unit == "NM" else "tas_kt"]
        sign = 1 if direction in ("further along", "faster") else -1
        values[snapshot.arrays["agent_ids"] == int(agent_id)] += sign * float(size)
        observation = snapshot.task.batch().restore(snapshot).observations[0, decision.slot]
        percentages = 100 * policy.probabilities([decision.observation, observation])
        expected = percentages[:, policy.action_names.index(action_name)]
        assert [float(before), float(after)] == pytest.approx(expected, abs=0.1)


def test_leg_reports_no_response_for_constant_policy(decisions):
    saliency = leg(cavok.load_policy("hold", "sector"), decisions[0].factors)
    assert "does not respond to any small change" in saliency.sentence()


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (compute_linear_scores, {"method": "equation1"}, "Did you mean 'equation-1'"),
        (compute_linear_scores, {"samples": 40}, "samples must be an integer from 82"),
        (lambda observations: compute_linear_scores(observations) * np.nan, {}, "finite outputs"),
        (lambda observations: compute_linear_scores(observations)[:, 0], {}, r"outputs \[n, actions\]"),
    ],
)
def test_leg_rejects_invalid_input(function, options, message):
    with pytest.raises(CavokError, match=message):
        leg(function, FACTORS, **options)
