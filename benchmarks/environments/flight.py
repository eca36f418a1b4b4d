"""The flight environment, compared with calling JSBSim directly."""

from collections.abc import Iterator

from benchmarks.timing import Row, Workload, measure_rates
from cavok.evaluation.episodes import run_episodes
from cavok.policy.conversion import get_task
from cavok.policy.loading import load_policy
from flight_env import flight_v0
from flight_env.config import FlightSettings
from flight_env.simulator import create_simulator
from flight_env.tables import STEP_S, TICK_S

_NUM_ENVS = 8
_JSBSIM_DURATION_S = 60.0


def _create_jsbsim_workload() -> Workload:
    """Only call `run()`, in the same weather. The aircraft stays airborne, where JSBSim is fastest."""
    simulator = create_simulator(FlightSettings().scenario, 0)
    simulator["ic/h-agl-ft"] = 6000
    simulator["ic/vc-kts"] = 90
    simulator["fcs/throttle-cmd-norm"] = 0.75
    run_tick = simulator.run

    def simulate() -> float:
        simulator.run_ic()
        for _ in range(round(_JSBSIM_DURATION_S / TICK_S)):
            run_tick()
        assert simulator["position/h-agl-ft"] > 1000
        return _JSBSIM_DURATION_S

    return simulate


def run_benchmark() -> Iterator[Row]:
    """Yield the rate at which each interface replays the scripted pilot's actions."""
    pilot = load_policy("pilot")
    batch_actions = []
    first_env_actions = []
    agent_step_count = 0
    for episode_step in run_episodes(pilot, get_task(pilot), _NUM_ENVS, 0):
        is_active = episode_step.step.active
        if is_active.any():
            batch_actions.append(episode_step.actions)
            agent_step_count += int(is_active.sum())
        if is_active[0, 0]:
            first_env_actions.append(episode_step.actions[0, 0])
    batch = flight_v0.batch_env(_NUM_ENVS, restart=False)
    parallel_env = flight_v0.parallel_env()
    single_env = flight_v0.single_env()

    def run_batch() -> float:
        batch.reset(0)
        for actions in batch_actions:
            batch.step(actions)
        return agent_step_count * STEP_S

    def run_parallel_env() -> float:
        parallel_env.reset(0)
        for action in first_env_actions:
            parallel_env.step({"pilot_0": action})
        return len(first_env_actions) * STEP_S

    def run_single_env() -> float:
        single_env.reset(seed=0)
        for action in first_env_actions:
            single_env.step(action)
        return len(first_env_actions) * STEP_S

    workloads = {f"batch of {_NUM_ENVS}": run_batch, "ParallelEnv": run_parallel_env, "Gymnasium": run_single_env}
    jsbsim_rate, *rates = measure_rates(_create_jsbsim_workload(), *workloads.values(), round_s=1, round_count=3)
    for name, rate in zip(workloads, rates, strict=True):
        yield Row(f"Flight, {name}", rate, "simulated s per s", "bare JSBSim", jsbsim_rate)
