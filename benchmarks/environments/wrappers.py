"""The overhead of the vector wrappers over the batch, and of the fixed-agents wrapper over the parallel environment."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import cavok
from benchmarks.timing import Row, Workload, measure_rates
from cavok.sb3.vec_env import sb3_env
from cavok.wrappers.parallel import ParallelWrapper

_NUM_ENVS = 256
_STEP_COUNT = 600
"""Enough to include the ends of episodes, where a wrapper's overhead is highest."""


def _create_vector_workload(env: Any, action_shape: tuple[int, ...]) -> Workload:
    actions = np.ones(action_shape, np.int64)
    env.reset()

    def run_steps() -> float:
        for _ in range(_STEP_COUNT):
            env.step(actions)
        return _NUM_ENVS * _STEP_COUNT

    return run_steps


def _create_parallel_workload(env: Any) -> Workload:
    def run_episode() -> float:
        env.reset()
        step_count = 0
        while env.agents:
            env.step(dict.fromkeys(env.agents, 1))
            step_count += 1
        return step_count

    return run_episode


def run_benchmark() -> Iterator[Row]:
    """Yield the step rate of each wrapper."""
    for env_name in ("sector", "shepherd"):
        batch = cavok.Task(env_name).batch(_NUM_ENVS)
        wrappers = {
            "Gymnasium VectorEnv": cavok.vector_env(env_name, _NUM_ENVS),
            "Stable-Baselines3 VecEnv": sb3_env(env_name, _NUM_ENVS),
        }
        workloads = [_create_vector_workload(wrapper, (wrapper.num_envs,)) for wrapper in wrappers.values()]
        batch_rate, *wrapper_rates = measure_rates(_create_vector_workload(batch, batch.action_shape), *workloads)
        for name, rate in zip(wrappers, wrapper_rates, strict=True):
            yield Row(f"{name}, {env_name}, {_NUM_ENVS} sub-environments", rate, "steps/s", "the batch", batch_rate)
        fixed_agents_rate, parallel_rate = measure_rates(
            _create_parallel_workload(cavok.roster_env(env_name)),
            _create_parallel_workload(ParallelWrapper(type(batch))),
        )
        yield Row(
            f"Fixed agents, {env_name}, one sub-environment",
            fixed_agents_rate,
            "steps/s",
            "parallel_env",
            parallel_rate,
        )
