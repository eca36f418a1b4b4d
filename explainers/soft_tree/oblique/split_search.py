"""The search for a linear split with few terms, by coordinate ascent with a line search for each input.

If a multiple of one input is added to a split, each sample changes sides at one value of that multiple. A histogram
of these values therefore scores all multiples in one pass over the samples.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_kernel
from explainers.soft_tree.oblique.objectives import Targets

_BIN_COUNT = 64
# Slightly under half the bins, so that the upper end of the range falls into the last bin.
_BIN_SCALE = _BIN_COUNT / 2 - 1e-3
_BIN_EDGES = np.arange(1, _BIN_COUNT) / _BIN_SCALE - 1
_STEPS = _BIN_EDGES / (1 - np.abs(_BIN_EDGES))
"""The candidate steps of a line search, in units of its scale. They are dense near 0, and reach about 30."""

# The scales of the line searches, in standard deviations of the margin.
_NEW_TERM_SCALE = 0.5
_TERM_SCALE = 0.2
_THRESHOLD_SCALE = 0.15
_BOUNDARY_WIDTH = 1 / 6


class Split(NamedTuple):
    """The test `weights @ sample > threshold`, and its score less the penalty on its terms."""

    weights: np.ndarray
    threshold: float
    score: float


@jit_kernel
def _sum_yes_sides(
    margins: np.ndarray,
    directions: np.ndarray,
    centers: np.ndarray,
    scales: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum the targets of the samples with `margins + step * scales[line] * (directions[line] - centers[line]) > 0`.

    `sums`, `[lines, bins + 1, size]`, must hold zeros. `sums[line, 1 + index]` receives the sums for `_STEPS[index]`.
    """
    one_f32 = np.float32(1)
    bins = np.empty(len(margins), np.uint32)
    signs = np.empty(len(margins), np.float32)
    for line in range(len(directions)):
        for row in range(len(margins)):
            slope = (directions[line, row] - centers[line]) * scales[line]
            sign = one_f32 if slope > 0 else -one_f32
            # This is step / (1 + |step|) for the step at which the sample changes sides.
            edge = -margins[row] * sign / (abs(slope) + abs(margins[row]) + np.float32(1e-30))
            bins[row] = np.int32((edge + one_f32) * np.float32(_BIN_SCALE)) + 1
            signs[row] = sign
        for row in range(len(margins)):
            # The minimum bounds the index if an overflow has produced NaN.
            row_bin = min(bins[row], np.uint32(_BIN_COUNT))
            for entry in range(columns.shape[1]):
                column = np.uint32(columns[row, entry])
                sums[line, row_bin, column] += signs[row] * values[row, entry]
                sums[line, 0, column] += np.float32(0.5) * (one_f32 - signs[row]) * values[row, entry]
        for bin_index in range(_BIN_COUNT):
            for sum_index in range(sums.shape[2]):
                sums[line, bin_index + 1, sum_index] += sums[line, bin_index, sum_index]


class SplitSearch:
    """Maximizes a function of the targets on the yes side of a split.

    Args:
        samples: The inputs, float32 `[n, num_inputs]`.
        targets: The samples' targets.
        size: The number of columns of `targets`.
        score: The function to maximize, from the yes side's sums `[..., size]` to `[...]`.
        max_terms: The maximum number of inputs in the split.
        term_penalty: The gain in score that each term must bring.
    """

    def __init__(
        self,
        samples: np.ndarray,
        targets: Targets,
        size: int,
        score: Callable[[np.ndarray], np.ndarray],
        max_terms: int,
        term_penalty: float,
    ) -> None:
        self._inputs = np.ascontiguousarray(samples.T)
        self._targets = targets
        self._size = size
        self._score = score
        self._max_terms = max_terms
        self._term_penalty = term_penalty
        self._ones = np.ones((1, len(samples)), np.float32)
        self._importances = np.abs(targets.values).sum(1)
        self._mean = self._inputs.mean(1)
        self._is_variable = np.ptp(self._inputs, 1) > 0
        self._std = np.where(self._is_variable, self._inputs.std(1), np.inf)

    def find_split(self, iterations: int) -> Split | None:
        """Improve the best split on a single input for `iterations`. Return None if all inputs are constant."""
        columns = np.flatnonzero(self._is_variable)
        if not len(columns):
            return None
        sums = [
            self._sum_sides(self._inputs[column] - self._mean[column], self._ones, 0, self._std[column])
            for column in columns
        ]
        steps, scores = self._select_steps(np.concatenate(sums))
        column = columns[scores.argmax()]
        weights = np.zeros(len(self._inputs))
        weights[column] = 1
        return self._improve(weights, self._mean[column] - steps[scores.argmax()] * self._std[column], iterations)

    def refine_split(self, weights: np.ndarray, threshold: float, iterations: int) -> Split:
        """Improve a split for `iterations`, with and without its weakest term, and return the better result."""
        split = self._improve(weights, threshold, iterations)
        columns = np.flatnonzero(weights)
        if len(columns) == 1:
            return split
        weakest = columns[
            np.where(self._is_variable[columns], np.abs(weights[columns]) * self._std[columns], 0).argmin()
        ]
        reduced_weights = weights.copy()
        reduced_weights[weakest] = 0
        alternative = self._improve(reduced_weights, threshold - weights[weakest] * self._mean[weakest], iterations + 1)
        return alternative if alternative.score > split.score else split

    def _improve(self, weights: np.ndarray, threshold: float, iterations: int) -> Split:
        """Alternate between moving the threshold and changing the weight that gains most."""
        weights = weights.copy()
        margins = weights.astype(np.float32) @ self._inputs - np.float32(threshold)
        score = float(self._score(self._targets.take(np.flatnonzero(margins > 0)).compute_sums(self._size)))
        for _ in range(iterations):
            initial_score = score
            margin_std = float(margins.std())
            if not margin_std > 0:
                break
            step, scores = self._search_lines(margins, self._ones, 0, margin_std * _THRESHOLD_SCALE)
            if scores[0] > score:
                score = float(scores[0])
                threshold -= step[0]
                margins += np.float32(step[0])
            if self._max_terms > 1:
                column, change, center, new_score = self._find_weight_change(weights, margins, margin_std)
                if new_score - self._term_penalty * (weights[column] == 0) > score:
                    score = new_score
                    weights[column] += change
                    threshold += change * center
                    margins += np.float32(change) * (self._inputs[column] - np.float32(center))
            if score - initial_score < self._term_penalty / 10:
                break
        return Split(weights, float(threshold), score - self._term_penalty * np.count_nonzero(weights))

    def _find_weight_change(
        self, weights: np.ndarray, margins: np.ndarray, margin_std: float
    ) -> tuple[int, float, float, float]:
        """Return the best input, the change of its weight, the value about which the split rotates, and the score."""
        can_add_term = np.count_nonzero(weights) < self._max_terms
        columns = np.arange(len(weights)) if can_add_term else np.flatnonzero(weights)
        directions = self._inputs if can_add_term else self._inputs[columns]
        # A rotation about the samples near the boundary leaves the threshold about right.
        proximities = self._importances / (1 + (margins / np.float32(_BOUNDARY_WIDTH * margin_std)) ** 2) ** 2
        centers = directions @ proximities / max(proximities.sum(), np.float32(1e-30))
        scales = margin_std * (_NEW_TERM_SCALE if can_add_term else _TERM_SCALE) / self._std[columns]
        steps, scores = self._search_lines(margins, directions, centers, scales)
        best = int((scores - self._term_penalty * (weights[columns] == 0)).argmax())
        return int(columns[best]), float(steps[best]), float(centers[best]), float(scores[best])

    def _search_lines(
        self, margins: np.ndarray, directions: np.ndarray, centers: np.ndarray | float, scales: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best step along each direction and its score, each `[lines]`."""
        steps, scores = self._select_steps(self._sum_sides(margins, directions, centers, scales))
        return steps * scales, scores

    def _sum_sides(
        self, margins: np.ndarray, directions: np.ndarray, centers: np.ndarray | float, scales: np.ndarray | float
    ) -> np.ndarray:
        sums = np.zeros((len(directions), _BIN_COUNT + 1, self._size))
        center_array, scale_array = (np.array(values, np.float32, ndmin=1) for values in (centers, scales))
        _sum_yes_sides(margins, directions, center_array, scale_array, *self._targets, sums)
        return sums[:, 1:_BIN_COUNT]

    def _select_steps(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Of equally good steps, the shortest wins, and a step that changes no side never counts as a gain.
        scores = self._score(sums) - 1e-9 * (1 + np.abs(_BIN_EDGES))
        return _STEPS[scores.argmax(1)], scores.max(1)
