"""PettingZoo's AEC API over the parallel wrapper."""

import copy
from collections.abc import Mapping
from typing import Any

import pettingzoo
from pettingzoo.utils import OrderEnforcingWrapper

from cavok.env.base import Snapshot
from cavok.errors import CavokError
from cavok.wrappers.parallel import Infos, Observations, ParallelWrapper


class AECWrapper(pettingzoo.AECEnv):
    """A `ParallelWrapper` as a PettingZoo `AECEnv`.

    Agents select their actions in turn, and the environment steps after the last one. Agents that are done then step
    with None. Unlike PettingZoo's own conversion, this raises on an invalid action in the turn that gives it, and its
    snapshots include the actions selected so far. Other public attributes are looked up on `parallel`.

    Args:
        parallel: The environment to wrap.
    """

    agent_selection: str

    def __init__(self, parallel: ParallelWrapper) -> None:
        self.parallel = parallel
        self.agents: list[str] = []

    def __getattr__(self, name: str) -> Any:
        # `parallel` is missing during unpickling, and looking it up on itself would recurse.
        if name.startswith("_") or name == "parallel":
            raise AttributeError(name)
        return getattr(self.parallel, name)

    @property
    def max_cycles(self) -> int | None:
        """The number of steps after which an episode is truncated, or None for no limit. It can be set."""
        return self.parallel.max_cycles

    @max_cycles.setter
    def max_cycles(self, value: int | None) -> None:
        self.parallel.max_cycles = value

    def observation_space(self, agent: str) -> Any:
        return self.parallel.observation_space(agent)

    def action_space(self, agent: str) -> Any:
        return self.parallel.action_space(agent)

    def observe(self, agent: str) -> Any:
        """Return the observation of `agent`, or None if it is not in the environment."""
        return self._observations.get(agent)

    def state(self) -> Any:
        return self.parallel.state()

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        observations, infos = self.parallel.reset(seed, options)
        self._start_cycle(
            observations,
            rewards=dict.fromkeys(observations, 0.0),
            terminations=dict.fromkeys(observations, False),
            truncations=dict.fromkeys(observations, False),
            infos=infos,
        )

    def step(self, action: Any) -> None:
        if not self.agents:
            # This raises, with a message that says whether the episode has not started or has ended.
            self.parallel.step({})
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            if action is not None:
                raise CavokError(f"{agent} is done, so its only valid action is None, not {action!r}.")
            self._was_dead_step(None)
            return
        self.parallel.check_action(agent, action)
        self._pending_actions[agent] = copy.copy(action)
        if len(self._pending_actions) == len(self.agents):
            self._start_cycle(*self.parallel.step(self._pending_actions))
            return
        if len(self._pending_actions) == 1:
            self._clear_rewards()
        self._cumulative_rewards[agent] = 0.0
        self.agent_selection = self.agents[len(self._pending_actions)]

    def snapshot(self) -> tuple[Snapshot, dict[str, Any]]:
        """Return a copy of the environment's state and of the current cycle's state, for `restore`."""
        cycle_state = {name: value for name, value in vars(self).items() if name != "parallel"}
        return self.parallel.snapshot(), copy.deepcopy(cycle_state)

    def restore(self, snapshot: tuple[Snapshot, dict[str, Any]]) -> None:
        """Set the environment's state.

        Args:
            snapshot: A result of this class's `snapshot`.

        Raises:
            CavokError: If `snapshot` is anything else, or is of an environment with other settings.
        """
        if not isinstance(snapshot, tuple):
            raise CavokError("restore() of an AEC environment takes what an AEC environment's snapshot() returned.")
        batch_snapshot, cycle_state = snapshot
        self.parallel.restore(batch_snapshot)
        self.__dict__.update(copy.deepcopy(cycle_state))

    def _start_cycle(
        self,
        observations: Observations,
        rewards: dict[str, float],
        terminations: dict[str, bool],
        truncations: dict[str, bool],
        infos: Infos,
    ) -> None:
        """Store the result of a parallel step, and select the first agent of the next cycle."""
        self._observations = observations
        self.rewards = rewards
        self.terminations = terminations
        self.truncations = truncations
        self.infos = infos
        self._cumulative_rewards = rewards.copy()
        self._pending_actions: dict[str, Any] = {}
        self.agents = list(rewards)
        self.agent_selection = (self.parallel.agents or self.agents)[0]
        self._skip_agent_selection = None
        self._deads_step_first()


class FastOrderEnforcingWrapper(OrderEnforcingWrapper):
    """PettingZoo's `OrderEnforcingWrapper`, bypassing its `__getattr__`, which would take half of each turn's time."""

    @property
    def agents(self) -> Any:
        """The names of the agents in the current cycle."""
        return self.env.agents if self._has_reset else self.__getattr__("agents")

    @property
    def agent_selection(self) -> Any:
        """The name of the agent whose turn it is."""
        return self.env.agent_selection if self._has_reset else self.__getattr__("agent_selection")

    def last(self, observe: bool = True) -> Any:
        return self.env.last(observe) if self._has_reset else super().last(observe)
