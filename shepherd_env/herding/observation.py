"""The compiled observations of the herding environment. `shepherd_env.herding.tables` names the columns."""

import math
from typing import Any, NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import (
    WIDTH,
    SimdVector,
    any_set,
    broadcast,
    find_first_set,
    load,
    mask_first_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    store,
    where,
)
from shepherd_env.dogs import compute_norm
from shepherd_env.herding import tables
from shepherd_env.herding.kernel import compute_outward_axis
from shepherd_env.tables import X, Y

_HALF_SECTOR_TANGENT = math.tan(math.pi / tables.DIRECTION_COUNT)
_ESCAPE_SLOPE_PER_M = 0.4
"""For each meter that a group is inside an obstacle's circle to avoid, the outward slope of its course."""
_CLOSENESS, _DIRECTION = range(2)
"""The rows of the workspace. A sheep's closeness is minus its squared distance, or -inf if no group can take it."""


class _Frame(NamedTuple):
    """A dog's position, and the unit vector away from the pen."""

    x: float
    y: float
    axis_x: float
    axis_y: float


@jit_inline
def _convert_to_frame(frame: _Frame, x: Any, y: Any) -> tuple[Any, Any]:
    """Return the outward and left offsets of a position from the dog, for scalars or for SIMD vectors."""
    offset_x, offset_y = x - frame.x, y - frame.y
    return offset_x * frame.axis_x + offset_y * frame.axis_y, offset_y * frame.axis_x - offset_x * frame.axis_y


@jit_inline
def _write_pen_columns(params: Any, frame: _Frame, pen: np.ndarray, free_count: int, out: np.ndarray) -> None:
    out[tables.PEN_DISTANCE] = compute_norm(frame.x - pen[X], frame.y - pen[Y]) / tables.DISTANCE_SCALE_M
    out[tables.OUTWARD_EAST] = frame.axis_x
    out[tables.OUTWARD_NORTH] = frame.axis_y
    fence_distance_m = min(min(frame.x, frame.y), params.size_m - max(frame.x, frame.y))
    out[tables.FENCE_DISTANCE] = fence_distance_m / tables.DISTANCE_SCALE_M
    out[tables.FREE_FRACTION] = free_count / params.sheep_count


@jit_inline
def _write_neighbor_blocks(
    frame: _Frame,
    positions: np.ndarray,
    excluded_index: int,
    range_m: float,
    max_distance_m: float,
    scale_m: float,
    out: np.ndarray,
) -> tuple[int, int]:
    """Write the blocks of the two nearest `positions` within both ranges, and return their indices or -1."""
    first_index = second_index = -1
    first_squared = second_squared = min(range_m, max_distance_m) ** 2
    for index in range(len(positions)):
        distance_squared = (positions[index, X] - frame.x) ** 2 + (positions[index, Y] - frame.y) ** 2
        if index != excluded_index and distance_squared < second_squared:
            second_index, second_squared = index, distance_squared
            if distance_squared < first_squared:
                second_index, second_squared = first_index, first_squared
                first_index, first_squared = index, distance_squared
    for start, index in ((0, first_index), (tables.NEIGHBOR_WIDTH, second_index)):
        distance_m = max_distance_m
        if index >= 0:
            outward_m, left_m = _convert_to_frame(frame, positions[index, X], positions[index, Y])
            out[start + tables.OUTWARD] = outward_m / scale_m
            out[start + tables.LEFT] = left_m / scale_m
            distance_m = compute_norm(outward_m, left_m)
        out[start + tables.DISTANCE] = distance_m / scale_m
    return first_index, second_index


@jit_inline
def _compute_direction_indices(outward: SimdVector, left: SimdVector) -> SimdVector:
    """Return the index in `DIRECTION_NAMES` of the direction that is nearest to each offset."""
    abs_outward, abs_left = maximum(outward, 0.0 - outward), maximum(left, 0.0 - left)
    indices = where(abs_outward < _HALF_SECTOR_TANGENT * abs_left, 2.0, 1.0)
    indices = where(abs_left <= _HALF_SECTOR_TANGENT * abs_outward, 0.0, indices)
    indices = where(outward < 0.0, 4.0 - indices, indices)
    return where((left < 0.0) & (indices > 0.0), 8.0 - indices, indices)


@jit_inline
def _sense_sheep(
    params: Any, frame: _Frame, flock: np.ndarray, free_count: int, workspace: np.ndarray, out: np.ndarray
) -> float:
    """Fill `workspace` and write the fraction of sheep in each direction. Returns the greatest closeness."""
    max_closeness = broadcast(-np.inf)
    for start in range(0, free_count, WIDTH):
        outward, left = _convert_to_frame(frame, load(flock[X], start), load(flock[Y], start))
        distance_squared = outward * outward + left * left
        is_sensed = mask_first_lanes(free_count - start) & (distance_squared < params.sensing_range_m**2)
        closeness = where(is_sensed, 0.0 - distance_squared, -np.inf)
        max_closeness = maximum(max_closeness, closeness)
        store(workspace[_CLOSENESS], start, closeness)
        store(workspace[_DIRECTION], start, where(is_sensed, _compute_direction_indices(outward, left), -1.0))
    for direction in range(tables.DIRECTION_COUNT):
        counts = broadcast(0.0)
        for start in range(0, free_count, WIDTH):
            counts = counts + where(load(workspace[_DIRECTION], start) == direction, 1.0, 0.0)
        out[tables.DIRECTIONS_START + direction] = reduce_sum(counts) * (1 / params.sheep_count)
    return float(reduce_max(max_closeness))


@jit_inline
def _take_nearest_group(
    params: Any, flock: np.ndarray, free_count: int, closenesses: np.ndarray, closeness: float
) -> tuple[float, float, float, float]:
    """Take the sheep with `closeness`, and those near it, out of `closenesses`.

    Returns:
        The x and y of their center, their number, and the greatest closeness that remains.
    """
    start = 0
    while start + WIDTH < free_count and not any_set(load(closenesses, start) == closeness):
        start += WIDTH
    index = start + np.int64(find_first_set(load(closenesses, start) == closeness))
    nearest_x, nearest_y = flock[X, index], flock[Y, index]
    sum_x = sum_y = counts = broadcast(0.0)
    max_closeness = broadcast(-np.inf)
    for start in range(0, free_count, WIDTH):
        offset_x, offset_y = load(flock[X], start) - nearest_x, load(flock[Y], start) - nearest_y
        remaining = load(closenesses, start)
        is_member = (remaining > -np.inf) & (offset_x * offset_x + offset_y * offset_y < params.grouping_range_m**2)
        sum_x = sum_x + where(is_member, offset_x, 0.0)
        sum_y = sum_y + where(is_member, offset_y, 0.0)
        counts = counts + where(is_member, 1.0, 0.0)
        remaining = where(is_member, -np.inf, remaining)
        store(closenesses, start, remaining)
        max_closeness = maximum(max_closeness, remaining)
    count = reduce_sum(counts)
    center_x, center_y = nearest_x + reduce_sum(sum_x) / count, nearest_y + reduce_sum(sum_y) / count
    return np.float64(center_x), np.float64(center_y), np.float64(count), float(reduce_max(max_closeness))


@jit_inline
def _deflect_course(
    params: Any, course_x: float, course_y: float, obstacle_x: float, obstacle_y: float, pen_distance_m: float
) -> tuple[float, float]:
    """Turn a group's course to the nearer tangent of the circle to avoid, if it is in the way.

    The obstacle's position is relative to the group. Inside the circle, the course also leads out of it.
    """
    distance_m = compute_norm(obstacle_x, obstacle_y)
    radius_m = params.avoidance_radius_m
    if distance_m > radius_m:
        along = math.sqrt(distance_m**2 - radius_m**2)
    else:
        along = (distance_m - radius_m) * radius_m * _ESCAPE_SLOPE_PER_M
    projection_m = course_x * obstacle_x + course_y * obstacle_y
    side_m = obstacle_x * course_y - obstacle_y * course_x
    if not 0 < distance_m < pen_distance_m or projection_m * radius_m <= along * abs(side_m):
        return course_x, course_y
    across = radius_m if side_m >= 0 else -radius_m
    scale = 1 / (distance_m * compute_norm(along, across))
    return scale * (obstacle_x * along - obstacle_y * across), scale * (obstacle_y * along + obstacle_x * across)


@jit_inline
def _write_group_block(
    params: Any,
    frame: _Frame,
    pen: np.ndarray,
    obstacles: np.ndarray,
    obstacle_indices: tuple[int, int],
    dogs: np.ndarray,
    dog_index: int,
    x: float,
    y: float,
    out: np.ndarray,
) -> None:
    """Write all columns but `GROUP_SIZE` of the group whose center is (`x`, `y`)."""
    outward_m, left_m = _convert_to_frame(frame, x, y)
    distance_m = compute_norm(outward_m, left_m)
    scale = 1 / max(distance_m, 1e-6)
    out[tables.OUTWARD] = outward_m * scale
    out[tables.LEFT] = left_m * scale
    out[tables.DISTANCE] = distance_m * (1 / tables.DISTANCE_SCALE_M)
    pen_distance_m = compute_norm(x - pen[X], y - pen[Y])
    out[tables.GROUP_PEN_DISTANCE] = pen_distance_m * (1 / tables.DISTANCE_SCALE_M)

    scale = 1 / max(pen_distance_m, 1e-6)
    course_x, course_y = scale * (pen[X] - x), scale * (pen[Y] - y)
    # The nearer obstacle is last, so that it has priority.
    for index in (obstacle_indices[1], obstacle_indices[0]):
        if index >= 0:
            course_x, course_y = _deflect_course(
                params, course_x, course_y, obstacles[index, X] - x, obstacles[index, Y] - y, pen_distance_m
            )
    out[tables.COURSE_OUTWARD] = course_x * frame.axis_x + course_y * frame.axis_y
    out[tables.COURSE_LEFT] = course_y * frame.axis_x - course_x * frame.axis_y

    driving_x, driving_y = x - params.driving_distance_m * course_x, y - params.driving_distance_m * course_y
    outward_m, left_m = _convert_to_frame(frame, driving_x, driving_y)
    dog_squared = (frame.x - driving_x) ** 2 + (frame.y - driving_y) ** 2
    scale = 1 / max(math.sqrt(dog_squared), tables.DRIVING_SCALE_M)
    out[tables.DRIVING_OUTWARD] = outward_m * scale
    out[tables.DRIVING_LEFT] = left_m * scale

    other_squared = tables.MAX_DOG_DISTANCE_M**2
    is_nearest = True
    for index in range(len(dogs)):
        is_sensed = (dogs[index, X] - frame.x) ** 2 + (dogs[index, Y] - frame.y) ** 2 < params.sensing_range_m**2
        if is_sensed and index != dog_index:
            distance_squared = (dogs[index, X] - driving_x) ** 2 + (dogs[index, Y] - driving_y) ** 2
            other_squared = min(other_squared, distance_squared)
            # The lower index wins a tie, so that two dogs at one position have different observations.
            is_nearest &= dog_squared <= distance_squared if dog_index < index else dog_squared < distance_squared
    out[tables.OTHER_DOG_DISTANCE] = math.sqrt(other_squared) * (1 / tables.DISTANCE_SCALE_M)
    out[tables.IS_NEAREST_DOG] = is_nearest


@jit_inline
def _write_observation(
    params: Any,
    free_count: int,
    pen: np.ndarray,
    obstacles: np.ndarray,
    flock: np.ndarray,
    dogs: np.ndarray,
    dog_index: int,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one dog's observation into `out`, which holds zeros."""
    x, y = dogs[dog_index, X], dogs[dog_index, Y]
    frame = _Frame(x, y, *compute_outward_axis(pen, x, y))
    _write_pen_columns(params, frame, pen, free_count, out)
    _write_neighbor_blocks(
        frame,
        dogs,
        dog_index,
        params.sensing_range_m,
        tables.MAX_DOG_DISTANCE_M,
        tables.DISTANCE_SCALE_M,
        out[tables.DOGS_START :],
    )
    obstacle_indices = _write_neighbor_blocks(
        frame,
        obstacles,
        np.int64(-1),  # type: ignore[arg-type]
        params.sensing_range_m + params.obstacle_radius_m,
        tables.MAX_OBSTACLE_DISTANCE_M,
        tables.OBSTACLE_SCALE_M,
        out[tables.OBSTACLES_START :],
    )
    closeness = _sense_sheep(params, frame, flock, free_count, workspace, out)
    for rank in range(tables.OBSERVED_GROUP_COUNT):
        if not closeness > -np.inf:
            break
        x, y, count, closeness = _take_nearest_group(params, flock, free_count, workspace[_CLOSENESS], closeness)
        block = out[tables.GROUPS_START + rank * tables.GROUP_WIDTH :]
        block[tables.GROUP_SIZE] = count / params.sheep_count
        _write_group_block(params, frame, pen, obstacles, obstacle_indices, dogs, dog_index, x, y, block)


@jit_inline
def _write_observation_range(
    start: int, stop: int, params: Any, observers: np.ndarray, fields: Any, workspace: np.ndarray, out: np.ndarray
) -> None:
    episodes, pens, obstacles, flocks, dogs = fields
    for index in range(start, stop):
        for row in range(observers.shape[1]):
            for column in range(tables.FEATURE_COUNT):
                out[index, row, column] = 0
            if observers[index, row] >= 0:
                _write_observation(
                    params,
                    episodes[index].free_count,
                    pens[index],
                    obstacles[index],
                    flocks[index],
                    dogs[index],
                    np.int64(observers[index, row]),  # type: ignore[arg-type]
                    workspace,
                    out[index, row],
                )


@jit_kernel
def write_observations(
    start: int, stop: int, params: np.ndarray, observers: np.ndarray, out: np.ndarray, *fields: np.ndarray
) -> None:
    """Compute the observations of dogs in a range of fields.

    Args:
        start: The index of the first field.
        stop: The index after the last field.
        params: An array of one `PARAMS_DTYPE` record.
        observers: The index of each observing dog, or -1 for a row of zeros, int32 `[n, rows]`.
        out: The output, float32 `[n, rows, FEATURE_COUNT]`.
        *fields: The arrays of `FieldArrays`.
    """
    workspace = np.empty((2, fields[3].shape[2]), np.float32)
    _write_observation_range(start, stop, params[0], observers, fields, workspace, out)


def compute_observations(params: np.ndarray, fields: tables.FieldArrays, dog_indices: np.ndarray) -> np.ndarray:
    """Compute the observation of one dog in each field.

    Args:
        params: An array of one `PARAMS_DTYPE` record.
        fields: `n` fields.
        dog_indices: The observing dog of each field, `[n]`.

    Returns:
        float32 `[n, FEATURE_COUNT]`.
    """
    observers = dog_indices.astype(np.int32).reshape(-1, 1)
    observations = np.empty((len(observers), 1, tables.FEATURE_COUNT), np.float32)
    write_observations(0, len(observers), params, observers, observations, *fields)
    return observations[:, 0]
