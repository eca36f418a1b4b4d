"""The losses of a tree, for discrete and for continuous actions.

Both depend on a set of samples only through a vector of weighted sums, so one split search serves both.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from cavok.env.spaces import ContinuousActions, get_control_slices
from explainers.soft_tree.simplification import round_significant

# An action that is rarer than this is weighted as if it had this frequency.
_MIN_FREQUENCY = 0.01
_SAMPLING_EXPONENT = 0.6
_PSEUDO_WEIGHT = 1e-7
_LEAF_DIGITS = 3


class Targets(NamedTuple):
    """A sparse matrix with one row for each sample. Its column sums are the statistics of a set of samples.

    Attributes:
        columns: The column of each entry, int32 `[n, entries]`.
        values: The value of each entry, float32 `[n, entries]`.
    """

    columns: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> Targets:
        """Select the samples with the indices `rows`."""
        return Targets(self.columns.take(rows, 0), self.values.take(rows, 0))

    def compute_sums(self, size: int) -> np.ndarray:
        """Return the column sums, `[size]`."""
        return np.bincount(self.columns.ravel(), self.values.ravel(), size)


class Objective(ABC):
    """A loss function, and the leaf that minimizes it.

    Attributes:
        size: The number of columns of `Targets`.
    """

    size: int

    @abstractmethod
    def encode(self, actions: np.ndarray, weights: np.ndarray) -> Targets:
        """Convert actions `[n, controls]` and sample weights `[n]` to targets with a total weight of 1."""

    @abstractmethod
    def compute_purity(self, sums: np.ndarray) -> np.ndarray:
        """Return minus the smooth loss of the best leaf for `sums`, `[..., size]`, up to a term that is additive."""

    @abstractmethod
    def compute_leaf_costs(self, sums: np.ndarray, *, smooth: bool) -> np.ndarray:
        """Return each leaf's loss per unit of each column, `[leaves, size]`. With `smooth`, that of the purity."""

    @abstractmethod
    def compute_scores(self, sums: np.ndarray) -> np.ndarray:
        """Return the output of the best leaf for each row of `sums`, `[leaves, outputs]`."""

    def compute_priorities(self, actions: np.ndarray) -> np.ndarray:
        """Return the relative probability with which a subsample includes each row of `actions`, `[n]`."""
        return np.ones(len(actions))


class Classification(Objective):
    """The weighted error count of each control. Its smooth form is the cross-entropy.

    Args:
        action_sizes: The number of actions of each control.
        actions: The training actions, `[n, controls]`.
        weight_exponent: An action is weighted by its frequency to the power of minus this.
    """

    def __init__(self, action_sizes: tuple[int, ...], actions: np.ndarray, weight_exponent: float) -> None:
        self.size = sum(action_sizes)
        self._controls = get_control_slices(action_sizes)
        self._offsets = np.array([control.start for control in self._controls])
        self._control_matrix = np.repeat(np.eye(len(action_sizes)), action_sizes, 0)
        counts = np.bincount((actions + self._offsets).ravel(), minlength=self.size)
        self._frequencies = np.maximum(counts / len(actions), _MIN_FREQUENCY)
        self._action_weights = self._frequencies**-weight_exponent

    def encode(self, actions: np.ndarray, weights: np.ndarray) -> Targets:
        columns = (actions + self._offsets).astype(np.int32)
        values = weights[:, None] * self._action_weights[columns]
        return Targets(columns, (values / values.sum()).astype(np.float32))

    def compute_purity(self, sums: np.ndarray) -> np.ndarray:
        sums = np.maximum(sums, 1e-12)
        totals = sums @ self._control_matrix
        return np.asarray(np.vecdot(sums, np.log(sums)) - np.vecdot(totals, np.log(totals)))

    def compute_leaf_costs(self, sums: np.ndarray, *, smooth: bool) -> np.ndarray:
        if smooth:
            return -self._compute_log_probabilities(sums, 100 * _PSEUDO_WEIGHT)
        costs = np.ones(sums.shape)
        for control in self._controls:
            costs[np.arange(len(sums)), control.start + sums[:, control].argmax(1)] = 0
        return costs

    def compute_scores(self, sums: np.ndarray) -> np.ndarray:
        return self._compute_log_probabilities(sums, _PSEUDO_WEIGHT).astype(np.float32)

    def compute_priorities(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray((self._frequencies**-_SAMPLING_EXPONENT)[actions + self._offsets].mean(1))

    def _compute_log_probabilities(self, sums: np.ndarray, pseudo_weight: float) -> np.ndarray:
        sums = sums + pseudo_weight
        return np.asarray(np.log(sums / (sums @ self._control_matrix @ self._control_matrix.T)))


class Regression(Objective):
    """The squared error of the standardized controls. The last column of the targets holds the sample's weight.

    Args:
        space: The controls.
        actions: The training actions, `[n, controls]`.
    """

    def __init__(self, space: ContinuousActions, actions: np.ndarray) -> None:
        self.size = actions.shape[1] + 1
        self._features = space.features
        self._mean = actions.mean(0, np.float64)
        self._std = np.where(np.ptp(actions, 0) > 0, actions.std(0, np.float64), 1.0)

    def encode(self, actions: np.ndarray, weights: np.ndarray) -> Targets:
        values = np.column_stack([(actions - self._mean) / self._std, np.ones(len(actions))])
        values *= (weights / weights.sum())[:, None]
        return Targets(np.tile(np.arange(self.size, dtype=np.int32), (len(actions), 1)), values.astype(np.float32))

    def compute_purity(self, sums: np.ndarray) -> np.ndarray:
        return np.asarray(np.vecdot(sums[..., :-1], self._compute_means(sums)))

    def compute_leaf_costs(self, sums: np.ndarray, *, smooth: bool) -> np.ndarray:
        means = self._compute_means(sums)
        return np.column_stack([-2 * means, np.vecdot(means, means)])

    def compute_scores(self, sums: np.ndarray) -> np.ndarray:
        # The leaves hold the rounded physical values, so that the tree's text is exact.
        quantities = self._features.to_units(self._compute_means(sums) * self._std + self._mean)
        return np.asarray(
            (round_significant(quantities, _LEAF_DIGITS) - self._features.offsets) / self._features.scales
        )

    def _compute_means(self, sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums[..., :-1] / np.maximum(sums[..., -1:], _PSEUDO_WEIGHT))
