import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import cavok
from cavok import CavokError
from cavok.utils import plugins

ENV_NAMES = sorted(plugins.get_entry_points("environments"))


def run_episode(reference_episode):
    """Return the environment, and the five dicts of the reset and of every step."""
    env = cavok.roster_env(reference_episode.env_name, **reference_episode.settings)
    observations, infos = env.reset(seed=3)
    results = [(observations, {}, {}, {}, infos)]
    while env.agents:
        assert env.agents == env.possible_agents
        results.append(env.step(dict.fromkeys(env.agents, 1)))
    return env, results


@pytest.mark.parametrize("env_name", ENV_NAMES)
def test_roster_env_passes_parallel_api_test(env_name):
    parallel_api_test(cavok.roster_env(env_name, max_cycles=30), 40)


@pytest.mark.parametrize("env_name", ENV_NAMES)
def test_roster_env_passes_parallel_seed_test(env_name):
    parallel_seed_test(lambda: cavok.roster_env(env_name, max_cycles=30), 10)


@pytest.mark.slow
def test_roster_env_returns_valid_observations_for_all_slots(reference_episode):
    env, results = run_episode(reference_episode)
    for observations, *_ in results:
        assert list(observations) == env.possible_agents
        assert all(env.observation_space(agent).contains(observations[agent]) for agent in observations)


def test_roster_env_returns_zeros_for_empty_slots(reference_episode):
    _, results = run_episode(reference_episode)
    for observations, *_, infos in results[:-1]:
        assert not any(observations[agent].any() for agent, info in infos.items() if not info["active"])


def test_roster_env_preserves_return(reference_episode):
    _, results = run_episode(reference_episode)
    total_reward = sum(sum(rewards.values()) for _, rewards, *_ in results)
    assert total_reward == pytest.approx(sum(agent.total_reward for agent in reference_episode.agents), abs=1e-3)


def test_roster_env_marks_each_decision_active(reference_episode):
    _, results = run_episode(reference_episode)
    decision_count = sum(info["active"] for *_, infos in results[:-1] for info in infos.values())
    assert decision_count == sum(agent.length for agent in reference_episode.agents)


def test_roster_env_ends_all_agents_together(reference_episode):
    _, results = run_episode(reference_episode)
    _, _, terminations, truncations, _ = results[-1]
    is_truncated = any(agent.truncated for agent in reference_episode.agents)
    assert set(truncations.values()) == {is_truncated}
    assert set(terminations.values()) == {not is_truncated}


def test_roster_env_rejects_missing_actions():
    env = cavok.roster_env("sector")
    env.reset()
    with pytest.raises(CavokError, match="one action for each of seat_0"):
        env.step({"seat_0": 1})
