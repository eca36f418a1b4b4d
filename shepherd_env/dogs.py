"""The dogs' movement in one tick."""

import math
from typing import Any

import numpy as np

from cavok.jit.decorators import jit_inline
from shepherd_env.tables import DRIVING_ANGLES, X, Y

_DRIVING_DIRECTIONS = np.column_stack([np.cos(DRIVING_ANGLES), np.sin(DRIVING_ANGLES)])


@jit_inline
def compute_norm(x: float, y: float) -> float:
    """Compute a vector's Euclidean norm.

    This is several times faster than `math.hypot`, whose overflow protection these coordinates do not need.

    Args:
        x: The east component.
        y: The north component.

    Returns:
        The norm.
    """
    return math.sqrt(x * x + y * y)


@jit_inline
def _normalize(x: float, y: float) -> tuple[float, float]:
    norm = compute_norm(x, y)
    return (x / norm, y / norm) if norm > 0 else (0.0, 0.0)


@jit_inline
def is_collected(params: Any, episode: Any) -> bool:
    """Test whether the flock is collected.

    Args:
        params: The `PARAMS_DTYPE` record.
        episode: The sub-environment's `EPISODE_DTYPE` record.

    Returns:
        Whether every sheep is within `params.flock_radius_m` of the flock's center.
    """
    return bool(episode.spread_m <= params.flock_radius_m)


@jit_inline
def _find_next_furthest_sheep(
    params: Any, episode: Any, flock: np.ndarray, previous_index: int, previous_distance_squared: float
) -> tuple[int, float]:
    """Return the index and squared distance from the center of the sheep that ranks after `previous_index`.

    Sheep are ranked by decreasing distance from the flock's center, then by increasing index.
    """
    best_index = 0
    best_distance_squared = -1.0
    for index in range(params.sheep_count):
        distance_squared = (flock[X, index] - episode.centre_x) ** 2 + (flock[Y, index] - episode.centre_y) ** 2
        if distance_squared > best_distance_squared and (
            distance_squared < previous_distance_squared
            or (distance_squared == previous_distance_squared and index > previous_index)
        ):
            best_index = index
            best_distance_squared = distance_squared
    return best_index, best_distance_squared


@jit_inline
def _step_around_flock(
    x: float, y: float, goal_x: float, goal_y: float, standoff_m: float, step_m: float
) -> tuple[float, float]:
    """Return the position after a step onto or toward the circle of radius `standoff_m`, on the goal's side.

    Coordinates are relative to the flock's center.
    """
    distance = compute_norm(x, y)
    inward_x, inward_y = (-x / distance, -y / distance) if distance > 0 else (1.0, 0.0)
    cosine = min(max((distance**2 + step_m**2 - standoff_m**2) / (2 * step_m * max(distance, 1e-12)), -1.0), 1.0)
    # Along a fence the goal can be exactly ahead. The offset makes the dog turn left regardless of rounding errors.
    sine = math.copysign(math.sqrt(1 - cosine**2), inward_x * (goal_y - y) - inward_y * (goal_x - x) + 1e-9)
    return x + step_m * (inward_x * cosine - inward_y * sine), y + step_m * (inward_y * cosine + inward_x * sine)


@jit_inline
def _step_toward_goal(
    params: Any,
    x: float,
    y: float,
    goal_direction_x: float,
    goal_direction_y: float,
    standoff_m: float,
    noise_x: float,
    noise_y: float,
) -> tuple[float, float]:
    """Return a dog's position after a step toward the point at `standoff_m` in the goal direction.

    Coordinates are relative to the flock's center.
    """
    goal_x, goal_y = standoff_m * goal_direction_x, standoff_m * goal_direction_y
    heading_x, heading_y = _normalize(goal_x - x, goal_y - y)
    heading_x, heading_y = _normalize(heading_x + noise_x, heading_y + noise_y)
    next_x, next_y = x + params.dog_step_m * heading_x, y + params.dog_step_m * heading_y
    if next_x**2 + next_y**2 >= standoff_m**2:
        return next_x, next_y
    if (goal_x - x) ** 2 + (goal_y - y) ** 2 <= params.dog_step_m**2:
        return goal_x, goal_y
    return _step_around_flock(x, y, goal_x, goal_y, standoff_m, params.dog_step_m)


@jit_inline
def move_dogs(
    params: Any, episode: Any, flock: np.ndarray, dogs: np.ndarray, actions: np.ndarray, noise: np.ndarray
) -> None:
    """Move each dog by one tick.

    If the flock is collected, a dog moves toward the driving point of its action. Otherwise dog k moves behind the
    k-th furthest sheep.

    Args:
        params: The `PARAMS_DTYPE` record.
        episode: The sub-environment's `EPISODE_DTYPE` record.
        flock: Sheep positions and headings, `[4, padded_sheep_count]`.
        dogs: Dog positions, `[dog_count, 2]`, updated in place.
        actions: One action for each dog, `[dog_count]`.
        noise: At least two noise samples for each dog.
    """
    center_x, center_y = episode.centre_x, episode.centre_y
    stray_index = -1
    stray_distance_squared = np.inf
    for dog_index in range(len(dogs)):
        if is_collected(params, episode):
            direction_x = _DRIVING_DIRECTIONS[actions[dog_index], X]
            direction_y = _DRIVING_DIRECTIONS[actions[dog_index], Y]
            radius_m = params.flock_radius_m
        else:
            # With more dogs than sheep, the ranking restarts from the furthest sheep.
            if dog_index % params.sheep_count == 0:
                stray_distance_squared = np.inf
            stray_index, stray_distance_squared = _find_next_furthest_sheep(
                params, episode, flock, stray_index, stray_distance_squared
            )
            offset_x, offset_y = flock[X, stray_index] - center_x, flock[Y, stray_index] - center_y
            direction_x, direction_y = _normalize(offset_x, offset_y)
            radius_m = compute_norm(offset_x, offset_y)
        x, y = _step_toward_goal(
            params,
            dogs[dog_index, X] - center_x,
            dogs[dog_index, Y] - center_y,
            direction_x,
            direction_y,
            radius_m + params.dog_margin_m,
            noise[2 * dog_index],
            noise[2 * dog_index + 1],
        )
        dogs[dog_index, X] = min(max(center_x + x, 0.0), params.size_m)
        dogs[dog_index, Y] = min(max(center_y + y, 0.0), params.size_m)
