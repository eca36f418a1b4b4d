"""Conversion of learned splits to a readable tree: physical units, rounded numbers and no redundant branches."""

import numpy as np

from cavok.env.features import Features
from explainers.soft_tree.model import Splits
from explainers.soft_tree.nodes import Inputs, Nodes, route_samples
from explainers.soft_tree.tree import Tree

_PSEUDO_COUNT = 0.01
_WEIGHT_DIGITS = 3
_THRESHOLD_DIGITS = 5


def round_significant(values: np.ndarray, digits: int) -> np.ndarray:
    """Round each of `values` to `digits` significant decimal digits."""
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel()]).reshape(values.shape)


def convert_splits_to_units(
    splits: Splits, features: Features, sample_mean: np.ndarray, sample_std: np.ndarray
) -> Splits:
    """Convert splits to physical units, give each one's most important input the weight 1, and round the numbers.

    Args:
        splits: The learned splits, in the scaling of the samples.
        features: The description of each input.
        sample_mean: The mean of the samples, `[num_inputs]`. Rounding the weights rotates a split about it.
        sample_std: The standard deviation of the samples, `[num_inputs]`.

    Returns:
        The converted splits.
    """
    mean = features.to_units(sample_mean)
    std = sample_std * np.abs(features.scales)
    margins_at_mean = splits.weights @ sample_mean - splits.thresholds
    weights = np.where(std > 0, splits.weights / features.scales, 0.0)

    # A negative divisor swaps the branches.
    divisors = weights[np.arange(len(weights)), np.abs(weights * std).argmax(1)]
    divisors = np.where(divisors == 0, 1.0, divisors)
    children = np.where(divisors[:, None] < 0, splits.children[:, ::-1], splits.children).astype(np.int64)
    # The tree stores the rounded numbers, so that its text is exact. Adding 0.0 converts -0.0 to 0.0.
    weights = round_significant(weights / divisors[:, None], _WEIGHT_DIGITS) + 0.0
    thresholds = round_significant(weights @ mean - margins_at_mean / divisors, _THRESHOLD_DIGITS)
    return Splits(children, weights, thresholds)


def simplify_tree(
    splits: Splits, inputs: Inputs, samples: np.ndarray, actions: np.ndarray, action_weights: np.ndarray
) -> Tree:
    """Convert splits to physical units, round them, label the leaves and prune redundant branches.

    A leaf's scores are the weighted frequencies of the actions of the samples that hard routing sends to it.

    Args:
        splits: The learned splits, in the scaling of `samples`.
        inputs: The inputs and actions of the tree.
        samples: The training inputs, `[n, num_inputs]`.
        actions: The target actions, `[n]`.
        action_weights: The class weight of each action, `[num_actions]`.

    Returns:
        The tree, with its nodes in breadth-first order.
    """
    features = inputs.features
    sample_mean = samples.mean(0, np.float64)
    sample_std = samples.std(0, np.float64)
    children, weights, thresholds = convert_splits_to_units(splits, features, sample_mean, sample_std)
    num_actions = len(action_weights)
    leaves = route_samples(children, weights, thresholds, features.scales, features.offsets, samples, 0)
    flat_counts = np.bincount(leaves * num_actions + actions, minlength=len(children) * num_actions)
    action_counts = flat_counts.reshape(len(children), num_actions)
    replacements = _prune_branches(children, action_counts, action_weights)

    # This is a breadth-first traversal: the list is its own queue.
    retained_nodes = [int(replacements[0])]
    for node in retained_nodes:
        retained_nodes += [int(replacements[child]) for child in children[node] if child >= 0]
    new_indices = np.zeros(len(children), np.int64)
    new_indices[retained_nodes] = np.arange(len(retained_nodes))
    is_split = children[retained_nodes, :1] >= 0
    weighted_counts = action_counts[retained_nodes] * action_weights + _PSEUDO_COUNT
    nodes = Nodes(
        children=np.where(is_split, new_indices[replacements[children[retained_nodes]]], -1),
        weights=weights[retained_nodes] * is_split,
        thresholds=thresholds[retained_nodes] * is_split[:, 0],
        scores=np.log(weighted_counts / weighted_counts.sum(1, keepdims=True)).astype(np.float32),
        shares=action_counts[retained_nodes].sum(1) / len(actions),
        mean=features.to_units(sample_mean),
        deviation=sample_std * np.abs(features.scales),
    )
    return Tree(nodes, inputs)


def _prune_branches(children: np.ndarray, action_counts: np.ndarray, action_weights: np.ndarray) -> np.ndarray:
    """Sum `action_counts` up the tree, and merge sibling leaves that have the same action. Both happen in place.

    Returns:
        The node that replaces each node, `[num_nodes]`: a child if no sample reaches the other child, or else itself.
    """
    replacements = np.arange(len(children))
    for node in np.flatnonzero(children[:, 0] >= 0)[::-1]:
        child_pair = replacements[children[node]]
        child_counts = action_counts[child_pair]
        action_counts[node] = child_counts.sum(0)
        sample_counts = child_counts.sum(1)
        if sample_counts.min() == 0:
            replacements[node] = child_pair[sample_counts.argmax()]
        elif (children[child_pair, 0] < 0).all():
            no_action, yes_action = (child_counts * action_weights).argmax(1)
            if no_action == yes_action:
                children[node] = -1
    return replacements


def truncate_tree(tree: Tree, depth: int) -> Tree:
    """Remove the nodes below a depth.

    Args:
        tree: A tree whose nodes are in breadth-first order, as `simplify_tree` returns it.
        depth: The maximum number of splits on a path.

    Returns:
        A new tree in which the nodes at `depth` are leaves.
    """
    nodes = tree.nodes
    num_nodes = sum(len(path) <= depth for path in tree.paths.values())
    children = nodes.children[:num_nodes]
    is_split = (children[:, :1] >= 0) & (children[:, :1] < num_nodes)
    truncated_nodes = nodes._replace(
        children=np.where(is_split, children, -1),
        weights=nodes.weights[:num_nodes] * is_split,
        thresholds=nodes.thresholds[:num_nodes] * is_split[:, 0],
        scores=nodes.scores[:num_nodes],
        shares=nodes.shares[:num_nodes],
    )
    return Tree(truncated_nodes, tree.inputs)
