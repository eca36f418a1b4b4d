"""`FlattenedAgentEnv`, through Gymnasium's and Stable-Baselines3's vector APIs."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3.common.evaluation import evaluate_policy

import cavok
from cavok import CavokError
from cavok.sb3 import sb3_env


class ConstantModel:
    def predict(self, observations, **_):
        return np.ones(len(observations), int), None


def test_vector_env_episode_is_one_agent_lifetime(reference_episode):
    env = cavok.vector_env(reference_episode.env_name, 1, **reference_episode.settings)
    observations, infos = env.reset(seed=3)
    reward_histories = [[] for _ in range(env.num_envs)]
    summaries = []
    while len(summaries) < len(reference_episode.agents):
        assert env.observation_space.contains(observations)
        was_active = infos["active"]
        observations, rewards, terminated, truncated, infos = env.step(np.ones(env.num_envs, int))
        for slot, history in enumerate(reward_histories):
            history.append(rewards[slot])
            if terminated[slot] or truncated[slot]:
                assert bool(infos["final_info"]["outcome"][slot]) == was_active[slot]
                if was_active[slot]:
                    final_observation = infos["final_obs"][slot].tolist()
                    summaries.append((round(sum(history), 4), len(history), final_observation, truncated[slot]))
                history.clear()
    assert sorted(summaries) == reference_episode.agents


def test_vector_env_supports_record_episode_statistics(shepherd_agent):
    env = RecordEpisodeStatistics(cavok.vector_env("shepherd", 1, max_cycles=40))
    env.reset(seed=3)
    while not env.return_queue:
        env.step(np.ones(1, int))
    assert env.return_queue[0] == pytest.approx(shepherd_agent.total_reward, abs=1e-4)


def test_vector_env_does_not_overwrite_returned_arrays():
    env = cavok.vector_env("sector", 2)
    env.reset(seed=0)
    arrays = env.step(np.ones(env.num_envs, int))[:4]
    expected = tuple(array.copy() for array in arrays)
    for _ in range(5):
        env.step(np.zeros(env.num_envs, int))
    assert data_equivalence(arrays, expected)


def test_vector_env_rejects_wrong_action_shape():
    env = cavok.vector_env("sector", 2)
    env.reset(seed=0)
    with pytest.raises(CavokError, match="one for each slot"):
        env.step(np.ones(2, int))


def test_sb3_env_logs_no_idle_episodes(reference_episode):
    env = sb3_env(reference_episode.env_name, 1, **reference_episode.settings)
    env.seed(3)
    env.reset()
    summaries = []
    while len(summaries) < len(reference_episode.agents):
        _, _, dones, infos = env.step(np.ones(env.num_envs, int))
        assert ["terminal_observation" in info for info in infos] == dones.tolist()
        for info in infos:
            if "episode" in info:
                episode = info["episode"]
                final_observation = info["terminal_observation"].tolist()
                summaries.append((round(episode["r"], 4), episode["l"], final_observation, info["TimeLimit.truncated"]))
    assert sorted(summaries) == reference_episode.agents


def test_sb3_env_supports_evaluate_policy(shepherd_agent):
    env = sb3_env("shepherd", 1, max_cycles=40)
    env.seed(3)
    returns, lengths = evaluate_policy(ConstantModel(), env, 1, return_episode_rewards=True)
    assert returns == pytest.approx([shepherd_agent.total_reward], abs=1e-4)
    assert lengths == [shepherd_agent.length]
