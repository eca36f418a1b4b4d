"""The guarantees of `BatchEnv`, tested through the sector environment."""

import numpy as np
import pytest

from cavok.errors import ResetNeededError
from sepenv import sector_v0

ARRAY_NAMES = [
    "observations", "active", "agent_ids", "rewards", "terminated", "truncated", "final_observations", "outcomes",
    "episode_done", "episode_metrics",
]  # fmt: skip
STEP_COUNT = 1200


def record_rollout(env, step_count, env_index, step=None):
    """Return the bytes of one sub-environment's arrays at each step, from `step` or else from a reset."""
    step = step or env.reset(seed=7)
    rollout = []
    for step_index in range(step_count):
        step = env.step((step.agent_ids + step_index // 9) % 3)
        rollout.append({name: getattr(step, name)[env_index].tobytes() for name in ARRAY_NAMES})
    return rollout


@pytest.fixture(scope="module")
def reference_rollout():
    """The rollout of sub-environment 2, which spans at least two restarts."""
    rollout = record_rollout(sector_v0.batch_env(3), STEP_COUNT, 2)
    assert sum(arrays["episode_done"] == b"\x01" for arrays in rollout) >= 2
    return rollout


@pytest.mark.parametrize(
    "options",
    [
        {"num_envs": 17},
        {"num_envs": 17, "threads": 4},
        {"num_envs": 3, "threads": 3},
        {"num_envs": 5, "reuse_buffers": True},
    ],
    ids=str,
)
def test_rollout_is_independent_of_batch_options(reference_rollout, options):
    assert record_rollout(sector_v0.batch_env(**options), STEP_COUNT, 2) == reference_rollout


def test_reset_first_selects_the_random_stream(reference_rollout):
    env = sector_v0.batch_env(1)
    assert record_rollout(env, STEP_COUNT, 0, env.reset(seed=7, first=2)) == reference_rollout


def test_sub_environments_have_different_episodes(reference_rollout):
    assert record_rollout(sector_v0.batch_env(3), 100, 1) != reference_rollout[:100]


def test_step_requires_reset():
    env = sector_v0.batch_env(1)
    with pytest.raises(ResetNeededError, match=r"step\(\) was called before reset\(\)"):
        env.step(np.zeros(env.action_shape, np.int64))


def test_step_does_not_overwrite_returned_arrays():
    env = sector_v0.batch_env(8, max_cycles=25)
    env.reset(seed=0)
    arrays_and_copies = []
    for step_index in range(80):
        step = env.step(np.full((8, 30), 2))
        # A reference to all arrays, to a view or to one array must each keep the memory out of the pool.
        references = [
            [getattr(step, name) for name in ARRAY_NAMES],
            [step.observations[3, 1:]],
            [step.final_observations],
            [],
        ]
        arrays_and_copies += [(array, array.copy()) for array in references[step_index % 4]]
    assert all(np.array_equal(array, expected) for array, expected in arrays_and_copies)


def run_until_truncation(env):
    env.reset(seed=0)
    for _ in range(env.settings.max_cycles):
        step = env.step(np.zeros(env.action_shape, np.int64))
    return step


def test_restart_returns_the_next_initial_observations():
    env = sector_v0.batch_env(2, max_cycles=5)
    initial_step = env.reset(seed=0)
    step = run_until_truncation(env)
    assert step.episode_done.all()
    np.testing.assert_array_equal(step.truncated, initial_step.active)
    np.testing.assert_array_equal(step.observations, initial_step.observations)


def test_restart_retains_final_observations():
    step = run_until_truncation(sector_v0.batch_env(2, max_cycles=5))
    expected = run_until_truncation(sector_v0.batch_env(2, max_cycles=5, restart=False))
    np.testing.assert_array_equal(step.final_observations, expected.final_observations)
    np.testing.assert_array_equal(step.final_observations.any(2), step.truncated)


def test_sub_environment_stays_empty_without_restart():
    env = sector_v0.batch_env(2, max_cycles=5, restart=False)
    assert not run_until_truncation(env).active.any()
    assert not env.step(np.zeros((2, 30), int)).episode_done.any()


def test_restore_replays_later_episodes():
    env = sector_v0.batch_env(3)
    record_rollout(env, 200, 0)
    snapshot = env.snapshot()
    expected = record_rollout(env, 900, 1, env.observe())
    assert record_rollout(env, 900, 1, env.restore(snapshot)) == expected


def test_restore_broadcasts_one_sub_environment():
    env = sector_v0.batch_env(3)
    record_rollout(env, 200, 0)
    snapshot = env.snapshot([1])
    expected = record_rollout(env, 900, 1, env.observe())
    other_env = sector_v0.batch_env(5)
    assert record_rollout(other_env, 900, 4, other_env.restore(snapshot)) == expected


@pytest.mark.slow
def test_environment_imports_no_heavy_library(run_python):
    code = """
import sys
from sepenv import sector_v0
env = sector_v0.parallel_env()
env.reset()
env.step(dict.fromkeys(env.agents, 1))
print(sorted({"torch", "ray", "matplotlib", "bluesky"} & set(sys.modules)))
"""
    assert run_python(code).strip() == "[]"
