"""The path that an observation takes through a tree, and the contribution of each input to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.errors import UnknownNameError
from explainers.soft_tree.nodes import YES
from explainers.soft_tree.tree import Tree

RANKINGS = ("contribution", "weight")
_MAX_REASONS = 2
# A reason is reported only if its importance is at least this fraction of the first reason's.
_MIN_RELATIVE_IMPORTANCE = 0.4


@dataclass(frozen=True)
class DecisionPath:
    """The root-to-leaf path of one observation.

    Attributes:
        tree: The tree.
        input_values: The tree's inputs in physical units, `[num_inputs]`.
        leaf: The index of the leaf that the observation reaches.
    """

    tree: Tree
    input_values: np.ndarray
    leaf: int

    @property
    def action(self) -> Any:
        """The leaf's action: an int, or an array `[controls]` if there are several or they are continuous."""
        return self.tree.get_leaf_action(self.leaf)

    @property
    def splits(self) -> tuple[tuple[int, int], ...]:
        """The (node, branch) pairs from the root to the leaf."""
        return self.tree.paths[self.leaf]

    def compute_influences(self, node: int, branch: int, rank_by: str = "contribution") -> np.ndarray:
        """Compute the influence of each input on one split.

        Args:
            node: The split's node index.
            branch: The branch that was taken, `YES` or `NO`.
            rank_by: "contribution" is the weight times the input's deviation from its mean, signed toward `branch`,
                and -inf for unused inputs. "weight" is the absolute standardized weight, as in the separation paper.

        Returns:
            The influences, `[num_inputs]`.

        Raises:
            UnknownNameError: If `rank_by` is not in `RANKINGS`.
        """
        if rank_by not in RANKINGS:
            raise UnknownNameError("ranking", rank_by, RANKINGS)
        nodes = self.tree.nodes
        weights = nodes.weights[node]
        if rank_by == "weight":
            return np.asarray(np.abs(weights * nodes.deviation))
        contributions = weights * (self.input_values - nodes.mean) * (1 if branch == YES else -1)
        return np.where(weights != 0, contributions, -np.inf)

    def get_key_inputs(self, rank_by: str = "contribution") -> list[int]:
        """Find the most influential input of each split on the path.

        Args:
            rank_by: As for `compute_influences`.

        Returns:
            One input index for each split, from the root down.
        """
        return [int(self.compute_influences(node, branch, rank_by).argmax()) for node, branch in self.splits]

    def select_reasons(self) -> list[str]:
        """Select the inputs that contributed most to reaching the leaf.

        Each split is weighted by the log of the factor by which it reduces the number of training samples. That
        weight is divided among its inputs in proportion to their contributions.

        Returns:
            The labels of at most two inputs, from different feature groups.
        """
        nodes = self.tree.nodes
        importances = np.zeros(len(self.input_values))
        for node, branch in self.splits:
            influences = self.compute_influences(node, branch)
            contributions = np.maximum(influences, 0) if influences.max() > 0 else influences == influences.max()
            split_weight = np.log(nodes.shares[node] / nodes.shares[nodes.children[node, branch]])
            importances += contributions / contributions.sum() * split_weight
        group_importances: dict[str, float] = {}
        group_labels: dict[str, str] = {}
        for column in np.argsort(-importances)[: np.count_nonzero(importances)].tolist():
            feature = self.tree.inputs.features[column]
            group = feature.group or feature.name
            group_importances[group] = group_importances.get(group, 0.0) + importances[column]
            group_labels.setdefault(group, feature.label)
        top_groups = sorted(group_importances, key=lambda group: -group_importances[group])[:_MAX_REASONS]
        return [
            group_labels[group]
            for group in top_groups
            if group_importances[group] >= _MIN_RELATIVE_IMPORTANCE * group_importances[top_groups[0]]
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the action, conditions, input values and reasons as JSON-serializable values."""
        return {
            "action": np.asarray(self.action).tolist(),
            "tests": [self.tree.format_split(node, branch) for node, branch in self.splits],
            "inputs": dict(zip(self.tree.inputs.features.labels, self.input_values.tolist(), strict=True)),
            "reasons": self.select_reasons(),
        }


def compute_decision_paths(tree: Tree, observations: np.ndarray) -> list[DecisionPath]:
    """Compute the path of each observation.

    Args:
        tree: The tree.
        observations: The observations, `[n, num_features]`.

    Returns:
        One path for each observation.

    Raises:
        CavokError: If `observations` does not have the tree's number of features.
    """
    samples = tree.inputs.transform(tree.validate_observations(observations))
    input_values = tree.inputs.features.to_units(samples)
    leaves = tree.find_leaves(samples).tolist()
    return [DecisionPath(tree, values, leaf) for values, leaf in zip(input_values, leaves, strict=True)]
