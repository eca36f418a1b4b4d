"""The arrays that `reset` and `step` return, and their allocation."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cavok.env.array_pool import ArrayPool


@dataclass(slots=True)
class Step:
    """The result of `BatchEnv.reset`, `step`, `observe` and `restore`. Entries that apply to no agent are zero.

    `observations`, `active` and `agent_ids` describe the agents that act next. The other arrays describe the agents
    that just acted. In a slot whose agent was replaced during the step, these are two different agents.

    Attributes:
        observations: float32 `[envs, slots, features]`.
        active: bool `[envs, slots]`: whether the slot holds an agent.
        agent_ids: int32 `[envs, slots]`: each agent's index in `possible_agents`, or -1 for an empty slot.
        rewards: float64 `[envs, slots]`.
        terminated: bool `[envs, slots]`: whether the agent reached a terminal state.
        truncated: bool `[envs, slots]`: whether the agent was stopped by a time limit.
        outcomes: int8 `[envs, slots]`: for a terminated or truncated agent, an index into `BatchEnv.outcome_names`.
        episode_done: bool `[envs]`: whether this step ended the sub-environment's episode.
        episode_metrics: float64 `[envs, metrics]`, in the order of `BatchEnv.metric_names`. Valid only where
            `episode_done`. NaN marks a metric that does not apply to the episode.
        final_rows: The buffer into which an environment writes `final_observations`. Rows whose outcome is 0 are
            uninitialized.
        final_state_buffer: A buffer for an environment whose kernel writes the final states. Valid only where
            `episode_done`.
        final_state_reader: The environment's `_read_final_states`.
    """

    observations: np.ndarray
    active: np.ndarray
    agent_ids: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    episode_done: np.ndarray
    episode_metrics: np.ndarray
    final_rows: np.ndarray
    final_state_buffer: np.ndarray | None = None
    final_state_reader: Callable[["Step", np.ndarray], np.ndarray] | None = None

    @property
    def final_states(self) -> np.ndarray:
        """`[envs, ...]`: `BatchEnv.state()` at the end of each episode that this step ended, and zeros elsewhere.

        Raises:
            NotImplementedError: If the environment does not define `_read_final_states`.
        """
        if self.final_state_reader is None:
            raise NotImplementedError("This environment has no final states: it does not define _read_final_states.")
        env_indices = np.flatnonzero(self.episode_done)
        rows = self.final_state_reader(self, env_indices)
        states = np.zeros((len(self.episode_done), *rows.shape[1:]), rows.dtype)
        states[env_indices] = rows
        return states

    @property
    def final_observations(self) -> np.ndarray:
        """float32 `[envs, slots, features]`: the last observation of each terminated or truncated agent."""
        # Clearing these rows at every step would cost a tenth of the sector's speed, and few callers read them.
        self.final_rows[self.outcomes == 0] = 0
        return self.final_rows


class StepArrays(NamedTuple):
    """The arrays of a `Step` that a kernel fills. Pass them as separate arguments, which numba unboxes far faster."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_rows: np.ndarray
    outcomes: np.ndarray
    episode_done: np.ndarray
    episode_metrics: np.ndarray


get_step_arrays = attrgetter(*StepArrays._fields)
"""Return the arrays of a `Step` as a tuple, from which a kernel constructs its `StepArrays`."""


class StepAllocator:
    """Allocates the `Step` objects of one batch.

    Args:
        observation_shape: `(envs, slots, features)`.
        metric_count: The number of episode metrics.
        reuse_buffers: Whether every call of `allocate` returns the same `Step`.
        final_state_reader: The environment's `_read_final_states`, or None.
    """

    def __init__(
        self,
        observation_shape: tuple[int, int, int],
        metric_count: int,
        reuse_buffers: bool,
        final_state_reader: Callable[[Step, np.ndarray], np.ndarray] | None,
    ) -> None:
        self._num_envs = observation_shape[0]
        self._agent_shape = observation_shape[:2]
        self._metric_shape = (self._num_envs, metric_count)
        self._reuse_buffers = reuse_buffers
        self._final_state_reader = final_state_reader
        self._observation_pool = ArrayPool(observation_shape, np.float32)
        self._final_observation_pool = ArrayPool(observation_shape, np.float32)
        self._reused_step: Step | None = None

    def allocate(self) -> Step:
        """Return a zeroed `Step`, in which `observations`, `final_rows`, `active` and `agent_ids` are uninitialized."""
        step = self._reused_step
        if step is not None:
            for array in (step.rewards, step.terminated, step.truncated, step.outcomes, step.episode_done):
                array.fill(0)
            step.episode_metrics.fill(0)
            return step
        agent_shape = self._agent_shape
        step = Step(
            observations=self._observation_pool.take(),
            active=np.empty(agent_shape, np.bool_),
            agent_ids=np.empty(agent_shape, np.int32),
            rewards=np.zeros(agent_shape),
            terminated=np.zeros(agent_shape, np.bool_),
            truncated=np.zeros(agent_shape, np.bool_),
            outcomes=np.zeros(agent_shape, np.int8),
            episode_done=np.zeros(self._num_envs, np.bool_),
            episode_metrics=np.zeros(self._metric_shape),
            final_rows=self._final_observation_pool.take(),
            final_state_reader=self._final_state_reader,
        )
        if self._reuse_buffers:
            self._reused_step = step
        return step


def flatten_final_observations(step: Step, env_indices: np.ndarray) -> np.ndarray:
    """Read the final states of an environment whose state is the observations of all slots.

    Args:
        step: The step that ended the episodes.
        env_indices: The sub-environments whose episodes it ended.

    Returns:
        float32 `[len(env_indices), slots * features]`, with zeros for the slots that were empty.
    """
    observations = np.where(step.outcomes[env_indices, :, None] != 0, step.final_rows[env_indices], 0)
    return observations.reshape(len(env_indices), step.final_rows[0].size)
