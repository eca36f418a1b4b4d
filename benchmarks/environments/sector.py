"""The sector, compared with BlueSky at its fastest: detached, with the legacy performance model and 12 s steps."""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, Workload, measure_rates
from cavok.env.base import BatchEnv
from sepenv import sector_v0
from sepenv.bluesky_process import get_simulator
from sepenv.config import SectorSettings
from sepenv.geometry.atmosphere import M_S_PER_KT

_UNIT = "agent-steps/s"
_ACTION_PROBABILITIES = (0.05, 0.9, 0.05)
"""Approximately those of a trained policy."""
_ACTION_CYCLE_LENGTH = 61
_M_PER_FT = 0.3048


def _generate_actions(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return itertools.cycle(rng.choice(3, (_ACTION_CYCLE_LENGTH, *shape), p=_ACTION_PROBABILITIES))


def _create_bluesky_workload(scenario: str) -> Workload:
    """Replay one episode's traffic. BlueSky only moves it, and computes no observation, reward or separation."""
    settings = SectorSettings.parse({"scenario": scenario})
    bluesky = get_simulator().bluesky
    env = sector_v0.parallel_env(scenario=scenario)
    env.reset(0)
    action_iterator = _generate_actions((settings.aircraft,))
    recorded_steps = []
    previous_aircraft = {}
    while env.agents:
        aircraft = env.aircraft()
        actions = next(action_iterator)
        entering_aircraft = [(name, state) for name, state in aircraft.items() if name not in previous_aircraft]
        leaving_indices = [index for index, name in enumerate(previous_aircraft) if name not in aircraft]
        recorded_steps.append((entering_aircraft, leaving_indices, actions[: len(aircraft)]))
        env.step(dict(zip(aircraft, actions, strict=False)))
        previous_aircraft = aircraft
    headings_deg = [bluesky.tools.geo.qdrdist(*route[0], *route[1])[0] for route in settings.scenario.routes]
    target_speeds_m_s = np.array([settings.min_cas_kt, np.nan, settings.max_cas_kt]) * M_S_PER_KT
    altitude_m = settings.altitude_ft * _M_PER_FT
    bluesky.core.simtime.setdt(settings.step_s)

    def replay_episode() -> float:
        traffic = bluesky.traf
        for entering_aircraft, leaving_indices, actions in recorded_steps:
            if leaving_indices:
                traffic.delete(leaving_indices)
            for name, state in entering_aircraft:
                cas_m_s = state.cas_kt * M_S_PER_KT
                traffic.cre(name.upper(), "A320", state.lat, state.lon, headings_deg[state.route], altitude_m, cas_m_s)
            speeds_m_s = np.where(actions == 1, traffic.cas, target_speeds_m_s[actions])
            traffic.ap.selspdcmd(np.arange(len(actions)), speeds_m_s)
            bluesky.sim.step()
        traffic.delete(np.arange(traffic.ntraf))
        return sum(len(actions) for *_, actions in recorded_steps)

    return replay_episode


def _create_batch_workload(env: BatchEnv) -> Workload:
    action_iterator = _generate_actions(env.action_shape)
    env.reset(0)
    return lambda: sum(np.count_nonzero(env.step(next(action_iterator)).active) for _ in range(500))


def _create_parallel_workload(scenario: str) -> Workload:
    env = sector_v0.parallel_env(scenario=scenario)
    action_arrays = itertools.islice(_generate_actions((len(env.possible_agents),)), _ACTION_CYCLE_LENGTH)
    action_iterator = itertools.cycle([actions.tolist() for actions in action_arrays])
    env.reset(0)

    def run_episode() -> float:
        env.reset()
        agent_step_count = 0
        while env.agents:
            agent_step_count += len(env.agents)
            env.step(dict(zip(env.agents, next(action_iterator), strict=False)))
        return agent_step_count

    return run_episode


def _create_aec_workload(scenario: str) -> Workload:
    env = sector_v0.env(scenario=scenario)
    action_iterator = itertools.cycle(next(_generate_actions((997,))).tolist())
    env.reset(0)

    def run_episode() -> float:
        env.reset()
        agent_step_count = 0
        for _ in env.agent_iter():
            _, _, terminated, truncated, _ = env.last()
            agent_step_count += not terminated
            env.step(None if terminated or truncated else next(action_iterator))
        return agent_step_count

    return run_episode


def _count_active_aircraft(env: BatchEnv) -> float:
    """Return the mean number of active aircraft in a sub-environment."""
    return env.observe().active.sum() / env.num_envs


def _compute_observation_bytes(env: BatchEnv) -> float:
    """Return the size of the observations for each active aircraft, including empty slots."""
    return 4 * len(env.features) * env.num_slots / _count_active_aircraft(env)


def _measure_dense_traffic() -> Iterator[Row]:
    """Measure a grid of 20 by 20 routes. Its separation minimum is tiny, because conflicts would remove aircraft."""
    offsets_deg = np.linspace(-1.7, 1.7, 20).tolist()
    routes = [route for offset in offsets_deg for route in ([[offset, -2], [offset, 2]], [[-2, offset], [2, offset]])]
    dense_env = sector_v0.batch_env(8, scenario={"routes": routes}, aircraft=20_000, separation_nm=1e-6)
    default_env = sector_v0.batch_env(256, scenario="B")
    dense_rate, default_rate = measure_rates(_create_batch_workload(dense_env), _create_batch_workload(default_env))
    label = f"Sector of 40 routes, {_count_active_aircraft(dense_env):.0f} airborne"
    yield Row(label, dense_rate, _UNIT, "sector B", default_rate)
    yield Row(
        "The same, observations' memory",
        _compute_observation_bytes(dense_env),
        "bytes an agent-step",
        "sector B",
        _compute_observation_bytes(default_env),
    )


def run_benchmark() -> Iterator[Row]:
    """Yield the step rate of each interface in scenarios A and B, and of a batch with dense traffic."""
    for scenario in ("A", "B"):
        workloads = {
            "batch of 256": _create_batch_workload(sector_v0.batch_env(256, scenario=scenario)),
            "batch of 16": _create_batch_workload(sector_v0.batch_env(16, scenario=scenario)),
            "ParallelEnv": _create_parallel_workload(scenario),
            "AEC": _create_aec_workload(scenario),
        }
        bluesky_rate, *rates = measure_rates(_create_bluesky_workload(scenario), *workloads.values())
        for name, rate in zip(workloads, rates, strict=True):
            yield Row(f"Sector {scenario}, {name}", rate, _UNIT, "BlueSky", bluesky_rate)
    yield from _measure_dense_traffic()
