"""Memory leaks, measured as resident memory so that allocations of compiled code and JSBSim are included."""

import gc
from collections.abc import Callable, Iterator

import numpy as np
import psutil

import cavok
from benchmarks.timing import Row
from cavok.wrappers.parallel import ParallelWrapper

_STEP_COUNTS = {"sector": 1_000_000, "shepherd": 1_000_000, "flight": 50_000}


def _measure_growth_mb(function: Callable[[], object], call_count: int) -> float:
    """Return the growth of resident memory over `call_count` calls, after a tenth as many warm-up calls."""
    resident_bytes = []
    for count in (call_count // 10, call_count):
        for _ in range(count):
            function()
        gc.collect()
        resident_bytes.append(psutil.Process().memory_info().rss)
    return (resident_bytes[1] - resident_bytes[0]) / 1e6


def _measure_env(env_name: str, step_count: int) -> Iterator[Row]:
    env_class = cavok.Task(env_name).env_class
    env = ParallelWrapper(env_class)
    action = np.ones(env.batch.action_shape[2:], np.int64)[()]

    def step_env() -> None:
        if not env.agents:
            env.reset()
        env.step(dict.fromkeys(env.agents, action))

    def create_and_close_env() -> None:
        new_env = ParallelWrapper(env_class)
        new_env.reset()
        new_env.step(dict.fromkeys(new_env.agents, action))
        new_env.close()

    prefix = f"Growth of memory, {env_name}"
    yield Row(f"{prefix}, {step_count:,} steps of the ParallelEnv", _measure_growth_mb(step_env, step_count), "MB")
    yield Row(f"{prefix}, 1,000 environments made and closed", _measure_growth_mb(create_and_close_env, 1000), "MB")


def run_benchmark() -> Iterator[Row]:
    """Yield each environment's memory growth over many steps and over many instances."""
    for env_name, step_count in _STEP_COUNTS.items():
        yield from _measure_env(env_name, step_count)
