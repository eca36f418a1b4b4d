"""Logging of each iteration's result to `progress.csv`, to TensorBoard and to a progress bar."""

import csv
import math
import numbers
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from cavok.utils.output_files import atomic_write
from rllib_configs.training.run_directory import EVENT_FILE_PREFIX, PROGRESS_FILE
from rllib_configs.training.write_errors import name_path_in_errors

type ResultRow = dict[str, float]
"""The numbers of one iteration's result, under flattened keys."""

STEPS_KEY = "num_env_steps_sampled_lifetime"
RETURN_KEY = "env_runners/episode_return_mean"
_COUNTER_KEYS = (STEPS_KEY, "training_iteration", "time_total_s")
_MONOTONIC_KEYS = (
    *_COUNTER_KEYS,
    "env_runners/num_episodes_lifetime",
    "explainers/fusion/spent",
    "explainers/budget/spent",
)
"""The stop keys from which the completed fraction of a run can be computed."""
_STATUS_LINE_COUNT = 10
"""The number of status lines that replace the progress bar when standard error is not a terminal."""


def flatten_result(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Extract the numbers of a nested result, except its config and NaNs.

    Args:
        result: What `Algorithm.train` returns.
        prefix: The text to prepend to each key.

    Yields:
        A key such as `env_runners/episode_return_mean`, and its value. Integral values are of type `int`.
    """
    for key, value in result.items():
        if isinstance(value, Mapping):
            if key != "config":
                yield from flatten_result(value, f"{prefix}{key}/")
        elif isinstance(value, numbers.Real) and not math.isnan(value):
            number = float(value)
            yield f"{prefix}{key}", int(number) if number.is_integer() else number


def has_reached_stop(row: Mapping[str, float], stop: Mapping[str, float]) -> bool:
    """Return whether any value of the flattened result `row` has reached its threshold in `stop`."""
    return any(key in row and row[key] >= threshold for key, threshold in stop.items())


def read_last_row(run_directory: Path) -> ResultRow:
    """Read the last row of a run's `progress.csv`.

    Args:
        run_directory: The run, which need not exist.

    Returns:
        The numeric cells by column name; empty if the file is missing or has no rows.
    """
    cells: dict[str, str] = {}
    path = run_directory / PROGRESS_FILE
    with suppress(FileNotFoundError, csv.Error), path.open(newline="", encoding="utf-8", errors="replace") as file:
        for row in csv.DictReader(file):
            cells = row
    values = {}
    for key, cell in cells.items():
        with suppress(TypeError, ValueError):
            values[key] = float(cell)
    return values


class ProgressLog:
    """A context manager that writes results to the run's logs and shows a progress bar.

    Args:
        run_directory: The directory of the logs. Existing logs are replaced.
        stop: The stop conditions, which determine the length of the bar.
        score_key: The key of the value to show next to the bar.
        rows: The results of a resumed run so far. `add` appends to this list.
    """

    def __init__(self, run_directory: Path, stop: Mapping[str, float], score_key: str, rows: list[ResultRow]) -> None:
        self.rows = rows
        self._csv_path = run_directory / PROGRESS_FILE
        self._stop = stop
        self._score_key = score_key
        self._column_names = dict.fromkeys([*_COUNTER_KEYS, *(key for row in rows for key in row)])
        # Iterations that were logged after the checkpoint will be repeated, so both logs are rewritten from `rows`.
        self._rewrite_csv()
        for stale_path in run_directory.glob(f"{EVENT_FILE_PREFIX}*.cavok*"):
            stale_path.unlink()
        self._event_path = run_directory / f"{EVENT_FILE_PREFIX}{time.time():.0f}.cavok"
        self._event_writer = RecordWriter(str(self._event_path))
        self._event_writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        self._write_events(rows)
        self._progress_bar = Progress(
            TextColumn("Training"),
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
        )
        self._task_id = self._progress_bar.add_task("", total=1.0)
        self._last_status_index = 0

    def __enter__(self) -> Self:
        self._progress_bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress_bar.stop()
        with name_path_in_errors(self._event_path):
            self._event_writer.close()

    def add(self, row: ResultRow) -> None:
        """Log one iteration.

        Args:
            row: Its flattened result, which must have `STEPS_KEY`.
        """
        self.rows.append(row)
        self._append_to_csv(row)
        self._write_events([row])
        self._show_progress(row)

    def _show_progress(self, row: ResultRow) -> None:
        fractions = [row[key] / self._stop[key] for key in _MONOTONIC_KEYS if key in row and self._stop.get(key)]
        completed_fraction = max(fractions, default=0.0)
        score_text = "no episode has ended yet"
        if self._score_key in row:
            score_text = f"{self._score_key.rpartition('/')[2]} {row[self._score_key]:.2f}"
        status = f"{row[STEPS_KEY]:,.0f} steps, {score_text}"
        self._progress_bar.update(self._task_id, completed=completed_fraction, description=status)
        console = self._progress_bar.console
        status_index = int(completed_fraction * _STATUS_LINE_COUNT)
        if not console.is_terminal and status_index > self._last_status_index:
            self._last_status_index = status_index
            console.print(f"{min(completed_fraction, 1):4.0%} {status}", markup=False, highlight=False)

    def _append_to_csv(self, row: ResultRow) -> None:
        if self._csv_path.exists() and row.keys() <= self._column_names.keys():
            with name_path_in_errors(self._csv_path), self._csv_path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._column_names).writerow(row)
            return
        # Some metrics, such as those of finished episodes, first appear in a later iteration and need new columns.
        self._column_names |= dict.fromkeys(row)
        self._rewrite_csv()

    def _rewrite_csv(self) -> None:
        with (
            atomic_write(self._csv_path) as temporary_path,
            temporary_path.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._column_names)
            writer.writeheader()
            writer.writerows(self.rows)

    def _write_events(self, rows: Sequence[Mapping[str, float]]) -> None:
        # `SummaryWriter` is not used, because its thread dies on a full disk and its caller then blocks indefinitely.
        with name_path_in_errors(self._event_path):
            for row in rows:
                summary = Summary(value=[Summary.Value(tag=key, simple_value=value) for key, value in row.items()])
                event = Event(wall_time=row.get("timestamp", time.time()), step=int(row[STEPS_KEY]), summary=summary)
                self._event_writer.write(event.SerializeToString())
            self._event_writer.flush()
