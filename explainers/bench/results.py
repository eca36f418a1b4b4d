"""Benchmark results: their file format and merging."""

import json
import math
from pathlib import Path
from typing import Any

from cavok.errors import CavokError
from cavok.utils.output_files import write_text_atomically
from cavok.utils.parsing import read_versioned_json
from cavok.utils.settings import Settings
from explainers.bench.leaderboard import Leaderboard
from explainers.bench.rows import Row, group_rows

FORMAT_VERSION = 1
RESULTS_FILE_NAME = "results.json"

_METRICS_IGNORED_IN_MERGE = {"cpu_ms", "cpu_s", "size_kb"}
"""Times vary between runs, and the size of a pickle depends on module names and on the environment's settings."""
_DERIVED_KEYS = ("format", "version", "rankings")


class Results(Settings):
    """The rows of one or more runs of a suite."""

    suite: str
    suite_seed: int
    tasks: dict[str, str]
    """The description of each task, by name."""
    runs: list[dict[str, Any]]
    """The seed, date, machine and package versions of each run."""
    rows: list[Row]
    tracks: dict[str, str] = {}  # noqa: RUF012
    """The kind of explainer that each task scores, by name."""
    skipped: dict[str, str] = {}  # noqa: RUF012
    """For each task that does not apply to the policy or its environment, the reason."""

    def to_dict(self, values: bool = True) -> dict[str, Any]:
        """Convert to the content of a results file.

        Args:
            values: Whether to include each row's per-decision or per-episode values.

        Returns:
            A JSON-compatible dict.
        """
        content = self.model_dump(exclude=None if values else {"rows": {"__all__": {"values"}}})
        rankings = [board.to_dict() for board in self.build_leaderboards()]
        return {"format": "cavok-bench", "version": FORMAT_VERSION} | content | {"rankings": rankings}

    def save(self, path: str | Path) -> None:
        """Write the results as JSON.

        Args:
            path: The file to write.
        """
        write_text_atomically(Path(path), json.dumps(self.to_dict(), allow_nan=False))

    @classmethod
    def load(cls, path: str | Path) -> Results:
        """Read results that `save` wrote.

        Args:
            path: A results file, or a directory that contains `results.json`.

        Returns:
            The results.

        Raises:
            CavokError: If the file cannot be read or is not a valid results file.
        """
        path = Path(path)
        if path.is_dir():
            path /= RESULTS_FILE_NAME
        content = read_versioned_json(path, "bench", FORMAT_VERSION, max_bytes=None)
        return cls.parse({key: value for key, value in content.items() if key not in _DERIVED_KEYS}, path)

    def check_comparable(self, suite: str, suite_seed: int) -> None:
        """Check that these results can be merged with those of a suite.

        Args:
            suite: The suite's name.
            suite_seed: The suite's seed.

        Raises:
            CavokError: If the name or the seed differs.
        """
        if (self.suite, self.suite_seed) != (suite, suite_seed):
            raise CavokError(
                f"Results of {self.suite} (seed {self.suite_seed}) and of {suite} (seed {suite_seed}) "
                "are not comparable, and cannot be merged."
            )

    def merge(self, other: Results) -> Results:
        """Combine these results with others of the same suite.

        An explainer that is in both appears once if its metrics are equal, and otherwise again as `name (2)`. CPU time
        and `size_kb` are not compared.

        Args:
            other: The results to add.

        Returns:
            The merged results. Neither input is modified.

        Raises:
            CavokError: If `other` is of a different suite.
        """
        self.check_comparable(other.suite, other.suite_seed)
        rows_by_key = group_rows(self.rows)
        for (explainer, task), rows in group_rows(other.rows).items():
            name = explainer
            suffix = 1
            while (name, task) in rows_by_key and not _have_equal_metrics(rows_by_key[name, task], rows):
                suffix += 1
                name = f"{explainer} ({suffix})"
            renamed_rows = [row.model_copy(update={"explainer": name, "run": row.run + len(self.runs)}) for row in rows]
            rows_by_key.setdefault((name, task), renamed_rows)
        merged_rows = [row for rows in rows_by_key.values() for row in rows]
        task_tables = {key: getattr(self, key) | getattr(other, key) for key in ("tasks", "tracks", "skipped")}
        return self.model_copy(update=task_tables | {"runs": self.runs + other.runs, "rows": merged_rows})

    def build_leaderboards(self) -> list[Leaderboard]:
        """Return the leaderboard of each task that has rows."""
        leaderboards = []
        for task, description in self.tasks.items():
            task_rows = [row for row in self.rows if row.task == task]
            if task_rows:
                leaderboards.append(Leaderboard.from_rows(task, description, task_rows))
        return leaderboards


def _have_equal_metrics(first_rows: list[Row], second_rows: list[Row]) -> bool:
    if [row.metric for row in first_rows] != [row.metric for row in second_rows]:
        return False
    return all(
        math.isclose(first.mean or 0, second.mean or 0, rel_tol=1e-4, abs_tol=1e-9)
        for first, second in zip(first_rows, second_rows, strict=True)
        if first.metric not in _METRICS_IGNORED_IN_MERGE
    )
