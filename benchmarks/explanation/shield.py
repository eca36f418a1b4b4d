"""The speed of shielded episodes, compared with unshielded ones."""

from collections.abc import Iterator

import cavok
from benchmarks.timing import Row, Workload, measure_rates
from cavok.policy.base import Policy
from explainers.audit.shield import Shield

_WARM_UP_STEP_COUNT = 120
_STEP_COUNT = 10


def _create_workload(policy: Policy, num_envs: int) -> Workload:
    """Repeat the same steps of a full sector in each call."""
    assert policy.task is not None
    env = policy.task.batch(num_envs)
    bound_policy = policy.bind(env)
    step = env.reset(0)
    for _ in range(_WARM_UP_STEP_COUNT):
        step = env.step(bound_policy.select_actions(step))
    snapshot = env.snapshot()

    def run_steps() -> float:
        step = env.restore(snapshot)
        decision_count = 0
        for _ in range(_STEP_COUNT):
            decision_count += int(step.active.sum())
            step = env.step(bound_policy.select_actions(step))
        return decision_count

    return run_steps


def run_benchmark() -> Iterator[Row]:
    """Yield the decision rate of `sector-a` with the shield, for one sub-environment and for many."""
    policy = cavok.load_policy("sector-a")
    for num_envs in (1, 128):
        rate, peer_rate = measure_rates(_create_workload(Shield(policy), num_envs), _create_workload(policy, num_envs))
        yield Row(f"Shielded sector-a, num_envs={num_envs}", rate, "decisions/s", "unshielded", peer_rate)
