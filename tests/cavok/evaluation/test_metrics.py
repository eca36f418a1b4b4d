"""The episodes that an evaluation runs, and the estimates that it reports."""

import numpy as np
import pytest
from scipy import stats

import cavok
from cavok.utils.statistics import Estimate
from sepenv import sector_v0


def test_failure_rate_counts_episodes_with_conflict():
    result = cavok.evaluate(cavok.load_policy("random", "sector", scenario="cross", aircraft=4), episodes=300)
    expected_count = np.count_nonzero(result.per_episode["conflicts"])
    rate = result.metrics["failure_rate"]
    assert 0 < expected_count < 300
    assert str(rate).endswith(f"({expected_count} of 300)")
    assert (rate.low, rate.high) == pytest.approx(tuple(stats.binomtest(expected_count, 300).proportion_ci()))


@pytest.mark.slow
def test_evaluate_matches_pettingzoo_loop():
    policy = cavok.load_policy("right-of-way", "sector")
    env = sector_v0.parallel_env()
    observations, _ = env.reset(seed=11)
    episode_return = 0.0
    action_history = []
    while env.agents:
        actions = {agent: policy(observations[agent]).argmax() for agent in env.agents}
        observations, rewards, *_ = env.step(actions)
        episode_return += sum(rewards.values())
        action_history += actions.values()
    metrics = cavok.evaluate(policy, episodes=3, seed=11).per_episode
    assert metrics["return"][0] == pytest.approx(episode_return)
    assert metrics["speed_changes"][0] == pytest.approx(np.mean(np.array(action_history) != 1))


@pytest.mark.slow
def test_evaluate_seeds_each_episode_by_its_index():
    policy = cavok.load_policy("right-of-way", "sector")
    first_returns = cavok.evaluate(policy, episodes=3, seed=11).per_episode["return"].tolist()
    # This many episodes need two batches.
    returns = cavok.evaluate(policy, episodes=260, seed=11).per_episode["return"].tolist()
    assert returns[:3] == first_returns
    assert len(set(returns)) == 260


@pytest.mark.parametrize(("distribution", "true_mean"), [("normal", 3), ("bernoulli", 0.9)])
def test_estimate_interval_has_nominal_coverage(distribution, true_mean):
    generator = np.random.default_rng(0)
    samples = {"normal": generator.normal(3, 2, (150, 100)), "bernoulli": generator.random((150, 100)) < 0.9}
    estimates = [Estimate.from_samples(sample) for sample in samples[distribution]]
    assert 0.89 < np.mean([estimate.low <= true_mean <= estimate.high for estimate in estimates]) < 0.99


def test_estimate_interval_is_not_empty_without_failures():
    assert Estimate.from_samples(np.ones(100, bool)).low == pytest.approx(0.963, abs=1e-3)
