"""Rollouts as flat arrays with one row per agent step. Inactive slots have no rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.step import Step
from cavok.jit.decorators import jit_kernel
from rllib_configs.modules.action_scaling import ActionScaling
from rllib_configs.replay.array_buffer import NO_NEXT_INDEX, Transitions

TERMINATED_INDEX = -1
"""The next-observation index of an agent step that terminated."""


@dataclass
class Rollout:
    """A fragment of experience. `len(rollout)` is the number of agent steps, `n`.

    Attributes:
        observations: Shape `(n + k, features)`. The first `n` rows were acted on. The other `k` are needed only for
            bootstrapping: those of agents that were still active when sampling stopped, or were truncated.
        next_observation_indices: Shape `(n,)`. The row of `observations` that the same agent received next, or
            `TERMINATED_INDEX`.
        actions: Shape `(n,)`, or `(n, controls)` with several controls or continuous actions. The latter are
            the module's samples, before scaling and clipping.
        rewards: Shape `(n,)`.
        extra_model_outputs: The policy's other outputs, `n` rows each, by RLlib's column names.
        num_env_steps: The number of steps, summed over the sub-environments.
    """

    observations: np.ndarray
    next_observation_indices: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    extra_model_outputs: dict[str, np.ndarray]
    num_env_steps: int

    def __len__(self) -> int:
        return len(self.next_observation_indices)

    def env_steps(self) -> int:
        """Return the number of environment steps. RLlib calls this on every sample."""
        return self.num_env_steps

    def agent_steps(self) -> int:
        """Return the number of agent steps. RLlib calls this on every sample."""
        return len(self)

    def to_transitions(self) -> Transitions:
        """Return the rows for a replay buffer. The next observation of a terminated row is arbitrary and unused."""
        indices = self.next_observation_indices
        terminated = indices == TERMINATED_INDEX
        next_transition_indices = np.where(terminated | (indices >= len(self)), NO_NEXT_INDEX, indices)
        return Transitions(
            self.observations[: len(self)],
            self.actions,
            self.rewards,
            self.observations.take(indices, 0),
            terminated,
            next_transition_indices,
        )


type ActionSelector = Callable[[np.ndarray], tuple[np.ndarray, dict[str, np.ndarray]]]
"""Maps observations `(n, features)` to actions and extra model outputs, with `n` rows each."""


def collect_rollout(
    env: BatchEnv, step: Step, select_actions: ActionSelector, max_steps: int, scaling: ActionScaling | None = None
) -> tuple[Rollout, Step, np.ndarray]:
    """Step all sub-environments and record every agent step.

    Args:
        env: The batch. If it does not restart episodes, sampling stops when no agent is active.
        step: The result of the last `reset`, `restore` or `step` of `env`.
        select_actions: The behavior policy.
        max_steps: The maximum number of calls to `env.step`.
        scaling: Converts the results of `select_actions` to the environment's continuous actions.

    Returns:
        The rollout, the last step, and the metrics of the episodes that ended, of shape `(episodes, metrics)`.
    """
    observations = []
    actions = []
    rewards = []
    model_outputs = []
    next_indices = []
    final_observations = []
    episode_metrics = []
    batch_actions = np.zeros(env.action_shape, env.action_dtype)
    actions_by_slot = batch_actions.reshape(-1, *batch_actions.shape[2:])
    slots = np.flatnonzero(step.active)
    feature_count = len(env.features)
    row_count = 0
    truncation_count = 0
    env_step_count = 0
    for _ in range(max_steps):
        observations.append(step.observations.reshape(-1, feature_count).take(slots, 0))
        step_actions, step_outputs = select_actions(observations[-1])
        actions_by_slot[slots] = step_actions if scaling is None else scaling.apply(step_actions)
        env_step_count += env.num_envs if env.restart else int(step.active.any(1).sum())
        step = env.step(batch_actions)
        actions.append(step_actions)
        model_outputs.append(step_outputs)
        rewards.append(step.rewards.take(slots))
        row_count += len(slots)
        next_slots = np.flatnonzero(step.active)
        step_indices, truncated_slots = _find_next_indices(
            slots, next_slots, step.terminated.ravel(), step.truncated.ravel(), row_count, truncation_count
        )
        next_indices.append(step_indices)
        if len(truncated_slots):
            final_observations.append(step.final_rows.reshape(-1, feature_count)[truncated_slots])
            truncation_count += len(truncated_slots)
        episode_metrics.append(step.episode_metrics[step.episode_done])
        slots = next_slots
        if not len(slots) and not env.restart:
            break
    last_observations = step.observations.reshape(-1, feature_count).take(slots, 0)
    # The position of the final observations is known only now, so the placeholders of truncations are resolved here.
    indices = np.concatenate(next_indices)
    first_final_index = row_count + len(slots)
    indices = np.where(indices < TERMINATED_INDEX, first_final_index + (TERMINATED_INDEX - 1 - indices), indices)
    rollout = Rollout(
        observations=np.concatenate([*observations, last_observations, *final_observations]),
        next_observation_indices=indices,
        actions=np.concatenate(actions),
        rewards=np.concatenate(rewards),
        extra_model_outputs={
            name: np.concatenate([outputs[name] for outputs in model_outputs]) for name in model_outputs[0]
        },
        num_env_steps=env_step_count,
    )
    return rollout, step, np.concatenate(episode_metrics)


@jit_kernel
def _find_next_indices(
    slots: np.ndarray,
    next_slots: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    row_count: int,
    previous_truncation_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the next-observation index of each of `slots`, and the truncated slots.

    `slots` and `next_slots` are sorted flat slot indices. Truncation k of a rollout gets the placeholder -2 - k.
    """
    next_indices = np.empty(len(slots), np.int64)
    truncated_slots = np.empty(len(slots), np.int64)
    next_position = 0
    truncation_count = 0
    for index, slot in enumerate(slots):
        if terminated[slot]:
            next_indices[index] = TERMINATED_INDEX
        elif truncated[slot]:
            next_indices[index] = TERMINATED_INDEX - 1 - (previous_truncation_count + truncation_count)
            truncated_slots[truncation_count] = slot
            truncation_count += 1
        else:
            while next_slots[next_position] < slot:
                next_position += 1
            next_indices[index] = row_count + next_position
    return next_indices, truncated_slots[:truncation_count]


@jit_kernel
def compute_advantages(
    rewards: np.ndarray, values: np.ndarray, next_observation_indices: np.ndarray, gamma: float, lambda_: float
) -> np.ndarray:
    """Compute generalized advantage estimates (GAE).

    Args:
        rewards: Shape `(n,)`.
        values: The value estimate of each row of `Rollout.observations`, including the bootstrap rows.
        next_observation_indices: Shape `(n,)`, as in `Rollout`.
        gamma: The discount factor.
        lambda_: The GAE parameter; 1 gives Monte Carlo advantages.

    Returns:
        The advantages, of shape `(n,)`.
    """
    advantages = np.zeros(len(values), np.float32)
    for row in range(len(next_observation_indices) - 1, -1, -1):
        next_row = next_observation_indices[row]
        next_return = 0.0 if next_row == TERMINATED_INDEX else values[next_row] + lambda_ * advantages[next_row]
        advantages[row] = rewards[row] + gamma * next_return - values[row]
    return advantages[: len(next_observation_indices)]


def extract_observations(samples: Sequence[Any], module_id: str) -> Iterator[np.ndarray]:
    """Extract the observations that one module acted on.

    Args:
        samples: The result of any env runner's `sample`: rollouts, or RLlib's single- or multi-agent episodes.
        module_id: The module. A rollout has only one, so it is not filtered.

    Yields:
        One array of shape `(steps, features)` per rollout or agent trajectory.
    """
    for sample in samples:
        if isinstance(sample, Rollout):
            yield sample.observations[: len(sample)]
            continue
        for episode in getattr(sample, "agent_episodes", {None: sample}).values():
            if len(episode) and episode.module_id in (None, module_id):
                yield np.asarray(episode.get_observations(slice(0, len(episode))), np.float32)
