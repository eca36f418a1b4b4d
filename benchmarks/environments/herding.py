"""The herding kernels, compared with NumPy, and the growth of their cost with the number of sheep."""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, Workload, measure_rates
from cavok.policy.conversion import as_policy
from shepherd_env import herding_v0
from shepherd_env.herding.batch import HerdingBatch
from tests.references.numpy_herding import NumpyHerding

_EPISODE_TICK_COUNT = 100
_SCALING_TICK_COUNT = 10
_NUMPY_ENV_COUNT = 2


def _record_actions(batch: HerdingBatch, tick_count: int) -> tuple[list[np.ndarray], Workload]:
    """Run the baseline from a reset. Returns its actions, and a workload that replays them on `batch`."""
    policy = as_policy(batch.baselines["nearest-group"](batch), batch)
    step = batch.reset(seed=0)
    snapshot = batch.snapshot()
    action_sequence = []
    for _ in range(tick_count):
        action_sequence.append(policy.select_actions(step))
        step = batch.step(action_sequence[-1])
    batch.restore(snapshot)

    def replay_actions() -> float:
        batch.restore(snapshot)
        for actions in action_sequence:
            batch.step(actions)
        return tick_count * batch.num_envs

    return action_sequence, replay_actions


def _compare_with_numpy() -> Row:
    batch = herding_v0.batch_env(256)
    action_sequence, batch_workload = _record_actions(batch, _EPISODE_TICK_COUNT)
    initial_states = [batch.flock(env_index) for env_index in range(_NUMPY_ENV_COUNT)]

    def replay_in_numpy() -> float:
        for env_index, state in enumerate(initial_states):
            env = NumpyHerding(state)
            for actions in action_sequence:
                env.step(actions[env_index].tolist())
                env.observe()
        return _EPISODE_TICK_COUNT * _NUMPY_ENV_COUNT

    batch_rate, numpy_rate = measure_rates(batch_workload, replay_in_numpy, round_count=5)
    return Row("Herding, 256 sub-environments", batch_rate, "ticks/s", "plain NumPy", numpy_rate)


def _measure_flock(sheep_count: int, keeps_density: bool) -> Row:
    factor = sheep_count // 30 if keeps_density else 1
    scenario = {"size_m": 120 * factor**0.5}
    batch = herding_v0.batch_env(6000 // sheep_count, scenario=scenario, sheep=sheep_count, groups=4 * factor)
    action_sequence, workload = _record_actions(batch, _SCALING_TICK_COUNT)
    pair_counts = []
    for actions in action_sequence:
        x, y = batch.flock().sheep.T
        is_in_range = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 < batch.settings.cohesion_range_m**2
        pair_counts.append(is_in_range.sum() - sheep_count)
        batch.step(actions)
    pair_count = np.mean(pair_counts)
    [rate] = measure_rates(workload, round_s=0.05, round_count=5)
    unit = f"µs a tick; {pair_count:,.0f} pairs in range, {1e9 / rate / pair_count:.2f} ns each"
    return Row(f"Herding, {sheep_count:,} sheep in {4 * factor} groups", 1e6 / rate, unit)


def run_benchmark() -> Iterator[Row]:
    """Yield the tick rate of a batch, and the time of one tick with larger groups and with more groups."""
    yield _compare_with_numpy()
    for sheep_count, keeps_density in ((30, False), (300, False), (3000, False), (300, True), (3000, True)):
        yield _measure_flock(sheep_count, keeps_density)
