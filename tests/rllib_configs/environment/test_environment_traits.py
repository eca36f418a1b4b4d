"""Stock RLlib on valid but unusual environments: per-agent truncation, reused ids, action offsets, reset seeds."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

import cavok
from cavok import CavokError
from cavok.env.registry import register_env_factory
from rllib_configs import export_policy, use_environment
from rllib_configs.environment.action_offset import add_action_offset, remove_action_offset
from rllib_configs.environment.runner_hooks import use_runner_hooks

pytestmark = pytest.mark.usefixtures("no_cluster_context")


class ScheduledEnv(ParallelEnv):
    """An agent acts at the steps marked `x` in its schedule and earns 1, or the value of its action if `start`."""

    metadata = {"name": "scheduled"}  # noqa: RUF012
    render_mode = None

    def __init__(self, schedules, truncated_agents=(), start=0):
        self.schedules = schedules
        self.truncated_agents = truncated_agents
        self.start = start
        self.possible_agents = list(schedules)

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2, start=self.start)

    def reset(self, seed=None, options=None):
        self.step_index = -1
        self.agents = []
        observations, *_, infos = self.step({})
        return observations, infos

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.step_index += 1
        self.agents = [agent for agent, marks in self.schedules.items() if marks[self.step_index :].startswith("x")]
        agents = sorted({*actions, *self.agents})
        done_agents = set(actions) - set(self.agents)
        return (
            {agent: np.array([self.step_index], np.float32) for agent in agents},
            {agent: float(actions.get(agent, 0) if self.start else agent in actions) for agent in agents},
            {agent: agent in done_agents - set(self.truncated_agents) for agent in agents},
            {agent: agent in done_agents & set(self.truncated_agents) for agent in agents},
            {agent: {} for agent in agents},
        )


class OffsetEnv(gymnasium.Env):
    """One step with an action from -5 to -3, which is also the reward. The observation is random."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(3, start=-5)

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), float(action), True, False, {}


def build_algorithm(env, config=None, **settings):
    config = use_environment(config or PPOConfig(), register_env_factory(env), **settings)
    return config.rl_module(model_config={"fcnet_hiddens": [4]}).debugging(seed=0).build_algo()


def get_first_observations(episodes):
    return [episode.get_observations(0).tobytes() for episode in episodes]


@pytest.mark.parametrize("truncated_agents", [["b"], ["a", "b"], ["a"]])
def test_view_ends_only_the_agent_that_is_done(truncated_agents):
    algorithm = build_algorithm(ScheduledEnv, schedules={"a": "x" * 10, "b": "xxx"}, truncated_agents=truncated_agents)
    [episode] = algorithm.env_runner.sample(num_episodes=1)
    assert len(episode) == 10
    assert episode.get_return() == 13
    for agent, trajectory in episode.agent_episodes.items():
        assert trajectory.is_truncated == (agent in truncated_agents)
        assert trajectory.is_terminated == (agent not in truncated_agents)


@pytest.mark.slow
@pytest.mark.parametrize(
    "schedules",
    [{"a": "xxxxxxxxxx", "b": "xxx...xxxx"}, {"a": "xxxxxxxxxx", "b": "x.x.xx.x.x"}, {"a": "xx..xxx", "b": "..xx...x"}],
)
def test_view_gives_a_reused_agent_id_a_new_trajectory(schedules):
    runner = build_algorithm(ScheduledEnv, schedules=schedules).env_runner
    # A user's mapping function knows only the real ids.
    runner.config.multi_agent(policy_mapping_fn=lambda agent, *_, **__: {"a": "shared", "b": "shared"}[agent])
    expected_lengths = sorted(len(span) for marks in schedules.values() for span in marks.split(".") if span)
    [episode] = runner.sample(num_episodes=1)
    assert sorted(map(len, episode.agent_episodes.values())) == expected_lengths
    assert all(trajectory.is_terminated for trajectory in episode.agent_episodes.values())
    for fragment_length in (1, 2, 3, 4, 7):
        for _ in range(30 // fragment_length):
            runner.sample(num_timesteps=fragment_length)
    metrics = runner.get_metrics()
    assert metrics["episode_return_min"] == sum(expected_lengths)
    assert metrics["episode_return_max"] == sum(expected_lengths)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        PPOConfig().training(train_batch_size_per_learner=37, minibatch_size=37, num_epochs=1),
        DQNConfig().training(num_steps_sampled_before_learning_starts=25, train_batch_size_per_learner=4),
    ],
    ids=["PPO", "DQN"],
)
def test_algorithm_trains_with_reused_agent_ids(config):
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=37)
    algorithm = build_algorithm(ScheduledEnv, config, schedules={"a": "xxxxxxxxxx", "b": "xxx...xxxx"})
    assert algorithm.train()["env_runners"]["episode_return_mean"] == 17


def test_view_adds_the_action_offset():
    algorithm = build_algorithm(ScheduledEnv, schedules={"a": "x" * 20}, start=7)
    [episode] = algorithm.env_runner.sample(num_episodes=1)
    trajectory = episode.agent_episodes["a"]
    assert set(trajectory.get_actions()) == {0, 1}
    assert trajectory.get_rewards().tolist() == (7 + trajectory.get_actions()).tolist()


@pytest.mark.slow
def test_runner_and_exported_policy_agree_on_the_action_offset():
    algorithm = build_algorithm(OffsetEnv)
    policy = export_policy(algorithm)
    for episode in algorithm.env_runner.sample(num_episodes=20, explore=False):
        assert episode.get_return() == -5 + policy.act(episode.get_observations(0)[None])[0]
    assert set(cavok.evaluate(policy, episodes=20).per_episode["return"]) <= {-5, -4, -3}


def test_export_rejects_a_module_that_ignored_the_action_offset():
    algorithm = PPOConfig().environment(OffsetEnv).env_runners(num_env_runners=0).build_algo()
    with pytest.raises(CavokError, match="ignored its start"):
        export_policy(algorithm)


def test_action_offset_applies_to_nested_spaces():
    pair = spaces.Tuple([spaces.Discrete(2, start=3), spaces.Box(0, 1)])
    space = spaces.Dict(pair=pair, vector=spaces.MultiDiscrete([2, 2], start=[-1, 5]))
    indices = {"pair": (1, np.array([0.5], np.float32)), "vector": np.array([0, 1])}
    assert indices in remove_action_offset(space)
    action = add_action_offset(indices, space)
    assert action["pair"] == (4, 0.5)
    assert action["vector"].tolist() == [-1, 6]


def test_complete_episodes_start_from_distinct_states():
    config = PPOConfig().env_runners(batch_mode="complete_episodes")
    runner = build_algorithm("shepherd", config, max_ticks=5).env_runner
    trajectories = [next(iter(runner.sample()[0].agent_episodes.values())) for _ in range(4)]
    assert len(set(get_first_observations(trajectories))) == 4


def test_reset_seeds_are_distinct_and_reproducible():
    runners = [build_algorithm(OffsetEnv).env_runner for _ in range(2)]
    first, second = (get_first_observations(runner.sample(num_episodes=1)[0] for _ in range(5)) for runner in runners)
    assert first == second
    assert len(set(first)) == 5


def test_restored_runner_does_not_repeat_the_first_episodes():
    original, restored = (build_algorithm(OffsetEnv).env_runner for _ in range(2))
    observations = get_first_observations(original.sample(num_timesteps=5))
    restored.set_state({"num_env_steps_sampled_lifetime": 5})
    assert set(observations).isdisjoint(get_first_observations(restored.sample(num_timesteps=5)))


def test_runners_with_several_sub_environments_share_no_episode():
    config = use_runner_hooks(PPOConfig().environment(OffsetEnv).env_runners(num_envs_per_env_runner=3))
    runners = [SingleAgentEnvRunner(config=config.debugging(seed=0), worker_index=index) for index in (1, 2)]
    episodes = [episode for runner in runners for episode in runner.sample(num_episodes=3)]
    assert len(set(get_first_observations(episodes))) == 6
