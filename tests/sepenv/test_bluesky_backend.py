import numpy as np
import pytest

import cavok
from sepenv import sector_v0

BLUESKY_SETTINGS = {"backend": "bluesky", "bluesky_dt_s": 3}

pytestmark = pytest.mark.slow


def create_env(seed, **settings):
    env = sector_v0.parallel_env(**settings)
    env.reset(seed=seed)
    return env


def run_steps(env, step_count):
    """Step with actions that change every four steps, and return the last observations."""
    for step in range(step_count):
        observations = env.step({agent: (step // 4 + int(agent[-1])) % 3 for agent in env.agents})[0]
    return np.array(list(observations.values()))


@pytest.fixture(scope="module")
def reference_observations():
    """The observations after 12, 24 and 36 steps of an environment that has the simulator to itself."""
    env = create_env(0, **BLUESKY_SETTINGS)
    return [run_steps(env, 12) for _ in range(3)]


def test_bluesky_observations_match_kernel():
    expected = run_steps(create_env(0), 48)
    assert run_steps(create_env(0, **BLUESKY_SETTINGS), 48) == pytest.approx(expected, abs=2e-3)


def test_bluesky_envs_share_simulator_without_interference(reference_observations):
    env = create_env(0, **BLUESKY_SETTINGS)
    other_env = create_env(1, **BLUESKY_SETTINGS)
    for expected in reference_observations:
        snapshot = env.snapshot()
        assert run_steps(env, 12) == pytest.approx(expected, abs=1e-6)
        run_steps(other_env, 5)
    env.restore(snapshot)
    assert run_steps(env, 12) == pytest.approx(reference_observations[-1], abs=1e-5)


@pytest.mark.parametrize(("name", "settings"), [("sector-b", {}), ("right-of-way", {"scenario": "merge"})])
def test_bluesky_policy_scores_match_kernel(name, settings):
    expected = cavok.evaluate(cavok.load_policy(name, **settings), episodes=6).metrics
    metrics = cavok.evaluate(cavok.load_policy(name, **settings, **BLUESKY_SETTINGS), episodes=6).metrics
    assert metrics["exited"].mean == pytest.approx(expected["exited"].mean, abs=0.2)
    assert metrics["return"].mean == pytest.approx(expected["return"].mean, rel=0.15)
