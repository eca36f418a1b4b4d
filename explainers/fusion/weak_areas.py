"""Weak areas: the rules after which agents fail significantly more often than after the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from explainers.fusion.rollouts import Trajectories
from explainers.rules.geometry.partition import Partition

FAILURE_HORIZON = 20
"""In steps. Without a horizon, no rule would differ from the others when nearly all episodes fail."""
# The standard normal quantile of a one-sided 95% bound.
_Z_SCORE = 1.645


@dataclass(frozen=True, eq=False)
class WeakAreas:
    """Failure statistics of the visited cells of a partition. Its length is the number of weak cells.

    Attributes:
        partition: The partition.
        visited_cells: The sorted indices of the visited cells, `[num_visited]`.
        visit_counts: The number of agents that passed through each, `[num_visited]`.
        failure_counts: The number of these agents that failed within the horizon, `[num_visited]`.
        is_weak: Whether each is weak, `[num_visited]`.
        mean_states: The mean state in each; in a weak cell, the mean of the states that preceded a failure within the
            horizon, `[num_visited, num_inputs]`.
    """

    partition: Partition
    visited_cells: np.ndarray
    visit_counts: np.ndarray
    failure_counts: np.ndarray
    is_weak: np.ndarray
    mean_states: np.ndarray

    @classmethod
    def from_trajectories(
        cls, partition: Partition, trajectories: Trajectories, horizon: float = FAILURE_HORIZON
    ) -> WeakAreas:
        """Find the cells whose failure rate, by its Wilson lower bound, exceeds that of all other cells together.

        Args:
            partition: The cells.
            trajectories: Episodes of the policy.
            horizon: A visit counts as a failure if the agent fails within this many steps.

        Returns:
            The statistics of every visited cell.
        """
        num_cells = len(partition)
        cell_indices = partition.locate(trajectories.states)
        fails_within_horizon = trajectories.steps_to_failure < horizon
        # Each (trajectory, cell) pair counts once, however many steps the agent spends in the cell.
        visit_ids = trajectories.trajectory_ids.astype(np.int64) * num_cells + cell_indices
        visited_cells, visit_counts = np.unique(np.unique(visit_ids) % num_cells, return_counts=True)
        failed_cells = np.unique(visit_ids[fails_within_horizon]) % num_cells
        failure_counts = np.bincount(np.searchsorted(visited_cells, failed_cells), minlength=len(visited_cells))
        other_rates = (failure_counts.sum() - failure_counts) / (visit_counts.sum() - visit_counts).clip(1)
        is_weak = (failure_counts > 1) & (_compute_wilson_lower_bound(failure_counts, visit_counts) > other_rates)
        is_informative = fails_within_horizon | ~np.isin(cell_indices, visited_cells[is_weak])
        _, mean_states = partition.compute_mean_states(trajectories.states[is_informative])
        return cls(partition, visited_cells, visit_counts, failure_counts, is_weak, mean_states)

    def __len__(self) -> int:
        return int(self.is_weak.sum())

    @property
    def failure_rates(self) -> np.ndarray:
        """The failure rate of each visited cell, `[num_visited]`."""
        rates: np.ndarray = self.failure_counts / self.visit_counts
        return rates

    @property
    def worst_index(self) -> int:
        """The index into `visited_cells` of the weak cell whose failure rate has the highest lower bound."""
        return int(np.argmax(_compute_wilson_lower_bound(self.failure_counts, self.visit_counts) * self.is_weak))

    def get_weak_rates(self, cell_indices: np.ndarray) -> np.ndarray:
        """Look up the failure rates of weak cells.

        Args:
            cell_indices: Any cells of the partition, `[n]`.

        Returns:
            The failure rate for a weak cell, 0 for another visited cell, and NaN for an unvisited cell, `[n]`.
        """
        rates = np.full(len(self.partition), np.nan)
        rates[self.visited_cells] = self.failure_rates * self.is_weak
        return np.asarray(rates[cell_indices])

    def sentence(self) -> str:
        """Return a description of the number of weak rules, and of the worst."""
        num_visited = len(self.visited_cells)
        if not len(self):
            return f"None of the {num_visited:,} rules that were used fails clearly more often than the rest."
        index = self.worst_index
        return (
            f"{len(self):,} of the {num_visited:,} rules that were used are weak. The worst is rule "
            f"{self.visited_cells[index]}: {self.failure_counts[index]:,} of {self.visit_counts[index]:,} passes "
            "failed soon after."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the number of visited cells and the statistics of each weak one as JSON-serializable values."""
        weak_cells = [
            {
                "rule": int(self.visited_cells[index]),
                "passes": int(self.visit_counts[index]),
                "failures": int(self.failure_counts[index]),
                "middle": self.mean_states[index].tolist(),
            }
            for index in np.flatnonzero(self.is_weak)
        ]
        return {"rules_used": len(self.visited_cells), "weak": weak_cells}


def _compute_wilson_lower_bound(event_counts: np.ndarray, trial_counts: np.ndarray) -> np.ndarray:
    margin = _Z_SCORE * np.sqrt(event_counts * (1 - event_counts / trial_counts) + _Z_SCORE**2 / 4)
    return np.asarray((event_counts + _Z_SCORE**2 / 2 - margin) / (trial_counts + _Z_SCORE**2))
