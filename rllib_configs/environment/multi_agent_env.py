"""A cavok or PettingZoo environment as RLlib's `MultiAgentEnv`."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from cavok.env.base import Task
from cavok.env.registry import make_external_env
from cavok.errors import UnsupportedEnvError
from cavok.utils.seeding import derive_seed
from cavok.wrappers.parallel import ParallelWrapper
from rllib_configs.environment.action_offset import add_action_offset, has_action_offset, remove_action_offset


def derive_training_seed(seed: int | None) -> int | None:
    """Derive a reset seed whose episodes differ from those that evaluation runs with the same `seed`.

    Args:
        seed: The runner's seed, or None.

    Returns:
        The derived seed, or None if `seed` is None.
    """
    return None if seed is None else derive_seed(int(seed), "training")


class _StepResult(NamedTuple):
    """The result of a parallel environment's `step`, by agent."""

    observations: dict[str, Any]
    rewards: dict[str, Any]
    terminated: dict[str, Any]
    truncated: dict[str, Any]
    infos: dict[str, Any]

    def drop_agents(self, agents: Collection[Any]) -> _StepResult:
        """Return a copy without the entries of `agents`."""
        return _StepResult(*({key: value for key, value in field.items() if key not in agents} for field in self))

    def pop_agents(self, agents: Collection[Any]) -> _StepResult:
        """Remove and return the entries of `agents`."""
        return _StepResult(*({agent: field.pop(agent) for agent in agents if agent in field} for field in self))


class MultiAgentView(MultiAgentEnv):
    """Adapts a cavok or PettingZoo environment to RLlib. `of(name)` returns the class for `config.environment`.

    RLlib's PettingZoo wrapper fails on agents that enter after the reset, and ends episodes too early.

    Args:
        config: The environment's settings or constructor arguments.

    Attributes:
        env_name: The name of the environment.
        view: The wrapped PettingZoo parallel environment.
        on_agent_id_reused: Called when an agent enters with the id of one that is done. Set by `use_runner_hooks`.
    """

    env_name: ClassVar[str]
    on_agent_id_reused: Callable[[Any], None] | None = None

    @staticmethod
    @cache
    def of(env: str) -> type[MultiAgentView]:
        """Create the subclass for one environment, because RLlib passes a constructor only the `env_config`.

        Args:
            env: A name that `Task.of` accepts.

        Returns:
            The subclass, which is cached.
        """
        return type("MultiAgentView", (MultiAgentView,), {"env_name": env})

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        task = Task.of(self.env_name).with_settings(**config or {})
        self._is_external = task.is_external
        self.view: Any
        if self._is_external:
            self.view = make_external_env(task.env, **task.settings)
        else:
            self.view = ParallelWrapper(task.env_class, **task.settings)
        self.possible_agents = self.view.possible_agents
        self.agents = self.possible_agents[:1]
        self.observation_spaces = {agent: self.view.observation_space(agent) for agent in self.possible_agents}
        action_spaces = {agent: self.view.action_space(agent) for agent in self.possible_agents}
        self.action_spaces = {agent: remove_action_offset(space) for agent, space in action_spaces.items()}
        self._offset_spaces = {agent: space for agent, space in action_spaces.items() if has_action_offset(space)}
        self._next_episode: tuple[int, int] | None = None
        self._delayed_result = _StepResult({}, {}, {}, {}, {})
        self._done_agents: set[Any] = set()
        super().__init__()

    def select_episode(self, seed: int, episode_index: int) -> None:
        """Make the next `reset` of a cavok environment start an episode of `cavok.evaluate`.

        Args:
            seed: The seed of the evaluation.
            episode_index: The index of the episode in the evaluation.
        """
        self._next_episode = (seed, episode_index)

    def reset(self, *, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        if self._next_episode is None:
            observations, infos = self.view.reset(seed if self._is_external else derive_training_seed(seed), options)
        else:
            seed, episode_index = self._next_episode
            self._next_episode = None
            observations, infos = self.view.start_from(self.view.batch.reset(seed, options, first=episode_index))
        self.agents = list(observations)
        self._delayed_result = _StepResult({}, {}, {}, {}, {})
        self._done_agents = set()
        return observations, infos

    def step(self, action_dict: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if self._offset_spaces:
            action_dict = {
                agent: add_action_offset(action, self._offset_spaces.get(agent))
                for agent, action in action_dict.items()
            }
        result = _StepResult(*self.view.step(action_dict))
        done_agents = {
            agent for flags in (result.terminated, result.truncated) for agent, is_done in flags.items() if is_done
        }
        live_agents = [agent for agent in self.view.agents if agent not in done_agents]
        if self._done_agents:
            self._release_reused_ids(live_agents)
            if self._is_external:
                # Some environments keep reporting agents that are done, which RLlib rejects.
                result = result.drop_agents(self._done_agents)
        self._done_agents |= done_agents

        # RLlib ends an episode once all the agents that it knows are done, even if others enter in the same step.
        # If all agents are replaced at once, the results of those that are done are therefore delayed by one step.
        are_all_replaced = bool(live_agents) and action_dict.keys().isdisjoint(live_agents)
        previous_result = self._delayed_result
        self._delayed_result = result.pop_agents(action_dict if are_all_replaced else ())
        observations, rewards, terminated, truncated, infos = (
            delayed | current for delayed, current in zip(previous_result, result, strict=True)
        )

        is_truncated = not live_agents and any(truncated.values())
        if is_truncated:
            # With per-agent flags as well, RLlib would mark these agents as terminated if any other agent had been.
            truncated = dict.fromkeys(truncated, False)
        terminated["__all__"] = not live_agents and not is_truncated
        truncated["__all__"] = is_truncated
        # RLlib checks the keys of the five dicts against this list, so it includes the agents that just finished.
        self.agents = list(observations)
        return observations, rewards, terminated, truncated, infos

    def _release_reused_ids(self, live_agents: list[Any]) -> None:
        reused_ids = [agent for agent in live_agents if agent in self._done_agents]
        for agent in reused_ids:
            message = f"{self.env_name} reuses the agent id {agent!r} within an episode"
            if self.on_agent_id_reused is None:
                raise UnsupportedEnvError(
                    f"{message}, which needs the on_environment_created callback that use_environment sets. "
                    "Set your own callback before calling use_environment."
                )
            if agent in self._delayed_result.rewards:
                raise UnsupportedEnvError(
                    f"{message}, one step after all agents were replaced at once. RLlib's episodes cannot "
                    "represent that. Give the new agent another id, or train with ArrayPPO or ArrayDQN."
                )
            self.on_agent_id_reused(agent)
            self._done_agents.remove(agent)

    def render(self) -> np.ndarray | None:
        frame: np.ndarray | None = self.view.render()
        return frame

    def close(self) -> None:
        self.view.close()
