"""Validation of actions, so that kernels can use them unchecked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cavok.env.spaces import ContinuousActions
from cavok.errors import CavokError
from cavok.jit.decorators import jit_kernel


@jit_kernel
def _count_invalid_actions(actions: np.ndarray, agent_ids: np.ndarray, action_sizes: np.ndarray) -> int:
    """Count the actions of active agents that are out of range."""
    flat_agent_ids = agent_ids.reshape(-1)
    flat_actions = actions.reshape(-1)
    control_count = len(action_sizes)
    invalid_count = 0
    for control in range(control_count):
        size = np.uint64(action_sizes[control])
        for agent in range(len(flat_agent_ids)):
            # As an unsigned integer, a negative action is too large.
            action = np.uint64(flat_actions[np.uint64(agent * control_count + control)])
            invalid_count += (action >= size) & (flat_agent_ids[agent] >= 0)
    return invalid_count


def _describe_discrete_actions(action_sizes: Sequence[int], action_names: Sequence[str]) -> str:
    if len(action_sizes) > 1:
        return f"Valid actions: {len(action_sizes)} integers from 0, below {list(action_sizes)}."
    return f"Valid actions: {', '.join(f'{index} ({name})' for index, name in enumerate(action_names))}."


class DiscreteActionValidator:
    """Checks the shape, dtype and range of the discrete actions of one batch.

    Args:
        action_shape: `(envs, slots)`, or `(envs, slots, controls)` if there are several controls.
        action_sizes: The number of values of each control.
        action_names: The name of each action score.

    Attributes:
        hint: A sentence that lists the valid actions, for an error message.
    """

    def __init__(self, action_shape: tuple[int, ...], action_sizes: Sequence[int], action_names: Sequence[str]) -> None:
        self._action_shape = action_shape
        self._action_sizes = np.array(action_sizes)
        self.hint = _describe_discrete_actions(action_sizes, action_names)

    def validate_batch(self, actions: Any, agent_ids: np.ndarray, agent_names: Sequence[str]) -> np.ndarray:
        """Validate the actions of all sub-environments. The values in empty slots are not checked.

        Args:
            actions: Array-like integers of shape `action_shape`.
            agent_ids: int32 `[envs, slots]`, with -1 for an empty slot.
            agent_names: The name of each agent ID, for error messages.

        Returns:
            `actions` as a contiguous int64 array.

        Raises:
            CavokError: If the shape or dtype is wrong, or an active agent's action is out of range.
        """
        try:
            raw_actions = np.asarray(actions)
        except ValueError:
            raise CavokError(f"actions must be integers of shape {self._action_shape}; the rows differ.") from None
        if raw_actions.shape != self._action_shape or raw_actions.dtype.kind not in "iu":
            raise CavokError(
                f"actions must be integers of shape {self._action_shape}, not {raw_actions.dtype} of shape "
                f"{raw_actions.shape}. {self.hint}"
            )
        int64_actions = np.ascontiguousarray(raw_actions, np.int64)
        if _count_invalid_actions(int64_actions, agent_ids, self._action_sizes):
            is_out_of_range = (int64_actions < 0) | (int64_actions >= self._action_sizes)
            is_invalid = is_out_of_range.reshape(*agent_ids.shape, -1).any(2) & (agent_ids >= 0)
            env_index, slot = np.argwhere(is_invalid)[0].tolist()
            raise CavokError(
                f"Action {raw_actions[env_index, slot]} for {agent_names[agent_ids[env_index, slot]]} "
                f"(sub-environment {env_index}, slot {slot}) is out of range. {self.hint}"
            )
        return int64_actions

    def validate_single(self, action: Any, agent_name: str) -> np.ndarray:
        """Validate the action of one agent.

        Args:
            action: An integer, or one integer for each control if there are several.
            agent_name: The agent, for the error message.

        Returns:
            `action` as an array.

        Raises:
            CavokError: If the shape or dtype is wrong, or the action is out of range.
        """
        try:
            array = np.asarray(action)
            is_valid = (
                array.dtype.kind in "iu"
                and array.shape == self._action_shape[2:]
                and bool(np.all((array >= 0) & (array < self._action_sizes)))
            )
        except ValueError:
            is_valid = False
        if not is_valid:
            raise CavokError(f"Action {action!r} for {agent_name} is not valid. {self.hint}")
        return array


class ContinuousActionValidator:
    """Checks the shape and dtype of the continuous actions of one batch, and clips them to their bounds.

    Args:
        action_shape: `(envs, slots, controls)`.
        continuous_actions: The controls and their bounds.

    Attributes:
        hint: A sentence that describes the valid actions, for an error message.
    """

    def __init__(self, action_shape: tuple[int, ...], continuous_actions: ContinuousActions) -> None:
        self._action_shape = action_shape
        # With bounds of the full shape, NumPy loops over one long row instead of many rows of a few controls.
        self._low = np.full(action_shape, continuous_actions.low)
        self._high = np.full(action_shape, continuous_actions.high)
        self.hint = f"Valid actions: an array of shape ({action_shape[2]},) with {continuous_actions}."

    def validate_batch(self, actions: Any, agent_ids: np.ndarray, agent_names: Sequence[str]) -> np.ndarray:
        """Validate and clip the actions of all sub-environments. The values in empty slots are not checked.

        Args:
            actions: Array-like numbers of shape `action_shape`. They are not modified.
            agent_ids: int32 `[envs, slots]`, with -1 for an empty slot.
            agent_names: The name of each agent ID, for error messages.

        Returns:
            A contiguous float64 array, which is finite in every slot.

        Raises:
            CavokError: If the shape or dtype is wrong, or an active agent's action is NaN, or infinite and unbounded.
        """
        try:
            raw_actions = np.asarray(actions)
        except ValueError:
            raise CavokError(f"actions must be numbers of shape {self._action_shape}; the rows differ.") from None
        if raw_actions.shape != self._action_shape or raw_actions.dtype.kind not in "fiu":
            raise CavokError(
                f"actions must be numbers of shape {self._action_shape}, not {raw_actions.dtype} of shape "
                f"{raw_actions.shape}. {self.hint}"
            )
        clipped: np.ndarray = np.maximum(raw_actions, self._low, dtype=np.float64, order="C")
        np.minimum(clipped, self._high, out=clipped)
        is_finite = np.isfinite(clipped)
        if not is_finite.all():
            for env_index, slot in np.argwhere(~is_finite.all(2) & (agent_ids >= 0))[:1].tolist():
                raise CavokError(
                    f"Action {raw_actions[env_index, slot]} for {agent_names[agent_ids[env_index, slot]]} "
                    f"(sub-environment {env_index}, slot {slot}) {_describe_non_finite(clipped[env_index, slot])}. "
                    f"{self.hint}"
                )
            clipped[~is_finite] = 0
        return clipped

    def validate_single(self, action: Any, agent_name: str) -> np.ndarray:
        """Validate and clip the action of one agent.

        Args:
            action: Array-like numbers `[controls]`.
            agent_name: The agent, for the error message.

        Returns:
            float64 `[controls]`.

        Raises:
            CavokError: If the shape or dtype is wrong, or the action is NaN, or infinite and unbounded.
        """
        try:
            array = np.asarray(action)
            is_valid = array.dtype.kind in "fiu" and array.shape == self._action_shape[2:]
        except ValueError:
            is_valid = False
        if not is_valid:
            raise CavokError(f"Action {action!r} for {agent_name} is not valid. {self.hint}")
        clipped: np.ndarray = np.minimum(np.maximum(array, self._low[0, 0], dtype=np.float64), self._high[0, 0])
        if not all(map(math.isfinite, clipped.tolist())):
            raise CavokError(f"Action {array} for {agent_name} {_describe_non_finite(clipped)}. {self.hint}")
        return clipped


def _describe_non_finite(action: np.ndarray) -> str:
    return "contains NaN" if np.isnan(action).any() else "is infinite"
