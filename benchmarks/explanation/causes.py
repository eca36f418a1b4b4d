"""The truth and the speed of the sector's advisories.

`python -m benchmarks.explanation.causes POLICY...` measures other policies, such as a run directory.
"""

import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np

import cavok
from benchmarks.timing import Row
from cavok.evaluation.episodes import run_episodes
from explainers.causal import compute_advisories
from tests.references.sector_interventions import (
    HOLD,
    Case,
    iterate_speed_changes,
    parse_named_aircraft,
    select_actions_without,
    simulate_closest_approaches,
)

_POLICY_NAMES = ("sector-a", "sector-b", "sector-any")
_SPEED_CHANGE_COUNT = 3000
_SEED = 1000
_BUSY_AIRCRAFT_COUNT = 28


def _measure_truth(name: str) -> Iterator[Row]:
    policy = cavok.load_policy(name)
    cases = []
    advisories = []
    for env, env_index, slots, actions in iterate_speed_changes(policy, _SPEED_CHANGE_COUNT, _SEED):
        snapshot = env.snapshot([env_index])
        for slot, advisory in compute_advisories(policy, env, actions, env_index, slots).items():
            cases.append(Case(snapshot, slot, parse_named_aircraft(advisory.sentence)))
            advisories.append(advisory)
    is_changed = select_actions_without(policy, cases) != [advisory.action for advisory in advisories]
    cause_counts = np.array([len(case.others) for case in cases])
    label = f"`{name}`, {len(cases):,} speed changes"
    yield Row(f"{label}: removing the named aircraft changes the action", 100 * is_changed.mean(), "%")
    yield Row(f"{label}: one aircraft is named", 100 * np.mean(cause_counts == 1), "%")
    yield Row(f"{label}: none is named", 100 * np.mean(cause_counts == 0), "%")

    pairs = [
        (case._replace(others=[encounter["agent"]]), encounter)
        for case, advisory in zip(cases, advisories, strict=True)
        for encounter in advisory.to_dict()["encounters"]
    ]
    pair_cases, encounters = zip(*pairs, strict=True)
    maneuvers = [encounter["maneuver"] for encounter in encounters]
    errors_nm = [
        simulate_closest_approaches(pair_cases, actions).min(0) - [encounter[key] for encounter in encounters]
        for actions, key in ((HOLD, "closest_approach_nm"), (maneuvers, "maneuver_closest_approach_nm"))
    ]
    yield Row(f"{label}: largest error of a closest approach", np.abs(errors_nm).max(), "NM")


def _measure_latency(name: str) -> Iterator[Row]:
    latencies_ms: list[float] = []
    # The traffic is made denser until the sector holds enough aircraft.
    for entry_gap in (20, 12, 8):
        policy = cavok.load_policy(name, entry_gaps=[entry_gap], aircraft=60)
        for episode_step in run_episodes(policy, policy.task, 1, _SEED):
            slots = np.flatnonzero(episode_step.step.active[0]).tolist()
            if len(slots) >= _BUSY_AIRCRAFT_COUNT:
                start_time = time.process_time()
                compute_advisories(policy, episode_step.env, slots=slots[:_BUSY_AIRCRAFT_COUNT])
                latencies_ms.append(1000 * (time.process_time() - start_time))
        if latencies_ms:
            label = f"`{name}`, checked sentences for {_BUSY_AIRCRAFT_COUNT} aircraft"
            yield Row(f"{label}: median of {len(latencies_ms)} steps", float(np.median(latencies_ms)), "ms")
            yield Row(f"{label}: 95th percentile", float(np.percentile(latencies_ms, 95)), "ms")
            return


def run_benchmark(policy_names: Sequence[str] = _POLICY_NAMES) -> Iterator[Row]:
    """Yield how often each policy's advisories are true, the error of their figures, and their latency."""
    for name in policy_names:
        yield from _measure_truth(name)
        yield from _measure_latency(name)


if __name__ == "__main__":
    for row in run_benchmark(sys.argv[1:] or _POLICY_NAMES):
        print(*row.format_cells()[:2], sep=": ", flush=True)
