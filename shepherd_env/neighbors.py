"""Cohesion and crowding forces between sheep.

A large flock is sorted into a spatial grid, so that the cost is proportional to the number of pairs in range.
"""

from typing import Any, NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline
from cavok.jit.simd import WIDTH, SimdVector, any_set, broadcast, exp_negative, load, normalize, sqrt, store, where
from shepherd_env.tables import X, Y

MAX_BRUTE_FORCE_SHEEP = 96
"""Up to this flock size, testing every pair is faster than sorting."""

_FORCE_X, _FORCE_Y = 2, 3

type ForceSums = tuple[SimdVector, SimdVector, SimdVector, SimdVector]
"""The x and y of the attraction toward neighbors, then the x and y of the repulsion from crowding neighbors."""


class SpatialGrid(NamedTuple):
    """The workspace for a counting sort of a flock by grid row, then by grid column."""

    sorted_values: np.ndarray
    """Rows `X`, `Y`, `_FORCE_X` and `_FORCE_Y` of the sorted sheep, padded so that SIMD access may overrun."""
    sheep_indices: np.ndarray
    """The original index of each sorted sheep."""
    cell_indices: np.ndarray
    """The cell of each sheep, by original index."""
    cell_starts: np.ndarray
    """The sorted index of each cell's first sheep. There are no more cells than sheep."""


@jit_inline
def _accumulate_forces(
    params: Any,
    x: SimdVector,
    y: SimdVector,
    positions: np.ndarray,
    start: int,
    stop: int,
    is_scattered: bool,
    sums: ForceSums,
) -> ForceSums:
    """Add the forces from the sheep `positions[:, start:stop]` to `sums`. A sheep exerts no force on itself."""
    attraction_x, attraction_y, repulsion_x, repulsion_y = sums
    for index in range(np.uint64(start), np.uint64(stop)):
        offset_x, offset_y = positions[X, index] - x, positions[Y, index] - y
        distance_squared = offset_x * offset_x + offset_y * offset_y
        is_neighbor = distance_squared < params.cohesion_range_m**2
        attraction_x = where(is_neighbor, attraction_x + offset_x, attraction_x)
        attraction_y = where(is_neighbor, attraction_y + offset_y, attraction_y)
        is_crowding = (distance_squared < params.crowding_range_m**2) & (distance_squared > 0.0)
        if (stop - start <= MAX_BRUTE_FORCE_SHEEP and not is_scattered) or any_set(is_crowding):
            distance = sqrt(distance_squared)
            weight = where(is_crowding, exp_negative(distance * (2 / params.crowding_range_m)) / distance, 0.0)
            repulsion_x = repulsion_x - offset_x * weight
            repulsion_y = repulsion_y - offset_y * weight
    return attraction_x, attraction_y, repulsion_x, repulsion_y


@jit_inline
def _create_zero_sums() -> ForceSums:
    return broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0)


@jit_inline
def _store_force(params: Any, sums: ForceSums, out_x: np.ndarray, out_y: np.ndarray, start: int) -> None:
    attraction_x, attraction_y = normalize(sums[0], sums[1])
    repulsion_x, repulsion_y = normalize(sums[2], sums[3])
    store(out_x, start, params.cohesion_weight * attraction_x + params.crowding_weight * repulsion_x)
    store(out_y, start, params.cohesion_weight * attraction_y + params.crowding_weight * repulsion_y)


@jit_inline
def _compute_extent(values: np.ndarray, count: int) -> tuple[float, float]:
    """Return the minimum of `values[:count]`, and the difference between its maximum and minimum."""
    minimum = maximum = values[0]
    for index in range(count):
        minimum = min(minimum, values[index])
        maximum = max(maximum, values[index])
    return float(minimum), float(maximum) - float(minimum)


@jit_inline
def _sort_into_cells(flock: np.ndarray, sheep_count: int, range_m: float, grid: SpatialGrid) -> tuple[int, int, int]:
    """Sort the flock into `grid`, which covers only the flock's bounding box.

    Rows are at least `range_m` tall, so neighbors are at most one row apart.

    Returns:
        The number of rows, the number of columns, and the number of columns that `range_m` can span to one side.
    """
    west, width = _compute_extent(flock[X], sheep_count)
    south, height = _compute_extent(flock[Y], sheep_count)
    row_count = min(int(height / range_m) + 1, sheep_count // WIDTH)
    column_count = sheep_count // row_count // 2
    rows_per_m = 1 / max(range_m, height / row_count)
    columns_per_m = 1 / max(range_m / 8, width / column_count)
    cell_starts = grid.cell_starts
    cell_starts[: row_count * column_count + 1] = 0
    for sheep_index in range(sheep_count):
        row = min(int((flock[Y, sheep_index] - south) * rows_per_m), row_count - 1)
        column = min(int((flock[X, sheep_index] - west) * columns_per_m), column_count - 1)
        grid.cell_indices[sheep_index] = row * column_count + column
        cell_starts[grid.cell_indices[sheep_index]] += 1
    for cell_index in range(row_count * column_count):
        cell_starts[cell_index + 1] += cell_starts[cell_index]
    for sheep_index in range(sheep_count - 1, -1, -1):
        cell_starts[grid.cell_indices[sheep_index]] -= 1
        sorted_index = cell_starts[grid.cell_indices[sheep_index]]
        grid.sheep_indices[sorted_index] = sheep_index
        grid.sorted_values[X, sorted_index] = flock[X, sheep_index]
        grid.sorted_values[Y, sorted_index] = flock[Y, sheep_index]
    return row_count, column_count, int(np.ceil(range_m * columns_per_m))


@jit_inline
def _compute_forces_with_grid(
    params: Any, flock: np.ndarray, sheep_count: int, is_scattered: bool, grid: SpatialGrid, out: np.ndarray
) -> None:
    range_m = max(params.cohesion_range_m, params.crowding_range_m)
    row_count, column_count, column_span = _sort_into_cells(flock, sheep_count, range_m, grid)
    sorted_values = grid.sorted_values
    cell_starts = grid.cell_starts
    for row in range(row_count):
        first_cell = row * column_count
        row_stop = cell_starts[first_cell + column_count]
        for start in range(cell_starts[first_cell], row_stop, WIDTH):
            last = min(start + WIDTH, row_stop) - 1
            column_start = max(grid.cell_indices[grid.sheep_indices[start]] - first_cell - column_span, 0)
            column_stop = min(grid.cell_indices[grid.sheep_indices[last]] - first_cell + column_span + 1, column_count)
            x, y = load(sorted_values[X], start), load(sorted_values[Y], start)
            sums = _create_zero_sums()
            for neighbor_row in range(max(row - 1, 0), min(row + 2, row_count)):
                neighbor_start = cell_starts[neighbor_row * column_count + column_start]
                neighbor_stop = cell_starts[neighbor_row * column_count + column_stop]
                sums = _accumulate_forces(
                    params, x, y, sorted_values, neighbor_start, neighbor_stop, is_scattered, sums
                )
            # SIMD lanes past the end of this row store incorrect results, which the next row overwrites.
            _store_force(params, sums, sorted_values[_FORCE_X], sorted_values[_FORCE_Y], start)
    for sorted_index in range(sheep_count):
        sheep_index = grid.sheep_indices[sorted_index]
        out[X, sheep_index] = sorted_values[_FORCE_X, sorted_index]
        out[Y, sheep_index] = sorted_values[_FORCE_Y, sorted_index]


@jit_inline
def compute_social_forces(
    params: Any, flock: np.ndarray, sheep_count: int, is_scattered: bool, grid: SpatialGrid, out: np.ndarray
) -> None:
    """Compute the weighted sum of each sheep's cohesion and crowding terms.

    Args:
        params: A record with the fields `SHEEP_PARAM_NAMES`.
        flock: Sheep positions and headings, `[4, padded_sheep_count]`.
        sheep_count: The number of leading columns of `flock` that exert and receive forces.
        is_scattered: Whether the sheep are in several groups. A test for crowding then costs less than it saves.
            The result is the same.
        grid: The workspace, used if there are more than `MAX_BRUTE_FORCE_SHEEP` sheep.
        out: The output, `[2, padded_sheep_count]`.
    """
    if sheep_count > MAX_BRUTE_FORCE_SHEEP:
        _compute_forces_with_grid(params, flock, sheep_count, is_scattered, grid, out)
        return
    for start in range(0, sheep_count, WIDTH):
        x, y = load(flock[X], start), load(flock[Y], start)
        sums = _accumulate_forces(params, x, y, flock, 0, sheep_count, is_scattered, _create_zero_sums())
        _store_force(params, sums, out[X], out[Y], start)
