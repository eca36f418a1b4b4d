"""Removal of redundant inequalities with Clarkson's algorithm, with rays from the polytope's Chebyshev center."""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from explainers.rules.geometry.simplex import (
    CUT_TOLERANCE,
    VERTEX,
    copy_row,
    create_workspace,
    evaluate_row,
    exceeds_threshold,
    set_face_margin,
)

# A row that removes no more than this depth from the polytope is redundant.
_REDUNDANCY_TOLERANCE = CUT_TOLERANCE / 100
# Ray shooting is unreliable in a polytope whose Chebyshev radius is smaller than this.
_MIN_CLARKSON_RADIUS = 1e4 * CUT_TOLERANCE
_UNDECIDED, _ESSENTIAL, _REDUNDANT = range(3)


@jit_inline
def _compute_chebyshev_ball(rows: np.ndarray, row_count: int, lifted_rows: np.ndarray, workspace: np.ndarray) -> float:
    """Return the radius of the largest inscribed ball, or -1 if the polytope is empty.

    The radius is an extra variable of the program in `lifted_rows`. The center is left in `workspace[VERTEX]`.
    """
    num_inputs = rows.shape[1] - 1
    objective_index = row_count + 2 * num_inputs
    lifted_rows[: objective_index + 1] = 0.0
    for row in range(row_count):
        for axis in range(num_inputs):
            lifted_rows[row, axis] = rows[row, axis]
        lifted_rows[row, num_inputs + 1] = rows[row, num_inputs]
    for axis in range(num_inputs):
        lifted_rows[row_count + 2 * axis, axis] = -1.0
        lifted_rows[row_count + 2 * axis + 1, axis] = 1.0
        lifted_rows[row_count + 2 * axis + 1, num_inputs + 1] = -1.0
    lifted_rows[: objective_index + 1, num_inputs] = 1.0
    if not exceeds_threshold(lifted_rows, objective_index, -1.0, workspace):
        return -1.0
    radius: float = workspace[VERTEX, num_inputs]
    return radius


@jit_inline
def _shoot_ray(
    rows: np.ndarray, row_count: int, statuses: np.ndarray, center_distances: np.ndarray, workspace: np.ndarray
) -> tuple[int, bool]:
    """Return the first undecided row that the ray from the center to `workspace[VERTEX]` hits, and whether it ties."""
    hit_row = 0
    largest = -np.inf
    second_largest = -np.inf
    for row in range(row_count):
        if statuses[row] == _UNDECIDED:
            # The ray hits first the row that it overshoots most, relative to the row's distance from the center.
            overshoot = evaluate_row(rows, row, workspace, VERTEX) / center_distances[row]
            if overshoot > largest:
                hit_row = row
                second_largest = largest
                largest = overshoot
            elif overshoot > second_largest:
                second_largest = overshoot
    return hit_row, largest - second_largest < 1e-6 * (1.0 + largest)


@jit_inline
def _run_clarkson(
    rows: np.ndarray,
    row_count: int,
    statuses: np.ndarray,
    center_distances: np.ndarray,
    essential_rows: np.ndarray,
    workspace: np.ndarray,
) -> bool:
    """Test each row against only the rows known to be essential. Return whether a tie may have kept a redundant row."""
    essential_count = 0
    has_tie = False
    for row in range(row_count - 1, -1, -1):
        while statuses[row] == _UNDECIDED:
            copy_row(rows, row, 1.0, essential_rows, essential_count)
            if not exceeds_threshold(essential_rows, essential_count, _REDUNDANCY_TOLERANCE, workspace):
                statuses[row] = _REDUNDANT
            else:
                hit_row, is_tie = _shoot_ray(rows, row_count, statuses, center_distances, workspace)
                copy_row(rows, hit_row, 1.0, essential_rows, essential_count)
                statuses[hit_row] = _ESSENTIAL
                essential_count += 1
                has_tie = has_tie or is_tie
    return has_tie


@jit_inline
def _copy_essential_rows(rows: np.ndarray, row_count: int, statuses: np.ndarray, essential_rows: np.ndarray) -> int:
    essential_count = 0
    for row in range(row_count):
        if statuses[row] == _ESSENTIAL:
            copy_row(rows, row, 1.0, essential_rows, essential_count)
            essential_count += 1
    return essential_count


@jit_inline
def _test_rows_exhaustively(
    rows: np.ndarray, row_count: int, statuses: np.ndarray, essential_rows: np.ndarray, workspace: np.ndarray
) -> None:
    """Test each remaining row against all the others. This is the fallback when Clarkson's algorithm is unreliable."""
    for row in range(row_count):
        if statuses[row] == _UNDECIDED:
            statuses[row] = _ESSENTIAL
    for row in range(row_count):
        if statuses[row] == _ESSENTIAL:
            statuses[row] = _REDUNDANT
            other_count = _copy_essential_rows(rows, row_count, statuses, essential_rows)
            copy_row(rows, row, 1.0, essential_rows, other_count)
            if exceeds_threshold(essential_rows, other_count, _REDUNDANCY_TOLERANCE, workspace):
                statuses[row] = _ESSENTIAL


@jit_inline
def _find_essential_faces(rows: np.ndarray, row_count: int, workspace: np.ndarray, face_mask: np.ndarray) -> None:
    """Write to `face_mask` whether the polytope would extend beyond each face of the box without that face."""
    num_inputs = workspace.shape[1]
    for face in range(2 * num_inputs):
        axis = face // 2
        is_upper = face % 2 == 1
        rows[row_count] = 0.0
        rows[row_count, axis] = 1.0 if is_upper else -1.0
        rows[row_count, num_inputs] = -1.0 if is_upper else 0.0
        set_face_margin(workspace, axis, is_upper, 1.0)
        face_mask[face] = exceeds_threshold(rows, row_count, _REDUNDANCY_TOLERANCE, workspace)
        set_face_margin(workspace, axis, is_upper, 0.0)


@jit_kernel
def find_essential_rows(
    halfspaces: np.ndarray, row_indices: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the non-redundant inequalities and the Chebyshev ball of several polytopes in the unit box.

    Args:
        halfspaces: Normalized halfspaces, `[num_halfspaces, num_inputs + 1]`.
        row_indices: Indices into `halfspaces`. Polytope k has `row_indices[starts[k] : starts[k + 1]]`.
        starts: The offset of each polytope in `row_indices`, `[num_polytopes + 1]`.

    Returns:
        A mask of the essential entries of `row_indices`; a mask of the essential faces of the box, in the order of
        `Box.faces`, `[num_polytopes, 2 * num_inputs]`; and the center and radius of each largest inscribed ball,
        `[num_polytopes, num_inputs + 1]`.
    """
    num_polytopes = len(starts) - 1
    num_inputs = halfspaces.shape[1] - 1
    max_rows = np.max(starts[1:] - starts[:-1]) + 2 * num_inputs + 1
    rows = np.empty((max_rows, num_inputs + 1))
    essential_rows = np.empty((max_rows, num_inputs + 1))
    lifted_rows = np.empty((max_rows, num_inputs + 2))
    center_distances = np.empty(max_rows)
    workspace = create_workspace(num_inputs)
    lifted_workspace = create_workspace(num_inputs + 1)
    all_statuses = np.full(len(row_indices), _UNDECIDED, np.int8)
    face_masks = np.empty((num_polytopes, 2 * num_inputs), np.bool_)
    balls = np.empty((num_polytopes, num_inputs + 1))
    for polytope in range(num_polytopes):
        start = starts[polytope]
        row_count = starts[polytope + 1] - start
        statuses = all_statuses[start : start + row_count]
        for row in range(row_count):
            copy_row(halfspaces, row_indices[start + row], 1.0, rows, row)
        radius = _compute_chebyshev_ball(rows, row_count, lifted_rows, lifted_workspace)
        copy_row(lifted_workspace, VERTEX, 1.0, balls, polytope)
        balls[polytope, num_inputs] = radius
        for row in range(row_count):
            center_distances[row] = -evaluate_row(rows, row, balls, polytope)
        is_thin = radius < _MIN_CLARKSON_RADIUS
        if is_thin or _run_clarkson(rows, row_count, statuses, center_distances, essential_rows, workspace):
            _test_rows_exhaustively(rows, row_count, statuses, essential_rows, workspace)
        essential_count = _copy_essential_rows(rows, row_count, statuses, essential_rows)
        _find_essential_faces(essential_rows, essential_count, workspace, face_masks[polytope])
    return all_statuses == _ESSENTIAL, face_masks, balls
