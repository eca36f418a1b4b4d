"""A batch with two threads, compared with one thread, in wall-clock time."""

import time
from collections.abc import Iterator

import numpy as np

import cavok
from benchmarks.timing import Row, Workload, measure_rates

_STEP_COUNT = 200


def _create_batch_workload(env_name: str, num_envs: int, thread_count: int) -> Workload:
    """Repeat the same steps in each call, because the cost of a step changes during an episode."""
    batch = cavok.Task(env_name).batch(num_envs, threads=thread_count)
    actions = np.ones(batch.action_shape, np.int64)
    batch.reset(0)
    for _ in range(_STEP_COUNT):
        batch.step(actions)
    snapshot = batch.snapshot()

    def run_steps() -> float:
        batch.restore(snapshot)
        for _ in range(_STEP_COUNT):
            batch.step(actions)
        return num_envs * _STEP_COUNT

    return run_steps


def run_benchmark() -> Iterator[Row]:
    """Yield the step rate with two threads for each environment and batch size."""
    for env_name in ("sector", "shepherd"):
        for num_envs in (256, 2048):
            two_thread_rate, one_thread_rate = measure_rates(
                _create_batch_workload(env_name, num_envs, 2),
                _create_batch_workload(env_name, num_envs, 1),
                clock=time.perf_counter,
            )
            label = f"Two threads, {env_name}, {num_envs:,} sub-environments"
            yield Row(label, two_thread_rate, "steps/s", "one thread", one_thread_rate)
