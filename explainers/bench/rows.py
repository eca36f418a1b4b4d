"""The unit of benchmark results: one metric of one explainer on one task."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from itertools import groupby

import numpy as np

from cavok.utils.settings import Settings
from cavok.utils.statistics import Estimate, Support

# The values of `Row.metric` for an explainer that has no score on a task.
FAILED = "failed"
NOT_APPLICABLE = "not_applicable"

# The values in `Row.marks`.
NO_QUERIES = "no_queries"
TEACHER_COPY = "teacher_copy"
CANCELLING_VALUES = "cancelling_values"


@dataclass(frozen=True)
class Measurement:
    """The result of one metric.

    Attributes:
        estimate: The mean and its confidence interval.
        values: The value for each decision or episode, with None for NaN. It is empty for a scalar metric.
        marks: The reasons to distrust the explainer's scores that the measurement revealed.
    """

    estimate: Estimate
    values: list[float | None]
    marks: tuple[str, ...] = ()

    @classmethod
    def from_values(cls, values: np.ndarray | float, support: Support | None = None) -> Measurement:
        """Summarize a metric.

        Args:
            values: Independent samples `[n]`, or a scalar, which has no interval.
            support: The range of the samples.

        Returns:
            The measurement, with samples rounded to six significant digits.
        """
        if not isinstance(values, np.ndarray):
            return cls(Estimate(values, None, None), [])
        rounded_values = [None if math.isnan(value) else float(f"{value:.6g}") for value in values]
        return cls(Estimate.from_samples(values, support), rounded_values)

    @classmethod
    def from_episodes(cls, values: np.ndarray, episodes: np.ndarray, support: Support) -> Measurement:
        """Summarize a metric whose samples are correlated within an episode.

        Args:
            values: The samples, `[n]`. NaN is omitted.
            episodes: The episode of each sample, `[n]`.
            support: The range of the samples.

        Returns:
            The measurement of the episodes' means, in order of episode.
        """
        _, indices = np.unique(episodes, return_inverse=True)
        samples = values.astype(np.float64)
        counts = np.bincount(indices, ~np.isnan(samples))
        return cls.from_values(np.bincount(indices, np.nan_to_num(samples)) / np.where(counts, counts, np.nan), support)


class Row(Settings):
    """One metric of one explainer on one task."""

    explainer: str
    task: str
    metric: str
    """The metric's name; or `failed` or `not_applicable`, in which case the row has only a `message`."""
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    message: str = ""
    values: list[float | None] = []  # noqa: RUF012
    marks: list[str] = []  # noqa: RUF012
    """The reasons to distrust the explainer's scores on this task, such as `no_queries`."""
    run: int = 0
    """The index in `Results.runs` of the run that produced the row."""

    @property
    def estimate(self) -> Estimate:
        """The mean with its interval."""
        return Estimate(self.mean, self.low, self.high)


def create_rows(explainer: str, task: str, measurements: Mapping[str, Measurement]) -> list[Row]:
    """Create the rows of one explainer on one task.

    Args:
        explainer: The explainer's name.
        task: The task's name.
        measurements: The results by metric name.

    Returns:
        One row for each metric. All have the marks of every measurement.
    """
    marks = [mark for measurement in measurements.values() for mark in measurement.marks]
    if "queries" in measurements and measurements["queries"].estimate.mean == 0:
        marks.append(NO_QUERIES)
    return [
        Row(explainer=explainer, task=task, metric=metric, values=item.values, marks=marks, **asdict(item.estimate))
        for metric, item in measurements.items()
    ]


def group_rows(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    """Group consecutive rows by explainer and task.

    Args:
        rows: The rows.
    """
    return {key: list(group) for key, group in groupby(rows, lambda row: (row.explainer, row.task))}
