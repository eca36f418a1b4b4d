"""Depth-first cutting of polytopes by planes. The search never enters an empty side."""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from explainers.rules.geometry.simplex import (
    CUT_TOLERANCE,
    VERTEX,
    copy_row,
    create_workspace,
    evaluate_row,
    exceeds_threshold,
)

_BELOW, _ABOVE, _BOTH = range(3)
# The rows of `witnesses`: a point in the current piece, a point on each side of the current plane, and a point for
# each upper side on the stack.
_CURRENT_WITNESS = 0
_SIDE_WITNESSES = 1
_STACK_WITNESSES = 3


@jit_inline
def _classify_polytope(
    rows: np.ndarray, row_count: int, planes: np.ndarray, plane: int, witnesses: np.ndarray, workspace: np.ndarray
) -> int:
    """Return whether the polytope `rows[:row_count]` is `_BELOW`, `_ABOVE` or on `_BOTH` sides of `planes[plane]`."""
    for side in (_ABOVE, _BELOW):
        copy_row(planes, plane, 2.0 * side - 1.0, rows, row_count)
        # A known point of the polytope saves one of the two linear programs.
        if evaluate_row(rows, row_count, witnesses, _CURRENT_WITNESS) > CUT_TOLERANCE:
            copy_row(witnesses, _CURRENT_WITNESS, 1.0, witnesses, _SIDE_WITNESSES + side)
        elif exceeds_threshold(rows, row_count, CUT_TOLERANCE, workspace):
            copy_row(workspace, VERTEX, 1.0, witnesses, _SIDE_WITNESSES + side)
        else:
            return 1 - side
    return _BOTH


@jit_kernel
def cut_polytopes(
    halfspaces: np.ndarray,
    row_indices: np.ndarray,
    starts: np.ndarray,
    parent_links: np.ndarray,
    planes: np.ndarray,
    first_node: int,
    max_pieces: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut each polytope by its own planes, and extend the tree of which the polytopes are the leaves.

    A parent link is a position in the tree: 2 * the parent node + the side (0 below, 1 above).

    Args:
        halfspaces: As for `find_essential_rows`.
        row_indices: As for `find_essential_rows`.
        starts: As for `find_essential_rows`.
        parent_links: The parent link of each polytope, `[num_polytopes]`.
        planes: The normalized planes of each polytope, `[num_polytopes, num_planes, num_inputs + 1]`.
        first_node: The index of the first new node.
        max_pieces: The search stops when it has produced one piece more than this.

    Returns:
        The (parent link, polytope, plane) of each new node, `[num_nodes, 3]`; the (parent link, polytope) of each
        piece, `[num_pieces, 2]`; and whether each piece is above each plane, `[num_pieces, num_planes]`.
    """
    num_polytopes, num_planes, row_size = planes.shape
    nodes = np.empty((max_pieces + num_planes + 1, 3), np.int64)
    pieces = np.empty((max_pieces + 1, 2), np.int64)
    is_above = np.empty((max_pieces + 1, num_planes), np.bool_)
    current_is_above = np.empty(num_planes, np.bool_)
    rows = np.empty((np.max(starts[1:] - starts[:-1]) + num_planes + 1, row_size))
    workspace = create_workspace(row_size - 1)
    witnesses = np.empty((_STACK_WITNESSES + num_planes, row_size - 1))
    # Each entry is a node whose upper side is unvisited, and the number of rows of that node's polytope.
    stack = np.empty((num_planes, 2), np.int64)
    node_count = 0
    piece_count = 0
    for polytope in range(num_polytopes):
        polytope_planes = planes[polytope]
        parent_link = parent_links[polytope]
        row_count = starts[polytope + 1] - starts[polytope]
        for row in range(row_count):
            copy_row(halfspaces, row_indices[starts[polytope] + row], 1.0, rows, row)
        witnesses[_CURRENT_WITNESS] = np.nan
        first_plane = 0
        stack_size = 0
        while True:
            # Descend through the lower side of each plane that cuts the current piece.
            for plane in range(first_plane, num_planes):
                side = _classify_polytope(rows, row_count, polytope_planes, plane, witnesses, workspace)
                current_is_above[plane] = side == _ABOVE
                if side == _BOTH:
                    nodes[node_count, 0] = parent_link
                    nodes[node_count, 1] = polytope
                    nodes[node_count, 2] = plane
                    stack[stack_size, 0] = node_count
                    stack[stack_size, 1] = row_count
                    copy_row(witnesses, _SIDE_WITNESSES + _ABOVE, 1.0, witnesses, _STACK_WITNESSES + stack_size)
                    copy_row(witnesses, _SIDE_WITNESSES + _BELOW, 1.0, witnesses, _CURRENT_WITNESS)
                    copy_row(polytope_planes, plane, 1.0, rows, row_count)
                    parent_link = 2 * (first_node + node_count)
                    node_count += 1
                    row_count += 1
                    stack_size += 1

            pieces[piece_count, 0] = parent_link
            pieces[piece_count, 1] = polytope
            for plane in range(num_planes):
                is_above[piece_count, plane] = current_is_above[plane]
            piece_count += 1
            if piece_count > max_pieces:
                return nodes[:node_count], pieces, is_above
            if stack_size == 0:
                break

            # Backtrack to the upper side of the last cut.
            stack_size -= 1
            node = stack[stack_size, 0]
            row_count = stack[stack_size, 1]
            plane = nodes[node, 2]
            copy_row(witnesses, _STACK_WITNESSES + stack_size, 1.0, witnesses, _CURRENT_WITNESS)
            copy_row(polytope_planes, plane, -1.0, rows, row_count)
            current_is_above[plane] = True
            parent_link = 2 * (first_node + node) + 1
            row_count += 1
            first_plane = plane + 1
    return nodes[:node_count], pieces[:piece_count], is_above[:piece_count]
