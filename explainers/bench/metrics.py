"""The attribution metrics. Each takes arrays with one row for each decision, and returns one result for each row."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel

_EPSILON = 1e-6
"""The replacement for a zero divisor in relative input stability, as in its published definition."""


def select_top_k(magnitudes: np.ndarray, k: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Select the `k` largest values of each row.

    Args:
        magnitudes: The values, `[n, groups]`.
        k: The number of values to select.
        rng: A generator that breaks ties at random. Without one, the lowest index wins a tie.

    Returns:
        A boolean mask, `[n, groups]`.
    """
    tie_breakers = np.zeros((0, 0)) if rng is None else rng.random(magnitudes.shape)
    return _select_top_k_kernel(np.ascontiguousarray(magnitudes, np.float64), tie_breakers, k)


@jit_kernel
def _select_top_k_kernel(magnitudes: np.ndarray, tie_breakers: np.ndarray, k: int) -> np.ndarray:
    is_selected = np.zeros(magnitudes.shape, np.bool_)
    for row in range(len(magnitudes)):
        for _ in range(min(k, magnitudes.shape[1])):
            best_column = 0
            best_value = -math.inf
            for column in range(magnitudes.shape[1]):
                value = -math.inf if is_selected[row, column] else magnitudes[row, column]
                if value > best_value or (
                    value == best_value > -math.inf
                    and len(tie_breakers)
                    and tie_breakers[row, column] > tie_breakers[row, best_column]
                ):
                    best_column = column
                    best_value = value
            is_selected[row, best_column] = True
    return is_selected


@jit_kernel
def _compute_masked_fraction(mask: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """Return the fraction of each row's masked columns that satisfy `condition`, or NaN if none is masked."""
    fractions = np.empty(len(mask))
    for row in range(len(mask)):
        satisfied_count = 0
        masked_count = 0
        for column in range(mask.shape[1]):
            satisfied_count += mask[row, column] & condition[row, column]
            masked_count += mask[row, column]
        fractions[row] = satisfied_count / masked_count if masked_count else math.nan
    return fractions


def compute_top_k_agreement(is_important: np.ndarray, is_truly_important: np.ndarray) -> np.ndarray:
    """Compute the fraction of an explanation's important groups that are important in the ground truth.

    Args:
        is_important: The explanation's top-k mask, `[n, groups]`.
        is_truly_important: The ground truth's top-k mask, `[n, groups]`.

    Returns:
        The fractions, `[n]`.
    """
    return _compute_masked_fraction(is_important, is_truly_important)


def compute_sign_agreement(sums: np.ndarray, true_sums: np.ndarray, is_truly_important: np.ndarray) -> np.ndarray:
    """Compute the fraction of the truly important groups whose score has the correct sign.

    Args:
        sums: The explanation's signed score of each group, `[n, groups]`.
        true_sums: The ground truth's signed score of each group, `[n, groups]`.
        is_truly_important: The ground truth's top-k mask, `[n, groups]`.

    Returns:
        The fractions, `[n]`.
    """
    return _compute_masked_fraction(is_truly_important, sums * true_sums > 0)


def compute_rank_agreement(magnitudes: np.ndarray, true_magnitudes: np.ndarray) -> np.ndarray:
    """Compute the fraction of pairs of groups that an explanation orders as the ground truth does.

    Pairs that are tied in the ground truth are excluded. A tie in the explanation counts as half correct.

    Args:
        magnitudes: The explanation's magnitude of each group, `[n, groups]`.
        true_magnitudes: The ground truth's magnitude of each group, `[n, groups]`.

    Returns:
        The fractions, `[n]`. A row in which all pairs are excluded is NaN.
    """
    signs = np.sign(magnitudes[:, :, None] - magnitudes[:, None])
    true_signs = np.sign(true_magnitudes[:, :, None] - true_magnitudes[:, None])
    pair_counts = np.abs(true_signs).sum((1, 2))
    agreement: np.ndarray = 0.5 + (signs * true_signs).sum((1, 2)) / np.where(pair_counts > 0, 2 * pair_counts, np.nan)
    return agreement


def compute_sparsity(scores: np.ndarray) -> np.ndarray:
    """Compute the Gini index of the absolute scores.

    Args:
        scores: The scores, `[n, columns]`.

    Returns:
        The indices, `[n]`: 0 if all absolute scores are equal, and near 1 if only one is nonzero.
    """
    column_count = scores.shape[1]
    sorted_scores = np.abs(scores)
    sorted_scores.sort()
    rank_weights = np.arange(1 - column_count, column_count, 2.0)
    numerators, denominators = (sorted_scores @ np.column_stack([rank_weights, np.full(column_count, column_count)])).T
    return np.divide(numerators, denominators, out=np.zeros(len(denominators)), where=denominators > 0)


@jit_inline
def _compute_relative_change(original: np.ndarray, perturbed: np.ndarray) -> float:
    """Return the Euclidean norm of the elementwise relative change."""
    sum_of_squares = 0.0
    for column in range(len(original)):
        divisor = original[column] if original[column] else _EPSILON
        sum_of_squares += ((original[column] - perturbed[column]) / divisor) ** 2
    return math.sqrt(sum_of_squares)


@jit_kernel
def compute_relative_input_stability(
    inputs: np.ndarray,
    scores: np.ndarray,
    perturbed_inputs: np.ndarray,
    perturbed_scores: np.ndarray,
    has_same_action: np.ndarray,
) -> np.ndarray:
    """Compute the maximum ratio of the relative change of the scores to the relative change of the input.

    Args:
        inputs: The observations, `[n, features]`.
        scores: Their attributions, `[n, columns]`.
        perturbed_inputs: `m` perturbations of each observation, `[m, n, features]`.
        perturbed_scores: Their attributions, `[m, n, columns]`.
        has_same_action: Whether a perturbation leaves the action unchanged, `[m, n]`. The others are excluded.

    Returns:
        The ratios, `[n]`. A row in which all perturbations are excluded is NaN.
    """
    max_ratios = np.full(len(inputs), math.nan)
    for index in range(len(has_same_action)):
        for row in np.flatnonzero(has_same_action[index]):
            input_change = _compute_relative_change(inputs[row], perturbed_inputs[index, row])
            score_change = _compute_relative_change(scores[row], perturbed_scores[index, row])
            ratio = score_change / (input_change if input_change else _EPSILON)
            # The negated comparison is also true for the initial NaN.
            if not ratio <= max_ratios[row]:
                max_ratios[row] = ratio
    return max_ratios


@jit_kernel
def compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute Spearman's rank correlation of corresponding rows.

    Args:
        first: Values `[n, columns]`.
        second: Values `[n, columns]`.

    Returns:
        The correlations, `[n]`: 0 where either row is constant.
    """
    correlations = np.zeros(len(first))
    column_count = first.shape[1]
    for row in range(len(first)):
        x, y = first[row], second[row]
        sum_xy = sum_xx = sum_yy = 0.0
        for column in range(column_count):
            # The number of smaller values minus the number of larger values is a centered rank that averages ties.
            rank_x = rank_y = 0
            for other_column in range(column_count):
                rank_x += int(x[other_column] < x[column]) - int(x[other_column] > x[column])
                rank_y += int(y[other_column] < y[column]) - int(y[other_column] > y[column])
            sum_xy += rank_x * rank_y
            sum_xx += rank_x * rank_x
            sum_yy += rank_y * rank_y
        if sum_xx * sum_yy > 0:
            correlations[row] = sum_xy / math.sqrt(sum_xx * sum_yy)
    return correlations


def compute_top_weights(scores: np.ndarray) -> np.ndarray:
    """Compute the probability that each column ranks first, if ties are broken at random.

    Args:
        scores: `[..., columns]`.

    Returns:
        An array of the same shape, whose rows sum to 1.
    """
    is_top = scores == scores.max(-1, keepdims=True)
    weights: np.ndarray = is_top / is_top.sum(-1, keepdims=True)
    return weights
