"""A decision tree with linear splits, as a policy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.env.description import format_action
from cavok.env.features import Features
from cavok.env.spaces import ContinuousActions
from cavok.errors import FileFormatError
from cavok.policy.base import Policy, parse_action_names
from cavok.utils.validation import validate_int
from explainers.soft_tree.nodes import YES, Inputs, Nodes, route_samples, validate_nodes
from explainers.soft_tree.teacher import TeacherRecord


class Tree(Policy):
    """A decision tree policy. It returns the scores of a single leaf, so that leaf's path explains the action exactly.

    Args:
        nodes: The splits and leaves.
        inputs: The inputs and actions.
    """

    kind = "tree"
    is_deterministic = True
    teacher: TeacherRecord | None = None
    """Identifies the policy that the tree was distilled from, for `get_provenance`."""

    def __init__(self, nodes: Nodes, inputs: Inputs) -> None:
        super().__init__(inputs.action_sizes, inputs.num_features, inputs.task, inputs.continuous_actions)
        self.nodes = nodes
        self.inputs = inputs
        self._units = (inputs.features.scales, inputs.features.offsets)

    def __str__(self) -> str:
        """Return the tree as nested if-else statements, with each leaf's fraction of the training samples."""
        return "\n".join(self._format_subtree(0, ""))

    def scores(self, observations: np.ndarray) -> np.ndarray:
        return self.nodes.scores.take(self.find_leaves(self.inputs.transform(observations)), 0)

    def find_leaves(self, samples: np.ndarray) -> np.ndarray:
        """Find the leaf that each sample reaches.

        Args:
            samples: The result of `inputs.transform`, `[n, num_inputs]`.

        Returns:
            The leaf indices, `[n]`.
        """
        nodes = self.nodes
        return route_samples(nodes.children, nodes.weights, nodes.thresholds, *self._units, samples, 0)

    def has_same_nodes(self, other: Tree) -> bool:
        """Test whether another tree has the same splits and leaves.

        Args:
            other: Any tree.
        """
        return all(map(np.array_equal, self.nodes, other.nodes, strict=True))

    def is_leaf(self, node: int) -> bool:
        """Test whether a node is a leaf.

        Args:
            node: A node index.

        Returns:
            True if the node has no children.
        """
        return bool(self.nodes.children[node, 0] < 0)

    def get_leaf_action(self, leaf: int) -> Any:
        """Get the action of a leaf.

        Args:
            leaf: The leaf's node index.

        Returns:
            An int if there is one discrete control, and otherwise an array `[controls]`.
        """
        action = self.convert_scores_to_actions(self.nodes.scores[leaf])
        return action if action.ndim else int(action)

    def format_leaf(self, leaf: int) -> str:
        """Format the action of a leaf.

        Args:
            leaf: The leaf's node index.

        Returns:
            The name of each control's action, or each continuous control's name, value and unit.
        """
        if self.continuous_actions is None:
            return format_action(self.get_leaf_action(leaf), self)
        # `format_action` would round the values, and the tree's text is exact.
        features = self.continuous_actions.features
        quantities = zip(features, features.to_units(self.get_leaf_action(leaf)), strict=True)
        return ", ".join(f"{feature.label} {value + 0.0:.4g} {feature.unit}".strip() for feature, value in quantities)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.inputs.action_names

    def bind(self, env: BatchEnv) -> Self:
        """Return this tree, in the names and units that the user has given to the features and actions of `env`."""
        if (
            self.inputs.read
            or not env.task.settings.get("names")
            or self.inputs == (inputs := Inputs.from_env(env, "features"))
        ):
            return self
        nodes = self.nodes
        old_scales, old_offsets = self._units
        # An old quantity is `ratios * new quantity + shifts`.
        ratios = old_scales / inputs.features.scales
        shifts = old_offsets - ratios * inputs.features.offsets
        converted_nodes = nodes._replace(
            weights=nodes.weights * ratios,
            thresholds=nodes.thresholds - nodes.weights @ shifts,
            mean=(nodes.mean - shifts) / ratios,
            deviation=nodes.deviation / np.abs(ratios),
        )
        tree = type(self)(converted_nodes, inputs)
        tree.teacher = self.teacher
        tree.source = self.source
        return tree

    @cached_property
    def paths(self) -> dict[int, tuple[tuple[int, int], ...]]:
        """For each node, the (node, branch) pairs that lead to it from the root."""
        paths: dict[int, tuple[tuple[int, int], ...]] = {0: ()}
        for node, children in enumerate(self.nodes.children.tolist()):
            if children[0] >= 0:
                for branch, child in enumerate(children):
                    paths[child] = (*paths[node], (node, branch))
        return paths

    @property
    def depth(self) -> int:
        """The maximum number of splits on a path."""
        return max(map(len, self.paths.values()))

    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return len(self.nodes.children) // 2 + 1

    def get_split_inputs(self, node: int) -> list[int]:
        """List the inputs that a split uses.

        Args:
            node: The split's node index.

        Returns:
            The indices of the inputs with nonzero weights, by decreasing standardized weight.
        """
        weights = self.nodes.weights[node]
        order = np.argsort(-np.abs(weights * self.nodes.deviation), kind="stable")
        return [column for column in order.tolist() if weights[column]]

    def format_split_terms(self, node: int, branch: int = YES) -> list[str]:
        """Format a split's condition as separate terms, between which a line may break.

        Args:
            node: The split's node index.
            branch: `YES` for the condition, or `NO` for its negation.

        Returns:
            One string for each weighted input, followed by the comparison with the threshold.
        """
        terms: list[str] = []
        for column in self.get_split_inputs(node):
            weight = float(self.nodes.weights[node, column])
            feature = self.inputs.features[column]
            sign = "+ " if terms else ""
            if weight < 0:
                sign = "- "
            coefficient = "" if abs(weight) == 1 else f"{abs(weight):g} "
            unit = f" [{feature.unit}]" if feature.unit else ""
            terms.append(f"{sign}{coefficient}({feature.label}{unit})")
        operator = ">" if branch == YES else "<="
        return [*terms, f"{operator} {self.nodes.thresholds[node]:g}"]

    def format_split(self, node: int, branch: int = YES) -> str:
        """Format a split's exact condition.

        Args:
            node: The split's node index.
            branch: `YES` for the condition, or `NO` for its negation.

        Returns:
            Text such as `(crossing 1: gap [NM]) + 0.5 (crossing 1: time to go [min]) > 9`.
        """
        return " ".join(self.format_split_terms(node, branch))

    def _format_subtree(self, node: int, indent: str) -> Iterator[str]:
        if self.is_leaf(node):
            yield f"{indent}{self.format_leaf(node)}  # {self.nodes.shares[node]:.1%}"
            return
        no_child, yes_child = self.nodes.children[node].tolist()
        yield f"{indent}if {self.format_split(node)}:"
        yield from self._format_subtree(yes_child, indent + "    ")
        yield f"{indent}else:"
        yield from self._format_subtree(no_child, indent + "    ")

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description: dict[str, Any] = {
            "inputs": self.inputs.kind,
            "features": self.inputs.features.to_list(),
            "action_names": self.inputs.action_names,
            "num_features": self.num_features,
        }
        if self.continuous_actions is not None:
            description["continuous_actions"] = self.continuous_actions.to_dict()
        elif len(self.action_sizes) > 1:
            description["action_sizes"] = self.action_sizes
        arrays = self.nodes._asdict()
        if self.teacher is not None:
            arrays |= {"teacher_observations": self.teacher.observations, "teacher_scores": self.teacher.scores}
        return description, arrays

    @classmethod
    def from_parts(cls, description: dict[str, Any], arrays: dict[str, np.ndarray], task: Task | None) -> Self:
        features = Features.from_list(description["features"])
        action_names = parse_action_names(description["action_names"])
        num_features = validate_int("num_features", description["num_features"], 1)
        control_sizes = tuple(validate_int("action_sizes", size, 1) for size in description.get("action_sizes", ()))
        continuous_actions = None
        if "continuous_actions" in description:
            continuous_actions = ContinuousActions.from_dict(description["continuous_actions"])
            control_sizes = continuous_actions.sizes
        inputs = Inputs(features, action_names, num_features, task, None, control_sizes, continuous_actions)
        if sum(inputs.action_sizes) != len(action_names):
            raise FileFormatError(f"its {len(action_names)} action_names do not match its controls.")
        if description["inputs"] in ("readings", "extended"):
            env_inputs = Inputs.from_env(task.get_spec(), description["inputs"]) if task else None
            if env_inputs is None or (len(env_inputs.features), env_inputs.num_features) != (
                len(features),
                num_features,
            ):
                raise FileFormatError("the tree uses readings that its environment does not have.")
            inputs = replace(inputs, read=env_inputs.read)
        elif description["inputs"] != "features":
            raise FileFormatError(
                f"inputs must be 'features', 'readings' or 'extended', not {description['inputs']!r:.60}."
            )
        elif len(features) != num_features:
            raise FileFormatError("the tree's inputs are not its observation's features.")
        nodes = Nodes(**{name: array for name, array in arrays.items() if not name.startswith("teacher_")})
        validate_nodes(nodes, len(features), len(action_names))
        if continuous_actions is not None and not np.isfinite(nodes.scores).all():
            raise FileFormatError("its array 'scores' must hold finite actions.")
        tree = cls(nodes, inputs)
        if len(arrays) > len(nodes):
            tree.teacher = TeacherRecord.from_arrays(
                arrays["teacher_observations"], arrays["teacher_scores"], num_features
            )
        return tree
