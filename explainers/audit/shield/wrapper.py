"""The shield as a PettingZoo wrapper, for training with any algorithm."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from cavok.errors import UnsupportedEnvError
from cavok.wrappers.parallel import Infos, Observations, ParallelStep, ParallelWrapper
from explainers.audit.shield.action_filter import ActionFilter
from explainers.audit.shield.overrides import Override


class ShieldWrapper(BaseParallelWrapper):
    """Adds action masks to a parallel environment, and replaces the actions that are not allowed.

    With discrete actions, each agent's info has `"action_mask"`: int8 of shape `action_sizes`, with 1 for an allowed
    action. If an agent's action was replaced, its info has `"override"`, the result of `Override.to_dict`.

    Args:
        env: One of cavok's parallel environments. Apply this wrapper before any that renames agents or changes actions.
        enforce: Whether to replace an action that is not allowed with the nearest allowed one.

    Raises:
        UnsupportedEnvError: If `env` is another environment, or has no safety model.
    """

    def __init__(self, env: ParallelEnv, *, enforce: bool = True) -> None:
        if not isinstance(env, ParallelEnv) or not isinstance(env.unwrapped, ParallelWrapper):
            raise UnsupportedEnvError(
                f"ShieldWrapper takes one of cavok's parallel environments, such as the result of `parallel_env()`, "
                f"not a {type(env).__name__}."
            )
        super().__init__(env)
        self._filter = ActionFilter(env.unwrapped.batch)
        self._enforce = enforce

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._add_masks(infos)
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> ParallelStep:
        overrides = self._find_overrides(actions) if self._enforce else []
        if overrides:
            actions = {**actions, **{override.agent: override.applied.action for override in overrides}}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        for override in overrides:
            infos[override.agent]["override"] = override.to_dict()
        self._add_masks(infos)
        return observations, rewards, terminations, truncations, infos

    def _get_slots(self) -> dict[str, int]:
        """Return the slot of each live agent."""
        batch = self._filter.env
        agent_ids = batch.get_state_arrays()["agent_ids"][0].tolist()
        return {batch.possible_agents[agent_id]: slot for slot, agent_id in enumerate(agent_ids) if agent_id >= 0}

    def _find_overrides(self, actions: Mapping[str, Any]) -> list[Override]:
        slots = self._get_slots()
        if not slots or not isinstance(actions, Mapping) or not slots.keys() <= actions.keys():
            # The wrapped environment raises the error that names the cause.
            return []
        batch = self._filter.env
        batch_actions = np.zeros(batch.action_shape, batch.action_dtype)
        for agent, slot in slots.items():
            self.env.unwrapped.check_action(agent, actions[agent])
            batch_actions[0, slot] = actions[agent]
        self._filter.correct_actions(batch_actions)
        return self._filter.explain_overrides()

    def _add_masks(self, infos: Infos) -> None:
        """Add a mask to every info. That of an agent that is done allows all actions."""
        batch = self._filter.env
        if batch.continuous_actions is not None:
            return
        masks = self._filter.compute_masks()[0].astype(np.int8)
        slots = self._get_slots()
        for agent, info in infos.items():
            info["action_mask"] = masks[slots[agent]] if agent in slots else np.ones(batch.action_sizes, np.int8)
