"""The sheep's movement in one tick, vectorized over `WIDTH` sheep."""

import math
from typing import Any

import numpy as np

from cavok.jit.decorators import jit_inline
from cavok.jit.rng import sample_bits
from cavok.jit.simd import (
    WIDTH,
    Mask,
    SimdVector,
    broadcast,
    exp_negative,
    load,
    mask_first_lanes,
    maximum,
    normalize,
    reduce_max,
    reduce_sum,
    sqrt,
    store,
    where,
)
from shepherd_env.tables import HEADING_X, HEADING_Y, NOISE_BITS, X, Y

NOISE_SAMPLES_PER_WORD = 64 // NOISE_BITS


@jit_inline
def sample_noise(noise_table: np.ndarray, rng_states: np.ndarray, noise: np.ndarray) -> None:
    """Sample noise by table lookup, five samples for each random word. Normal sampling would dominate a tick's cost.

    Args:
        noise_table: The result of `build_noise_table`.
        rng_states: Generator states, of which element 0 is advanced.
        noise: The output. It is filled up to the last multiple of `NOISE_SAMPLES_PER_WORD`.
    """
    for word_index in range(len(noise) // NOISE_SAMPLES_PER_WORD):
        bits = sample_bits(rng_states, 0)
        for sample_index in range(NOISE_SAMPLES_PER_WORD):
            table_index = (bits >> np.uint64(sample_index * NOISE_BITS)) & np.uint64(2**NOISE_BITS - 1)
            noise[word_index * NOISE_SAMPLES_PER_WORD + sample_index] = noise_table[table_index]


@jit_inline
def update_flock_statistics(params: Any, episode: Any, flock: np.ndarray) -> None:
    """Compute the flock's center and the furthest sheep's distance from it.

    Args:
        params: The `PARAMS_DTYPE` record.
        episode: The `EPISODE_DTYPE` record whose `centre_x`, `centre_y` and `spread_m` are written.
        flock: Sheep positions and headings, `[4, padded_sheep_count]`.
    """
    sum_x = sum_y = broadcast(0.0)
    for start in range(0, params.sheep_count, WIDTH):
        sum_x = sum_x + load(flock[X], start)
        sum_y = sum_y + load(flock[Y], start)
    # For a flock on the fence, a rounding error could put the center outside the field.
    center_x = min(reduce_sum(sum_x) / params.sheep_count, params.size_m)
    center_y = min(reduce_sum(sum_y) / params.sheep_count, params.size_m)
    max_distance_squared = broadcast(0.0)
    for start in range(0, params.sheep_count, WIDTH):
        offset_x, offset_y = load(flock[X], start) - center_x, load(flock[Y], start) - center_y
        is_sheep = mask_first_lanes(params.sheep_count - start)
        distance_squared = where(is_sheep, offset_x * offset_x + offset_y * offset_y, 0.0)
        max_distance_squared = maximum(max_distance_squared, distance_squared)
    episode.centre_x = center_x
    episode.centre_y = center_y
    episode.spread_m = math.sqrt(reduce_max(max_distance_squared))


@jit_inline
def _compute_dog_repulsion(
    params: Any, dogs: np.ndarray, x: SimdVector, y: SimdVector
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return the x and y of the unit vector away from the dogs in range, and 1 where a dog is in range, else 0."""
    repulsion_x = repulsion_y = has_dog_in_range = broadcast(0.0)
    for dog_index in range(len(dogs)):
        offset_x, offset_y = x - dogs[dog_index, X], y - dogs[dog_index, Y]
        distance_squared = offset_x * offset_x + offset_y * offset_y
        is_in_range = distance_squared < params.dog_range_m**2
        weight = broadcast(1.0)
        if len(dogs) > 1:
            distance = sqrt(distance_squared)
            weight = exp_negative(distance * (2 / params.dog_decay_m)) / distance
        weight = where(is_in_range & (distance_squared > 0.0), weight, 0.0)
        repulsion_x = repulsion_x + offset_x * weight
        repulsion_y = repulsion_y + offset_y * weight
        has_dog_in_range = where(is_in_range, 1.0, has_dog_in_range)
    repulsion_x, repulsion_y = normalize(repulsion_x, repulsion_y)
    return repulsion_x, repulsion_y, has_dog_in_range


@jit_inline
def _is_near_flock(params: Any, extent: Any, obstacle: np.ndarray) -> bool:
    """Return whether any sheep could be within range of `obstacle` or step into it."""
    range_m = extent.spread_m + params.obstacle_radius_m + params.obstacle_range_m + params.sheep_step_m
    return bool((obstacle[X] - extent.centre_x) ** 2 + (obstacle[Y] - extent.centre_y) ** 2 < range_m**2)


@jit_inline
def _compute_obstacle_avoidance(
    params: Any, extent: Any, obstacles: np.ndarray, x: SimdVector, y: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return the normalized weighted sum of the westward tangents of the obstacles in range."""
    tangent_x = tangent_y = broadcast(0.0)
    for index in range(len(obstacles)):
        if _is_near_flock(params, extent, obstacles[index]):
            offset_x, offset_y = x - obstacles[index, X], y - obstacles[index, Y]
            distance = sqrt(offset_x * offset_x + offset_y * offset_y)
            clearance = distance - params.obstacle_radius_m
            weight = exp_negative(clearance * (2 / params.obstacle_range_m)) / distance
            weight = where(clearance < params.obstacle_range_m, where(offset_y < 0.0, 0.0 - weight, weight), 0.0)
            tangent_x = tangent_x - offset_y * weight
            tangent_y = tangent_y + offset_x * weight
    return normalize(tangent_x, tangent_y)


@jit_inline
def compute_penetration(params: Any, extent: Any, obstacles: np.ndarray, x: SimdVector, y: SimdVector) -> SimdVector:
    """Compute the depth of positions inside the obstacles.

    Args:
        params: A record with the fields `SHEEP_PARAM_NAMES`.
        extent: See `compute_headings`.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        x: The x coordinates.
        y: The y coordinates.

    Returns:
        The greatest depth inside an obstacle's circle: negative outside, and -inf if no obstacle is near.
    """
    max_depth = broadcast(-np.inf)
    for index in range(len(obstacles)):
        if _is_near_flock(params, extent, obstacles[index]):
            offset_x, offset_y = x - obstacles[index, X], y - obstacles[index, Y]
            max_depth = maximum(max_depth, params.obstacle_radius_m - sqrt(offset_x * offset_x + offset_y * offset_y))
    return max_depth


@jit_inline
def clip_to_field(params: Any, coordinates: SimdVector) -> SimdVector:
    """Clip x or y coordinates to the field.

    Args:
        params: A record with the fields `SHEEP_PARAM_NAMES`.
        coordinates: The coordinates.

    Returns:
        Coordinates from 0 to `params.size_m`.
    """
    return where(coordinates > params.size_m, params.size_m, maximum(coordinates, 0.0))


@jit_inline
def compute_headings(
    params: Any,
    extent: Any,
    obstacles: np.ndarray,
    flock: np.ndarray,
    start: int,
    dogs: np.ndarray,
    social_forces: np.ndarray,
    noise: np.ndarray,
) -> tuple[SimdVector, SimdVector]:
    """Compute the direction of the next step of `WIDTH` sheep.

    Args:
        params: A record with the fields `SHEEP_PARAM_NAMES`.
        extent: A circle that contains all sheep, as `centre_x`, `centre_y` and the radius `spread_m`.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        flock: Sheep positions and headings, `[4, padded_sheep_count]`.
        start: The index of the first sheep.
        dogs: Dog positions, `[dog_count, 2]`.
        social_forces: The output of `compute_social_forces`, `[2, padded_sheep_count]`.
        noise: At least `2 * (start + WIDTH)` noise samples.

    Returns:
        The x and y of a unit vector, or of zero if the forces cancel.
    """
    x, y = load(flock[X], start), load(flock[Y], start)
    repulsion_x, repulsion_y, has_dog_in_range = _compute_dog_repulsion(params, dogs, x, y)
    tangent_x, tangent_y = _compute_obstacle_avoidance(params, extent, obstacles, x, y)
    inertia = params.inertia_weight * has_dog_in_range
    previous_heading_x, previous_heading_y = load(flock[HEADING_X], start), load(flock[HEADING_Y], start)
    force_x = inertia * previous_heading_x + load(social_forces[X], start) + load(noise, 2 * start)
    force_y = inertia * previous_heading_y + load(social_forces[Y], start) + load(noise, 2 * start + WIDTH)
    return normalize(
        force_x + params.dog_weight * repulsion_x + params.obstacle_weight * tangent_x,
        force_y + params.dog_weight * repulsion_y + params.obstacle_weight * tangent_y,
    )


@jit_inline
def store_headings(flock: np.ndarray, start: int, is_sheep: Mask, heading_x: SimdVector, heading_y: SimdVector) -> None:
    """Store the result of `compute_headings`. A sheep with a zero heading keeps its previous one.

    Args:
        flock: Sheep positions and headings, `[4, padded_sheep_count]`, updated in place.
        start: The index of the first sheep.
        is_sheep: The lanes to store.
        heading_x: The x components.
        heading_y: The y components.
    """
    has_heading = is_sheep & (heading_x * heading_x + heading_y * heading_y > 0.0)
    store(flock[HEADING_X], start, where(has_heading, heading_x, load(flock[HEADING_X], start)))
    store(flock[HEADING_Y], start, where(has_heading, heading_y, load(flock[HEADING_Y], start)))


@jit_inline
def move_sheep(
    params: Any,
    episode: Any,
    obstacles: np.ndarray,
    flock: np.ndarray,
    dogs: np.ndarray,
    social_forces: np.ndarray,
    noise: np.ndarray,
) -> float:
    """Move each sheep by one tick. A sheep whose step would end inside an obstacle keeps its position.

    Args:
        params: The `PARAMS_DTYPE` record.
        episode: The sub-environment's `EPISODE_DTYPE` record.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        flock: Sheep positions and headings, `[4, padded_sheep_count]`, updated in place.
        dogs: Dog positions, `[dog_count, 2]`.
        social_forces: The output of `compute_social_forces`, `[2, padded_sheep_count]`.
        noise: At least `2 * padded_sheep_count` noise samples.

    Returns:
        The minimum distance in meters from the end of a sheep's step to an obstacle. It is negative for a collision.
    """
    max_penetration = broadcast(-np.inf)
    for start in range(0, params.sheep_count, WIDTH):
        is_sheep = mask_first_lanes(params.sheep_count - start)
        x, y = load(flock[X], start), load(flock[Y], start)
        heading_x, heading_y = compute_headings(params, episode, obstacles, flock, start, dogs, social_forces, noise)
        next_x, next_y = x + params.sheep_step_m * heading_x, y + params.sheep_step_m * heading_y
        penetration = where(is_sheep, compute_penetration(params, episode, obstacles, next_x, next_y), -np.inf)
        is_blocked = penetration > 0.0
        max_penetration = maximum(max_penetration, penetration)
        store(flock[X], start, where(is_sheep, where(is_blocked, x, clip_to_field(params, next_x)), 0.0))
        store(flock[Y], start, where(is_sheep, where(is_blocked, y, clip_to_field(params, next_y)), 0.0))
        store_headings(flock, start, is_sheep, heading_x, heading_y)
    return -float(reduce_max(max_penetration))
