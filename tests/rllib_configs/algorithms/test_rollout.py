"""Collection of array rollouts, and advantage estimation."""

import numpy as np
import pytest

from rllib_configs.algorithms.rollout import TERMINATED_INDEX, collect_rollout, compute_advantages
from sepenv import sector_v0


def select_actions(observations):
    return (observations[..., 0] * 50).astype(int) % 3


@pytest.mark.slow
def test_collect_rollout_links_each_agent_step_to_its_next_observation():
    env = sector_v0.batch_env(3, max_cycles=230)
    step = env.reset(seed=0)
    snapshot = env.snapshot()
    rollout, _, _ = collect_rollout(env, step, lambda observations: (select_actions(observations), {}), 500)

    step = env.restore(snapshot)
    row = 0
    outcomes = set()
    for _ in range(500):
        previous_step = step
        step = env.step(select_actions(step.observations))
        for slot in map(tuple, np.argwhere(previous_step.active)):
            next_index = rollout.next_observation_indices[row]
            assert np.array_equal(rollout.observations[row], previous_step.observations[slot])
            assert rollout.rewards[row] == step.rewards[slot]
            assert (next_index == TERMINATED_INDEX) == step.terminated[slot]
            if not step.terminated[slot]:
                next_observations = step.final_rows if step.truncated[slot] else step.observations
                assert np.array_equal(rollout.observations[next_index], next_observations[slot])
            outcomes.add(int(step.outcomes[slot]))
            row += 1
    assert row == len(rollout)
    assert outcomes == {0, 1, 2, 3}


def test_compute_advantages_bootstraps_only_without_termination():
    # Rows 0 and 2 belong to an agent that terminates. Row 1 belongs to one that bootstraps from row 3.
    rewards = np.array([1.0, 2, 4])
    values = np.array([10.0, 20, 30, 40], np.float32)
    advantages = compute_advantages(rewards, values, np.array([2, 3, TERMINATED_INDEX]), 0.5, 0.5)
    assert advantages.tolist() == [(1 + 15 - 10) + 0.25 * (4 - 30), 2 + 20 - 20, 4 - 30]
