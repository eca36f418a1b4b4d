"""`ExternalBatch`, against the Gymnasium and PettingZoo environments that it wraps."""

from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_spread_v4

import cavok
from cavok import CavokError, Task
from cavok.errors import UnknownNameError, UnsupportedEnvError


class SeedRecorder(gymnasium.Wrapper):
    # A class attribute, because each sub-environment is a deep copy.
    seeds: ClassVar[list[int]] = []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)


def follow_pole_angle(observations):
    return (observations[:, 2] > 0).astype(int)


def measure_episode_length(seed):
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    length = 0
    terminated = False
    while not terminated:
        observation, _, terminated, _, _ = env.step(follow_pole_angle(observation[None])[0])
        length += 1
    return length


def test_evaluate_matches_gymnasium_loop():
    SeedRecorder.seeds.clear()
    policy = cavok.load_policy(follow_pole_angle, SeedRecorder(gymnasium.make("CartPole-v1")))
    evaluation = cavok.evaluate(policy, episodes=8)
    expected_lengths = [measure_episode_length(seed) for seed in SeedRecorder.seeds]
    assert len(set(SeedRecorder.seeds)) == 8
    assert evaluation.per_episode["return"].tolist() == expected_lengths
    assert evaluation.per_episode["steps"].tolist() == expected_lengths


@pytest.mark.parametrize(
    "source", ["mpe2:mpe/simple_spread-v4", "mpe2.simple_spread_v4:env", simple_spread_v4.parallel_env]
)
def test_external_batch_matches_pettingzoo_env(source):
    batch = Task.of(source, N=2, max_cycles=5).batch()
    reference_env = simple_spread_v4.parallel_env(N=2, max_cycles=5)
    step = batch.reset(seed=4)
    observations, _ = reference_env.reset(seed=int(batch.snapshot().arrays["streams"][0]) >> 33)
    for action in range(5):
        assert np.array_equal(step.observations[0], list(observations.values()))
        step = batch.step([[action, 1]])
        observations, rewards, *_ = reference_env.step({"agent_0": action, "agent_1": 1})
        assert step.rewards[0].tolist() == list(rewards.values())
    assert step.truncated.all()
    assert step.episode_done.all()
    assert step.active.all()
    assert np.array_equal(step.final_observations[0], list(observations.values()))


@pytest.mark.parametrize(
    ("env_name", "error_class", "message"),
    [
        ("Cartpole-v1", UnknownNameError, "Did you mean 'CartPole-v1'"),
        ("FrozenLake-v1", UnsupportedEnvError, "vector observations"),
        ("mpe2:mpe/simple_adversary-v3", UnsupportedEnvError, "different spaces"),
        ("nowhere:make", CavokError, "Cannot import"),
        ("builtins:dict", UnsupportedEnvError, "not a Gymnasium or PettingZoo environment"),
    ],
)
def test_load_policy_rejects_unusable_env(env_name, error_class, message):
    with pytest.raises(error_class, match=message):
        cavok.load_policy("random", env_name)
