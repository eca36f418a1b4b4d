"""Validation of the arrays of a snapshot, which may come from a file."""

from collections.abc import Mapping

import numpy as np

from cavok.errors import CavokError


def validate_state_arrays(arrays: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], num_envs: int) -> None:
    """Check that a snapshot's arrays can be assigned or broadcast to an environment's state.

    Args:
        arrays: The snapshot's arrays, by key.
        state: The environment's state arrays, each `[num_envs, ...]`.
        num_envs: The number of sub-environments.

    Raises:
        CavokError: If an array is missing, has another dtype or shape, or has neither `num_envs` rows nor 1.
    """
    for key, state_array in state.items():
        array = arrays.get(key)
        if array is None or array.dtype != state_array.dtype or array.shape[1:] != state_array.shape[1:]:
            raise CavokError(f"The snapshot is corrupt: its {key!r} does not fit this environment.")
        if len(array) not in (1, num_envs):
            raise CavokError(f"The snapshot has {len(array)} sub-environments; this batch takes {num_envs} or 1.")


def broadcast_final_states(final_states: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Copy a snapshot's final states to all sub-environments.

    Args:
        final_states: `Snapshot.final_states`.
        shape: `(num_envs, *state_space.shape)`.

    Returns:
        A new array of shape `shape`.

    Raises:
        CavokError: If `final_states` cannot be broadcast to `shape`.
    """
    try:
        return np.broadcast_to(final_states, shape).copy()
    except ValueError:
        raise CavokError("The snapshot is corrupt: its final_states does not fit this environment.") from None
