"""Extraction of exact rules from a piecewise linear network: EC-DT, without expanding infeasible branches."""

from typing import Any

import numpy as np

from cavok.env.spaces import get_control_slices, require_discrete_actions
from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.utils.validation import validate_int
from explainers.rules.geometry.argmax_split import RELATIVE_ROUNDING_ERROR
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition, TooManyRegions
from explainers.rules.geometry.polytope import remove_redundant_halfspaces
from explainers.rules.labels import NetworkLabels
from explainers.rules.layers import Layer, Layers, PiecewiseNetwork
from explainers.rules.region import Region
from explainers.rules.ruleset import MAX_REGIONS, RuleSet

# The maximum number of float64 values in one layer's affine maps over all regions: half a gigabyte.
_MAX_MAP_VALUES = 2**26
_NUM_PROBE_STATES = 8192


def extract_rules(
    network: Any, low: Any = None, high: Any = None, *, by_action: bool = False, max_regions: int = MAX_REGIONS
) -> RuleSet:
    """Enumerate the linear regions of a network in a box.

    Args:
        network: A torch `Sequential` of `Linear`, `ReLU` and `LeakyReLU` layers, or a policy that has one.
        low: The lower bound of the box: one number, or one for each input. None selects the bound of the policy's
            observation space.
        high: The upper bound of the box, in the same form.
        by_action: Whether to split each region further, until one action has the highest score throughout it.
        max_regions: The maximum number of regions.

    Returns:
        The rules. Calling them on states `[n, num_inputs]` gives the network's outputs.

    Raises:
        TooManyRegions: If there are more than `max_regions` regions, or their affine maps exceed half a gigabyte.
        CavokError: If the network is unsupported, or the bounds are missing or invalid.
    """
    piecewise_network = as_piecewise_network(network, low, high)
    max_regions = validate_int("max_regions", max_regions, 1, 100 * MAX_REGIONS)
    partition = piecewise_network.gate
    expert_indices = piecewise_network.expert_indices
    num_inputs = len(partition.box)
    maps = np.zeros((len(partition), piecewise_network.num_outputs, num_inputs + 1))
    for expert_index, expert in enumerate(piecewise_network.experts):
        partition, source_cells, expert_maps = split_into_linear_regions(
            partition, expert, max_regions, expert_indices == expert_index
        )
        expert_indices = expert_indices[source_cells]
        maps = np.where((expert_indices == expert_index)[:, None, None], expert_maps, maps[source_cells])
    labels = NetworkLabels.from_network(network, num_inputs, piecewise_network.num_outputs)
    rules = RuleSet(partition, maps, None, labels, getattr(network, "task", None))
    return rules.split_by_action(max_regions) if by_action else rules


def rule_around(network: Any, state: Any, low: Any = None, high: Any = None) -> Region:
    """Compute the exact rule that contains one state. No regions are enumerated, so the network may have any size.

    Args:
        network: As for `extract_rules`.
        state: The state, `[num_inputs]`.
        low: As for `extract_rules`.
        high: As for `extract_rules`.

    Returns:
        The region around `state` in which the network is affine and its actions are constant.

    Raises:
        CavokError: If the network is unsupported, the bounds are missing or invalid, or `state` is outside them.
    """
    piecewise_network = as_piecewise_network(network, low, high)
    gate = piecewise_network.gate
    box = gate.box
    homogeneous_state = np.append(box.validate_states([state])[0], 1.0)
    cell = gate.locate([state])[0]
    constraints = [gate.halfspaces[gate.paths.get_row(cell)]]
    affine_map = np.eye(len(box), len(box) + 1)
    for layer in piecewise_network.experts[piecewise_network.expert_indices[cell]]:
        affine_map = _compose_with_layer(layer, affine_map)
        is_positive = affine_map @ homogeneous_state > 0
        if layer.slope != 1:
            constraints.append(np.where(is_positive[:, None], -affine_map, affine_map))
        affine_map = affine_map * layer.get_activation_slopes(is_positive)[:, None]
    labels = NetworkLabels.from_network(network, len(box), piecewise_network.num_outputs)
    actions = []
    for control_slice in get_control_slices(labels.action_sizes):
        scores = affine_map[control_slice]
        action = int(np.argmax(scores @ homogeneous_state))
        actions.append(action)
        constraints.append(scores - scores[action])
    halfspaces = remove_redundant_halfspaces(box, np.concatenate(constraints))
    return Region(box, halfspaces, affine_map[:, :-1], affine_map[:, -1], tuple(actions), labels)


def as_piecewise_network(network: Any, low: Any, high: Any) -> PiecewiseNetwork:
    """Convert a network and its box to a `PiecewiseNetwork`.

    Args:
        network: As for `extract_rules`.
        low: As for `extract_rules`.
        high: As for `extract_rules`.

    Returns:
        The piecewise network, whose gate holds the box.

    Raises:
        CavokError: If the network is unsupported, or the bounds are missing or invalid.
    """
    if isinstance(network, Policy):
        require_discrete_actions(network, "Extracting exact rules")
    if low is None or high is None:
        if not isinstance(network, Policy) or network.task is None:
            raise CavokError("low and high are required, because this network has no environment to supply them.")
        observation_space = network.task.get_spec().observation_space
        if low is None:
            low = observation_space.low
        if high is None:
            high = observation_space.high
    return PiecewiseNetwork.from_module(network, low, high)


def split_into_linear_regions(
    partition: Partition, layers: Layers, max_regions: int, cell_mask: np.ndarray | None = None
) -> tuple[Partition, np.ndarray, np.ndarray]:
    """Cut the cells of a partition until a network is affine in each.

    Args:
        partition: The partition to refine.
        layers: The network.
        max_regions: The maximum number of resulting cells.
        cell_mask: The cells to cut, `[num_cells]`, or None for all. The maps of the other cells are meaningless.

    Returns:
        The refined partition; the original cell of each new cell, `[num_new_cells]`; and the affine maps,
        `[num_new_cells, num_outputs, num_inputs + 1]`.

    Raises:
        TooManyRegions: If there are more than `max_regions` cells, or their affine maps exceed half a gigabyte.
    """
    box = partition.box
    num_inputs = len(box)
    max_regions = min(max_regions, _MAX_MAP_VALUES // (max(layers.widths) * (num_inputs + 1)))
    if len(partition) > max_regions or (len(partition) == 1 and _is_clearly_over_limit(layers, box, max_regions)):
        raise TooManyRegions(max_regions)
    source_cells = np.arange(len(partition))
    maps = np.broadcast_to(np.eye(num_inputs, num_inputs + 1), (len(partition), num_inputs, num_inputs + 1))
    for layer, magnitudes in zip(layers, layers.compute_magnitude_bounds(box), strict=True):
        maps = _compose_with_layer(layer, maps)
        if layer.slope != 1:
            planes = maps if cell_mask is None else maps * cell_mask[source_cells, None, None]
            tolerance = RELATIVE_ROUNDING_ERROR * magnitudes
            partition, parents, is_above = partition.cut_cells(planes, tolerance, max_regions)
            source_cells = source_cells[parents]
            maps = maps[parents]
            maps *= layer.get_activation_slopes(is_above)[:, :, None]
    return partition, source_cells, maps


def _compose_with_layer(layer: Layer, maps: np.ndarray) -> np.ndarray:
    """Return the affine maps from the state to `layer`'s pre-activations, given the `maps` to its inputs."""
    preactivation_maps: np.ndarray = layer.weight @ maps
    preactivation_maps[..., -1] += layer.bias
    return preactivation_maps


def _is_clearly_over_limit(layers: Layers, box: Box, max_regions: int) -> bool:
    """Return whether Chao's lower bound on the number of regions exceeds `max_regions`.

    The bound is estimated from the activation patterns that occur once and twice among random states.
    """
    # With so few units the limit cannot be exceeded, and with so few inputs enumeration is as fast as sampling.
    if sum(layers.widths[:-1]) <= np.log2(max_regions) or len(box) <= 4:
        return False
    activations = box.sample(_NUM_PROBE_STATES)
    patterns = []
    for layer in layers:
        preactivations = activations @ layer.weight.T + layer.bias
        is_positive = preactivations > 0
        patterns.append(is_positive & (layer.slope != 1))
        activations = preactivations * layer.get_activation_slopes(is_positive)
    packed_patterns = np.packbits(np.hstack(patterns), 1)
    _, counts = np.unique(packed_patterns.view(f"V{packed_patterns.shape[1]}"), return_counts=True)
    singleton_count = np.sum(counts == 1)
    doubleton_count = np.sum(counts == 2)
    # The margin allows for sampling error, because a network within the limit must not be rejected.
    doubleton_upper_bound = doubleton_count + 5 * np.sqrt(doubleton_count) + 10
    return bool(len(counts) + singleton_count**2 / (2 * doubleton_upper_bound) > max_regions)
