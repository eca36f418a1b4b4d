"""The global state at the end of an episode, checked against the same episode without a step limit."""

import dataclasses

import numpy as np
import pytest

import cavok
from cavok import CavokError, Task
from sepenv import sector_v0

STEP_LIMIT = 7
TASKS = [Task("sector"), Task("shepherd", {"dogs": 2, "sheep": 5}), Task("flight"), Task("CartPole-v1")]


def run_steps(env, step_count=STEP_LIMIT):
    env.reset(seed=0)
    for _ in range(step_count):
        step = env.step(np.zeros(env.action_shape, np.int64))
    return step


def compute_unlimited_state(task, num_envs):
    env = task.batch(num_envs)
    assert not run_steps(env).episode_done.any()
    assert env.state().any(1).all()
    return env.state()


def create_limited_batch(task, **options):
    return task.batch(2, **{"max_episode_steps" if task.is_external else "max_cycles": STEP_LIMIT}, **options)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.env)
def test_batch_state_is_retained_after_truncation(task):
    env = create_limited_batch(task, restart=False, reuse_buffers=True)
    assert run_steps(env).truncated.any(1).all()
    env.step(np.zeros(env.action_shape, np.int64))
    np.testing.assert_array_equal(env.state(), compute_unlimited_state(task, 2))


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.env)
def test_final_states_precede_the_restart(task):
    env = create_limited_batch(task)
    step = run_steps(env)
    expected = compute_unlimited_state(task, 2)
    assert not np.array_equal(env.state(), expected)
    for _ in range(STEP_LIMIT):
        env.step(np.ones(env.action_shape, np.int64))
    np.testing.assert_array_equal(step.final_states, expected)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.env)
def test_final_states_are_zero_while_episodes_continue(task):
    env = create_limited_batch(task, reuse_buffers=True)
    step = run_steps(env, STEP_LIMIT + 1)
    np.testing.assert_array_equal(step.final_states, np.zeros_like(env.state()))


def test_batch_state_is_retained_for_episodes_of_different_lengths():
    env = Task("CartPole-v1").batch(8, restart=False)
    step = env.reset(seed=0)
    expected = np.zeros_like(env.state())
    end_step_count = 0
    while step.active.any():
        step = env.step(np.zeros(env.action_shape, np.int64))
        expected += step.final_observations[:, 0]
        end_step_count += step.episode_done.any()
    assert end_step_count > 1
    np.testing.assert_array_equal(env.state(), expected)


def test_sector_state_is_empty_after_the_last_exit():
    env = sector_v0.batch_env(1, aircraft=1, restart=False)
    run_steps(env, 400)
    assert not env.state().any()


def test_snapshot_retains_the_final_state():
    env = create_limited_batch(Task("sector"), restart=False)
    run_steps(env)
    restored = sector_v0.batch_env(3)
    restored.restore(env.snapshot([1]))
    np.testing.assert_array_equal(restored.state(), compute_unlimited_state(Task("sector"), 2)[[1, 1, 1]])


def test_restore_rejects_final_states_of_another_shape():
    env = sector_v0.batch_env(1)
    env.reset(seed=0)
    with pytest.raises(CavokError, match="final_states"):
        env.restore(dataclasses.replace(env.snapshot(), final_states=np.zeros((1, 7))))


@pytest.mark.parametrize(
    "create_env", [sector_v0.parallel_env, lambda **settings: cavok.roster_env("sector", **settings)]
)
def test_parallel_state_is_retained_after_truncation(create_env):
    env = create_env(max_cycles=STEP_LIMIT)
    env.reset(seed=0)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))
    np.testing.assert_array_equal(env.state(), compute_unlimited_state(Task("sector"), 1)[0])


def test_aec_state_is_retained_after_truncation():
    env = sector_v0.env(max_cycles=STEP_LIMIT)
    env.reset(seed=0)
    for agent in env.agent_iter():
        env.step(None if env.truncations[agent] else 0)
    np.testing.assert_array_equal(env.state(), compute_unlimited_state(Task("sector"), 1)[0])
