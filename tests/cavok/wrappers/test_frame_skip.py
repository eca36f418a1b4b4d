"""SuperSuit's frame skipping over the PettingZoo wrappers."""

import pytest
import supersuit

import cavok
from sepenv import sector_v0

FACTORIES = [lambda: sector_v0.parallel_env(aircraft=6), lambda: cavok.roster_env("sector", aircraft=6)]


def collect_step_rewards(env):
    env.reset(seed=1)
    step_rewards = []
    while env.agents:
        _, rewards, *_ = env.step(dict.fromkeys(env.agents, 2))
        step_rewards.append(sum(rewards.values()))
    return step_rewards


@pytest.mark.parametrize("create_env", FACTORIES, ids=["parallel", "fixed agents"])
def test_frame_skip_preserves_return(create_env):
    expected = collect_step_rewards(create_env())
    actual = collect_step_rewards(supersuit.frame_skip_v0(create_env(), 3, default_action=2))
    assert len(actual) < len(expected)
    assert sum(actual) == pytest.approx(sum(expected))


@pytest.mark.parametrize("create_env", FACTORIES, ids=["parallel", "fixed agents"])
def test_frame_skip_random_counts_follow_reset_seed(create_env):
    env = supersuit.frame_skip_v0(create_env(), (1, 5), default_action=2)
    assert collect_step_rewards(env) == collect_step_rewards(env)
