"""A binary space partition: a box divided into convex cells by a tree of planes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError, FileFormatError
from cavok.jit.decorators import jit_inline, jit_kernel
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.cutting import cut_polytopes
from explainers.rules.geometry.polytope import Polytope
from explainers.rules.geometry.redundancy import find_essential_rows
from explainers.rules.geometry.simplex import evaluate_row

_ROOT_LINK = -1
_MIXED_LABELS = -1
# With more cutting planes than this per input, it is faster to remove each cell's redundant rows first.
_REDUNDANCY_REMOVAL_THRESHOLD = 4


class TooManyRegions(CavokError):
    """A network that has more linear regions than the limit.

    Args:
        max_regions: The limit.
    """

    def __init__(self, max_regions: int) -> None:
        super().__init__(
            f"This network has more than {max_regions:,} regions in the box, which is the limit. Request the rule "
            "around one state (rule_around, --at), use a smaller box, or raise the limit (max_regions, "
            "--max-regions). The affine maps of all regions must also fit in half a gigabyte."
        )


class RaggedArray(NamedTuple):
    """Rows of different lengths, concatenated.

    Attributes:
        values: The values of all rows.
        starts: The offset of each row in `values`, followed by `len(values)`.
    """

    values: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: Any) -> RaggedArray:
        """Divide values into consecutive rows.

        Args:
            values: The values of all rows.
            lengths: The length of each row.

        Returns:
            The ragged array.
        """
        return cls(values, np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64))

    @property
    def row_indices(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def get_row(self, index: int) -> np.ndarray:
        """Get one row.

        Args:
            index: The index of the row.

        Returns:
            A view of its values.
        """
        return self.values[self.starts[index] : self.starts[index + 1]]

    def filter_values(self, mask: np.ndarray) -> RaggedArray:
        """Select values, which stay in their rows.

        Args:
            mask: Whether to retain each value, `[len(values)]`.

        Returns:
            A ragged array with the same number of rows.
        """
        return RaggedArray(self.values[mask], np.concatenate([[0], np.cumsum(mask)])[self.starts])


@jit_inline
def find_cell(planes: np.ndarray, children: np.ndarray, points: np.ndarray, point_index: int) -> int:
    """Find the cell of one point, inside a kernel. The outermost cells extend beyond the box.

    Args:
        planes: As in `Partition`.
        children: As in `Partition`.
        points: Points, of which the first `num_inputs` columns are read.
        point_index: The index of the point.

    Returns:
        The index of the cell.
    """
    node = 0 if len(planes) else -1
    while node >= 0:
        node = children[node, 1 if evaluate_row(planes, node, points, point_index) > 0 else 0]
    return ~node


@jit_kernel
def find_cells(planes: np.ndarray, children: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Find the cell of each point, without validation. The outermost cells extend beyond the box.

    Args:
        planes: As in `Partition`.
        children: As in `Partition`.
        points: The points, `[n, num_inputs]`.

    Returns:
        The cell indices, `[n]`.
    """
    cell_indices = np.empty(len(points), np.int64)
    for point_index in range(len(points)):
        cell_indices[point_index] = find_cell(planes, children, points, point_index)
    return cell_indices


@jit_kernel
def _compute_paths(node_links: np.ndarray, cell_links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the parent links from the root to each cell, as the fields of a `RaggedArray`."""
    starts = np.zeros(len(cell_links) + 1, np.int64)
    for cell, link in enumerate(cell_links):
        starts[cell + 1] = starts[cell]
        while link != _ROOT_LINK:
            starts[cell + 1] += 1
            link = node_links[link // 2]
    links = np.empty(starts[-1], np.int64)
    for cell, link in enumerate(cell_links):
        for index in range(starts[cell + 1] - 1, starts[cell] - 1, -1):
            links[index] = link
            link = node_links[link // 2]
    return links, starts


@jit_kernel
def _compute_subtree_labels(children: np.ndarray, cell_labels: np.ndarray) -> np.ndarray:
    """Return, for each side of each node, the label that all of its cells have, or `_MIXED_LABELS`."""
    subtree_labels = np.empty_like(children)
    for node in range(len(children) - 1, -1, -1):
        for side in range(2):
            child = children[node, side]
            if child < 0:
                subtree_labels[node, side] = cell_labels[~child]
            elif subtree_labels[child, 0] == subtree_labels[child, 1]:
                subtree_labels[node, side] = subtree_labels[child, 0]
            else:
                subtree_labels[node, side] = _MIXED_LABELS
    return subtree_labels


@dataclass(frozen=True, eq=False)
class Partition:
    """A binary space partition of a box. Its length is the number of cells.

    A lookup starts at node 0. It goes to `children[node, 1]` if `planes[node] @ (x, 1) > 0`, and otherwise to
    `children[node, 0]`. A negative child `c` is cell `-1 - c`. With no nodes, the entire box is cell 0.

    Attributes:
        box: The box.
        planes: The plane of each node, `[num_nodes, num_inputs + 1]`.
        children: The children of each node, `[num_nodes, 2]`.
    """

    box: Box
    planes: np.ndarray
    children: np.ndarray

    @classmethod
    def from_box(cls, box: Box) -> Partition:
        """Create a partition with a single cell.

        Args:
            box: The box.

        Returns:
            The partition.
        """
        return cls(box, np.empty((0, len(box) + 1)), np.empty((0, 2), np.int64))

    @classmethod
    def from_arrays(cls, box: Box, planes: Any, children: Any) -> Partition:
        """Create a partition from untrusted arrays, which must be validated because the kernels do not check bounds.

        Args:
            box: The box.
            planes: An array-like of shape `[num_nodes, num_inputs + 1]`.
            children: An array-like of shape `[num_nodes, 2]`.

        Returns:
            A partition that holds copies of the arrays.

        Raises:
            FileFormatError: If a plane is invalid, or `children` is not a tree.
        """
        planes = np.array(planes, np.float64)
        children = np.array(children)
        num_nodes = len(planes)
        if num_nodes == 0 and children.size == 0:
            return cls.from_box(box)
        if planes.shape != (num_nodes, len(box) + 1) or not np.isfinite(planes).all():
            raise FileFormatError(f"each plane of the tree must be {len(box) + 1} finite numbers.")
        expected_children = np.concatenate([np.arange(-num_nodes - 1, 0), np.arange(1, num_nodes)])
        is_tree = (
            children.shape == (num_nodes, 2)
            and children.dtype.kind == "i"
            and (np.sort(children, None) == expected_children).all()
            and ((children < 0) | (children > np.arange(num_nodes)[:, None])).all()
        )
        if not is_tree:
            raise FileFormatError("the children must name each cell and each later node exactly once.")
        return cls(box, planes, np.ascontiguousarray(children, np.int64))

    @classmethod
    def _from_parent_links(
        cls, box: Box, planes: np.ndarray, node_links: np.ndarray, cell_links: np.ndarray
    ) -> Partition:
        children = np.empty((len(planes), 2), np.int64)
        if len(planes):
            children.flat[node_links[1:]] = np.arange(1, len(planes))
            children.flat[cell_links] = ~np.arange(len(cell_links))
        return cls(box, planes, children)

    def __len__(self) -> int:
        return len(self.planes) + 1

    def locate(self, states: Any) -> np.ndarray:
        """Find the cell of each state.

        Args:
            states: An array-like of shape `[n, num_inputs]`.

        Returns:
            The cell indices, `[n]`.

        Raises:
            OutsideBoxError: If a state is outside the box.
        """
        return find_cells(self.planes, self.children, self.box.validate_states(states))

    def compute_mean_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average states by cell.

        Args:
            states: The states, `[n, num_inputs]`.

        Returns:
            The sorted indices of the cells that contain a state, `[num_visited]`, and the mean state of each,
            `[num_visited, num_inputs]`.
        """
        visited_cells, groups, counts = np.unique(self.locate(states), return_inverse=True, return_counts=True)
        return visited_cells, np.column_stack([np.bincount(groups, column) / counts for column in states.T])

    @cached_property
    def halfspaces(self) -> np.ndarray:
        """The lower and upper side of each node, followed by the faces of the box. A parent link is an index here."""
        sides = np.stack([self.planes, 0.0 - self.planes], 1).reshape(-1, len(self.box) + 1)
        return np.concatenate([sides, self.box.faces])

    @cached_property
    def paths(self) -> RaggedArray:
        """For each cell, the indices of the `halfspaces` on its path from the root."""
        return RaggedArray(*_compute_paths(*self._parent_links))

    @cached_property
    def facets(self) -> RaggedArray:
        """For each cell, the indices of the non-redundant `halfspaces` that bound it."""
        path_mask, face_masks, _ = self._essential_rows
        path_facets = self.paths.filter_values(path_mask)
        face_cells, faces = np.nonzero(face_masks)
        cell_indices = np.concatenate([path_facets.row_indices, face_cells])
        halfspace_indices = np.concatenate([path_facets.values, self.children.size + faces])
        order = np.argsort(cell_indices, kind="stable")
        return RaggedArray.from_lengths(halfspace_indices[order], np.bincount(cell_indices, minlength=len(self)))

    @property
    def chebyshev_centers(self) -> np.ndarray:
        """The center of the largest ball inside each cell, `[num_cells, num_inputs]`."""
        _, _, balls = self._essential_rows
        return self.box.denormalize(balls[:, :-1].clip(0, 1))

    def get_polytope(self, cell: int) -> Polytope:
        """Get one cell as a polytope.

        Args:
            cell: The index of the cell.

        Returns:
            The polytope, without redundant inequalities.
        """
        return Polytope(self.box, self.halfspaces[self.facets.get_row(cell)])

    def cut_cells(self, planes: np.ndarray, tolerance: Any, max_cells: int) -> tuple[Partition, np.ndarray, np.ndarray]:
        """Cut each cell by its own planes.

        Args:
            planes: The planes of each cell, `[num_cells, num_planes, num_inputs + 1]`.
            tolerance: As for `Box.normalize_halfspaces`.
            max_cells: The maximum number of resulting cells.

        Returns:
            The refined partition; the original cell of each new cell, `[num_new_cells]`; and whether each new cell
            is above each plane, `[num_new_cells, num_planes]`.

        Raises:
            TooManyRegions: If the result has more than `max_cells` cells.
        """
        constraints = self.paths
        if planes.shape[1] > _REDUNDANCY_REMOVAL_THRESHOLD * len(self.box):
            path_mask, _, _ = self._essential_rows
            constraints = constraints.filter_values(path_mask)
        node_links, cell_links = self._parent_links
        normalized_planes = self.box.normalize_halfspaces(planes, tolerance)
        new_nodes, pieces, is_above = cut_polytopes(
            self._normalized_halfspaces, *constraints, cell_links, normalized_planes, len(self.planes), max_cells
        )
        if len(pieces) > max_cells:
            raise TooManyRegions(max_cells)
        piece_links, source_cells = pieces.T
        if not len(new_nodes):
            return self, source_cells, is_above
        new_links, node_cells, node_planes = new_nodes.T
        all_planes = np.concatenate([self.planes, planes[node_cells, node_planes]])
        refined = self._from_parent_links(self.box, all_planes, np.concatenate([node_links, new_links]), piece_links)
        return refined, source_cells, is_above

    def merge_cells(self, cell_labels: np.ndarray) -> tuple[Partition, np.ndarray]:
        """Replace each subtree whose cells all have the same label with a single cell.

        Args:
            cell_labels: A non-negative label for each cell, `[num_cells]`.

        Returns:
            The coarser partition, and the label of each of its cells.
        """
        subtree_labels = _compute_subtree_labels(self.children, np.ascontiguousarray(cell_labels, np.int64))
        node_mask = (subtree_labels[:, 0] != subtree_labels[:, 1]) | (subtree_labels[:, 0] < 0)
        if not node_mask.any():
            return self.from_box(self.box), cell_labels[:1]
        children = self.children[node_mask]
        subtree_labels = subtree_labels[node_mask]
        is_cell = subtree_labels >= 0
        new_node_indices = np.cumsum(node_mask) - 1
        children[~is_cell] = new_node_indices[children[~is_cell]]
        children[is_cell] = ~np.arange(is_cell.sum())
        return Partition(self.box, self.planes[node_mask], children), subtree_labels[is_cell]

    @cached_property
    def _parent_links(self) -> tuple[np.ndarray, np.ndarray]:
        """The parent link (2 * the parent node + the side) of each node, and of each cell."""
        num_nodes = len(self.planes)
        links = np.full(2 * num_nodes + 1, _ROOT_LINK)
        # Cells are negative children, so they index `links` from its end.
        links[self.children.ravel()] = np.arange(self.children.size)
        return links[:num_nodes], links[num_nodes:][::-1].copy()

    @cached_property
    def _normalized_halfspaces(self) -> np.ndarray:
        return self.box.normalize_halfspaces(self.halfspaces)

    @cached_property
    def _essential_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return find_essential_rows(self._normalized_halfspaces, *self.paths)
