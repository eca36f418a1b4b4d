"""`MultiAgentView` of the sector under RLlib's stock runners and replay."""

from collections import defaultdict

import numpy as np
import pytest
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import cavok
from cavok.wrappers.parallel import ParallelWrapper
from rllib_configs import MultiAgentView, use_environment

pytestmark = pytest.mark.usefixtures("no_cluster_context")


def build_algorithm(config, **settings):
    config = use_environment(config, "sector", **settings).rl_module(model_config={"fcnet_hiddens": [16, 16]})
    return config.debugging(seed=0).build_algo()


@pytest.mark.slow
@pytest.mark.parametrize("max_cycles", [None, 100])
def test_episode_contains_every_agent_and_reward(max_cycles):
    runner = build_algorithm(PPOConfig(), max_cycles=max_cycles).env_runner
    episode_metrics = []
    runner.config.callbacks(
        on_episode_end=lambda env, **_: episode_metrics.append(env.envs[0].unwrapped.view.episode_metrics)
    )
    [episode] = runner.sample(num_episodes=1)
    assert episode.get_return() == pytest.approx(episode_metrics[0]["return"])
    assert episode.is_truncated == (max_cycles is not None)
    assert episode.is_terminated == (max_cycles is None)
    if max_cycles is None:
        assert len(episode.agent_episodes) == 30


@pytest.mark.slow
@pytest.mark.parametrize(("max_cycles", "expected_terminated"), [(None, [True] * 4), (50, [True, True, False])])
def test_episode_continues_through_empty_sector(max_cycles, expected_terminated):
    settings = {"scenario": {"routes": [[[0, 0], [0, 0.5]]]}, "aircraft": 4, "entry_gaps": [200]}
    [episode] = build_algorithm(PPOConfig(), max_cycles=max_cycles, **settings).env_runner.sample(num_episodes=1)
    trajectories = [episode.agent_episodes[agent] for agent in sorted(episode.agent_episodes)]
    assert [trajectory.is_terminated for trajectory in trajectories] == expected_terminated
    assert sum(map(len, trajectories)) == episode.env_t
    for trajectory in trajectories:
        assert trajectory.get_rewards().tolist() == [-0.001 * (action != 1) for action in trajectory.get_actions()]


def test_training_episodes_differ_from_evaluation_episodes():
    training_env = MultiAgentView.of("sector")()
    evaluation_env = cavok.Task("sector").batch()
    training_env.reset(seed=0)
    evaluation_env.reset(seed=0)
    training_schedules = training_env.view.snapshot().arrays["schedules"]
    assert not np.array_equal(training_schedules, evaluation_env.snapshot().arrays["schedules"])


@pytest.mark.slow
@pytest.mark.parametrize("buffer_type", ["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"])
@pytest.mark.parametrize("fragment_length", [1, 7])
def test_replayed_transitions_match_environment_steps(buffer_type, fragment_length, monkeypatch):
    rewards_by_next_observation = defaultdict(list)
    original_step = ParallelWrapper.step

    def record_step(env, actions):
        result = original_step(env, actions)
        observations, rewards, *_ = result
        for agent in actions:
            rewards_by_next_observation[agent, observations[agent].tobytes()].append(rewards[agent])
        return result

    monkeypatch.setattr(ParallelWrapper, "step", record_step)
    config = DQNConfig().training(replay_buffer_config={"type": buffer_type, "capacity": 700})
    algorithm = build_algorithm(config, aircraft=9, scenario="ladder")
    buffer = algorithm.local_replay_buffer
    for _ in range(1000 // fragment_length):
        buffer.add(algorithm.env_runner.sample(num_timesteps=fragment_length, random_actions=True))
    transitions = buffer.sample(num_items=500)
    assert len({transition.agent_id for transition in transitions}) == 9
    features = cavok.Task("sector").get_spec().features
    for transition in transitions:
        values = features.to_units(np.array(transition.get_observations()))
        distance_nm, next_distance_nm = values[:, 0]
        speed_kt, next_speed_kt = values[:, 1]
        action = transition.get_actions(-1)
        reward = transition.get_rewards(-1)
        assert distance_nm - next_distance_nm == pytest.approx((speed_kt + next_speed_kt) / 2 * 12 / 3600, abs=0.02)
        assert next_speed_kt == pytest.approx(np.clip(speed_kt + (action - 1) * 11.663, 230.44, 492.55), abs=0.01)
        assert reward in rewards_by_next_observation[transition.agent_id, transition.get_observations(-1).tobytes()]
        assert transition.is_terminated == (next_distance_nm <= 5 or reward <= -1)
