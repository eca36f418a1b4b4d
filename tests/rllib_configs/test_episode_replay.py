"""The array buffer behind RLlib's interface."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from cavok.errors import CavokError, FileFormatError
from rllib_configs import no_cluster, use_environment
from rllib_configs.environment.replay_setup import use_multi_agent_replay
from rllib_configs.episode_replay import PrioritizedEpisodeReplayBuffer

BUFFER_TYPE = "rllib_configs.episode_replay.PrioritizedEpisodeReplayBuffer"


class FavoringBuffer(PrioritizedEpisodeReplayBuffer):
    favored_observation = 0

    def priority_factors(self, observations, module_id):
        return np.where(observations[:, 0] == self.favored_observation, 6.0, 1.0)


def create_chunk(start, count, **done_flags):
    """Return a chunk of one episode whose observations and rewards are their timestep."""
    return SingleAgentEpisode(
        "episode",
        observations=list(np.arange(start, start + count + 1, dtype=np.float32)[:, None]),
        actions=[0] * count,
        rewards=list(range(start, start + count)),
        len_lookback_buffer=0,
        **done_flags,
    )


def count_samples(buffer, observation):
    return [episode.get_observations(0)[0] for episode in buffer.sample(100)].count(observation)


@pytest.fixture
def favoring_buffer():
    buffer = FavoringBuffer(10, alpha=1.0)
    buffer.add(create_chunk(0, 5))
    return buffer


@pytest.mark.parametrize("done_flag", ["terminated", "truncated"])
def test_n_step_sample_spans_chunks_until_episode_end(done_flag):
    buffer = PrioritizedEpisodeReplayBuffer(6)
    buffer.add([create_chunk(0, 3), create_chunk(3, 1)])
    buffer.add(create_chunk(4, 4, **{done_flag: True}))
    episodes = buffer.sample(60, n_step=3, gamma=0.5)
    assert {episode.get_observations(0)[0] for episode in episodes} == set(range(2, 8))
    for episode in episodes:
        start, end = (int(observation[0]) for observation in episode.get_observations())
        assert end == min(start + 3, 8)
        assert episode.get_extra_model_outputs("n_step", 0) == end - start
        assert episode.get_rewards(0) == sum(reward * 0.5**delay for delay, reward in enumerate(range(start, end)))
        assert episode.is_terminated == (end == 8 and done_flag == "terminated")


def test_priority_factors_apply_at_insertion(favoring_buffer):
    assert count_samples(favoring_buffer, 0) == pytest.approx(60, abs=1)


def test_priority_factors_apply_after_update(favoring_buffer):
    favoring_buffer.sample(100)
    favoring_buffer.update_priorities(np.full(100, 0.3))
    assert count_samples(favoring_buffer, 0) == pytest.approx(60, abs=1)


def test_refresh_factors_applies_new_factors(favoring_buffer):
    favoring_buffer.sample(100)
    favoring_buffer.update_priorities(np.full(100, 0.3))
    favoring_buffer.favored_observation = 3
    favoring_buffer.refresh_factors()
    assert count_samples(favoring_buffer, 3) == pytest.approx(60, abs=1)


def test_set_state_continues_unfinished_episode(favoring_buffer):
    restored = PrioritizedEpisodeReplayBuffer(10)
    restored.set_state(favoring_buffer.get_state())
    restored.add(create_chunk(5, 1))
    assert restored.replays["default_policy"].transitions.next_indices[4] == 5


def test_set_state_rejects_other_capacity(favoring_buffer):
    with pytest.raises(CavokError, match="capacity of 10, not 20"):
        PrioritizedEpisodeReplayBuffer(20).set_state(favoring_buffer.get_state())


def test_set_state_rejects_later_version(favoring_buffer):
    with pytest.raises(FileFormatError, match="version 3"):
        favoring_buffer.set_state(favoring_buffer.get_state() | {"version": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0}, "capacity must be an integer"),
        ({"alpha": -1}, "alpha must be a number from 0 to 1"),
        ({"alhpa": 1}, "Did you mean 'alpha'"),
    ],
)
def test_buffer_rejects_invalid_option(options, message):
    with pytest.raises(CavokError, match=message):
        PrioritizedEpisodeReplayBuffer(**options)


def test_sample_rejects_sequences():
    with pytest.raises(CavokError, match="LSTM"):
        PrioritizedEpisodeReplayBuffer().sample(1, batch_length_T=20)


@pytest.fixture(scope="module", params=["CartPole-v1", "sector"])
def trained_dqn(request, tmp_path_factory):
    """Stock DQN after one iteration with a learning rate of 0, so that its TD errors can be recomputed."""
    env = request.param
    config = use_environment(DQNConfig(), env, aircraft=4) if env == "sector" else DQNConfig().environment(env)
    config.training(
        replay_buffer_config={"type": BUFFER_TYPE, "capacity": 400},
        lr=0.0,
        double_q=False,
        num_steps_sampled_before_learning_starts=40,
        store_buffer_in_checkpoints=True,
    )
    config.rl_module(model_config={"fcnet_hiddens": [8]}).reporting(min_sample_timesteps_per_iteration=50)
    with no_cluster(tmp_path_factory.mktemp("results")):
        algorithm = use_multi_agent_replay(config).debugging(seed=0).build_algo()
        algorithm.train()
        yield algorithm


@pytest.mark.slow
def test_stock_dqn_stores_td_error_of_each_transition(trained_dqn):
    [(module_id, replay)] = trained_dqn.local_replay_buffer.replays.items()

    def compute_q_values(observations):
        outputs = trained_dqn.get_module(module_id).compute_q_values({"obs": torch.tensor(observations)})
        return outputs["qf_preds"].detach().numpy()

    # A transition that was never sampled has the error 1, or a duplicate of another's error.
    td_errors, rows, counts = np.unique(replay.priorities.errors, return_index=True, return_counts=True)
    rows = rows[(counts == 1) & (td_errors != 1)]
    observations, actions, rewards, next_observations, terminated, _ = (column[rows] for column in replay.transitions)
    td_targets = rewards + 0.99 * compute_q_values(next_observations).max(1) * ~terminated
    expected = np.abs(td_targets - compute_q_values(observations)[np.arange(len(rows)), actions])
    assert len(rows) > 20
    assert replay.priorities.errors[rows] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_stock_dqn_checkpoint_includes_buffer(trained_dqn, tmp_path):
    [(module_id, replay)] = trained_dqn.local_replay_buffer.replays.items()
    restored = type(trained_dqn).from_checkpoint(trained_dqn.save_to_path(tmp_path / "saved"))
    restored_replay = restored.local_replay_buffer.replays[module_id]
    np.testing.assert_array_equal(restored_replay.transitions.observations, replay.transitions.observations)
    np.testing.assert_array_equal(restored_replay.sample(32, 0.5).first_indices, replay.sample(32, 0.5).first_indices)
