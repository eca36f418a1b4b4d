"""The ranking of the explainers on one task, and the comparison of two of them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.utils.statistics import FRACTION
from explainers.audit.comparison.paired import PairedDifference, estimate_paired_difference
from explainers.bench.registry import UPPER_BOUND_NAMES
from explainers.bench.rows import FAILED, NO_QUERIES, NOT_APPLICABLE, Row, group_rows

_PAIRED_METRICS = ("causal_agreement", "macro_f1", "counterfactual_score", "top_accuracy")
"""The leading metrics that are fractions with one value for each episode."""
_LEADING_METRICS = (*_PAIRED_METRICS, "top_k_agreement", "pgi_valid", "flown")
"""A leaderboard is sorted by the first of these that its task has."""


@dataclass(frozen=True)
class Leaderboard:
    """The ranked results of one task.

    Attributes:
        task: The task's name.
        description: The task's description.
        metrics: The names of the metrics that any explainer has, starting with the leading one.
        leading_metric: The metric by which the explainers are ranked, or an empty string.
        scored_rows: The rows by explainer and then by metric, with the highest leading metric first.
        unscored_rows: The `failed` and `not_applicable` rows.
    """

    task: str
    description: str
    metrics: list[str]
    leading_metric: str
    scored_rows: dict[str, dict[str, Row]]
    unscored_rows: list[Row]

    @classmethod
    def from_rows(cls, task: str, description: str, rows: list[Row]) -> Leaderboard:
        """Rank the explainers of a task.

        Args:
            task: The task's name.
            description: The task's description.
            rows: All rows of the task.
        """
        unscored_rows = [row for row in rows if row.metric in (FAILED, NOT_APPLICABLE)]
        groups = group_rows(row for row in rows if row.metric not in (FAILED, NOT_APPLICABLE))
        scored_rows = {explainer: {row.metric: row for row in group} for (explainer, _), group in groups.items()}
        metrics = list(dict.fromkeys(row.metric for group in groups.values() for row in group))
        leading_metric = next((metric for metric in _LEADING_METRICS if metric in metrics), "")
        metrics.sort(key=lambda metric: metric != leading_metric)

        def get_ranking_key(explainer: str) -> tuple[float, bool]:
            row = scored_rows[explainer].get(leading_metric)
            return 0.0 if row is None or row.mean is None else row.mean, explainer in UPPER_BOUND_NAMES

        ranked_rows = {name: scored_rows[name] for name in sorted(scored_rows, key=get_ranking_key, reverse=True)}
        return cls(task, description, metrics, leading_metric, ranked_rows, unscored_rows)

    def get_marks(self, explainer: str) -> list[str]:
        """Return the reasons to distrust an explainer's scores. An upper bound has none.

        Args:
            explainer: A key of `scored_rows`.
        """
        return [] if explainer in UPPER_BOUND_NAMES else next(iter(self.scored_rows[explainer].values())).marks

    @property
    def contenders(self) -> list[str]:
        """The explainers in order of rank, without the upper bounds and those whose scores are not their own."""
        return [
            explainer
            for explainer, rows in self.scored_rows.items()
            if self.leading_metric in rows
            and explainer not in UPPER_BOUND_NAMES
            and set(self.get_marks(explainer)) <= {NO_QUERIES}
        ]

    def estimate_difference(self, explainer: str, other_explainer: str) -> PairedDifference | None:
        """Estimate the difference between two explainers' leading metrics, from their values in the same episodes.

        Args:
            explainer: The explainer to subtract from.
            other_explainer: The explainer to subtract.

        Returns:
            The difference, or None if the task does not store a value for each episode.
        """
        rows = [self.scored_rows[name].get(self.leading_metric) for name in (explainer, other_explainer)]
        first, second = (np.array([] if row is None else row.values, np.float64) for row in rows)
        if self.leading_metric not in _PAIRED_METRICS or not len(first) or len(first) != len(second):
            return None
        return estimate_paired_difference(first - second, FRACTION, has_interval=len(first) > 1)

    def compare_with_leader(self) -> dict[str, PairedDifference]:
        """Return the paired difference of every other explainer from the first of `contenders`, by name."""
        differences = {
            explainer: self.estimate_difference(explainer, leader)
            for leader in self.contenders[:1]
            for explainer in self.scored_rows
            if explainer != leader
        }
        return {explainer: difference for explainer, difference in differences.items() if difference is not None}

    def find_best(self) -> str | None:
        """Return the first of `contenders` if it has no mark and is clearly ahead of each other one, or else None."""
        if len(self.contenders) < 2:
            return None
        leader, *others = self.contenders
        is_best = not self.get_marks(leader) and all(self._is_clearly_ahead(leader, other) for other in others)
        return leader if is_best else None

    def _is_clearly_ahead(self, explainer: str, other_explainer: str) -> bool:
        difference = self.estimate_difference(explainer, other_explainer)
        if difference is not None:
            return difference.low is not None and difference.low > 0
        low = self.scored_rows[explainer][self.leading_metric].low
        high = self.scored_rows[other_explainer][self.leading_metric].high
        return low is not None and high is not None and low > high

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking, without the rows, as JSON-compatible values."""
        return {
            "task": self.task,
            "metric": self.leading_metric,
            "leader": next(iter(self.contenders), None),
            "best": self.find_best(),
            "differences": {name: asdict(difference) for name, difference in self.compare_with_leader().items()},
        }
