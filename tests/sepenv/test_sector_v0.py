"""PettingZoo's conformance tests, and the behavior that they leave unspecified for agents that enter and leave."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pettingzoo
import pytest
from pettingzoo import test as conformance
from pettingzoo.test.state_test import state_test

from sepenv import sector_v0

SCENARIOS = ["A", "B", "cross", "ladder", "merge"]

pytestmark = pytest.mark.filterwarnings("ignore:Unknown reset option", "ignore:There is no display")


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_sector_passes_pettingzoo_api_tests(scenario):
    conformance.api_test(sector_v0.env(scenario=scenario), num_cycles=1000)
    conformance.parallel_api_test(sector_v0.parallel_env(scenario=scenario), num_cycles=1000)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_sector_passes_pettingzoo_seed_tests(scenario):
    conformance.seed_test(lambda: sector_v0.env(scenario=scenario))
    conformance.parallel_seed_test(lambda: sector_v0.parallel_env(scenario=scenario))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_sector_passes_pettingzoo_state_test(scenario):
    state_test(sector_v0.env(scenario=scenario), sector_v0.parallel_env(scenario=scenario), num_cycles=300)


@pytest.mark.slow
def test_sector_passes_pettingzoo_render_test():
    conformance.render_test(sector_v0.env)


def test_sector_passes_pettingzoo_max_cycles_test():
    conformance.max_cycles_test(
        SimpleNamespace(
            env=lambda **options: sector_v0.env(aircraft=3, **options),
            parallel_env=lambda **options: sector_v0.parallel_env(aircraft=3, **options),
        )
    )


def test_registry_creates_parallel_env():
    observations, _ = pettingzoo.make("parallel", "sepenv/sector-v0", scenario="B").reset(seed=0)
    assert observations.keys() == {f"aircraft_{index}" for index in range(4)}


def test_registry_creates_aec_env():
    assert isinstance(pettingzoo.make("aec", "sepenv/sector-v0"), pettingzoo.AECEnv)


@pytest.mark.parametrize(
    "settings", [{}, pytest.param({"aircraft": 300, "scenario": "ladder"}, marks=pytest.mark.slow)]
)
def test_parallel_step_reports_entering_and_done_agents(settings):
    env = sector_v0.parallel_env(**settings)
    rng = np.random.default_rng(0)
    entered_agents = list(env.reset(seed=3)[0])
    done_agents = []
    while env.agents:
        acting_agents = list(env.agents)
        results = env.step({agent: rng.integers(3) for agent in acting_agents})
        observations, rewards, terminations, _, infos = results
        new_agents = [agent for agent in env.agents if agent not in acting_agents]
        assert all(list(result) == acting_agents + new_agents for result in results)
        assert all(rewards[agent] == 0 for agent in new_agents)
        assert not any(terminations[agent] for agent in new_agents)
        for agent in acting_agents:
            assert terminations[agent] == (agent not in env.agents)
            assert terminations[agent] == ("outcome" in infos[agent])
            assert env.observation_space(agent).contains(observations[agent])
            if infos[agent].get("outcome") == "exited":
                assert 3 < env.batch.features.to_units(observations[agent])[0] <= 5
        entered_agents += new_agents
        done_agents += [agent for agent in acting_agents if terminations[agent]]
    assert entered_agents == env.possible_agents
    assert sorted(done_agents) == sorted(entered_agents)
    assert env.batch.num_slots <= 64


@pytest.mark.slow
def test_entry_gaps_are_uniform():
    env = sector_v0.parallel_env(aircraft=600)
    env.reset(seed=0)
    entries = {}
    while env.agents:
        for agent, aircraft in env.aircraft().items():
            if agent not in entries:
                entries[agent] = (int(env.batch.clock[0]), aircraft.route)
        env.step(dict.fromkeys(env.agents, 1))
    assert list(entries.values()) == sorted(entries.values())
    steps, routes = np.array(list(entries.values())).T
    gaps = np.concatenate([np.diff(steps[routes == route]) for route in range(3)])
    values, counts = np.unique(gaps, return_counts=True)
    assert values.tolist() == [20, 25, 30]
    assert counts / len(gaps) == pytest.approx([1 / 3] * 3, abs=0.06)


def test_clock_skips_empty_sector():
    env = sector_v0.parallel_env()
    env.reset(options={"arrivals": [[1, 5000], [2, 40]]})
    assert env.aircraft()["aircraft_0"].route == 2
    while env.agents == ["aircraft_0"]:
        env.step({"aircraft_0": 1})
    assert env.agents == ["aircraft_1"]
    assert env.batch.clock[0] == 5000


def test_truncation_returns_final_observation_without_spawning():
    options = {"arrivals": [[0, 0], [1, 3]]}
    env = sector_v0.parallel_env(max_cycles=3)
    unlimited_env = sector_v0.parallel_env()
    env.reset(options=options)
    unlimited_env.reset(options=options)
    for _ in range(3):
        observations, rewards, terminations, truncations, infos = env.step({"aircraft_0": 2})
        expected_observations = unlimited_env.step({"aircraft_0": 2})[0]
    assert terminations == {"aircraft_0": False}
    assert truncations == {"aircraft_0": True}
    assert rewards == {"aircraft_0": -0.001}
    assert infos == {"aircraft_0": {"outcome": "timeout"}}
    assert env.agents == []
    assert observations["aircraft_0"][:4].tolist() == expected_observations["aircraft_0"][:4].tolist()


def run_aec_steps(env, step_count):
    """Return the agent, observation and reward of each of up to `step_count` AEC steps."""
    transitions = []
    for agent in env.agent_iter(step_count):
        observation, reward, terminated, truncated, _ = env.last()
        transitions.append((agent, observation.tolist(), reward))
        env.step(None if terminated or truncated else int(agent[-1]) % 3)
    return transitions


def test_aec_return_matches_parallel_return():
    aec_env = sector_v0.env()
    parallel_env = sector_v0.parallel_env()
    aec_env.reset(seed=4)
    parallel_env.reset(seed=4)
    total_reward = 0.0
    while parallel_env.agents:
        rewards = parallel_env.step({agent: int(agent[-1]) % 3 for agent in parallel_env.agents})[1]
        total_reward += sum(rewards.values())
    assert sum(reward for *_, reward in run_aec_steps(aec_env, 10**6)) == pytest.approx(total_reward)
    assert parallel_env.episode_metrics["return"] == pytest.approx(total_reward)


@pytest.fixture
def mid_cycle_env():
    env = sector_v0.env()
    env.reset(seed=5)
    run_aec_steps(env, 500)
    return env


def test_aec_snapshot_restores_mid_cycle_state(mid_cycle_env):
    snapshot = mid_cycle_env.unwrapped.snapshot()
    expected = run_aec_steps(mid_cycle_env, 2000)
    mid_cycle_env.unwrapped.restore(snapshot)
    assert run_aec_steps(mid_cycle_env, 2000) == expected


@pytest.mark.parametrize(
    "clone_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["deepcopy", "pickle"]
)
def test_aec_clone_continues_from_mid_cycle_state(mid_cycle_env, clone_env):
    cloned_env = clone_env(mid_cycle_env)
    expected = run_aec_steps(mid_cycle_env, 2000)
    assert run_aec_steps(cloned_env, 2000) == expected
