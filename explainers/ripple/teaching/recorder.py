"""Recording of a user's demonstrations as CSV logs."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cavok.errors import CavokError, UnknownNameError
from cavok.syllabus import Syllabus
from cavok.utils.output_files import write_text_atomically
from explainers.ripple.logs.csv_logs import read_logs, write_log
from explainers.ripple.logs.recording import Log
from explainers.ripple.model.schema import Schema

_FLUSH_INTERVAL_RECORDS = 200
_OUTCOMES_FILE_NAME = "outcomes.json"


class RecordKey(NamedTuple):
    """The agent and step of a record."""

    agent: str
    episode_index: int
    step_index: int


@dataclass(frozen=True)
class RecordingSummary:
    """What the page lists for one recording.

    Attributes:
        name: The file name.
        record_count: The number of records, or 0 if the file is invalid.
        stages: The labels of its stages, in order of first occurrence.
        outcome: The agent's outcome, or None if the recording ended before the agent finished.
    """

    name: str
    record_count: int
    stages: list[str]
    outcome: str | None


class FlightRecorder:
    """Writes each sequence of consecutive steps in which the user controls one agent to its own CSV file.

    A pause does not end a recording. The steps before the user starts to act are not a demonstration, so they are
    omitted once the user has started.

    Args:
        directory: The directory of the recordings. It is created with the first one.
        schema: The schema of the cases and actions.
        syllabus: The environment's syllabus.
    """

    def __init__(self, directory: Path, schema: Schema, syllabus: Syllabus) -> None:
        self.directory = directory
        self._schema = schema
        self._syllabus = syllabus
        self._next_key: RecordKey | None = None
        self._records: list[tuple[np.ndarray, list[int]]] = []
        self._inherited_actions: list[int] = []
        self._has_unsaved_records = False
        self._path: Path | None = None
        self._summaries: dict[tuple[str, int, int], tuple[int, list[str]]] = {}

    def append_record(
        self, key: RecordKey, case: np.ndarray, actions: Sequence[int], policy_actions: Sequence[int]
    ) -> None:
        """Append a record, which starts a new recording unless it directly follows the previous one.

        Args:
            key: The record's agent and step.
            case: Shape `(attributes,)`.
            actions: The user's action index for each control.
            policy_actions: The policy's action indices for `case`. The user's controls start at these values.
        """
        if key != self._next_key:
            self.finish_recording()
            self._inherited_actions = list(policy_actions)
        self._next_key = key._replace(step_index=key.step_index + 1)
        self._records.append((case, list(actions)))
        self._has_unsaved_records = True
        if len(self._records) % _FLUSH_INTERVAL_RECORDS == 0:
            self.save_recording()

    def save_recording(self) -> None:
        """Write the current recording, if it has changed. Later records can still extend it."""
        if not self._has_unsaved_records:
            return
        if self._path is None:
            candidates = (self.directory / f"take-{number:03}.csv" for number in itertools.count(1))
            self._path = next(path for path in candidates if not path.exists())
            # A deleted recording may have had this name.
            self._set_outcome(self._path.name, None)
        cases, actions = map(np.array, zip(*self._records, strict=True))
        start_row = self._find_start_row(cases, actions)
        step_s = self._syllabus.step_s
        times_s = None if step_s is None else np.arange(len(cases) - start_row) * step_s
        write_log(Log(cases[start_row:], actions[start_row:], times_s, is_human=True), self._schema, self._path)
        self._has_unsaved_records = False

    def finish_recording(self, outcome: str | None = None) -> None:
        """Write the current recording, if any, so that the next record starts a new file.

        Args:
            outcome: The agent's outcome, if it has finished.
        """
        self.save_recording()
        if self._path is not None:
            self._set_outcome(self._path.name, outcome)
        self._next_key = None
        self._records = []
        self._path = None

    def list_recordings(self) -> list[str]:
        """Return the sorted file names of all recordings, including those of earlier sessions."""
        return sorted(path.name for path in self.directory.glob("*.csv") if not path.name.startswith("."))

    def summarize_recordings(self) -> list[RecordingSummary]:
        """Return the summary of each file of `list_recordings`. A file is read again only if it has changed."""
        outcomes = self._read_outcomes()
        summaries = []
        for name in self.list_recordings():
            status = (self.directory / name).stat()
            cache_key = name, status.st_mtime_ns, status.st_size
            if cache_key not in self._summaries:
                self._summaries[cache_key] = self._read_length_and_stages(name)
            summaries.append(RecordingSummary(name, *self._summaries[cache_key], outcomes.get(name)))
        return summaries

    def read_recordings(self, names: Sequence[str]) -> list[Log]:
        """Read recordings.

        Args:
            names: File names from `list_recordings`.

        Returns:
            Their logs.

        Raises:
            CavokError: If a name is unknown, or a file is invalid.
        """
        available_names = self.list_recordings()
        for name in names:
            if name not in available_names:
                raise UnknownNameError("recording", name, available_names)
        return read_logs([self.directory / name for name in names], self._schema, step_s=self._syllabus.step_s)

    def _find_start_row(self, cases: np.ndarray, actions: np.ndarray) -> int:
        """Return the row of the user's first input, or of the first with `start_control` raised if that is later."""
        start_row = int((actions != self._inherited_actions).any(1).argmax())
        if self._syllabus.start_control is not None:
            is_raised = actions[:, self._schema.get_control_index(self._syllabus.start_control)] > 0
            has_started = is_raised | (self._schema.compute_stage_indices(cases) > 0)
            start_row = max(start_row, int(has_started.argmax()))
        return start_row

    def _read_length_and_stages(self, name: str) -> tuple[int, list[str]]:
        try:
            cases = np.concatenate([log.cases for log in self.read_recordings([name])])
        except CavokError, ValueError:
            # The error is reported if the user selects this file for learning.
            return 0, []
        if self._schema.stages is None:
            return len(cases), []
        stage_indices = dict.fromkeys(self._schema.compute_stage_indices(cases).tolist())
        return len(cases), [self._schema.stages.labels[index] for index in stage_indices]

    def _read_outcomes(self) -> dict[str, str]:
        """Return the outcomes by file name. They are only displayed, so a missing or corrupt file gives none."""
        with suppress(OSError, ValueError, RecursionError):
            outcomes = json.loads((self.directory / _OUTCOMES_FILE_NAME).read_bytes())
            if isinstance(outcomes, dict):
                return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
        return {}

    def _set_outcome(self, name: str, outcome: str | None) -> None:
        outcomes = self._read_outcomes()
        if outcomes.pop(name, None) != outcome:
            outcomes |= {} if outcome is None else {name: outcome}
            write_text_atomically(self.directory / _OUTCOMES_FILE_NAME, json.dumps(outcomes, indent=2))
