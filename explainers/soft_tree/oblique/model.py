"""A tree under training: greedy growth, pruning, and tree alternating optimization (TAO).

TAO (Carreira-Perpiñán and Tavallali, 2018) fixes all nodes but one. Each sample at that node then has a known loss
on either side, so the node's split can be optimized for the loss of the complete tree.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from explainers.soft_tree.model import Splits
from explainers.soft_tree.nodes import Inputs, Nodes, route_samples
from explainers.soft_tree.oblique.objectives import Classification, Objective, Regression, Targets
from explainers.soft_tree.oblique.split_search import SplitSearch
from explainers.soft_tree.simplification import convert_splits_to_units
from explainers.soft_tree.tree import Tree

_MAX_ROWS = 50_000
_MIN_ROWS = 4000
# The cost of a fit is proportional to the product of rows, inputs and controls.
_MAX_ELEMENTS = 1_600_000
_MIN_SPLIT_ROWS = 8
# The fraction of the total weight by which each term of a split must reduce the loss.
_TERM_PENALTY = 3e-5
_EXACT_PENALTY_FACTOR = 0.3
_GROWTH_ITERATIONS = 6
_REFINEMENT_ITERATIONS = 3


class TrainingSet(NamedTuple):
    """A weighted subsample of labeled data.

    Attributes:
        samples: The tree's inputs, float32 `[n, num_inputs]`.
        weights: The weight of the data that each sample represents, `[n]`.
        targets: The encoded actions, in which rare actions weigh more.
        objective: The loss.
    """

    samples: np.ndarray
    weights: np.ndarray
    targets: Targets
    objective: Objective

    @classmethod
    def from_samples(
        cls,
        inputs: Inputs,
        samples: np.ndarray,
        actions: np.ndarray,
        weight_exponent: float,
        rng: np.random.Generator,
        weights: np.ndarray | None = None,
        is_error: np.ndarray | None = None,
    ) -> Self:
        """Subsample data without bias, preferring the rows that decide where the splits go.

        Args:
            inputs: The inputs and actions of the tree.
            samples: The tree's inputs, `[n, num_inputs]`.
            actions: The target actions, `[n]` or `[n, controls]`.
            weight_exponent: A discrete action is weighted by its frequency to the power of minus this.
            rng: The generator that selects the rows.
            weights: The weight of each row, `[n]`. By default, 1.
            is_error: The rows that an earlier tree got wrong, `[n]`. They are preferred, as rare actions are.
        """
        actions = actions.reshape(len(actions), -1)
        weights = np.ones(len(actions)) if weights is None else weights
        objective: Objective
        if inputs.continuous_actions is None:
            objective = Classification(inputs.action_sizes, actions, weight_exponent)
        else:
            objective = Regression(inputs.continuous_actions, actions)
        priorities = objective.compute_priorities(actions)
        if is_error is not None:
            priorities[is_error] = priorities.max()
        priorities *= np.sqrt(weights)
        row_count = np.clip(_MAX_ELEMENTS // (samples.shape[1] * actions.shape[1]), _MIN_ROWS, _MAX_ROWS)
        probabilities = np.minimum(priorities * (row_count / priorities.sum()), 1)
        if len(actions) <= row_count:
            probabilities[:] = 1
        rows = np.flatnonzero(rng.random(len(actions)) < probabilities)
        weights = weights[rows] / probabilities[rows]
        return cls(samples[rows].astype(np.float32), weights, objective.encode(actions[rows], weights), objective)

    @property
    def term_penalty(self) -> float:
        """The reduction of the loss that a term must bring. It is at least one sample's mean weight."""
        return max(_TERM_PENALTY, 1 / len(self.samples))


@dataclass
class ObliqueTree:
    """A tree in heap order: node i has the children 2i + 1 (no) and 2i + 2 (yes). Unreachable nodes are unused.

    Attributes:
        splits: The splits, in the scaling of the samples.
        max_terms: The maximum number of inputs in one split.
    """

    splits: Splits
    max_terms: int

    @classmethod
    def create_leaf(cls, num_inputs: int, max_depth: int, max_terms: int | None) -> Self:
        """Create a tree without splits, which can grow to `max_depth`. A `max_terms` of None sets no limit."""
        node_count = 2 ** (max_depth + 1) - 1
        splits = Splits(np.full((node_count, 2), -1), np.zeros((node_count, num_inputs)), np.zeros(node_count))
        return cls(splits, max_terms or num_inputs)

    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return len(self._list_nodes()) // 2 + 1

    def fit(self, data: TrainingSet) -> None:
        """Split the leaves greedily down to the maximum depth, and then optimize all splits."""
        self._grow(data, 0, np.arange(len(data.samples)))
        self.optimize(data)

    def optimize(self, data: TrainingSet) -> None:
        """Optimize each split for the smooth loss and then for the exact one, and remove redundant splits."""
        for smooth in (True, False):
            leaf_costs = data.objective.compute_leaf_costs(self._compute_sums(data), smooth=smooth)
            term_penalty = data.term_penalty * (1 if smooth else _EXACT_PENALTY_FACTOR)
            self._optimize_subtree(data, 0, np.arange(len(data.samples)), leaf_costs, term_penalty)
        self._remove_redundant_splits(data)

    def prune(self, data: TrainingSet, leaf_count: int) -> None:
        """Merge the sibling leaves whose split gains least, until at most `leaf_count` leaves remain."""
        children = self.splits.children
        purities = data.objective.compute_purity(self._compute_sums(data))
        for _ in range(self.leaf_count - leaf_count):
            parents = [node for node in self._list_nodes() if self._has_only_leaves(node)]
            children[min(parents, key=lambda node: purities[children[node]].sum() - purities[node])] = -1

    def export(self, data: TrainingSet, inputs: Inputs) -> Tree:
        """Convert to a policy, with rounded numbers in physical units."""
        nodes = self._list_nodes()
        new_indices = np.zeros(len(self.splits.children), np.int64)
        new_indices[nodes] = np.arange(len(nodes))
        is_split = self.splits.children[nodes] >= 0
        splits = Splits(
            np.where(is_split, new_indices[self.splits.children[nodes]], -1),
            self.splits.weights[nodes] * is_split[:, :1],
            self.splits.thresholds[nodes] * is_split[:, 0],
        )
        mean = np.average(data.samples, 0, data.weights)
        std = np.sqrt(np.average((data.samples - mean) ** 2, 0, data.weights))
        masses = self._sum_upward(np.bincount(self._route(data.samples, 0), data.weights, len(new_indices)))
        tree_nodes = Nodes(
            *convert_splits_to_units(splits, inputs.features, mean, std),
            scores=data.objective.compute_scores(self._compute_sums(data)[nodes]),
            shares=masses[nodes] / masses[0],
            mean=inputs.features.to_units(mean),
            deviation=std * np.abs(inputs.features.scales),
        )
        return Tree(tree_nodes, inputs)

    def _grow(self, data: TrainingSet, node: int, rows: np.ndarray) -> None:
        children = self.splits.children
        if 2 * node + 2 >= len(children) or len(rows) < _MIN_SPLIT_ROWS:
            return
        samples = data.samples.take(rows, 0)
        if children[node, 0] < 0 and not self._split_leaf(data, node, samples, data.targets.take(rows)):
            return
        is_yes = self._test(samples, node)
        self._grow(data, 2 * node + 1, rows[~is_yes])
        self._grow(data, 2 * node + 2, rows[is_yes])

    def _split_leaf(self, data: TrainingSet, node: int, samples: np.ndarray, targets: Targets) -> bool:
        """Turn a leaf into a split with two leaves if that reduces the loss enough, and return whether it did."""
        objective = data.objective
        total = targets.compute_sums(objective.size)

        def compute_score(yes_sums: np.ndarray) -> np.ndarray:
            return np.asarray(objective.compute_purity(yes_sums) + objective.compute_purity(total - yes_sums))

        search = SplitSearch(samples, targets, objective.size, compute_score, self.max_terms, data.term_penalty)
        split = search.find_split(_GROWTH_ITERATIONS)
        if split is None or split.score <= objective.compute_purity(total):
            return False
        self.splits.weights[node] = split.weights
        self.splits.thresholds[node] = split.threshold
        self.splits.children[node] = (2 * node + 1, 2 * node + 2)
        self.splits.children[self.splits.children[node]] = -1
        return True

    def _optimize_subtree(
        self, data: TrainingSet, node: int, rows: np.ndarray, leaf_costs: np.ndarray, term_penalty: float
    ) -> None:
        children, weights, thresholds = self.splits
        if children[node, 0] < 0 or len(rows) < _MIN_SPLIT_ROWS:
            return
        samples = data.samples.take(rows, 0)
        columns, values = data.targets.take(rows)
        no_costs, yes_costs = (leaf_costs[self._route(samples, child)[:, None], columns] for child in children[node])
        yes_gains = ((no_costs - yes_costs) * values).sum(1, np.float32, keepdims=True)
        affected_rows = np.flatnonzero(yes_gains)
        if len(affected_rows) >= _MIN_SPLIT_ROWS:
            gains = Targets(np.zeros((len(affected_rows), 1), np.int32), yes_gains[affected_rows])
            search = SplitSearch(
                samples.take(affected_rows, 0), gains, 1, lambda sums: sums[..., 0], self.max_terms, term_penalty
            )
            weights[node], thresholds[node], _ = search.refine_split(
                weights[node], thresholds[node], _REFINEMENT_ITERATIONS
            )
        is_yes = self._test(samples, node)
        self._optimize_subtree(data, 2 * node + 1, rows[~is_yes], leaf_costs, term_penalty)
        self._optimize_subtree(data, 2 * node + 2, rows[is_yes], leaf_costs, term_penalty)

    def _remove_redundant_splits(self, data: TrainingSet) -> None:
        """Remove each split that sends all samples one way, or whose two leaves have the same action."""
        children = self.splits.children
        is_empty = self._sum_upward(np.bincount(self._route(data.samples, 0), minlength=len(children))) == 0
        for node in reversed(self._list_nodes()):
            if children[node, 0] >= 0 and is_empty[children[node]].any():
                self._move_subtree(children[node, is_empty[children[node]].argmin()], node)
        leaf_costs = data.objective.compute_leaf_costs(self._compute_sums(data), smooth=False)
        for node in reversed(self._list_nodes()):
            if self._has_only_leaves(node) and np.array_equal(*leaf_costs[children[node]]):
                children[node] = -1

    def _move_subtree(self, source: int, destination: int) -> None:
        """Replace the subtree at `destination` with that of its descendant `source`."""
        children, weights, thresholds = self.splits
        # Breadth-first order reads each node before it is overwritten. The list is its own queue.
        moves = [(source, destination)]
        for old_node, new_node in moves:
            is_split = children[old_node, 0] >= 0
            weights[new_node] = weights[old_node]
            thresholds[new_node] = thresholds[old_node]
            children[new_node] = (2 * new_node + 1, 2 * new_node + 2) if is_split else -1
            if is_split:
                moves += [(2 * old_node + offset, 2 * new_node + offset) for offset in (1, 2)]

    def _list_nodes(self) -> list[int]:
        """List the reachable nodes in breadth-first order."""
        nodes = [0]
        for node in nodes:
            if self.splits.children[node, 0] >= 0:
                nodes += [2 * node + 1, 2 * node + 2]
        return nodes

    def _has_only_leaves(self, node: int) -> bool:
        children = self.splits.children
        return bool(children[node, 0] >= 0 and children[2 * node + 1, 0] < 0 and children[2 * node + 2, 0] < 0)

    def _test(self, samples: np.ndarray, node: int) -> np.ndarray:
        return np.asarray(samples @ self.splits.weights[node] > self.splits.thresholds[node])

    def _route(self, samples: np.ndarray, root: int) -> np.ndarray:
        scales = np.ones(samples.shape[1])
        return route_samples(*self.splits, scales, np.zeros_like(scales), samples, int(root))

    def _compute_sums(self, data: TrainingSet) -> np.ndarray:
        """Return the sums of the targets that reach each node, `[nodes, size]`."""
        size = data.objective.size
        node_count = len(self.splits.children)
        flat_columns = self._route(data.samples, 0)[:, None] * size + data.targets.columns
        leaf_sums = Targets(flat_columns, data.targets.values).compute_sums(node_count * size)
        return self._sum_upward(leaf_sums.reshape(node_count, size))

    def _sum_upward(self, values: np.ndarray) -> np.ndarray:
        """Add each node's row of `values` to its parent's, from the leaves up and in place."""
        for node in reversed(self._list_nodes()[1:]):
            values[(node - 1) // 2] += values[node]
        return values
