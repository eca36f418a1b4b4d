"""The compiled tick of the herding environment: movement, penning, rewards and outcomes."""

from typing import Any, NamedTuple

import numpy as np

from cavok.env.step import StepArrays
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import (
    WIDTH,
    SimdVector,
    any_set,
    broadcast,
    load,
    mask_first_lanes,
    maximum,
    minimum,
    normalize,
    reduce_sum,
    sqrt,
    store,
    where,
)
from shepherd_env.dogs import compute_norm
from shepherd_env.herding.tables import SUCCESS, TIMEOUT
from shepherd_env.neighbors import SpatialGrid, compute_social_forces
from shepherd_env.sheep import (
    NOISE_SAMPLES_PER_WORD,
    clip_to_field,
    compute_headings,
    compute_penetration,
    sample_noise,
    store_headings,
)
from shepherd_env.tables import X, Y

_PENETRATION_TOLERANCE_M = 0.002
"""A sheep that slid onto an obstacle's circle can be inside it by a float32 rounding error."""


class _Extent(NamedTuple):
    """A circle that contains all sheep. Scattered groups have no useful one, so `spread_m` is infinite."""

    centre_x: float
    centre_y: float
    spread_m: float


@jit_inline
def compute_outward_axis(pen: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """Compute the first axis of the frame at a position.

    Args:
        pen: The pen's center, `[2]`.
        x: The east coordinate.
        y: The north coordinate.

    Returns:
        The unit vector away from the pen's center. At the center it is east.
    """
    distance_m = compute_norm(x - pen[X], y - pen[Y])
    return ((x - pen[X]) / distance_m, (y - pen[Y]) / distance_m) if distance_m > 0 else (1.0, 0.0)


@jit_inline
def _move_dogs(params: Any, pen: np.ndarray, dogs: np.ndarray, moves: np.ndarray) -> None:
    low_m = -params.dog_overrun_m
    high_m = params.size_m + params.dog_overrun_m
    for index in range(len(dogs)):
        axis_x, axis_y = compute_outward_axis(pen, dogs[index, X], dogs[index, Y])
        outward, left = moves[index, 0], moves[index, 1]
        scale_m = params.dog_step_m / max(compute_norm(outward, left), 1.0)
        dogs[index, X] = min(max(dogs[index, X] + scale_m * (outward * axis_x - left * axis_y), low_m), high_m)
        dogs[index, Y] = min(max(dogs[index, Y] + scale_m * (outward * axis_y + left * axis_x), low_m), high_m)


@jit_inline
def _slide_along_obstacles(
    params: Any, obstacles: np.ndarray, x: SimdVector, y: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Move each position that is inside an obstacle to the nearest point of its circle, one obstacle after another."""
    for index in range(len(obstacles)):
        offset_x, offset_y = x - obstacles[index, X], y - obstacles[index, Y]
        is_inside = offset_x * offset_x + offset_y * offset_y < params.obstacle_radius_m**2
        normal_x, normal_y = normalize(offset_x, offset_y)
        x = where(is_inside, obstacles[index, X] + params.obstacle_radius_m * normal_x, x)
        y = where(is_inside, obstacles[index, Y] + params.obstacle_radius_m * normal_y, y)
    return clip_to_field(params, x), clip_to_field(params, y)


@jit_inline
def _move_free_sheep(
    params: Any,
    free_count: int,
    obstacles: np.ndarray,
    flock: np.ndarray,
    dogs: np.ndarray,
    social_forces: np.ndarray,
    noise: np.ndarray,
) -> None:
    extent = _Extent(0.0, 0.0, np.inf)
    for start in range(0, free_count, WIDTH):
        is_free = mask_first_lanes(free_count - start)
        x, y = load(flock[X], start), load(flock[Y], start)
        heading_x, heading_y = compute_headings(params, extent, obstacles, flock, start, dogs, social_forces, noise)
        next_x = clip_to_field(params, x + params.sheep_step_m * heading_x)
        next_y = clip_to_field(params, y + params.sheep_step_m * heading_y)
        is_moving = is_free
        if any_set(is_free & (compute_penetration(params, extent, obstacles, next_x, next_y) > 0.0)):
            next_x, next_y = _slide_along_obstacles(params, obstacles, next_x, next_y)
            # Where an obstacle meets another or the fence, sliding can end inside one. The sheep then stays.
            penetration_m = compute_penetration(params, extent, obstacles, next_x, next_y)
            is_moving = is_free & (penetration_m < _PENETRATION_TOLERANCE_M)
        store(flock[X], start, where(is_moving, next_x, x))
        store(flock[Y], start, where(is_moving, next_y, y))
        store_headings(flock, start, is_free, heading_x, heading_y)


@jit_inline
def _pen_sheep(params: Any, episode: Any, pen: np.ndarray, flock: np.ndarray, sheep_ids: np.ndarray) -> None:
    """Swap each free sheep that is inside the pen with the last free sheep, and decrease `episode.free_count`."""
    for index in range(episode.free_count - 1, -1, -1):
        if (flock[X, index] - pen[X]) ** 2 + (flock[Y, index] - pen[Y]) ** 2 < params.pen_radius_m**2:
            episode.free_count -= 1
            last = episode.free_count
            sheep_ids[index], sheep_ids[last] = sheep_ids[last], sheep_ids[index]
            for row in range(len(flock)):
                flock[row, index], flock[row, last] = flock[row, last], flock[row, index]


@jit_inline
def _estimate_detours_m(
    params: Any, pen: np.ndarray, obstacles: np.ndarray, axis_x: SimdVector, axis_y: SimdVector, distance_m: SimdVector
) -> SimdVector:
    """Estimate how much the obstacles lengthen the path of sheep at `distance_m` from the pen along a unit vector."""
    detours_m = broadcast(0.0)
    radius_m = params.avoidance_radius_m
    for index in range(len(obstacles)):
        offset_x, offset_y = obstacles[index, X] - pen[X], obstacles[index, Y] - pen[Y]
        along_m = axis_x * offset_x + axis_y * offset_y
        across_m = axis_x * offset_y - axis_y * offset_x
        sidestep_m = maximum(radius_m - maximum(across_m, 0.0 - across_m), 0.0)
        # A sidestep h over a distance d lengthens a path by about h² / 2d.
        detour_m = sidestep_m * sidestep_m * (0.5 / maximum(distance_m - along_m, radius_m / 2))
        detours_m = detours_m + where((along_m > 0.0) & (along_m < distance_m), detour_m, 0.0)
    return detours_m


@jit_inline
def _compute_potential(
    params: Any, free_count: int, pen: np.ndarray, obstacles: np.ndarray, flock: np.ndarray, dogs: np.ndarray
) -> float:
    """Return the function of the state whose increase in a tick is the reward, apart from `tick_penalty`."""
    gap_sums_m = power_sums = broadcast(0.0)
    for start in range(0, free_count, WIDTH):
        is_free = mask_first_lanes(free_count - start)
        x, y = load(flock[X], start), load(flock[Y], start)
        offset_x, offset_y = x - pen[X], y - pen[Y]
        distance_m = sqrt(offset_x * offset_x + offset_y * offset_y)
        gap_m = maximum(distance_m - params.pen_radius_m, 0.0)
        gap_sums_m = gap_sums_m + where(is_free, gap_m, 0.0)
        if params.shaping_reward != 0:
            axis_x, axis_y = normalize(offset_x, offset_y)
            behind_x, behind_y = x + params.driving_distance_m * axis_x, y + params.driving_distance_m * axis_y
            dog_squared = broadcast(np.inf)
            for index in range(len(dogs)):
                offset_x, offset_y = behind_x - dogs[index, X], behind_y - dogs[index, Y]
                dog_squared = minimum(dog_squared, offset_x * offset_x + offset_y * offset_y)
            detours_m = _estimate_detours_m(params, pen, obstacles, axis_x, axis_y, distance_m)
            # The division by `size_m` keeps the powers within the range of float32.
            work = (gap_m + detours_m + params.shaping_dog_weight * sqrt(dog_squared)) * (1 / params.size_m)
            power = broadcast(1.0)
            for _ in range(params.shaping_exponent):
                power = power * work
            power_sums = power_sums + where(is_free, power, 0.0)
    cost: float = (
        params.pen_reward * free_count + params.progress_reward * reduce_sum(gap_sums_m)
    ) / params.sheep_count
    if params.shaping_reward != 0:
        work_m = params.size_m * (reduce_sum(power_sums) / params.sheep_count) ** (1 / params.shaping_exponent)
        cost += params.shaping_reward * work_m
    return -cost


@jit_inline
def _write_step_results(params: Any, episode: Any, reward: float, env_index: int, out: StepArrays) -> None:
    """Write the tick's reward and, if the episode has ended, its outcome and metrics."""
    out.rewards[env_index] = reward
    episode.total_reward += reward * out.rewards.shape[1]
    is_success = episode.free_count == 0
    if is_success or episode.ticks >= params.max_ticks:
        out.terminated[env_index] = is_success
        out.truncated[env_index] = not is_success
        out.outcomes[env_index] = SUCCESS if is_success else TIMEOUT
        out.episode_done[env_index] = True
        metrics = out.episode_metrics[env_index]
        metrics[0] = episode.total_reward
        metrics[1] = is_success
        metrics[2] = episode.ticks if is_success else np.nan
        metrics[3] = 1 - episode.free_count / params.sheep_count


@jit_kernel
def step_envs(
    start: int,
    stop: int,
    params_array: np.ndarray,
    noise_table: np.ndarray,
    moves: np.ndarray,
    agent_ids: np.ndarray,
    rng_states: np.ndarray,
    sheep_ids: np.ndarray,
    episodes: np.ndarray,
    pens: np.ndarray,
    obstacles: np.ndarray,
    flocks: np.ndarray,
    dogs: np.ndarray,
    *step_arrays: np.ndarray,
) -> None:
    """Advance a range of sub-environments by one tick, updating their state arrays in place.

    Args:
        start: The index of the first sub-environment.
        stop: The index after the last sub-environment.
        params_array: An array of one `PARAMS_DTYPE` record.
        noise_table: The result of `build_noise_table`.
        moves: Each dog's outward and left step as fractions of `dog_step_m`, `[num_envs, dog_count, 2]`.
        agent_ids: The agent in each slot, or -1 in a sub-environment that has ended, `[num_envs, dog_count]`.
        rng_states: The generator states, `[num_envs]`.
        sheep_ids: The sheep in each column of `flocks`, `[num_envs, sheep_count]`.
        episodes: See `FieldArrays`.
        pens: See `FieldArrays`.
        obstacles: See `FieldArrays`.
        flocks: See `FieldArrays`.
        dogs: See `FieldArrays`.
        *step_arrays: The outputs, in the order of `StepArrays`. Observations are not written.
    """
    params = params_array[0]
    out = StepArrays(*step_arrays)
    padded_sheep_count = flocks.shape[2]
    noise = np.empty(2 * padded_sheep_count + NOISE_SAMPLES_PER_WORD, np.float32)
    social_forces = np.zeros((2, padded_sheep_count), np.float32)
    indices = np.empty((3, padded_sheep_count), np.int64)
    grid = SpatialGrid(np.zeros((4, padded_sheep_count + WIDTH), np.float32), indices[0], indices[1], indices[2])
    for env_index in range(start, stop):
        if agent_ids[env_index, 0] < 0:
            continue
        episode = episodes[env_index]
        pen = pens[env_index]
        flock = flocks[env_index]
        env_obstacles = obstacles[env_index]
        env_dogs = dogs[env_index]
        previous_potential = _compute_potential(params, episode.free_count, pen, env_obstacles, flock, env_dogs)
        _move_dogs(params, pen, env_dogs, moves[env_index])
        sample_noise(noise_table, rng_states[env_index:], noise)
        compute_social_forces(params, flock, episode.free_count, True, grid, social_forces)
        _move_free_sheep(params, episode.free_count, env_obstacles, flock, env_dogs, social_forces, noise)
        _pen_sheep(params, episode, pen, flock, sheep_ids[env_index])
        episode.ticks += 1
        reward = (
            _compute_potential(params, episode.free_count, pen, env_obstacles, flock, env_dogs) - previous_potential
        )
        _write_step_results(params, episode, reward - params.tick_penalty, env_index, out)
