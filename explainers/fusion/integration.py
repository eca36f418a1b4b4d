"""Assignment of each cell of the networks' common partition to the network that does best in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from explainers.rules.extraction import split_into_linear_regions
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition
from explainers.rules.layers import Layers, PiecewiseNetwork
from explainers.rules.ruleset import MAX_REGIONS

RECEIVER_INDEX = 0
_MIN_STATES_PER_CELL = 12
_CELL_CONFIDENCE = 0.8


def compute_common_partition(networks: Sequence[Layers], box: Box, max_cells: int = MAX_REGIONS) -> Partition:
    """Compute every non-empty intersection of one linear region from each network.

    Each network refines the partition of the previous ones, so no pair of regions is tested for overlap.

    Args:
        networks: The networks.
        box: The range of the inputs.
        max_cells: The maximum number of cells.

    Returns:
        A partition in whose cells all networks are affine.

    Raises:
        TooManyRegions: If there are more than `max_cells` cells.
    """
    partition = Partition.from_box(box)
    for network in networks:
        partition, _, _ = split_into_linear_regions(partition, network, max_cells)
    return partition


@dataclass(frozen=True, eq=False)
class Integration:
    """An assignment of cells to networks.

    Attributes:
        networks: The receiver, followed by the senders.
        partition: The networks' common partition.
        expert_indices: The index into `networks` of each cell, `[num_cells]`.
    """

    networks: tuple[Layers, ...]
    partition: Partition
    expert_indices: np.ndarray

    @cached_property
    def piecewise_network(self) -> PiecewiseNetwork:
        """The fused function, with sibling cells of the same expert merged and unused networks removed."""
        gate, network_indices = self.partition.merge_cells(self.expert_indices)
        used_indices, expert_indices = np.unique(network_indices, return_inverse=True)
        return PiecewiseNetwork(gate, expert_indices, tuple(self.networks[index] for index in used_indices))


def assign_experts(
    partition: Partition, states: np.ndarray, scores: np.ndarray, visited_states: np.ndarray | None = None
) -> np.ndarray:
    """Assign each cell to the receiver, unless a sender's paired scores in it are significantly higher.

    A cell with too few of `states` is tested on those nearest to the mean of its visited states.

    Args:
        partition: The cells.
        states: The states at which the networks were scored, `[n, num_inputs]`.
        scores: Each network's score at each state, with the receiver's first, `[n, num_networks]`.
        visited_states: Only the cells that contain one of these can be assigned to a sender. None selects `states`.

    Returns:
        The column of `scores` that each cell is assigned to, `[num_cells]`.
    """
    expert_indices = np.full(len(partition), RECEIVER_INDEX)
    if len(states) < _MIN_STATES_PER_CELL or scores.shape[1] < 2:
        return expert_indices
    box = partition.box
    visited_cells, mean_states = partition.compute_mean_states(states if visited_states is None else visited_states)
    improvements = scores[:, 1:] - scores[:, :1]
    cell_indices = partition.locate(states)
    _, all_nearest_rows = KDTree(box.normalize(states)).query(box.normalize(mean_states), _MIN_STATES_PER_CELL)
    for cell, nearest_rows in zip(visited_cells, all_nearest_rows, strict=True):
        cell_improvements = improvements[cell_indices == cell]
        if len(cell_improvements) < _MIN_STATES_PER_CELL:
            cell_improvements = improvements[nearest_rows]
        lower_bounds = compute_mean_lower_bound(cell_improvements, _CELL_CONFIDENCE)
        if lower_bounds.max() > 0:
            expert_indices[cell] = 1 + lower_bounds.argmax()
    return expert_indices


def compute_mean_lower_bound(samples: np.ndarray, confidence: float) -> np.ndarray:
    """Compute a one-sided Student's t lower confidence bound on the mean.

    Args:
        samples: The samples along the first axis, `[n, ...]`.
        confidence: The confidence level, such as 0.9.

    Returns:
        The lower bounds, `[...]`.
    """
    standard_error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    return np.asarray(samples.mean(0) - stdtrit(len(samples) - 1, confidence) * standard_error)
