"""Gymnasium's vector API over a batch, with each slot of each sub-environment as a single-agent environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import include_zero_in_space
from cavok.env.step import Step
from cavok.errors import CavokError


class FlattenedAgentEnv:
    """A batch as `n = batch.num_envs * batch.num_slots` single-agent environments, with same-step autoreset.

    A slot's episode is the lifetime of one agent. An empty slot has an idle episode, with zero observations and
    rewards. That terminates when an agent enters, so no value is bootstrapped from one agent to another.

    Args:
        batch: A batch with `restart=True` and `reuse_buffers=False`.

    Attributes:
        active: bool `[n]`: whether each slot's next action is used.

    Raises:
        CavokError: If `batch` has other options.
    """

    def __init__(self, batch: BatchEnv) -> None:
        if not batch.restart or batch.reuse_buffers:
            raise CavokError("A vector wrapper needs a batch made with restart=True and reuse_buffers=False.")
        self.batch = batch
        self.num_envs = batch.num_envs * batch.num_slots
        self.active = np.zeros(self.num_envs, np.bool_)
        self._action_shape = (self.num_envs, *batch.action_shape[2:])

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> np.ndarray:
        """Reset the batch.

        Args:
            seed: The seed for `BatchEnv.reset`.
            options: The options for `BatchEnv.reset`.

        Returns:
            Observations `[n, features]`.
        """
        step = self.batch.reset(seed, options)
        self.active = step.active.reshape(-1)
        return step.observations.reshape(self.num_envs, -1)

    def step(self, actions: Any) -> tuple[Step, np.ndarray, np.ndarray]:
        """Step the batch.

        Args:
            actions: Integers `[n]`, or `[n, controls]` if there are several controls. Continuous actions are numbers
                `[n, controls]`.

        Returns:
            The batch's step, observations `[n, features]`, and bool `[n]`: whether each slot's episode terminated.

        Raises:
            CavokError: If `actions` is invalid.
        """
        actions = np.asarray(actions)
        if actions.shape != self._action_shape:
            raise CavokError(
                f"actions must have the shape {self._action_shape}, one for each slot, not {actions.shape}."
            )
        was_active = self.active
        step = self.batch.step(actions.reshape(self.batch.action_shape))
        self.active = step.active.reshape(-1)
        has_entered = self.active > was_active
        return step, step.observations.reshape(self.num_envs, -1), step.terminated.reshape(-1) | has_entered

    def get_final_observations(self, step: Step, flat_indices: np.ndarray) -> np.ndarray:
        """Return the last observations of episodes that just ended.

        Args:
            step: The step that ended them.
            flat_indices: Integers `[k]`, below `n`.

        Returns:
            `[k, features]`, with zeros for idle episodes.
        """
        observations: np.ndarray = step.final_rows.reshape(self.num_envs, -1).take(flat_indices, 0)
        observations[step.outcomes.take(flat_indices) == 0] = 0
        return observations


class VectorWrapper(VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """A `FlattenedAgentEnv` as a Gymnasium `VectorEnv`, in same-step autoreset mode.

    `infos["active"]` says whether each slot's next action is used. Where `infos["_final_obs"]` is set, `final_obs`
    holds the last observation, and `final_info["outcome"]` is an index into `batch.outcome_names`, which is 0 at the
    end of an idle episode.

    Args:
        batch: A batch with `restart=True` and `reuse_buffers=False`.
    """

    def __init__(self, batch: BatchEnv) -> None:
        self.batch = batch
        self._flattened_env = FlattenedAgentEnv(batch)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
        self.num_envs = self._flattened_env.num_envs
        self.single_observation_space = include_zero_in_space(batch.observation_space)
        self.single_action_space = batch.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observations = self._flattened_env.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        return observations, self._create_infos()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        step, observations, terminated = self._flattened_env.step(actions)
        truncated = step.truncated.reshape(-1)
        infos = self._create_infos()
        is_done = terminated | truncated
        done_indices = is_done.nonzero()[0]
        if len(done_indices):
            rows = self._flattened_env.get_final_observations(step, done_indices)
            final_observations = np.empty(self.num_envs, object)
            final_observations[done_indices] = np.fromiter(rows, object, len(done_indices))
            infos |= {
                "final_obs": final_observations,
                "_final_obs": is_done,
                "final_info": {"outcome": step.outcomes.reshape(-1), "_outcome": is_done},
                "_final_info": is_done,
            }
        return observations, step.rewards.reshape(-1), terminated, truncated, infos

    def close_extras(self, **_: Any) -> None:
        self.batch.close()

    def _create_infos(self) -> dict[str, Any]:
        return {"active": self._flattened_env.active.copy(), "_active": np.ones(self.num_envs, np.bool_)}


def vector_env(env: str, num_envs: int = 64, **settings: Any) -> VectorWrapper:
    """Create a Gymnasium `VectorEnv`, as in `vector_env("shepherd", 256, scenario="B")`.

    Args:
        env: The environment's name, or anything else that `Task.of` accepts.
        num_envs: The number of sub-environments of the batch.
        **settings: The environment's settings, and `threads`.

    Returns:
        A vector environment of size `num_envs * slots`.
    """
    return VectorWrapper(Task.of(env).batch(num_envs, **settings))
