"""The checks of batch sizes, reset options and snapshots that both environments share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cavok.env.base import MAX_OBSERVATION_BYTES
from cavok.errors import CavokError
from cavok.jit.simd import round_up_to_width

MAX_SHEEP_PER_BATCH = 2**17
"""The number of sheep above which a larger batch is not expected to be faster."""
_BYTES_PER_SHEEP = 16


def check_flock_memory(num_envs: int, sheep_count: int) -> None:
    """Check the size of a batch's flocks before they are allocated.

    Args:
        num_envs: The number of sub-environments.
        sheep_count: The number of sheep in each.

    Raises:
        CavokError: If the flocks would need more than `MAX_OBSERVATION_BYTES`.
    """
    flock_bytes = num_envs * round_up_to_width(sheep_count) * _BYTES_PER_SHEEP
    if flock_bytes > MAX_OBSERVATION_BYTES:
        raise CavokError(
            f"num_envs={num_envs:,} with sheep={sheep_count:,} needs {flock_bytes / 2**30:.1f} GiB; "
            f"the limit is {MAX_OBSERVATION_BYTES / 2**30:.0f} GiB. Reduce num_envs."
        )


def is_in_range(values: np.ndarray, maximum: float, minimum: float = 0) -> bool:
    """Test whether all values are within a closed interval. NaN is out of range.

    Args:
        values: An array of any shape.
        maximum: The upper bound.
        minimum: The lower bound.
    """
    return bool(np.all((values >= minimum) & (values <= maximum)))


def parse_array_option(key: str, value: Any, shape: Sequence[int]) -> np.ndarray:
    """Convert a reset option to an array.

    Args:
        key: The option's name.
        value: Its value.
        shape: The required shape. Except for `pen`, its first axis is the setting named `key`, or `sheep`.

    Returns:
        A finite float64 array of `shape`.

    Raises:
        CavokError: If `value` has another shape, or is not finite numbers.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or array.shape != shape or not np.isfinite(array).all():
        reason = "" if key == "pen" else f", because {'sheep' if key == 'headings' else key}={shape[0]}"
        has_wrong_shape = array.ndim > 0 and array.shape != shape
        actual = f"shape {array.shape}" if has_wrong_shape else f"{value!r:.60}"
        raise CavokError(f"The reset option {key!r} must be finite numbers of shape {shape}{reason}; got {actual}.")
    return array.astype(np.float64)


def check_inside_field(key: str, positions: np.ndarray, size_m: float, margin_m: float = 0.0) -> None:
    """Check the positions of a reset option.

    Args:
        key: The option's name.
        positions: `[n, 2]`.
        size_m: The side length of the field.
        margin_m: How far outside the fence a position may be.

    Raises:
        CavokError: If a position is outside the field and its margin.
    """
    invalid_indices = np.flatnonzero(((positions < -margin_m) | (positions > size_m + margin_m)).any(1))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise CavokError(
            f"{key}[{index}] {positions[index].tolist()} is outside the field; "
            f"coordinates must be from 0 to size_m={size_m:g}{f', give or take {margin_m:g}' if margin_m else ''}."
        )


def check_outside_obstacles(sheep_positions: np.ndarray, obstacles: np.ndarray, obstacle_radius_m: float) -> None:
    """Check the reset option `sheep` against the obstacles.

    Args:
        sheep_positions: `[sheep_count, 2]`.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        obstacle_radius_m: The radius of each obstacle's circle.

    Raises:
        CavokError: If a sheep is inside a circle.
    """
    distances_m = np.linalg.norm(sheep_positions[:, None] - obstacles, axis=2)
    # A sheep that the kernel left on an obstacle's circle can be inside it by a rounding error.
    overlaps = np.argwhere(distances_m - obstacle_radius_m < -1e-4 * obstacle_radius_m)
    if len(overlaps):
        sheep_index, obstacle_index = overlaps[0]
        center = tuple(obstacles[obstacle_index].tolist())
        raise CavokError(f"sheep[{sheep_index}] is inside the circle of the obstacle at {center}.")
