"""An episode that is simulated on demand, and that keeps its past so that the viewer can step back."""

import time
from dataclasses import replace

import numpy as np

from cavok.env.base import Snapshot
from cavok.evaluation.episodes import run_episodes
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.utils.validation import validate_int

MAX_STEPS = 50_000
MAX_STORED_BYTES = 2**27
_COLUMN_NAMES = ("steps", "agents", "slots", "actions", "outcomes", "clearances")


class LiveEpisode:
    """A `RecordedEpisode` that grows. It starts with one step, and is episode `index` of `cavok evaluate`.

    Args:
        policy: The policy, which must have a task.
        index: The episode index.
        seed: The seed of the episodes.

    Attributes:
        is_complete: Whether there will be no further steps.
        is_truncated: Whether it was stopped at `MAX_STEPS` or `MAX_STORED_BYTES`.
    """

    steps: np.ndarray
    agents: np.ndarray
    slots: np.ndarray
    actions: np.ndarray
    outcomes: np.ndarray
    clearances: np.ndarray

    def __init__(self, policy: Policy, index: int, seed: int) -> None:
        self.index = index
        self.is_complete = False
        self.is_truncated = False
        self._episode_steps = run_episodes(policy, get_task(policy), range(index, index + 1), seed)
        self._current = next(self._episode_steps)
        self._agent_names = np.array(self._current.env.possible_agents)
        self._outcome_names = np.array([None, *self._current.env.outcome_names[1:]])
        self._snapshots: list[Snapshot] = []
        self._step_actions: list[np.ndarray] = []
        self._stored_bytes = 0
        for name, column in zip(_COLUMN_NAMES, self._simulate_step(), strict=True):
            setattr(self, name, column)

    def __len__(self) -> int:
        return len(self._snapshots)

    def extend(self, last_step: int, timeout_s: float = np.inf) -> None:
        """Simulate until the episode has a step, or ends.

        Args:
            last_step: The step index to reach.
            timeout_s: The time after which to stop earlier.
        """
        deadline = time.monotonic() + timeout_s
        chunks = []
        while len(self) <= last_step and not self.is_complete and time.monotonic() < deadline:
            chunks.append(self._simulate_step())
        for name, columns in zip(_COLUMN_NAMES, zip(*chunks, strict=True), strict=False):
            setattr(self, name, np.concatenate([getattr(self, name), *columns]))

    def get_snapshot(self, step: int) -> Snapshot:
        """Get the state before a step.

        Args:
            step: The step index.

        Raises:
            CavokError: If `step` is out of range.
        """
        return self._snapshots[validate_int(f"A step of episode {self.index}", step, 0, len(self) - 1)]

    def get_actions(self, step: int) -> np.ndarray:
        """Get the actions of all agents at a step, of shape `env.action_shape`.

        Args:
            step: The step index.
        """
        return self._step_actions[step]

    def close(self) -> None:
        """Close the environment. The stored steps remain."""
        self.is_complete = True
        self._current.env.close()

    def _simulate_step(self) -> tuple[np.ndarray, ...]:
        """Take one step, and return its rows of each of `_COLUMN_NAMES`."""
        before = self._current
        slots = np.flatnonzero(before.step.active[0])
        agents = self._agent_names[before.step.agent_ids[0, slots]]
        snapshot = before.env.snapshot()
        self._current = after = next(self._episode_steps)
        outcomes = self._outcome_names[after.step.outcomes[0, slots]]
        clearances = after.env.get_clearances()[0, slots]
        columns = np.full(len(slots), len(self)), agents, slots, before.actions[0, slots], outcomes, clearances
        self._store_snapshot(snapshot)
        self._step_actions.append(before.actions)
        self._stored_bytes += sum(column.nbytes for column in columns)
        is_running = bool(after.step.active.any())
        self.is_truncated = is_running and (len(self) >= MAX_STEPS or self._stored_bytes > MAX_STORED_BYTES)
        if self.is_truncated or not is_running:
            self.close()
        return columns

    def _store_snapshot(self, snapshot: Snapshot) -> None:
        """Append a snapshot that shares its task and its unchanged arrays with the previous one."""
        previous = self._snapshots[-1] if self._snapshots else replace(snapshot, arrays={})
        arrays = {}
        for key, array in snapshot.arrays.items():
            is_unchanged = key in previous.arrays and previous.arrays[key].tobytes() == array.tobytes()
            arrays[key] = previous.arrays[key] if is_unchanged else array
            self._stored_bytes += 0 if is_unchanged else array.nbytes
        self._snapshots.append(replace(snapshot, task=previous.task, arrays=arrays))
