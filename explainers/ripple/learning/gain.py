"""A greedy learner: each new exception maximizes its gain, the records that it corrects minus those that it breaks.

A rule's conditions form a box. Each attribute is binned at round thresholds, so one pass over the records finds the
best interval of every attribute given the rest of the box, and the learning time is linear in the number of records.
"""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from explainers.ripple.model.kernel import CONDITION_DTYPE, GREATER_EQUAL, LESS, NO_ACTION
from explainers.ripple.model.knowledge_base import EncodedCondition, KnowledgeBase
from explainers.ripple.model.numbers import find_round_number

_BIN_COUNT = 256
_LAST_BIN = _BIN_COUNT - 1
_MISSING_BIN = _BIN_COUNT
"""The bin of NaN. It is outside every interval, because every condition is false for a missing value."""
_NO_BIN = -1
_NO_ATTRIBUTE = -1
_MAX_QUANTILE_SAMPLES = 20_000
_MAX_ASCENT_STEPS = 8
_PENALTY_ANNEALING_FACTOR = 4
_USED_ATTRIBUTE_COST = 0.25
"""The cost of a condition on an attribute that the knowledge base already tests, as a fraction of the minimum gain."""
_NEW_ATTRIBUTE_COST = 1.5
"""The same for any other attribute. It is higher because many attributes fit a few logs spuriously."""
_INFEASIBLE_SCORE = -1e15


class BinnedCases:
    """The quantile bins of one stage's cases, computed for each attribute on first use.

    Args:
        cases: Shape `(records, attributes)`.
    """

    def __init__(self, cases: np.ndarray) -> None:
        self._cases = cases
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def get_bins(self, attribute: int) -> tuple[np.ndarray, np.ndarray]:
        """Get the bins of one attribute.

        Args:
            attribute: A column of the cases.

        Returns:
            The bin edges, and the bin of each record, of shape `(records,)`. A bin is the number of edges at or below
            the value, or `_MISSING_BIN` for NaN.
        """
        if attribute not in self._cache:
            self._cache[attribute] = _compute_bins(np.ascontiguousarray(self._cases[:, attribute]))
        return self._cache[attribute]


def _compute_bins(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known_values = values[~np.isnan(values)]
    sample = np.sort(known_values[:: len(known_values) // _MAX_QUANTILE_SAMPLES + 1])
    quantiles = np.unique(sample)
    if len(quantiles) > _BIN_COUNT:
        quantiles = np.unique(sample[np.linspace(0, len(sample) - 1, _BIN_COUNT).astype(np.int64)])
    edges = np.array([find_round_number(low, high) for low, high in pairwise(quantiles.tolist())])
    bins = np.searchsorted(edges, values, "right").astype(np.uint8)
    if len(known_values) < len(values):
        bins = np.where(np.isnan(values), np.uint16(_MISSING_BIN), bins)
    return edges, bins


@jit_inline
def _compute_histograms(
    bins: np.ndarray, weights: np.ndarray, box: np.ndarray, bounded_attributes: np.ndarray, histograms: np.ndarray
) -> None:
    """Write, for each attribute and bin, the weight of the records that are inside `box` in all other attributes."""
    histograms[:] = 0
    for row in range(len(bins)):
        violation_count = 0
        violated_attribute = 0
        for attribute in bounded_attributes:
            if not box[attribute, 0] <= bins[row, attribute] <= box[attribute, 1]:
                violation_count += 1
                violated_attribute = attribute
        if violation_count == 1:
            histograms[violated_attribute, bins[row, violated_attribute]] += weights[row]
        elif violation_count == 0:
            for attribute in range(bins.shape[1]):
                histograms[attribute, bins[row, attribute]] += weights[row]


@jit_inline
def _find_best_interval(
    histogram: np.ndarray, edge_count: int, excluded_bin: int, max_bounds: int, bound_cost: float
) -> tuple[float, int, int]:
    """Find the interval of bins that maximizes its weight minus `bound_cost` for each bound (Kadane's algorithm).

    The interval has at most `max_bounds` bounds, and does not contain `excluded_bin`.

    Returns:
        Its score, its first bin and its last bin.
    """
    best_score = _INFEASIBLE_SCORE
    best_low, best_high = 0, _LAST_BIN
    # The weights of the interval from bin 0, and of the best interval with a lower bound, which starts at `low`.
    prefix_weight = 0.0
    interval_weight = _INFEASIBLE_SCORE
    low = 0
    for high in range(_BIN_COUNT):
        weight = _INFEASIBLE_SCORE if high == excluded_bin else histogram[high]
        if high > 0 and interval_weight < 0:
            interval_weight = 0.0
            low = high
        prefix_weight += weight
        interval_weight += weight
        upper_bound_count = int(high < _LAST_BIN)
        if not upper_bound_count:
            # The full range needs no condition, so it includes the missing values.
            prefix_weight += histogram[_MISSING_BIN]

        prefix_score = prefix_weight - bound_cost * upper_bound_count
        is_valid_prefix = high < edge_count or not upper_bound_count
        if is_valid_prefix and upper_bound_count <= max_bounds and prefix_score > best_score:
            best_score = prefix_score
            best_low, best_high = 0, high
        interval_score = interval_weight - bound_cost * (upper_bound_count + 1)
        if upper_bound_count < max_bounds and interval_score > best_score:
            best_score = interval_score
            best_low, best_high = low, high
    return best_score, best_low, best_high


@jit_kernel
def _optimize_box(
    bins: np.ndarray,
    edge_counts: np.ndarray,
    weights: np.ndarray,
    cornerstone_bins: np.ndarray,
    box: np.ndarray,
    max_conditions: int,
    condition_costs: np.ndarray,
) -> float:
    """Improve `box` in place by greedy coordinate ascent, and return its score.

    `box` has the first and last bin of each attribute. It must exclude `cornerstone_bins`, which has `_NO_BIN` for
    unknown values.
    """
    histograms = np.zeros((bins.shape[1], _MISSING_BIN + 1))
    best_score = _INFEASIBLE_SCORE / 2
    for _ in range(_MAX_ASCENT_STEPS):
        bound_counts = (box[:, 0] > 0).astype(np.int64) + (box[:, 1] < _LAST_BIN)
        excludes_cornerstone = (cornerstone_bins != _NO_BIN) & (
            (cornerstone_bins < box[:, 0]) | (cornerstone_bins > box[:, 1])
        )
        _compute_histograms(bins, weights, box, np.flatnonzero(bound_counts), histograms)
        condition_count = bound_counts.sum()
        exclusion_count = excludes_cornerstone.sum()
        total_cost = (bound_counts * condition_costs).sum()

        best_attribute = _NO_ATTRIBUTE
        best_low, best_high = 0, _LAST_BIN
        for attribute in range(len(box)):
            max_bounds = max_conditions - (condition_count - bound_counts[attribute])
            cost = condition_costs[attribute]
            is_excluded_by_others = exclusion_count > excludes_cornerstone[attribute]
            excluded_bin = _NO_BIN if is_excluded_by_others else cornerstone_bins[attribute]
            score, low, high = _find_best_interval(
                histograms[attribute], edge_counts[attribute], excluded_bin, max_bounds, cost
            )
            score -= total_cost - cost * bound_counts[attribute]
            if score > best_score + 1e-6:
                best_score = score
                best_attribute = attribute
                best_low, best_high = low, high
        if best_attribute == _NO_ATTRIBUTE:
            break
        box[best_attribute, 0] = best_low
        box[best_attribute, 1] = best_high
    return best_score


def _compute_bounded_mask(box: np.ndarray) -> np.ndarray:
    """Compute whether `box` has a bound on each attribute."""
    is_bounded: np.ndarray = (box != (0, _LAST_BIN)).any(1)
    return is_bounded


def _compute_coverage_mask(bins: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Compute whether each row of `bins` is inside `box`."""
    is_covered = np.ones(len(bins), np.bool_)
    for attribute in np.flatnonzero(_compute_bounded_mask(box)):
        is_covered &= (bins[:, attribute] >= box[attribute, 0]) & (bins[:, attribute] <= box[attribute, 1])
    return is_covered


def _list_penalty_schedules(class_ratio: float) -> list[np.ndarray]:
    """List, for each search, the penalties for a broken record to optimize with before the true penalty of 1.

    A rare action may be outnumbered in every interval of every single attribute. A second search therefore starts
    with balanced classes, and anneals the penalty toward 1.
    """
    schedules = [np.empty(0)]
    if class_ratio < 1:
        step_count = math.ceil(-math.log(class_ratio, _PENALTY_ANNEALING_FACTOR))
        schedules.append(np.geomspace(class_ratio, 1, step_count, endpoint=False))
    return schedules


def _find_best_exception(
    bins: np.ndarray,
    edge_counts: np.ndarray,
    actions: np.ndarray,
    conclusion: int,
    cornerstone_bins: np.ndarray,
    is_used_attribute: np.ndarray,
    max_conditions: int,
    min_gains: np.ndarray,
) -> tuple[int, np.ndarray] | None:
    """Find the action and the box of the best exception to a rule, from the records that the rule decides."""
    action_counts = np.bincount(actions, minlength=conclusion + 1)
    best_exception = None
    best_score = 0.0
    for action in np.argsort(-action_counts, kind="stable").tolist():
        action_count = action_counts[action]
        if action == conclusion or not action_count or action_count < max(min_gains[action], best_score):
            continue
        min_gain = min_gains[action]
        costs = min_gain * np.where(is_used_attribute, _USED_ATTRIBUTE_COST, _NEW_ATTRIBUTE_COST)
        rows = np.flatnonzero((actions == action) | (actions == conclusion))
        row_bins = bins.take(rows, 0)
        is_positive = actions[rows] == action
        weights = np.where(is_positive, 1.0, -1.0)
        for penalties in _list_penalty_schedules(action_count / max(action_counts[conclusion], 1)):
            box = np.tile([0, _LAST_BIN], (bins.shape[1], 1))
            for penalty in penalties:
                annealed_weights = np.where(is_positive, 1.0, -penalty)
                _optimize_box(row_bins, edge_counts, annealed_weights, cornerstone_bins, box, max_conditions, costs)
            score = _optimize_box(row_bins, edge_counts, weights, cornerstone_bins, box, max_conditions, costs)
            if (
                score > best_score
                and _compute_bounded_mask(box).any()
                and weights[_compute_coverage_mask(row_bins, box)].sum() >= min_gain
            ):
                best_exception = action, box
                best_score = score
    return best_exception


def _convert_box_to_conditions(
    box: np.ndarray, attributes: tuple[int, ...], edges: tuple[np.ndarray, ...]
) -> list[EncodedCondition]:
    conditions = []
    for attribute, attribute_edges, (low, high) in zip(attributes, edges, box.tolist(), strict=True):
        if low > 0:
            conditions.append((attribute, GREATER_EQUAL, attribute_edges[low - 1]))
        if high < len(attribute_edges):
            conditions.append((attribute, LESS, attribute_edges[high]))
    return conditions


def find_central_row(values: np.ndarray) -> int:
    """Find the row nearest to the mean. As a cornerstone, it rarely blocks a later exception.

    Args:
        values: Shape `(rows, columns)`. Columns that contain NaN are ignored.

    Returns:
        The index of the row with the smallest normalized L1 distance from the mean.
    """
    values = values.compress(~np.isnan(values).any(0), axis=1)
    deviations = np.abs(values - values.mean(0))
    return int((deviations / (deviations.mean(0) + 1e-12)).sum(1).argmin())


def extend_knowledge_base(
    knowledge_base: KnowledgeBase,
    cases: np.ndarray,
    binned_cases: BinnedCases,
    actions: np.ndarray,
    max_conditions: int,
    min_gains: np.ndarray,
) -> KnowledgeBase:
    """Add exceptions until none reaches the minimum gain.

    Args:
        knowledge_base: The initial rules and priority list.
        cases: Shape `(records, attributes)`.
        binned_cases: The bins of `cases`.
        actions: The target action indices, of shape `(records,)`. Records with `NO_ACTION` are skipped.
        max_conditions: The maximum number of conditions in a new rule.
        min_gains: By action index, the minimum gain of a rule that concludes that action.

    Returns:
        A new knowledge base, in which each attribute's priority score is raised by its number of new conditions.
    """
    priorities = knowledge_base.priorities
    attributes = priorities.attributes
    edges, bin_columns = zip(*map(binned_cases.get_bins, attributes), strict=True)
    bins = np.column_stack(bin_columns)
    edge_counts = np.array([len(attribute_edges) for attribute_edges in edges])
    is_used_attribute = np.isin(
        attributes, [*knowledge_base.conditions["attribute"], *attributes[: priorities.pinned_count]]
    )

    # Each entry of the stack is a rule's number, its conclusion, its cornerstone, and the rows that it decides.
    labeled_rows = np.flatnonzero(actions != NO_ACTION)
    fired_rules = knowledge_base.find_fired_rules(cases)[labeled_rows]
    order = np.argsort(fired_rules, kind="stable")
    rule_numbers, group_starts = np.unique(fired_rules[order], return_index=True)
    stack = [
        (number, int(knowledge_base.nodes["conclusion"][number]), knowledge_base.cornerstones[number], rows)
        for number, rows in zip(rule_numbers.tolist(), np.split(labeled_rows[order], group_starts[1:]), strict=True)
    ]

    parents: list[int] = []
    conclusions: list[int] = []
    condition_counts: list[int] = []
    conditions: list[EncodedCondition] = []
    cornerstone_rows: list[int] = []
    while stack:
        rule_number, conclusion, cornerstone, rows = stack.pop()
        if len(rows) < min_gains.min():
            continue
        cornerstone_values = cornerstone[list(attributes)]
        cornerstone_bins = np.where(
            np.isnan(cornerstone_values),
            _NO_BIN,
            [np.searchsorted(*pair, "right") for pair in zip(edges, cornerstone_values, strict=True)],
        )
        row_bins = bins.take(rows, 0)
        row_actions = actions[rows]
        exception = _find_best_exception(
            row_bins,
            edge_counts,
            row_actions,
            conclusion,
            cornerstone_bins,
            is_used_attribute,
            max_conditions,
            min_gains,
        )
        if exception is None:
            continue

        action, box = exception
        is_covered = _compute_coverage_mask(row_bins, box)
        is_used_attribute |= _compute_bounded_mask(box)
        corrected_rows = rows[is_covered & (row_actions == action)]
        cornerstone_row = corrected_rows[find_central_row(bins.take(corrected_rows, 0))]
        stack.append((rule_number, conclusion, cornerstone, rows[~is_covered]))
        stack.append((len(knowledge_base) + len(parents), action, cases[cornerstone_row], rows[is_covered]))

        rule_conditions = _convert_box_to_conditions(box, attributes, edges)
        parents.append(rule_number)
        conclusions.append(action)
        condition_counts.append(len(rule_conditions))
        conditions += rule_conditions
        cornerstone_rows.append(cornerstone_row)

    extended = knowledge_base.append_rules(
        parents, conclusions, condition_counts, np.array(conditions, CONDITION_DTYPE), cases[cornerstone_rows], "gain"
    )
    use_counts = Counter(attribute for attribute, _, _ in conditions)
    scores = tuple(
        score + use_counts[attribute] for attribute, score in zip(attributes, priorities.scores, strict=True)
    )
    return replace(extended, priorities=replace(priorities, scores=scores).rank_attributes(attributes))
