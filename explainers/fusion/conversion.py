"""The paper's two conversions of fused rules to a single feedforward network."""

import numpy as np
from scipy.linalg import block_diag

from explainers.rules.geometry.box import Box
from explainers.rules.layers import Layer, Layers
from explainers.rules.ruleset import RuleSet

RIDGE_PENALTY = 1e-3
"""Adjacent hyperplanes are nearly collinear. Without a penalty they get large opposite weights, and return drops."""
_NUM_UNIFORM_STATES = 2000
# The total weight of uniform samples of the box, relative to the visited states. It bounds the fit away from those.
_UNIFORM_STATES_WEIGHT = 0.001


def rank_hyperplanes(rules: RuleSet, states: np.ndarray, excluded_planes: np.ndarray | None = None) -> np.ndarray:
    """List the distinct hyperplanes that bound rules, by decreasing number of states in the rules that they bound.

    Args:
        rules: The rules.
        states: Visited states, `[n, num_inputs]`.
        excluded_planes: Hyperplanes to omit, `[num_excluded, num_inputs + 1]`.

    Returns:
        The hyperplanes, each scaled so that its value is a distance in the unit box, `[num_planes, num_inputs + 1]`.
    """
    partition = rules.partition
    facets = rules.facets
    box = rules.box
    if excluded_planes is None:
        excluded_planes = np.empty((0, len(box) + 1))
    num_excluded = len(excluded_planes)
    planes = partition.planes / np.linalg.norm(partition.planes[:, :-1] * box.width, axis=1, keepdims=True)
    canonical_planes = _canonicalize_planes(np.concatenate([excluded_planes, planes]), box)
    _, first_indices, plane_ids = np.unique(canonical_planes, return_index=True, return_inverse=True, axis=0)

    # The small constant retains the planes of rules that no state visits.
    visit_counts = np.bincount(rules.locate(states), minlength=len(rules)) + 1e-9
    is_interior_facet = facets.values < partition.children.size
    facet_plane_ids = plane_ids[num_excluded + facets.values[is_interior_facet] // 2]
    facet_visit_counts = visit_counts[facets.row_indices[is_interior_facet]]
    usage = np.bincount(facet_plane_ids, facet_visit_counts, len(first_indices))
    order = np.argsort(-usage, kind="stable")
    order = order[(usage[order] > 0) & (first_indices[order] >= num_excluded)]
    ranked_planes: np.ndarray = planes[first_indices[order] - num_excluded]
    return ranked_planes


def convert_type_1(rules: RuleSet, states: np.ndarray, max_units: int, ridge_penalty: float = RIDGE_PENALTY) -> Layers:
    """Convert rules to a network with one hidden layer, which has one ReLU for each hyperplane.

    Args:
        rules: The fused rules.
        states: Visited states, which rank the hyperplanes and fit the output layer, `[n, num_inputs]`.
        max_units: The maximum number of hyperplanes.
        ridge_penalty: The L2 penalty of the output layer's fit.

    Returns:
        A network that approximates `rules`.
    """
    planes = rank_hyperplanes(rules, states)[:max_units]
    if not len(planes):
        # The rules are a single affine map.
        planes = _create_pass_through_layer(rules.box).affine_matrix
    return _append_fitted_output(Layers([_create_relu_layer(planes)]), rules, states, ridge_penalty)


def convert_type_2(
    receiver: Layers, rules: RuleSet, states: np.ndarray, max_units: int, ridge_penalty: float = RIDGE_PENALTY
) -> Layers:
    """Convert rules to a network that has the receiver's hidden layers, and one more with the new hyperplanes.

    The paper connects the new units to the receiver's through an inverse matrix, which is correct only where all of
    the receiver's units are active. Here they are connected to extra units that pass the inputs through.

    Args:
        receiver: The receiver's network.
        rules: The fused rules.
        states: Visited states, which rank the hyperplanes and fit the output layer, `[n, num_inputs]`.
        max_units: The maximum number of new hyperplanes.
        ridge_penalty: The L2 penalty of the output layer's fit.

    Returns:
        A network that approximates `rules`.
    """
    box = rules.box
    hidden_layers = receiver[:-1]
    pass_through = _create_pass_through_layer(box)
    if not hidden_layers:
        planes = rank_hyperplanes(rules, states)[:max_units]
        layer = _create_relu_layer(np.vstack([pass_through.affine_matrix, planes]))
        return _append_fitted_output(Layers([layer]), rules, states, ridge_penalty)

    first_layer = hidden_layers[0]
    first_weight = np.vstack([first_layer.weight, pass_through.weight])
    layers = [Layer(first_weight, np.concatenate([first_layer.bias, pass_through.bias]), first_layer.slope)]
    for layer in hidden_layers[1:]:
        weight = block_diag(layer.weight, np.eye(len(box)))
        layers.append(Layer(weight, np.concatenate([layer.bias, np.zeros(len(box))]), layer.slope))
    planes = rank_hyperplanes(rules, states, first_layer.affine_matrix)[:max_units]
    # A leaky unit can be negative, so it is offset by its bound before it passes through a ReLU.
    offsets = receiver.compute_magnitude_bounds(box)[-2] * (hidden_layers[-1].slope != 0)
    weight = block_diag(np.eye(len(offsets)), planes[:, :-1] * box.width)
    bias = np.concatenate([offsets, planes[:, :-1] @ box.low + planes[:, -1]])
    layers.append(Layer(weight, bias, slope=0.0))
    return _append_fitted_output(Layers(layers), rules, states, ridge_penalty)


def _canonicalize_planes(planes: np.ndarray, box: Box) -> np.ndarray:
    """Return rows that are equal for the same hyperplane, whatever its scale and orientation."""
    rows = box.normalize_halfspaces(planes)
    largest_entries = np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1)
    # Adding 0.0 converts -0.0 to 0.0.
    canonical_rows: np.ndarray = np.round(rows * np.sign(largest_entries), 9) + 0.0
    return canonical_rows


def _create_relu_layer(planes: np.ndarray) -> Layer:
    return Layer(planes[:, :-1], planes[:, -1], slope=0.0)


def _create_pass_through_layer(box: Box) -> Layer:
    """Return a layer that normalizes the inputs. Its outputs are non-negative in `box`, so a ReLU preserves them."""
    return Layer(np.diag(1 / box.width), -box.low / box.width)


def _append_fitted_output(hidden_layers: Layers, rules: RuleSet, states: np.ndarray, ridge_penalty: float) -> Layers:
    """Append an output layer fitted to `rules` by weighted ridge regression. The paper does not specify this layer."""
    points = np.concatenate([states, rules.box.sample(_NUM_UNIFORM_STATES)])
    sample_weights = np.repeat(
        [1 / len(states), _UNIFORM_STATES_WEIGHT / _NUM_UNIFORM_STATES], [len(states), _NUM_UNIFORM_STATES]
    )
    design_matrix = np.column_stack([hidden_layers(points), np.ones(len(points))])
    weighted_transpose = design_matrix.T * sample_weights
    gram_matrix = weighted_transpose @ design_matrix + ridge_penalty * np.eye(design_matrix.shape[1])
    coefficients = np.linalg.solve(gram_matrix, weighted_transpose @ rules(points)).T
    return Layers([*hidden_layers, Layer(coefficients[:, :-1], coefficients[:, -1])])
