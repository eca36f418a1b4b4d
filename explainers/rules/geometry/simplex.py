"""A solver for linear programs over the unit box, which are so small that calling a library would dominate the cost.

A row `r` is the inequality `r[:-1] @ u + r[-1] <= 0`, where `r[:-1]` has unit norm, so its value is a distance.
The method is the dual simplex, started at the optimal corner of the box. It needs no feasible point, accumulates no
rounding error between programs, and tolerates degenerate vertices. Its upper bound on the objective only decreases,
so most tests of whether a plane intersects a polytope end after one or two pivots.

The functions take an array and a row index instead of a row, because creating array views is slow in numba.
"""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel

CUT_TOLERANCE = 1e-10
"""In box widths. A plane that penetrates a polytope by no more than this does not cut it."""
_FEASIBILITY_TOLERANCE = 1e-13
_MIN_PIVOT = 1e-13
_NO_INDEX = -1

# The rows of a workspace: the current vertex, each edge's reduced cost and pivot element, and the bounds of the box.
# The directions of the edges that leave the vertex start at row `_EDGES`.
VERTEX, _REDUCED_COSTS, _PIVOT_ROW, _LOW, _HIGH, _EDGES = range(6)


@jit_kernel
def create_workspace(num_inputs: int) -> np.ndarray:
    """Allocate the solver's workspace.

    Args:
        num_inputs: The number of variables.

    Returns:
        A workspace whose bounds are the unit box.
    """
    workspace = np.zeros((_EDGES + num_inputs, num_inputs))
    workspace[_HIGH] = 1.0
    return workspace


@jit_inline
def evaluate_row(rows: np.ndarray, row_index: int, points: np.ndarray, point_index: int) -> float:
    """Evaluate one affine function at one point.

    Args:
        rows: Affine functions, `[num_rows, num_inputs + 1]`.
        row_index: The index of the function.
        points: Points, of which the first `num_inputs` columns are read.
        point_index: The index of the point.

    Returns:
        The function's value.
    """
    num_inputs = rows.shape[1] - 1
    value: float = rows[row_index, num_inputs]
    for axis in range(num_inputs):
        value += rows[row_index, axis] * points[point_index, axis]
    return value


@jit_inline
def copy_row(source: np.ndarray, source_index: int, sign: float, target: np.ndarray, target_index: int) -> None:
    """Copy one row, optionally negated.

    Args:
        source: The array to read.
        source_index: The row to read.
        sign: The factor to apply, 1.0 or -1.0.
        target: The array to write, with at least as many columns as `source`.
        target_index: The row to write.
    """
    for column in range(source.shape[1]):
        target[target_index, column] = sign * source[source_index, column]


@jit_inline
def set_face_margin(workspace: np.ndarray, axis: int, is_upper: bool, margin: float) -> None:
    """Move one bound of the solver's box outward from the unit box.

    Args:
        workspace: The solver's workspace.
        axis: The index of the variable.
        is_upper: Whether to move the upper bound or the lower bound.
        margin: The distance outside the unit box. 0 restores the bound.
    """
    if is_upper:
        workspace[_HIGH, axis] = 1.0 + margin
    else:
        workspace[_LOW, axis] = -margin


@jit_inline
def _init_optimal_corner(rows: np.ndarray, objective_index: int, workspace: np.ndarray) -> None:
    num_inputs = workspace.shape[1]
    for axis in range(num_inputs):
        is_increasing = rows[objective_index, axis] > 0
        workspace[VERTEX, axis] = workspace[_HIGH, axis] if is_increasing else workspace[_LOW, axis]
        workspace[_REDUCED_COSTS, axis] = abs(rows[objective_index, axis])
        for column in range(num_inputs):
            workspace[_EDGES + axis, column] = 0.0
        workspace[_EDGES + axis, axis] = -1.0 if is_increasing else 1.0


@jit_inline
def _find_max_violation(rows: np.ndarray, row_count: int, workspace: np.ndarray) -> float:
    """Return the vertex's largest violation of a row or bound, and store the rate at which each edge reduces it."""
    num_inputs = workspace.shape[1]
    max_violation = _FEASIBILITY_TOLERANCE
    violated_row = _NO_INDEX
    violated_axis = _NO_INDEX
    for row in range(row_count):
        violation = evaluate_row(rows, row, workspace, VERTEX)
        if violation > max_violation:
            max_violation = violation
            violated_row = row
    for axis in range(num_inputs):
        coordinate = workspace[VERTEX, axis]
        violation = max(coordinate - workspace[_HIGH, axis], workspace[_LOW, axis] - coordinate)
        if violation > max_violation:
            max_violation = violation
            violated_axis = axis
    if violated_axis != _NO_INDEX:
        inward_sign = -1.0 if workspace[VERTEX, violated_axis] > workspace[_HIGH, violated_axis] else 1.0
        for edge in range(num_inputs):
            workspace[_PIVOT_ROW, edge] = inward_sign * workspace[_EDGES + edge, violated_axis]
    elif violated_row != _NO_INDEX:
        for edge in range(num_inputs):
            rate = 0.0
            for axis in range(num_inputs):
                rate -= rows[violated_row, axis] * workspace[_EDGES + edge, axis]
            workspace[_PIVOT_ROW, edge] = rate
    return max_violation


@jit_inline
def _select_pivot_edge(workspace: np.ndarray) -> int:
    """Apply Harris's ratio test: among the edges with nearly minimal ratios, the largest pivot is the most stable."""
    num_inputs = workspace.shape[1]
    max_ratio = np.inf
    for edge in range(num_inputs):
        pivot = workspace[_PIVOT_ROW, edge]
        if pivot > _MIN_PIVOT:
            max_ratio = min(max_ratio, (workspace[_REDUCED_COSTS, edge] + _FEASIBILITY_TOLERANCE) / pivot)
    pivot_edge = _NO_INDEX
    max_pivot = _MIN_PIVOT
    for edge in range(num_inputs):
        pivot = workspace[_PIVOT_ROW, edge]
        if pivot > max_pivot and workspace[_REDUCED_COSTS, edge] <= max_ratio * pivot:
            pivot_edge = edge
            max_pivot = pivot
    return pivot_edge


@jit_inline
def _apply_pivot(workspace: np.ndarray, pivot_edge: int, violation: float) -> None:
    num_inputs = workspace.shape[1]
    inverse_pivot = 1.0 / workspace[_PIVOT_ROW, pivot_edge]
    workspace[_REDUCED_COSTS, pivot_edge] *= inverse_pivot
    for axis in range(num_inputs):
        workspace[_EDGES + pivot_edge, axis] *= inverse_pivot
        workspace[VERTEX, axis] += violation * workspace[_EDGES + pivot_edge, axis]
    for edge in range(num_inputs):
        if edge != pivot_edge:
            rate = workspace[_PIVOT_ROW, edge]
            reduced_cost = workspace[_REDUCED_COSTS, edge] - rate * workspace[_REDUCED_COSTS, pivot_edge]
            workspace[_REDUCED_COSTS, edge] = max(0.0, reduced_cost)
            for axis in range(num_inputs):
                workspace[_EDGES + edge, axis] -= rate * workspace[_EDGES + pivot_edge, axis]


@jit_inline
def exceeds_threshold(rows: np.ndarray, row_count: int, threshold: float, workspace: np.ndarray) -> bool:
    """Test whether the maximum of an affine function over a polytope exceeds a threshold.

    Args:
        rows: The constraints `rows[:row_count]`, followed by the objective `rows[row_count]`.
        row_count: The number of constraints.
        threshold: The value to compare with.
        workspace: The result of `create_workspace`.

    Returns:
        True if it does, and `workspace[VERTEX]` is then the maximizer. False if it does not, or the polytope is empty.
    """
    _init_optimal_corner(rows, row_count, workspace)
    for _ in range(100 + 20 * (row_count + workspace.shape[1])):
        if evaluate_row(rows, row_count, workspace, VERTEX) <= threshold:
            return False
        violation = _find_max_violation(rows, row_count, workspace)
        if violation <= _FEASIBILITY_TOLERANCE:
            return True
        pivot_edge = _select_pivot_edge(workspace)
        if pivot_edge == _NO_INDEX:
            return False
        _apply_pivot(workspace, pivot_edge, violation)
    # If the pivots cycle, True is the conservative result: it only adds a redundant cut or row.
    return True
