"""The complete rules of a network, as a policy."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from cavok.env.base import Task
from cavok.env.features import Features
from cavok.errors import FileFormatError
from cavok.jit.decorators import jit_kernel
from cavok.policy.base import Policy, parse_action_names
from cavok.utils.validation import validate_int
from explainers.rules.geometry.argmax_split import split_by_action
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition, RaggedArray, find_cell
from explainers.rules.geometry.simplex import evaluate_row
from explainers.rules.labels import NetworkLabels
from explainers.rules.region import Region

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from explainers.rules.figures import RulePanel

MAX_REGIONS = 100_000
"""The default limit on the number of regions."""
# A file that would need more numbers than this holds only the tree and the maps, as packed arrays.
_MAX_EXPLICIT_VALUES = 2_000_000


@jit_kernel
def _compute_outputs(planes: np.ndarray, children: np.ndarray, maps: np.ndarray, states: np.ndarray) -> np.ndarray:
    num_outputs = maps.shape[1]
    outputs = np.empty((len(states), num_outputs))
    map_rows = maps.reshape(-1, maps.shape[2])
    for state_index in range(len(states)):
        first_row = num_outputs * find_cell(planes, children, states, state_index)
        for output_index in range(num_outputs):
            outputs[state_index, output_index] = evaluate_row(map_rows, first_row + output_index, states, state_index)
    return outputs


class RuleSet(Policy):
    """Polytopes that tile a box, each with an affine map. Calling it gives the outputs of its network.

    Its length is the number of regions.

    Args:
        partition: The regions.
        maps: Each region's weights, with its biases as the last column, `[num_regions, num_outputs, num_inputs + 1]`.
        actions: Each region's actions, `[num_regions, num_controls]`, or None if the regions are not split by action.
        labels: The names of the inputs and outputs.
        task: The environment and its settings, if known.

    Attributes:
        box: The box that the rules cover.
    """

    kind = "rules"
    is_deterministic = True

    def __init__(
        self,
        partition: Partition,
        maps: np.ndarray,
        actions: np.ndarray | None,
        labels: NetworkLabels,
        task: Task | None = None,
    ) -> None:
        super().__init__(labels.action_sizes, len(partition.box), task)
        self.partition = partition
        self.box = partition.box
        self.labels = labels
        self.maps = np.ascontiguousarray(maps, np.float64)
        self.actions = actions
        self._file_facets: RaggedArray | None = None

    def __len__(self) -> int:
        return len(self.partition)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.labels.action_names

    @property
    def facets(self) -> RaggedArray:
        """For each region, the indices of its inequalities in `partition.halfspaces`.

        If the rules were loaded from a file that lists its inequalities, those are the ones shown and certified.
        """
        return self._file_facets or self.partition.facets

    @property
    def regions(self) -> Sequence[Region]:
        """The regions, each created on access."""
        return _RegionSequence(self)

    @property
    def depth(self) -> int:
        """The maximum number of tests on the path to a region."""
        return int(np.diff(self.partition.paths.starts).max())

    def scores(self, observations: np.ndarray) -> np.ndarray:
        states = self.box.validate_states(observations)
        return _compute_outputs(self.partition.planes, self.partition.children, self.maps, states)

    def locate(self, states: Any) -> np.ndarray:
        """Find the region of each state.

        Args:
            states: An array-like of shape `[n, num_inputs]`.

        Returns:
            Indices into `regions`, `[n]`.

        Raises:
            CavokError: If `states` has another shape, or a state is outside the box.
        """
        return self.partition.locate(states)

    def split_by_action(self, max_regions: int = 10 * MAX_REGIONS) -> RuleSet:
        """Cut each region until one action of each control has the highest score throughout it.

        Args:
            max_regions: The maximum number of resulting regions.

        Returns:
            Rules that compute the same function and have `actions`. This object is returned if it already has them.

        Raises:
            TooManyRegions: If the result has more than `max_regions` regions.
        """
        if self.actions is not None:
            return self
        partition, maps, actions = split_by_action(self.partition, self.maps, self.action_sizes, max_regions)
        return RuleSet(partition, maps, actions, self.labels, self.task)

    def sentence(self) -> str:
        """Return a description of the number and size of the rules."""
        noun = "linear regions" if self.actions is None else "rules"
        mean_inequality_count = len(self.facets.values) / len(self)
        return (
            f"{len(self):,} {noun} tile the box, with {mean_inequality_count:.1f} inequalities each on average. "
            f"Finding a state's takes at most {self.depth} tests."
        )

    def tree_text(self, depth: int | None = None) -> str:
        """Format the rules as a decision tree of nested if-else statements.

        Args:
            depth: The number of levels to show, or None for all.

        Returns:
            The text, in which "…" replaces each deeper subtree.
        """
        max_depth = self.depth if depth is None else validate_int("depth", depth, 0)
        return "\n".join(self._format_tree_lines(max_depth))

    def _format_tree_lines(self, max_depth: int) -> Iterator[str]:
        planes = self.partition.planes
        children = self.partition.children
        # Each entry is a node and its level. None stands for the "else" between two children.
        stack: list[tuple[int | None, int]] = [(0 if len(planes) else -1, 0)]
        while stack:
            node, level = stack.pop()
            if node is None:
                text = "else:"
            elif node < 0:
                text = f"rule {~node}"
                if self.actions is not None:
                    text += f": {self.labels.format_actions(self.actions[~node])}"
            elif level == max_depth:
                text = "…"
            else:
                text = f"if {self.labels.format_inequality(planes[node], self.box)}:"
                stack += [(children[node, 1], level + 1), (None, level), (children[node, 0], level + 1)]
            yield "  " * level + text

    def create_panel(self) -> "RulePanel":
        """Return the regions and their actions in the form that `plot_rules` takes."""
        from explainers.rules.figures import RulePanel

        rules = self.split_by_action()
        assert rules.actions is not None
        return RulePanel(rules.partition, rules.actions, rules.labels)

    def figure(self, axes: Sequence[int | str] | None = None, at: Any = None, states: Any = None) -> "Figure":
        """Plot the rules on a two-dimensional slice of the box.

        Args:
            axes: The two inputs that span the slice, by index or label. None selects those that most affect the rule.
            at: A state on the slice, `[num_inputs]`. None selects the median of `states`, or the center of the box.
            states: States to draw as dots, `[n, num_inputs]`.

        Returns:
            The figure.

        Raises:
            CavokError: If there are fewer than two inputs, or `axes` or `at` is invalid.
        """
        from explainers.rules.figures import plot_rules
        from explainers.rules.slices import Slice

        box_slice = Slice.from_partition(self.partition, self.labels.features, axes, at, states)
        return plot_rules({"": self.create_panel()}, box_slice, states)

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the box, every rule and the tree as JSON-serializable values."""
        return self._serialize_header() | {
            "rules": [region.to_dict() for region in self.regions],
            "planes": self.partition.planes.tolist(),
            "children": self.partition.children.tolist(),
        }

    def _serialize_header(self) -> dict[str, Any]:
        return {
            "features": self.labels.features.to_list(),
            "action_names": list(self.action_names),
            "action_sizes": list(self.action_sizes),
            "low": self.box.low.tolist(),
            "high": self.box.high.tolist(),
        }

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        explicit_value_count = len(self.facets.values) * (len(self.box) + 1) + self.maps.size
        if explicit_value_count <= _MAX_EXPLICIT_VALUES:
            return self.to_dict(), {}
        arrays = {"planes": self.partition.planes, "children": self.partition.children, "maps": self.maps}
        if self.actions is not None:
            arrays["actions"] = self.actions
        return self._serialize_header(), arrays

    @classmethod
    def from_parts(cls, description: dict[str, Any], arrays: dict[str, np.ndarray], task: Task | None) -> Self:
        has_explicit_rules = not arrays
        if has_explicit_rules:
            arrays = _parse_arrays(description)
        action_sizes = tuple(validate_int("An action size", size, 1) for size in description["action_sizes"])
        action_names = parse_action_names(description["action_names"])
        labels = NetworkLabels(Features.from_list(description["features"]), action_names, action_sizes)
        box = Box.from_bounds(description["low"], description["high"], len(labels.features))
        partition = Partition.from_arrays(box, arrays["planes"], arrays["children"])
        maps = arrays["maps"]
        num_outputs = sum(action_sizes)
        expected_shape = (len(partition), num_outputs, len(box) + 1)
        if maps.shape != expected_shape or len(action_names) != num_outputs or not np.isfinite(maps).all():
            raise FileFormatError(
                f"it needs {len(partition):,} rules, each with {num_outputs} named outputs of finite weights."
            )
        actions = arrays.get("actions")
        if actions is not None and (
            actions.shape != (len(partition), len(action_sizes))
            or actions.dtype.kind != "i"
            or ((actions < 0) | (actions >= action_sizes)).any()
        ):
            raise FileFormatError(f"each rule's actions must be non-negative integers below {list(action_sizes)}.")
        rules = cls(partition, maps, actions, labels, task)
        if has_explicit_rules:
            rules._file_facets = _parse_facets(partition, description["rules"])
        return rules


def _parse_arrays(description: dict[str, Any]) -> dict[str, np.ndarray]:
    """Convert the explicit rules of a file to the packed arrays."""
    rules = description["rules"]
    arrays = {
        "planes": np.array(description["planes"], np.float64),
        "children": np.array(description["children"]),
        "maps": np.array([np.column_stack([rule["weight"], rule["bias"]]) for rule in rules], np.float64),
    }
    if any(rule["actions"] is not None for rule in rules):
        arrays["actions"] = np.array([rule["actions"] for rule in rules])
    return arrays


def _parse_facets(partition: Partition, rules: list[dict[str, Any]]) -> RaggedArray:
    """Match each rule's inequalities to the tests on its path, so that the rules shown are the rules that are used."""
    face_indices = np.arange(partition.children.size, len(partition.halfspaces))
    facets = []
    for cell, rule in enumerate(rules):
        allowed_indices = np.concatenate([partition.paths.get_row(cell), face_indices])
        halfspaces = np.column_stack([np.array(rule["A"], np.float64), -np.array(rule["b"], np.float64)])
        matches = (halfspaces[:, None] == partition.halfspaces[allowed_indices]).all(-1)
        if not matches.any(1).all():
            raise FileFormatError(
                f"rule {cell} has an inequality that is neither a test of the tree nor a face of the box."
            )
        facets.append(allowed_indices[matches.argmax(1)])
    return RaggedArray.from_lengths(np.concatenate(facets), [len(indices) for indices in facets])


class _RegionSequence(Sequence[Region]):
    """A lazy sequence, because creating 100,000 `Region` objects takes longer than enumerating the regions."""

    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules

    def __len__(self) -> int:
        return len(self._rules)

    @overload
    def __getitem__(self, index: int) -> Region: ...
    @overload
    def __getitem__(self, index: slice) -> list[Region]: ...
    def __getitem__(self, index: int | slice) -> Region | list[Region]:
        cells = range(len(self))
        if isinstance(index, slice):
            return [self[cell] for cell in cells[index]]
        cell = cells[index]
        rules = self._rules
        return Region(
            box=rules.box,
            halfspaces=rules.partition.halfspaces[rules.facets.get_row(cell)],
            weight=rules.maps[cell, :, :-1].copy(),
            bias=rules.maps[cell, :, -1].copy(),
            actions=None if rules.actions is None else tuple(rules.actions[cell].tolist()),
            labels=rules.labels,
        )
