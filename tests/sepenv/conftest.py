import numpy as np
import pytest

from sepenv import sector_v0
from sepenv.tables import HOLD


@pytest.fixture(scope="session")
def run_crossing():
    """Return a function that steps two routes that cross at right angles, each one degree after its entry."""

    def run_steps(step_count, arrivals, actions=None):
        env = sector_v0.parallel_env(scenario={"routes": [[[0, -1], [0, 1]], [[-1, 0], [1, 0]]]})
        env.reset(options={"arrivals": arrivals})
        for _ in range(step_count):
            env.step({agent: (actions or {}).get(agent, HOLD) for agent in env.agents})
        return env

    return run_steps


@pytest.fixture(scope="session")
def collect_observations():
    """Return a function that steps a batch with a fixed action for each slot, and stacks the observations."""

    def run_steps(batch, step_count):
        actions = np.arange(batch.num_slots) % 3 * np.ones(batch.action_shape, int)
        return np.array([batch.step(actions).observations for _ in range(step_count)])

    return run_steps


@pytest.fixture(scope="session")
def create_lattice():
    """Return a function that builds a scenario of closely spaced routes that cross each other."""

    def create_scenario(route_count):
        routes = []
        for index in range(route_count):
            latitude = 40 + index / 50
            routes.append([[latitude, -94], [latitude + (0.5 if index % 2 else -0.5), -91]])
        return {"routes": routes}

    return create_scenario


@pytest.fixture
def load_scenario_text(tmp_path):
    """Return a function that writes a scenario file and creates a parallel environment from it."""

    def create_env(text, suffix, encoding="utf-8", **settings):
        path = tmp_path / f"custom.{suffix}"
        path.write_bytes(text.encode(encoding))
        return sector_v0.parallel_env(scenario=str(path), **settings)

    return create_env
