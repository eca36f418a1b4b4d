"""The `state` column of a trace: a struct with one entry for each step.

Each array of an environment's state, or each field of a record array, is a list of its flattened values. An array
whose size grows with the episode's length would make that quadratic. It is stored as two lists instead: the indices
and the values of the elements that differ from the previous step's, or from zero at the first step.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cavok.env.base import BatchEnv, Snapshot, Task

MAX_DENSE_BYTES = 8192
"""The largest constant or sparse array of one sub-environment that is stored in full at every step."""
_INDICES_SUFFIX = ".changed_indices"
_VALUES_SUFFIX = ".changed_values"


def _split_fields(key: str, array: np.ndarray) -> dict[str, np.ndarray]:
    """Return `array` under `key`, or a view of each field of a record array under `key.field`."""
    if array.dtype.names is None:
        return {key: array}
    return {f"{key}.{field}": array[field] for field in array.dtype.names}


def _build_lists(offsets: np.ndarray, values: np.ndarray) -> pa.ListArray:
    """Return lists of variable size. Parquet cannot read lists of a fixed size back where they are null."""
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def _read_lists(column: pa.StructArray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the length of each list in the field `name`, and all their values."""
    lists = column.field(name)
    if not isinstance(lists, pa.ListArray) or lists.null_count or lists.flatten().null_count:
        raise ValueError(f"the state field {name} must hold lists without nulls")
    return np.diff(lists.offsets), lists.flatten().to_numpy(zero_copy_only=False)


class _ChangeRecorder:
    """The changes of one array `[envs, ...]` from step to step."""

    def __init__(self, array: np.ndarray) -> None:
        self._previous = np.zeros((len(array), array[0].size), array.dtype)
        self._changes: list[tuple[np.ndarray, ...]] = []

    def append_changes(self, step: int, array: np.ndarray) -> None:
        current = array.reshape(self._previous.shape)
        env_indices, indices = np.divmod(np.flatnonzero(current != self._previous), current.shape[1])
        values = current[env_indices, indices]
        self._previous[env_indices, indices] = values
        self._changes.append((np.full(len(indices), step), env_indices, indices, values))

    def build_fields(self, name: str, env_index: int, step_count: int) -> dict[str, pa.ListArray]:
        if len(self._changes) > 1:
            self._changes = [tuple(map(np.concatenate, zip(*self._changes, strict=True)))]
        steps, env_indices, indices, values = self._changes[0]
        mask = (env_indices == env_index) & (steps < step_count)
        offsets = np.searchsorted(steps[mask], np.arange(step_count + 1))
        return {
            name + _INDICES_SUFFIX: _build_lists(offsets, indices[mask]),
            name + _VALUES_SUFFIX: _build_lists(offsets, values[mask]),
        }


class StateRecorder:
    """Collects the states of a batch that does not restart, one for each step."""

    def __init__(self) -> None:
        self._step_count = 0
        self._dense_arrays: dict[str, list[np.ndarray]] = defaultdict(list)
        self._change_recorders: dict[str, _ChangeRecorder] = {}

    def append_state(self, env: BatchEnv) -> None:
        """Record the state of the next step.

        Args:
            env: The batch.
        """
        compressible_keys = env.constant_state_keys + env.sparse_state_keys
        for key, array in env.get_state_arrays().items():
            if key not in compressible_keys or array.nbytes <= MAX_DENSE_BYTES * env.num_envs:
                self._dense_arrays[key].append(array.copy())
            elif self._step_count == 0 or key in env.sparse_state_keys:
                for name, values in _split_fields(key, array).items():
                    if self._step_count == 0:
                        self._change_recorders[name] = _ChangeRecorder(values)
                    self._change_recorders[name].append_changes(self._step_count, values)
        self._step_count += 1

    def build_column(self, env_index: int, step_count: int) -> pa.StructArray:
        """Encode the states of one episode.

        Args:
            env_index: The sub-environment that ran the episode.
            step_count: The episode's length.

        Returns:
            A struct array of length `step_count`.
        """
        fields = {}
        for key, arrays in self._dense_arrays.items():
            history = np.empty((step_count, *arrays[0].shape[1:]), arrays[0].dtype)
            for step in range(step_count):
                history[step] = arrays[step][env_index]
            for name, values in _split_fields(key, history).items():
                fields[name] = _build_lists(np.arange(step_count + 1) * values[0].size, values.ravel())
        for name, recorder in self._change_recorders.items():
            fields |= recorder.build_fields(name, env_index, step_count)
        return pa.StructArray.from_arrays(list(fields.values()), list(fields))


class _Changes(NamedTuple):
    """The changes of one array over an episode, in order of step."""

    cumulative_counts: np.ndarray
    """`[steps]`: the number of changes up to each step's state."""
    indices: np.ndarray
    values: np.ndarray


def _read_changes(column: pa.StructArray, name: str, template: np.ndarray) -> _Changes:
    index_counts, indices = _read_lists(column, name + _INDICES_SUFFIX)
    value_counts, values = _read_lists(column, name + _VALUES_SUFFIX)
    indices = indices.astype(np.int64, casting="safe")
    if not np.array_equal(index_counts, value_counts) or np.any((indices < 0) | (indices >= template.size)):
        raise ValueError(f"the changes of the state field {name} do not fit its {template.size} elements")
    return _Changes(np.cumsum(index_counts), indices, values.astype(template.dtype, casting="safe"))


def _read_dense_array(column: pa.StructArray, key: str, template: np.ndarray) -> np.ndarray:
    history = np.zeros((len(column), *template.shape[1:]), template.dtype)
    for name, destination in _split_fields(key, history).items():
        lengths, values = _read_lists(column, name)
        if np.any(lengths != destination[0].size):
            raise ValueError(f"the state field {name} must have {destination[0].size} elements at each step")
        np.copyto(destination, values.reshape(destination.shape), casting="safe")
    return history


class StateHistory:
    """The states of one recorded episode.

    Args:
        task: The trace's task.
        env: A batch of one sub-environment of that task, which gives the arrays' shapes and types.
        column: The `state` column without its nulls.

    Raises:
        ValueError, LookupError, TypeError: If `column` does not fit `env`.
    """

    def __init__(self, task: Task, env: BatchEnv, column: pa.Array) -> None:
        if not isinstance(column, pa.StructArray):
            raise TypeError(f"the state column must be a struct, not {column.type}")
        self._task = task
        self._templates: Mapping[str, np.ndarray] = env.get_state_arrays()
        self._dense_arrays: dict[str, np.ndarray] = {}
        self._changes: dict[str, _Changes] = {}
        for key, template in self._templates.items():
            fields = _split_fields(key, template)
            if all(name + _INDICES_SUFFIX in column.type.names for name in fields):
                self._changes |= {name: _read_changes(column, name, values) for name, values in fields.items()}
            else:
                self._dense_arrays[key] = _read_dense_array(column, key, template)

    def get_dense_array(self, key: str) -> np.ndarray:
        """Get a state array that is stored in full at every step.

        Args:
            key: The array's key, such as "agent_ids".

        Returns:
            `[steps, ...]`.
        """
        return self._dense_arrays[key]

    def build_snapshot(self, step: int) -> Snapshot:
        """Reconstruct the state before a step.

        Args:
            step: The step index.

        Returns:
            A snapshot of one sub-environment.
        """
        arrays = {
            key: self._dense_arrays[key][step : step + 1]
            if key in self._dense_arrays
            else self._apply_changes(key, step)
            for key in self._templates
        }
        return Snapshot(self._task, arrays)

    def _apply_changes(self, key: str, step: int) -> np.ndarray:
        array = np.zeros_like(self._templates[key])
        for name, destination in _split_fields(key, array).items():
            changes = self._changes[name]
            count = changes.cumulative_counts[step]
            # np.put assigns in order, so an element's latest change wins.
            np.put(destination, changes.indices[:count], changes.values[:count])
        return array
