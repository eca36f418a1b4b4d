"""The rows of `collect_decisions` and `gather`."""

import numpy as np
import pytest

import cavok
from cavok.evaluation.episodes import run_episodes
from cavok.experience import collect_decisions, gather


@pytest.fixture(scope="module")
def policy():
    return cavok.load_policy("right-of-way", "sector", scenario="cross", aircraft=3)


@pytest.fixture(scope="module")
def decisions(policy):
    return collect_decisions(policy, policy.task, 3, 7)


def test_collect_decisions_indices_locate_each_row(policy, decisions):
    row_count = 0
    for episode_step in run_episodes(policy, policy.task, 3, 7):
        rows = decisions.step_indices == episode_step.step_index
        indices = decisions.episode_indices[rows], decisions.slots[rows]
        assert np.array_equal(decisions.observations[rows], episode_step.step.observations[indices])
        assert np.array_equal(decisions.actions[rows], episode_step.actions[indices])
        assert np.array_equal(decisions.agent_ids[rows], episode_step.step.agent_ids[indices])
        row_count += episode_step.step.active.sum()
    assert len(decisions.observations) == row_count


def test_collect_decisions_accepts_episode_range():
    policy = cavok.load_policy("hold", "sector", scenario="cross", aircraft=4)
    expected = cavok.evaluate(policy, episodes=20).per_episode
    decisions = collect_decisions(policy, policy.task, range(10, 20), 0)
    assert set(decisions.episode_indices) == set(range(10, 20))
    assert expected["failure_rate"][10:].any()
    np.testing.assert_equal(decisions.evaluation.per_episode, {name: values[10:] for name, values in expected.items()})


def test_gather_labels_with_teacher_actions(policy, decisions):
    experience = gather(policy, cavok.load_policy("hold", policy.task), policy.task, 3, 7)
    assert np.array_equal(experience.observations, decisions.observations)
    assert set(experience.actions) == {1}
