import numpy as np
import pytest
from scipy import stats

import cavok
from cavok.errors import CavokError, UnsupportedEnvError
from cavok.utils.statistics import Estimate
from explainers.audit import estimate_failure_probability, estimation
from explainers.audit.estimation import format_probability
from explainers.audit.runner import EpisodeResults
from explainers.audit.subset_simulation import Level
from tests.references.random_walk import WalkEnv, compute_binary_probability, compute_normal_edge_m


def test_common_failures_get_the_exact_interval_and_stop_early(create_walk_policy):
    estimate = estimate_failure_probability(create_walk_policy(edge_m=compute_normal_edge_m(0.1)))
    assert estimate.method == "monte-carlo"
    assert estimate.episodes < 2000
    failure_count = round(estimate.probability.mean * estimate.episodes)
    expected = stats.binomtest(failure_count, estimate.episodes).proportion_ci()
    assert (estimate.probability.low, estimate.probability.high) == pytest.approx(tuple(expected))
    assert expected.low < 0.1 < expected.high
    # Each episode is four steps of 900 s.
    assert estimate.hourly_rate.mean == pytest.approx(estimate.probability.mean)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "truth"),
    [
        ({"edge_m": compute_normal_edge_m(1e-6)}, 1e-6),
        ({"edge_m": 15.5, "gusts": "binary"}, compute_binary_probability(15.5)),
        ({"edge_m": compute_normal_edge_m(1e-4), "max_clearance_m": 8}, 1e-4),
    ],
    ids=["smooth", "ties", "plateau"],
)
def test_subset_simulation_covers_a_known_probability(create_walk_policy, settings, truth):
    policy = create_walk_policy(**settings)
    estimates = [estimate_failure_probability(policy, episodes=10_000, seed=seed, threads=1) for seed in range(6)]
    assert all(estimate.method == "subset" and estimate.episodes <= 10_000 for estimate in estimates)
    intervals = [estimate.probability for estimate in estimates]
    assert sum(interval.low <= truth <= interval.high for interval in intervals) >= 5
    assert np.median([interval.high / interval.low for interval in intervals]) < 10
    assert np.mean([interval.mean for interval in intervals]) == pytest.approx(truth, rel=0.4)


def test_level_with_one_failure_in_each_root_has_the_poisson_interval():
    descriptions = np.array(["fell"] * 7 + [""] * 993, object)
    episodes = EpisodeResults(np.zeros((1000, 1)), np.zeros((1000, 1)), descriptions, np.ones(1000))
    estimate = Level(0.01, episodes, np.arange(1000)).estimate_failure_probability()
    expected_counts = stats.chi2.ppf([0.025, 0.975], [14, 16]) / 2
    assert [estimate.low, estimate.high] == pytest.approx(expected_counts * 1e-5)
    correlated = Level(0.01, episodes, np.arange(1000) // 7).estimate_failure_probability()
    assert correlated.mean == pytest.approx(estimate.mean)
    assert correlated.high / correlated.low > 100


@pytest.mark.parametrize(("max_clearance_m", "independent_count"), [(1e9, 900), (1, 3000)], ids=["ranked", "all tied"])
def test_estimate_without_failures_is_the_bound_of_the_independent_episodes(
    create_walk_policy, max_clearance_m, independent_count
):
    policy = create_walk_policy(edge_m=25, gusts="binary", max_clearance_m=max_clearance_m)
    probability = estimate_failure_probability(policy, episodes=3000).probability
    assert (probability.mean, probability.low) == (0, 0)
    assert probability.high == pytest.approx(1 - 0.025 ** (1 / independent_count))


def test_estimate_does_not_depend_on_threads(create_walk_policy):
    policy = create_walk_policy(edge_m=compute_normal_edge_m(1e-3))
    results = [estimate_failure_probability(policy, episodes=2000, threads=count).to_dict() for count in (1, 3)]
    assert results[0] == results[1]
    assert results[0] != estimate_failure_probability(policy, episodes=2000, seed=1).to_dict()


def test_environment_without_a_model_is_sampled_by_seed(create_walk_policy, monkeypatch):
    monkeypatch.setattr(WalkEnv, "disturbance_model", None)
    estimate = estimate_failure_probability(create_walk_policy(edge_m=compute_normal_edge_m(0.004)), episodes=3000)
    assert (estimate.method, estimate.episodes) == ("monte-carlo", 3000)
    assert 0 < estimate.probability.low < 0.004 < estimate.probability.high


def test_policy_that_samples_actions_gets_monte_carlo(create_walk_policy):
    task = create_walk_policy(edge_m=100).task
    rng = np.random.default_rng(0)
    estimate = estimate_failure_probability(lambda rows: rng.random((len(rows), 2)), task, episodes=1000)
    assert estimate.method == "monte-carlo"


def test_default_episode_count_is_lower_for_slow_episodes(create_walk_policy, monkeypatch):
    clock_s = iter([0.0, 160 * 0.1])
    monkeypatch.setattr(estimation, "time", type("Clock", (), {"process_time": lambda: next(clock_s)}))
    assert estimate_failure_probability(create_walk_policy(edge_m=100), method="monte-carlo").episodes == 1250


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"episodes": 10**7}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"method": "montecarlo"}, "Did you mean 'monte-carlo'"),
        ({"method": "subset", "episodes": 10}, "at least 1,000 episodes"),
    ],
)
def test_estimate_rejects_invalid_options(create_walk_policy, options, message):
    with pytest.raises(CavokError, match=message):
        estimate_failure_probability(create_walk_policy(), **options)


def test_estimate_rejects_an_environment_without_a_hazard():
    with pytest.raises(UnsupportedEnvError, match="defines no failure"):
        estimate_failure_probability(cavok.load_policy("random", "CartPole-v1"))


def test_estimate_rejects_an_external_simulator():
    with pytest.raises(UnsupportedEnvError, match="backend=bluesky"):
        estimate_failure_probability(np.zeros_like, cavok.Task("sector", {"backend": "bluesky"}))


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(2.14e-4, 8.39e-5, 4.91e-4), "2.1e-04 [8.3e-05, 5.0e-04]"),
        (Estimate(0.02, 0.0119, 0.0301), "0.020 [0.011, 0.031]"),
        (Estimate(0, 0, 6.11e-4), "below 6.2e-04"),
        (Estimate(1.0, 1.0, 1.0), "1"),
    ],
)
def test_format_probability_rounds_outward(estimate, expected):
    assert format_probability(estimate) == expected
