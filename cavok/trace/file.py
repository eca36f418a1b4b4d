"""The trace file: Parquet with one row for each decision, and one row group for each episode."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import Field, NonNegativeInt

from cavok.decision import Decision
from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.evaluation.episodes import MAX_EPISODES, EpisodeStep, run_episodes
from cavok.policy.conversion import get_task
from cavok.trace.checksum import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, verify_checksum, write_checksum
from cavok.trace.states import StateHistory, StateRecorder
from cavok.utils.output_files import atomic_write
from cavok.utils.parsing import check_format
from cavok.utils.settings import Settings
from cavok.utils.validation import validate_int

FORMAT_VERSION = 2
_FIRST_CHECKSUM_VERSION = 2
_EPISODE_COLUMNS = ["step", "agent", "slot", "action", "outcome", "clearance", "state"]
_DECODING_ERRORS = (OSError, ValueError, LookupError, TypeError, RecursionError, pa.ArrowException)
"""What pyarrow, NumPy and json raise for malformed content."""
_MAX_BATCH_SIZE = 16
_MAX_BUFFERED_AGENTS = 8192
"""Episodes that run together are buffered until all have ended, so fewer run together if they have many agents."""


def _build_fixed_size_lists(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows[0].size)


def _build_episode_tables(episode_steps: Iterable[EpisodeStep]) -> Iterator[pa.Table]:
    """Consume the steps of one batch, and yield one table for each of its episodes."""
    step_records: list[dict[str, np.ndarray]] = []
    state_recorder = StateRecorder()
    for episode_step in episode_steps:
        env = episode_step.env
        step = episode_step.step
        if step_records:
            # This step holds the results of the previous step's actions.
            acted = step_records[-1]["env_index"], step_records[-1]["slot"]
            step_records[-1] |= {
                "reward": step.rewards[acted],
                "outcome": step.outcomes[acted],
                "clearance": env.get_clearances()[acted],
            }
        env_indices, slots = np.nonzero(step.active)
        if len(env_indices):
            step_records.append({
                "env_index": env_indices,
                "step": np.full(len(env_indices), episode_step.step_index),
                "agent": step.agent_ids[env_indices, slots],
                "slot": slots,
                "action": episode_step.actions[env_indices, slots],
                "observation": step.observations[env_indices, slots],
            })  # fmt: skip
            state_recorder.append_state(env)
    batch_columns = {name: np.concatenate([record[name] for record in step_records]) for name in step_records[0]}
    step_records.clear()
    for env_index in range(env.num_envs):
        mask = batch_columns["env_index"] == env_index
        columns = {name: column[mask] for name, column in batch_columns.items()}
        # Only the first row of each step stores the state.
        is_first_row = np.diff(columns["step"], prepend=-1) > 0
        states = state_recorder.build_column(env_index, int(is_first_row.sum()))
        actions = columns["action"]
        yield pa.table({
            "episode": np.full(len(is_first_row), episode_step.first_episode + env_index),
            "step": columns["step"],
            "agent": pa.array(env.possible_agents).take(columns["agent"]),
            "slot": columns["slot"],
            "action": actions if actions.ndim == 1 else _build_fixed_size_lists(actions),
            "reward": columns["reward"],
            "outcome": pa.array([None, *env.outcome_names[1:]], pa.string()).take(columns["outcome"]),
            "clearance": columns["clearance"],
            "observation": _build_fixed_size_lists(columns["observation"]),
            "state": states.take(pa.array(columns["step"], mask=~is_first_row)),
        })  # fmt: skip


def _get_episode_ranges(episodes: int | Sequence[int]) -> list[range]:
    if not isinstance(episodes, Sequence):
        return [range(validate_int("episodes", episodes, 1, MAX_EPISODES))]
    unique_indices = dict.fromkeys(validate_int("An episode", index, 0) for index in episodes)
    if not unique_indices:
        raise CavokError("episodes must list at least one episode index.")
    return [range(index, index + 1) for index in unique_indices]


def record_trace(
    policy: Callable[[np.ndarray], Any],
    path: str | os.PathLike[str],
    task: Task | None = None,
    *,
    episodes: int | Sequence[int] = 1,
    seed: int = 0,
) -> Trace:
    """Run episodes and write them to a trace file atomically.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        path: The Parquet file to write.
        task: The environment and its settings. By default, `policy.task`.
        episodes: The number of episodes, or a sequence of episode indices.
        seed: The seed. The episodes are those of `evaluate` with the same seed.

    Returns:
        The trace, opened for reading.

    Raises:
        CavokError: If `episodes` is empty or out of range, or `seed` is negative.
    """
    episode_ranges = _get_episode_ranges(episodes)
    spec = get_task(policy, task).get_spec()
    header = {
        "format": "cavok-trace",
        "version": FORMAT_VERSION,
        "task": asdict(spec.task),
        "seed": validate_int("seed", seed, 0),
        "episodes": [index for episode_range in episode_ranges for index in episode_range],
        "features": spec.features.to_list(),
        "action_names": spec.action_names,
    }
    batch_size = min(max(_MAX_BUFFERED_AGENTS // len(spec.possible_agents), 1), _MAX_BATCH_SIZE)
    episode_steps = (
        episode_step
        for episode_range in episode_ranges
        for episode_step in run_episodes(policy, spec.task, episode_range, seed, batch_size)
    )
    batches = groupby(episode_steps, lambda episode_step: episode_step.first_episode)
    tables = (table for _, batch_steps in batches for table in _build_episode_tables(batch_steps))
    first_table = next(tables)
    schema = first_table.schema.with_metadata({"cavok": json.dumps(header)})
    with atomic_write(Path(path)) as temporary_path:
        with pq.ParquetWriter(temporary_path, schema, compression="zstd", write_page_checksum=True) as writer:
            writer.write_table(first_table, len(first_table))
            del first_table
            for table in tables:
                writer.write_table(table, len(table))
            writer.add_key_value_metadata({CHECKSUM_KEY: CHECKSUM_PLACEHOLDER})
        write_checksum(temporary_path)
    return Trace(path)


@dataclass(frozen=True)
class Episode:
    """One episode of a trace. The arrays have one row for each decision, in order of step. `len` counts the steps.

    Attributes:
        index: The episode index.
        steps: `[n]`, the step indices.
        agents: `[n]`, the agents' names.
        slots: `[n]`.
        actions: int64 `[n]` or `[n, controls]`, or float64 `[n, controls]` if they are continuous.
        outcomes: `[n]`, the outcome's name if the action ended the agent's episode, and otherwise None.
        clearances: `[n]`, from `BatchEnv.get_clearances` after the action.
        states: The state before each step.
    """

    index: int
    steps: np.ndarray
    agents: np.ndarray
    slots: np.ndarray
    actions: np.ndarray
    outcomes: np.ndarray
    clearances: np.ndarray
    states: StateHistory

    def __len__(self) -> int:
        return int(self.steps[-1]) + 1

    def get_snapshot(self, step: int) -> Snapshot:
        """Get the state before a step.

        Args:
            step: The step index.

        Returns:
            A snapshot of one sub-environment.

        Raises:
            CavokError: If `step` is out of range.
        """
        validate_int(f"A step of episode {self.index}", step, 0, len(self) - 1)
        return self.states.build_snapshot(step)

    def get_actions(self, step: int) -> np.ndarray:
        """Get the actions of all agents at a step.

        Args:
            step: The step index.

        Returns:
            `[1, slots]` or `[1, slots, controls]`, with 0 in empty slots.
        """
        rows = slice(*np.searchsorted(self.steps, [step, step + 1]))
        slot_count = self.states.get_dense_array("agent_ids").shape[1]
        actions = np.zeros((1, slot_count, *self.actions.shape[1:]), self.actions.dtype)
        actions[0, self.slots[rows]] = self.actions[rows]
        return actions

    def get_decision(self, step: int, agent: str) -> Decision:
        """Get one recorded decision.

        Args:
            step: The step index.
            agent: The agent's name.

        Returns:
            The decision, with `recorded_actions`.

        Raises:
            CavokError: If `step` is out of range, or `agent` is not active at it.
        """
        return Decision.from_snapshot(self.get_snapshot(step), agent, self.get_actions(step))


class _StoredTask(Settings):
    env: str
    settings: dict[str, Any]


class _Header(Settings):
    """The JSON under the metadata key `cavok`."""

    format: str
    version: int
    task: _StoredTask
    seed: NonNegativeInt
    episodes: list[NonNegativeInt] = Field(min_length=1)
    features: list[Any]
    action_names: list[str]


def _add_stored_defaults(task: Task) -> Task:
    """Fill in the settings that a trace of an earlier release lacks, and validate all of them."""
    if task.is_external:
        return task
    settings = {**task.env_class.stored_setting_defaults, **task.settings}
    task.env_class.settings_class.parse(settings)
    return Task(task.env, settings)


def _read_numbers(column: pa.ChunkedArray, is_float: bool = False) -> np.ndarray:
    """Return a column as int64 or float64 `[rows]`, or `[rows, size]` if it holds lists of a fixed size."""
    if pa.types.is_fixed_size_list(column.type):
        return _read_numbers(pc.list_flatten(column), is_float).reshape(len(column), column.type.list_size)
    if column.null_count or not (pa.types.is_floating if is_float else pa.types.is_integer)(column.type):
        expected = "floats" if is_float else "integers"
        raise ValueError(f"expected {expected} without nulls, not {column.type} with {column.null_count} nulls")
    return np.array(column.to_numpy(), np.float64 if is_float else np.int64)


def _are_actions_valid(actions: np.ndarray, env: BatchEnv) -> bool:
    if actions.shape[1:] != env.action_shape[2:]:
        return False
    if env.continuous_actions is None:
        return bool(np.all((actions >= 0) & (actions < env.action_sizes)))
    # A policy rounds its actions to float32, which can exceed a bound that float32 cannot represent.
    return bool(np.isfinite(actions).all()) and np.allclose(actions, env.continuous_actions.clip(actions))


def _validate_episode(episode: Episode, env: BatchEnv) -> None:
    """Raise ValueError unless `episode` has one valid row for each active agent of each of its states."""
    agent_ids = episode.states.get_dense_array("agent_ids")
    steps, slots = np.nonzero(agent_ids >= 0)
    if not (np.array_equal(episode.steps, steps) and np.array_equal(episode.slots, slots)):
        raise ValueError("its steps and slots do not match its states")
    if not len(steps) or not np.array_equal(episode.agents, np.array(env.possible_agents)[agent_ids[steps, slots]]):
        raise ValueError("its agents do not match its states")
    if not _are_actions_valid(episode.actions, env):
        raise ValueError("an action is not in the action space")
    if not set(episode.outcomes.tolist()) <= {None, *env.outcome_names}:
        raise ValueError(f"an outcome is not one of {env.outcome_names[1:]}")


class Trace:
    """A trace file. Iterating reads one episode at a time.

    Args:
        path: The file.

    Attributes:
        task: The environment and its settings.
        seed: The seed of the episodes.
        episode_indices: The recorded episodes, in file order.

    Raises:
        FileFormatError: If the file is corrupt, is not a trace, or has a later format version.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            self._metadata = pq.read_metadata(self.path)
            key_values = self._metadata.metadata or {}
            content = json.loads(key_values.get(b"cavok", "{}"))
        except _DECODING_ERRORS as error:
            raise FileFormatError(f"{path} is not a valid trace file: {error}") from None
        check_format(self.path, content, "trace", FORMAT_VERSION)
        try:
            header = _Header.parse(content, f"The header of {path} is corrupt")
        except CavokError as error:
            raise FileFormatError(str(error)) from None
        if header.version >= _FIRST_CHECKSUM_VERSION or CHECKSUM_KEY in key_values:
            verify_checksum(self.path, key_values.get(CHECKSUM_KEY))
        if len(header.episodes) != self._metadata.num_row_groups:
            raise FileFormatError(
                f"{path} is corrupt: its header lists {len(header.episodes)} episodes, "
                f"but it has {self._metadata.num_row_groups} row groups."
            )
        try:
            self.task = _add_stored_defaults(Task(header.task.env, header.task.settings))
        except CavokError as error:
            raise FileFormatError(f"The task of {path} is not valid: {error}") from None
        self.seed: int = header.seed
        self.episode_indices: list[int] = header.episodes
        self._row_groups_by_episode = {index: row_group for row_group, index in enumerate(self.episode_indices)}

    def __len__(self) -> int:
        return len(self.episode_indices)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.read_episode, self.episode_indices)

    def read_episode(self, episode_index: int) -> Episode:
        """Read and validate one episode.

        Args:
            episode_index: One of `episode_indices`.

        Returns:
            The episode.

        Raises:
            UnknownNameError: If the trace does not have this episode.
            FileFormatError: If the episode is corrupt.
        """
        if episode_index not in self._row_groups_by_episode:
            raise UnknownNameError(f"episode of {self.path}:", episode_index, map(str, self.episode_indices))
        env = self._env
        try:
            episode = self._decode_episode(episode_index, env)
            _validate_episode(episode, env)
        except _DECODING_ERRORS as error:
            raise FileFormatError(f"Episode {episode_index} of {self.path} is corrupt: {error}") from None
        return episode

    def read_decision(self, episode_index: int, step: int, agent: str) -> Decision:
        """Read one recorded decision.

        Args:
            episode_index: One of `episode_indices`.
            step: The step index.
            agent: The agent's name.

        Returns:
            The decision, with `recorded_actions`.

        Raises:
            CavokError: If the trace does not have this decision, or its episode is corrupt.
        """
        return self.read_episode(episode_index).get_decision(step, agent)

    @cached_property
    def _env(self) -> BatchEnv:
        return self.task.with_default_backend().batch()

    def _decode_episode(self, episode_index: int, env: BatchEnv) -> Episode:
        with pq.ParquetFile(self.path, metadata=self._metadata, page_checksum_verification=True) as file:
            table = file.read_row_group(self._row_groups_by_episode[episode_index], _EPISODE_COLUMNS)
        table.validate(full=True)
        return Episode(
            index=episode_index,
            steps=_read_numbers(table["step"]),
            agents=np.array(table["agent"].to_pylist()),
            slots=_read_numbers(table["slot"]),
            actions=_read_numbers(table["action"], is_float=env.continuous_actions is not None),
            outcomes=np.array(table["outcome"].to_pylist()),
            clearances=np.array(table["clearance"].to_numpy(), np.float64),
            states=StateHistory(self.task, env, table["state"].drop_null().combine_chunks()),
        )
