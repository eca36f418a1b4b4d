"""Free flight, compared with detached BlueSky flying the same traffic: OpenAP A320s, in steps of one second.

The batch also scores, plans routes, observes and generates new scenarios. Beside BlueSky it does the same, which takes
a small fraction of BlueSky's time.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, Workload, measure_rates
from cavok.env.base import BatchEnv
from sepenv import free_flight_v0
from sepenv.free_flight.tables import ROUTE_CANDIDATE

_UNIT = "agent-steps/s"
_ROUTE_FRACTION = 0.8
"""The fraction of actions that follow the route. The others are random."""
_ACTION_CYCLE_LENGTH = 61
_STEP_COUNT = 100
"""About the length of an episode, so that each call covers all of its phases."""


def _create_workload(env: BatchEnv, step_count: int = _STEP_COUNT) -> Workload:
    """Step with actions that depend on the slot alone, so that sub-environment k has the same traffic in any batch."""
    rng = np.random.default_rng(0)
    shape = (_ACTION_CYCLE_LENGTH, 1, env.num_slots)
    actions = np.where(rng.random(shape) < _ROUTE_FRACTION, ROUTE_CANDIDATE, rng.choice(env.action_sizes[0], shape))
    actions = actions.repeat(env.num_envs, 1)
    step = env.reset(0)
    step_index = 0

    def run_steps() -> float:
        nonlocal step, step_index
        agent_step_count = 0
        for _ in range(step_count):
            agent_step_count += np.count_nonzero(step.active)
            step = env.step(actions[step_index % _ACTION_CYCLE_LENGTH])
            step_index += 1
        return float(agent_step_count)

    return run_steps


def _create_batch(num_envs: int, **settings: object) -> BatchEnv:
    return free_flight_v0.batch_env(num_envs, action_type="discrete", reuse_buffers=True, **settings)


def run_benchmark() -> Iterator[Row]:
    """Yield the step rate beside BlueSky's, and the time of an agent-step with 10 to 100 aircraft."""
    batch_workload = _create_workload(_create_batch(256))
    rate, competition_rate, bluesky_rate = measure_rates(
        batch_workload,
        _create_workload(_create_batch(256, observation="competition")),
        _create_workload(_create_batch(1, backend="bluesky")),
        round_count=5,
    )
    yield Row("Free flight, batch of 256", rate, _UNIT, "BlueSky", bluesky_rate)
    yield Row("The same, with the competition's observation", competition_rate, _UNIT, "BlueSky", bluesky_rate)
    # BlueSky's cost is mostly per step, so it gains from holding many scenarios, which the competition does not do.
    bluesky_workload = _create_workload(_create_batch(256, backend="bluesky"), step_count=20)
    rate, bluesky_rate = measure_rates(batch_workload, bluesky_workload, round_count=3)
    yield Row("Free flight, batch of 256", rate, _UNIT, "BlueSky with all 256 at once", bluesky_rate)

    aircraft_counts = (10, 30, 100)
    workloads = [_create_workload(_create_batch(2560 // count, aircraft=count)) for count in aircraft_counts]
    times_us = [1e6 / rate for rate in measure_rates(*workloads, round_count=5)]
    for count, time_us in zip(aircraft_counts[1:], times_us[1:], strict=True):
        yield Row(f"Free flight, {count} aircraft", time_us, "µs an agent-step", "10 aircraft", times_us[0])
