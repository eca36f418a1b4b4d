"""The tracks of the critical step and of the agent that mattered, against complete episodes replayed from the seed."""

import numpy as np
import pytest

import cavok
from cavok.utils.seeding import derive_seed

pytestmark = pytest.mark.slow

HOLD = 1
HORIZON_STEPS = 40


def replay_return(policy, episode, observation, action=None, hold_steps=0):
    """Return the rewards of `HORIZON_STEPS` from where an agent has `observation`, and then repeats `action`."""
    env = policy.task.batch(restart=False)
    step = env.reset(derive_seed(7, "bench states"), first=episode)
    while not (is_agent := (step.observations == observation).all(2)).any():
        assert step.active.any()
        step = env.step(policy.select_actions(step))
    agent_id = step.agent_ids[is_agent]
    total = 0.0
    for index in range(HORIZON_STEPS):
        actions = policy.select_actions(step)
        if index < hold_steps:
            actions[step.agent_ids == agent_id] = action
        step = env.step(actions)
        total += step.rewards.sum()
    return total


@pytest.mark.parametrize("task_name", ["sector-steps", "shepherd-steps"])
def test_loss_of_critical_step_matches_replay(get_task, task_name):
    task = get_task(task_name)
    index = task.losses[0].argmax()
    arguments = (task.policy, int(task.episodes[0]), task.inputs.observations[0, index])
    other_actions = set(range(task.policy.action_sizes[0])) - {task.inputs.actions[0, index]}
    expected = replay_return(*arguments) - np.mean([replay_return(*arguments, action, 5) for action in other_actions])
    assert task.losses[0, index] == pytest.approx(expected, abs=1e-4)


def test_losses_of_agents_match_replay(get_task):
    task = get_task("sector-agents")
    arguments = (task.policy, int(task.episodes[0]))
    observations = task.inputs.observations[0, :, 0]
    returns = [replay_return(*arguments, observation, HOLD, HORIZON_STEPS) for observation in observations]
    assert task.losses[0] == pytest.approx(replay_return(*arguments, observations[0]) - np.array(returns), abs=1e-4)


@pytest.mark.parametrize("task_name", ["sector-steps", "shepherd-steps", "sector-agents"])
def test_answer_is_equally_often_at_each_position(get_task, task_name):
    losses = get_task(task_name).losses
    assert np.ptp(np.bincount(losses.argmax(1), minlength=losses.shape[1])) <= 1


def test_steps_are_in_chronological_order(get_task):
    assert np.all(np.diff(get_task("sector-steps").inputs.step_indices) > 0)


def test_equal_scores_match_random_baseline(get_task):
    measurements = get_task("sector-agents").score(lambda policy, teams: np.zeros((len(teams), 4)), 0)
    assert [measurements[name].estimate.mean for name in ("top_accuracy", "pair_accuracy")] == [0.25, 0.5]


@pytest.mark.parametrize(
    ("ranker", "message"),
    [
        (lambda policy, teams: teams.rewards, r"which is \[n, agents\]"),
        (lambda policy, teams: teams.rewards[:, :, 0] * np.nan, "NaN"),
    ],
)
def test_score_rejects_invalid_output(get_task, ranker, message):
    with pytest.raises(cavok.CavokError, match=message):
        get_task("sector-agents").score(ranker, 0)
