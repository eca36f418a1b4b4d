"""Reference episodes from `ParallelWrapper`, which the environments' own tests verify."""

from collections import defaultdict
from typing import NamedTuple

import pytest

from cavok.wrappers.parallel import ParallelWrapper


class AgentSummary(NamedTuple):
    total_reward: float
    length: int
    final_observation: list[float]
    truncated: bool


class ReferenceEpisode(NamedTuple):
    """An episode with seed 3 in which every agent always takes action 1."""

    env_name: str
    settings: dict
    agents: list[AgentSummary]
    """Sorted, with `total_reward` rounded to 4 decimals."""


def run_reference_episode(env_name, settings):
    env = ParallelWrapper(env_name, **settings)
    env.reset(seed=3)
    rewards_by_agent = defaultdict(list)
    summaries = []
    while env.agents:
        actions = dict.fromkeys(env.agents, 1)
        observations, rewards, terminations, truncations, _ = env.step(actions)
        for agent in actions:
            history = rewards_by_agent[agent]
            history.append(rewards[agent])
            if terminations[agent] or truncations[agent]:
                summaries.append(
                    AgentSummary(round(sum(history), 4), len(history), observations[agent].tolist(), truncations[agent])
                )
    return ReferenceEpisode(env_name, settings, sorted(summaries))


@pytest.fixture(
    scope="session",
    params=[("sector", {"aircraft": 6}), ("sector", {"max_cycles": 70}), ("shepherd", {"max_cycles": 40})],
    ids=["sector", "truncated sector", "shepherd"],
)
def reference_episode(request):
    return run_reference_episode(*request.param)


@pytest.fixture(scope="session")
def shepherd_agent():
    """The summary of the only agent of the shepherd environment with `max_cycles=40`."""
    return run_reference_episode("shepherd", {"max_cycles": 40}).agents[0]
