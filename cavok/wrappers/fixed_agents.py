"""The PettingZoo parallel API with a fixed set of agents, for libraries whose agents cannot enter or leave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from cavok.env.base import Task
from cavok.env.spaces import include_zero_in_space
from cavok.env.step import Step
from cavok.errors import CavokError, ResetNeededError, UnknownNameError
from cavok.wrappers.parallel import Infos, Observations, ParallelStep, ParallelWrapper, RandomGeneratorMixin


class FixedAgentsWrapper(RandomGeneratorMixin, ParallelEnv):
    """A `ParallelEnv` in which each slot is an agent, `seat_<slot>`, for the entire episode. All end together.

    An empty slot observes zeros and receives a reward of 0, and its action is ignored. Every info has `active`,
    whether the slot's next action is used, and `outcome`, an index into `outcome_names` in the step in which the
    slot's agent is done. Both are numbers, because TorchRL converts infos to tensors.

    Args:
        parallel: The environment to wrap.

    Attributes:
        batch: The underlying batch of one sub-environment.
        episode_metrics: The metrics of the episode by name, once it has ended.
    """

    def __init__(self, parallel: ParallelWrapper) -> None:
        self.parallel = parallel
        self.batch = parallel.batch
        self.metadata = parallel.metadata
        self.render_mode = parallel.render_mode
        if hasattr(parallel, "state_space"):
            self.state_space = parallel.state_space
        self.outcome_names = self.batch.outcome_names
        self.possible_agents = [f"seat_{slot}" for slot in range(self.batch.num_slots)]
        self.agents: list[str] = []
        slot_space = include_zero_in_space(self.batch.observation_space)
        self.observation_spaces = dict.fromkeys(self.possible_agents, slot_space)
        self.action_spaces = dict.fromkeys(self.possible_agents, self.batch.action_space)
        self.episode_metrics: dict[str, float] = {}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        self._check_agent_name(agent)
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        self._check_agent_name(agent)
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[Observations, Infos]:
        step = self.batch.reset(seed, options)
        self._seed_np_random(seed)
        self.agents = list(self.possible_agents)
        self.episode_metrics = {}
        if self.render_mode == "human":
            self.render()
        return self._get_observations(step), self._get_infos(step)

    def step(self, actions: Mapping[str, Any]) -> ParallelStep:
        agents = self.possible_agents
        if not self.agents:
            raise ResetNeededError("step() was called outside an episode. Call reset() first.")
        if not isinstance(actions, Mapping) or actions.keys() != self.action_spaces.keys():
            raise CavokError(f"actions must be a dict with one action for each of {agents[0]} to {agents[-1]}.")
        step = self.batch.step([[actions[agent] for agent in agents]])
        is_done = bool(step.episode_done[0])
        is_truncated = is_done and bool(step.truncated.any())
        if is_done:
            self.agents = []
            self.episode_metrics = dict(zip(self.batch.metric_names, step.episode_metrics[0].tolist(), strict=True))
        if self.render_mode == "human":
            self.render()
        rewards = dict(zip(agents, step.rewards[0].tolist(), strict=True))
        terminations = dict.fromkeys(agents, is_done and not is_truncated)
        truncations = dict.fromkeys(agents, is_truncated)
        return self._get_observations(step), rewards, terminations, truncations, self._get_infos(step)

    def state(self) -> np.ndarray:
        return self.parallel.state()

    def render(self) -> np.ndarray | None:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def _check_agent_name(self, agent: str) -> None:
        if agent not in self.action_spaces:
            raise UnknownNameError("agent", agent, self.possible_agents)

    def _get_observations(self, step: Step) -> Observations:
        # The last step returns the final observations, from which a truncated episode's values are bootstrapped.
        observations = step.final_observations if step.episode_done[0] else step.observations
        return dict(zip(self.possible_agents, observations[0].copy(), strict=True))

    def _get_infos(self, step: Step) -> Infos:
        rows = zip(self.possible_agents, step.active[0].tolist(), step.outcomes[0].tolist(), strict=True)
        return {agent: {"active": is_active, "outcome": outcome} for agent, is_active, outcome in rows}


def roster_env(env: str, render_mode: str | None = None, **settings: Any) -> FixedAgentsWrapper:
    """Create a PettingZoo `ParallelEnv` with a fixed set of agents, as in `roster_env("sector", scenario="B")`.

    Args:
        env: The environment's name, or anything else that `Task.of` accepts.
        render_mode: None, `"human"` or `"rgb_array"`.
        **settings: The environment's settings.

    Returns:
        An environment with one agent for each slot.
    """
    return FixedAgentsWrapper(ParallelWrapper(Task.of(env).env, render_mode, **settings))
