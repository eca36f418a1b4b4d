"""Rendering in the mode `rgb_array`."""

from collections.abc import Iterator

import numpy as np

import cavok
from benchmarks.timing import Row, create_workload, measure_rates
from cavok.wrappers.parallel import ParallelWrapper


def _measure_frame_rate(env_name: str) -> float:
    env = ParallelWrapper(cavok.Task(env_name).env_class, "rgb_array")
    action = np.ones(env.batch.action_shape[2:], np.int64)[()]

    def step_and_render() -> None:
        if not env.agents:
            env.reset()
        env.step(dict.fromkeys(env.agents, action))
        env.render()

    return measure_rates(create_workload(step_and_render))[0]


def run_benchmark() -> Iterator[Row]:
    """Yield each environment's frame rate."""
    for env_name in ("sector", "shepherd", "flight"):
        yield Row(f"Rendering, {env_name}", _measure_frame_rate(env_name), "frames/s")
