"""Free flight in BlueSky, which is an independent implementation of the kernel's flight model."""

import numpy as np
import pytest

from sepenv import free_flight_v0, sector_v0

pytestmark = pytest.mark.slow

SHORT_FLIGHTS = {
    "scenarios": [
        {
            "sector": [[51.8, 179.5], [51.8, 180.5], [52.2, 180.5], [52.2, 179.5]],
            "obstacles": [[[51.9, 179.98], [51.9, 180.02], [52.1, 180]]],
            "aircraft": [{"start": [52, 179.9], "goal": [52, 180.1]}, {"start": [52, 180.05], "goal": [52, 179.8]}],
        }
    ]
}


def run_steps(env, step_count, action_scale=1.5):
    """Return the aircraft records and the rewards of every step, as one array of numbers."""
    generator = np.random.default_rng(0)
    rows = []
    for _ in range(step_count):
        step = env.step(action_scale * env.sample_actions(generator))
        rows.append(np.append(env.arrays.aircraft.ravel().tolist(), step.rewards))
    return np.array(rows)


def create_envs(num_envs, **settings):
    envs = [free_flight_v0.batch_env(num_envs, backend=backend, **settings) for backend in ("kernel", "bluesky")]
    for env in envs:
        env.reset(3)
    return envs


def test_bluesky_matches_kernel_through_arrivals_and_restarts():
    kernel_env, bluesky_env = create_envs(2, scenario=SHORT_FLIGHTS, threads=2)
    assert run_steps(bluesky_env, 12, 0.02) == pytest.approx(run_steps(kernel_env, 12, 0.02), abs=1e-5)
    assert (kernel_env.arrays.episodes["cycles"] < 12).all()


def test_bluesky_continues_after_sector_and_restore():
    kernel_env, bluesky_env = create_envs(1)
    snapshot = bluesky_env.snapshot()
    expected = [run_steps(kernel_env, 3) for _ in range(2)]
    assert run_steps(bluesky_env, 3) == pytest.approx(expected[0], abs=1e-5)
    sector_env = sector_v0.batch_env(1, backend="bluesky", bluesky_dt_s=6)
    sector_env.reset(0)
    sector_env.step(np.zeros(sector_env.action_shape, int))
    assert run_steps(bluesky_env, 3) == pytest.approx(expected[1], abs=1e-5)
    bluesky_env.restore(snapshot)
    assert run_steps(bluesky_env, 3) == pytest.approx(expected[0], abs=1e-5)
