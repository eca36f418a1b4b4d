"""Refinement of a partition until the argmax of each cell's affine scores is constant in that cell."""

from collections.abc import Sequence

import numpy as np

from cavok.env.spaces import get_control_slices
from explainers.rules.geometry.partition import Partition

RELATIVE_ROUNDING_ERROR = 1e-14
"""A function is treated as constant if it varies by less than this fraction of the magnitude of its terms."""


def split_by_action(
    partition: Partition, maps: np.ndarray, action_sizes: Sequence[int], max_cells: int
) -> tuple[Partition, np.ndarray, np.ndarray]:
    """Cut each cell until one action of each control has the highest score throughout it.

    Args:
        partition: The partition.
        maps: The affine scores in each cell, `[num_cells, sum(action_sizes), num_inputs + 1]`.
        action_sizes: The number of actions of each control.
        max_cells: The maximum number of resulting cells.

    Returns:
        The refined partition, the maps of its cells, and their actions, `[num_new_cells, num_controls]`.

    Raises:
        TooManyRegions: If the result has more than `max_cells` cells.
    """
    actions = np.empty((len(partition), 0), np.int64)
    input_magnitudes = np.maximum(-partition.box.low, partition.box.high)
    tolerance = RELATIVE_ROUNDING_ERROR * (np.abs(maps) @ np.append(input_magnitudes, 1.0)).max()
    for control_slice in get_control_slices(action_sizes):
        scores = maps[:, control_slice]
        # The first pass finds the actions that are best anywhere in each cell, so that the second pass makes no cut
        # between two actions that are never best.
        all_actions = np.ones(scores.shape[:2], bool)
        _, source_cells, best_actions = _split_by_argmax(partition, scores, all_actions, tolerance, None)
        candidate_mask = np.zeros(scores.shape[:2], bool)
        candidate_mask[source_cells, best_actions] = True
        partition, source_cells, best_actions = _split_by_argmax(
            partition, scores, candidate_mask, tolerance, max_cells
        )
        maps = maps[source_cells]
        actions = np.column_stack([actions[source_cells], best_actions])
    return partition, maps, actions


def _split_by_argmax(
    partition: Partition, scores: np.ndarray, candidate_mask: np.ndarray, tolerance: float, max_cells: int | None
) -> tuple[Partition, np.ndarray, np.ndarray]:
    """For each candidate action in order, cut off the part of each cell where it exceeds the best action so far.

    Returns:
        The refined partition, and the original cell and best action of each of its cells.
    """
    source_cells = np.arange(len(partition))
    best_actions = candidate_mask.argmax(1)
    for action in range(1, scores.shape[1]):
        margins = scores[source_cells, action] - scores[source_cells, best_actions]
        planes = margins * candidate_mask[source_cells, action, None]
        # One plane per cell can at most double the number of cells.
        partition, parents, is_above = partition.cut_cells(planes[:, None], tolerance, max_cells or 2 * len(partition))
        source_cells = source_cells[parents]
        best_actions = np.where(is_above[:, 0], action, best_actions[parents])
    return partition, source_cells, best_actions
