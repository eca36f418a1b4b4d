"""The shepherd kernel, compared with NumPy, and the growth of its cost with the flock size."""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, Workload, create_workload, measure_rates
from shepherd_env import shepherd_v0
from shepherd_env.batch import ShepherdBatch
from tests.references.numpy_shepherd import NumpyShepherd

_DEFAULT_BOX_SIDE_M = 15
_DEFAULT_SHEEP_PER_M2 = 30 / _DEFAULT_BOX_SIDE_M**2
_TIMED_TICK_COUNT = 10


def _create_batch_workload(batch: ShepherdBatch) -> Workload:
    actions = np.ones(batch.action_shape, np.int64)
    batch.reset(seed=0)
    return create_workload(lambda: batch.step(actions), batch.num_envs)


def _create_numpy_workload(obstacles: object) -> Workload:
    seeds = itertools.count()

    def run_episode() -> float:
        env = NumpyShepherd(obstacles, seed=next(seeds))
        while not env.step([1])[1]:
            env.observe()
        return env.ticks

    return run_episode


def _measure_flock(sheep_count: int, box_side_m: float) -> tuple[float, float]:
    """Return the tick rate over an episode's first ticks, and the mean number of ordered pairs in range during them."""
    scenario = {
        "obstacles": [],
        "size_m": 65 + box_side_m,
        "flock_start": [[53, 53], [53 + box_side_m, 53 + box_side_m]],
    }
    num_envs = max(1, 6000 // sheep_count)
    batch = shepherd_v0.batch_env(num_envs, scenario=scenario, sheep=sheep_count, skip_collecting=False)
    batch.reset(seed=0)
    initial_snapshot = batch.snapshot()
    actions = np.ones(batch.action_shape, np.int64)
    pair_counts = []
    for _ in range(_TIMED_TICK_COUNT):
        x, y = batch.flock().sheep.T
        is_in_range = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 < batch.settings.cohesion_range_m**2
        pair_counts.append(is_in_range.sum() - sheep_count)
        batch.step(actions)

    def run_first_ticks() -> float:
        batch.restore(initial_snapshot)
        for _ in range(_TIMED_TICK_COUNT):
            batch.step(actions)
        return _TIMED_TICK_COUNT * num_envs

    return measure_rates(run_first_ticks)[0], float(np.mean(pair_counts))


def run_benchmark() -> Iterator[Row]:
    """Yield the tick rate of a batch, and the time of one tick for several flock sizes and densities."""
    batch = shepherd_v0.batch_env(256, scenario="C", skip_collecting=False)
    batch_rate, numpy_rate = measure_rates(
        _create_batch_workload(batch), _create_numpy_workload(batch.settings.scenario.obstacles)
    )
    yield Row("Shepherd C, 256 sub-environments", batch_rate, "ticks/s", "plain NumPy", numpy_rate)
    for keeps_density, start_label in ((False, "in the usual box"), (True, "at the usual density")):
        for sheep_count in (30, 300, 3000):
            box_side_m = (sheep_count / _DEFAULT_SHEEP_PER_M2) ** 0.5 if keeps_density else _DEFAULT_BOX_SIDE_M
            rate, pair_count = _measure_flock(sheep_count, box_side_m)
            unit = f"µs a tick; {pair_count:,.0f} pairs in range, {1e9 / rate / pair_count:.2f} ns each"
            yield Row(f"{sheep_count:,} sheep starting {start_label}", 1e6 / rate, unit)
