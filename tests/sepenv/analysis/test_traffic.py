"""The factors behind an aircraft's observation."""

import pytest

import cavok
from cavok.decision import Decision, sample_decisions

STEP_NM = 364.80 * 12 / 3600


@pytest.fixture(scope="module", params=["B", "merge"])
def decisions(request):
    return list(sample_decisions(cavok.load_policy("right-of-way", scenario=request.param), count=60))


def test_factors_are_position_and_speed_of_each_aircraft(run_crossing):
    factors = Decision.of(run_crossing(20, [[0, 0], [1, 3]]), "aircraft_0").factors
    expected_labels = [f"aircraft {index}: {name}" for index in (0, 1) for name in ("position", "speed")]
    assert factors.features.labels == expected_labels


def test_perturbed_factors_give_observation_of_perturbed_state(run_crossing):
    """Moving the intruder back by one step's distance is equivalent to its entering one step later."""
    factors = Decision.of(run_crossing(20, [[0, 0], [1, 3]]), "aircraft_0").factors
    perturbed_values = factors.values - [0, 0, STEP_NM, 0]
    expected = Decision.of(run_crossing(20, [[0, 0], [1, 4]]), "aircraft_0").observation
    assert factors.observe(perturbed_values[None])[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_unperturbed_factors_reproduce_observation(decisions):
    for decision in decisions:
        assert (decision.factors.observe(decision.factors.values[None])[0] == decision.observation).all()


@pytest.mark.slow
def test_factor_speed_ranges_match_settings(decisions):
    for decision in decisions:
        assert decision.factors.low[1::2] == pytest.approx(230.44, abs=0.01)
        assert decision.factors.high[1::2] == pytest.approx(492.55, abs=0.01)


@pytest.mark.slow
def test_factor_position_ranges_stay_between_junctions(decisions):
    for decision in decisions:
        factors = decision.factors
        aircraft_by_agent = decision.env.aircraft()
        junctions = decision.env.junctions
        for group, low_nm, high_nm in zip(factors.features.groups, factors.low[::2], factors.high[::2], strict=True):
            aircraft = aircraft_by_agent[group.replace(" ", "_")]
            assert 0 <= low_nm <= aircraft.flown_nm <= high_nm
            for junction in junctions:
                assert not (junction.first_route == aircraft.route and low_nm < junction.first_nm < high_nm)
                assert not (junction.second_route == aircraft.route and low_nm < junction.second_nm < high_nm)


@pytest.mark.slow
def test_factor_position_range_ends_at_exit_radius(decisions):
    for decision in decisions:
        observations = decision.factors.observe(decision.factors.high[None])
        assert decision.env.features.to_units(observations)[0, 0] >= 5 - 1e-3
