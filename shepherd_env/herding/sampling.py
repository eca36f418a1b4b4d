"""Sampling of the initial state: the pen, the obstacles, the sheep and the dogs."""

import math
from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import sample_uniform
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.tables import HEADING_X, HEADING_Y, X, Y

_PEN, _OBSTACLE, _GROUP = range(3)
_MAX_POSITION_ATTEMPTS = 100
_MAX_LAYOUT_ATTEMPTS = 200


class LayoutConstraints(NamedTuple):
    """What a layout must satisfy. Its circles are the pen, then the obstacles, then the groups."""

    fixed_centers: np.ndarray
    """The center of each circle, or NaN if it is sampled, `[circle_count, 2]`."""
    kinds: np.ndarray
    """`_PEN`, `_OBSTACLE` or `_GROUP` for each circle, `[circle_count]`."""
    fence_distances_m: np.ndarray
    """By kind, the minimum distance from a center to the fence, `[3]`."""
    center_distances_m: np.ndarray
    """By both kinds, the minimum distance between two centers, `[3, 3]`."""


def build_layout_constraints(
    settings: HerdingSettings, pen: np.ndarray | None = None, obstacles: np.ndarray | None = None
) -> LayoutConstraints:
    """Convert settings to the arrays that `sample_initial_states` reads.

    Args:
        settings: The environment's settings.
        pen: The pen's center, `[2]`, in place of the scenario's.
        obstacles: The obstacles' centers, `[obstacle_count, 2]`, in place of the scenario's.

    Returns:
        The constraints.
    """
    scenario = settings.scenario
    kinds = np.repeat([_PEN, _OBSTACLE, _GROUP], [1, settings.obstacle_count, settings.group_count])
    fixed_centers = np.full((len(kinds), 2), np.nan)
    for kind, centers in (
        (_PEN, scenario.pen if pen is None else pen),
        (_OBSTACLE, scenario.obstacles if obstacles is None else obstacles),
        (_GROUP, scenario.groups),
    ):
        if centers is not None:
            fixed_centers[kinds == kind] = np.reshape(centers, (-1, 2))
    radii_m = np.array([scenario.pen_radius_m, scenario.obstacle_radius_m, scenario.group_radius_m])
    fence_gaps_m = np.array([settings.pen_fence_gap_m, settings.obstacle_fence_gap_m, settings.group_fence_gap_m])
    group_pen_gap_m = max(settings.group_distance_m - scenario.pen_radius_m, 0.0)
    gaps_m = np.array(
        [
            [0.0, settings.obstacle_pen_gap_m, group_pen_gap_m],
            [settings.obstacle_pen_gap_m, settings.obstacle_gap_m, 0.0],
            [group_pen_gap_m, 0.0, settings.group_gap_m],
        ]
    )
    return LayoutConstraints(fixed_centers, kinds, radii_m + fence_gaps_m, radii_m + radii_m[:, None] + gaps_m)


def create_layout_error(settings: HerdingSettings, kind: int) -> CavokError:
    """Create the error for a layout that could not be sampled.

    Args:
        settings: The environment's settings.
        kind: The result of `sample_initial_states`.

    Returns:
        An error that names the settings to change.
    """
    subject, names = (
        ("the pen", ("pen_fence_gap_m", "obstacle_pen_gap_m", "group_distance_m")),
        (f"{settings.obstacle_count} obstacles", ("obstacle_gap_m", "obstacle_pen_gap_m", "obstacle_fence_gap_m")),
        ("the groups of sheep", ("group_distance_m", "group_fence_gap_m")),
    )[kind]
    values = ", ".join(f"{name}={getattr(settings, name):g}" for name in names)
    return CavokError(
        f"Cannot fit {subject} in a field of size_m={settings.scenario.size_m:g} with {values}. "
        "Reduce these settings, or use a scenario with a larger size_m."
    )


@jit_inline
def _is_clear(
    constraints: LayoutConstraints, centers: np.ndarray, kind: int, x: float, y: float, ignores_groups: bool
) -> bool:
    """Return whether a circle of `kind` at (`x`, `y`) is far enough from all `centers` that are not NaN."""
    for index in range(len(centers)):
        other_kind = constraints.kinds[index]
        if ignores_groups and other_kind == _GROUP:
            break
        distance_squared = (centers[index, X] - x) ** 2 + (centers[index, Y] - y) ** 2
        if distance_squared < constraints.center_distances_m[kind, other_kind] ** 2:
            return False
    return True


@jit_inline
def _sample_centers(params: Any, constraints: LayoutConstraints, rng_states: np.ndarray, centers: np.ndarray) -> int:
    """Fill `centers` by rejection sampling. Returns the kind of a circle that found no position, or -1."""
    for index in range(len(centers)):
        centers[index, X] = constraints.fixed_centers[index, X]
        centers[index, Y] = constraints.fixed_centers[index, Y]
    for index in range(len(centers)):
        kind: int = constraints.kinds[index]
        low_m = constraints.fence_distances_m[kind]
        span_m = params.size_m - 2 * low_m
        attempt = 0
        while math.isnan(centers[index, X]):
            if span_m < 0 or attempt == 2 * _MAX_POSITION_ATTEMPTS:
                return kind
            x = low_m + span_m * sample_uniform(rng_states, 0)
            y = low_m + span_m * sample_uniform(rng_states, 0)
            if _is_clear(constraints, centers, kind, x, y, kind == _GROUP and attempt >= _MAX_POSITION_ATTEMPTS):
                centers[index, X] = x
                centers[index, Y] = y
            attempt += 1
    return -1


@jit_inline
def _sample_sheep(
    params: Any, group_centers: np.ndarray, rng_states: np.ndarray, flock: np.ndarray, sheep_ids: np.ndarray
) -> None:
    """Sample sheep k in group k modulo their number. A group's columns are adjacent, so that SIMD vectors skip it."""
    group_index = sheep_id = 0
    for index in range(params.sheep_count):
        sheep_ids[index] = sheep_id
        center = group_centers[group_index]
        sheep_id += len(group_centers)
        if sheep_id >= params.sheep_count:
            group_index += 1
            sheep_id = group_index
        radius_m = params.group_radius_m * math.sqrt(sample_uniform(rng_states, 0))
        angle = 2 * math.pi * sample_uniform(rng_states, 0)
        flock[X, index] = min(max(center[X] + radius_m * math.cos(angle), 0.0), params.size_m)
        flock[Y, index] = min(max(center[Y] + radius_m * math.sin(angle), 0.0), params.size_m)
        heading = 2 * math.pi * sample_uniform(rng_states, 0)
        flock[HEADING_X, index] = math.cos(heading)
        flock[HEADING_Y, index] = math.sin(heading)


@jit_kernel
def sample_initial_states(
    env_indices: np.ndarray,
    params: np.ndarray,
    fixed_centers: np.ndarray,
    kinds: np.ndarray,
    fence_distances_m: np.ndarray,
    center_distances_m: np.ndarray,
    rng_states: np.ndarray,
    sheep_ids: np.ndarray,
    episodes: np.ndarray,
    pens: np.ndarray,
    obstacles: np.ndarray,
    flocks: np.ndarray,
    dogs: np.ndarray,
) -> int:
    """Start an episode in some sub-environments.

    Args:
        env_indices: The sub-environments, int64 `[n]`.
        params: An array of one `PARAMS_DTYPE` record.
        fixed_centers: See `LayoutConstraints`.
        kinds: See `LayoutConstraints`.
        fence_distances_m: See `LayoutConstraints`.
        center_distances_m: See `LayoutConstraints`.
        rng_states: The generator states, `[num_envs]`, advanced in place.
        sheep_ids: The output for the sheep in each column of `flocks`, `[num_envs, sheep_count]`.
        episodes: An output. See `FieldArrays`.
        pens: An output. See `FieldArrays`.
        obstacles: An output. See `FieldArrays`.
        flocks: An output. See `FieldArrays`.
        dogs: An output. See `FieldArrays`.

    Returns:
        -1 on success, and otherwise the argument of `create_layout_error`.
    """
    constraints = LayoutConstraints(fixed_centers, kinds, fence_distances_m, center_distances_m)
    centers = np.empty_like(fixed_centers)
    obstacle_count = obstacles.shape[1]
    dog_count = dogs.shape[1]
    for env_index in env_indices:
        failed_kind = -1
        for _ in range(_MAX_LAYOUT_ATTEMPTS):
            failed_kind = _sample_centers(params[0], constraints, rng_states[env_index:], centers)
            if failed_kind < 0:
                break
        if failed_kind >= 0:
            return failed_kind
        _sample_sheep(
            params[0], centers[1 + obstacle_count :], rng_states[env_index:], flocks[env_index], sheep_ids[env_index]
        )
        for axis in (X, Y):
            pens[env_index, axis] = centers[0, axis]
            for index in range(obstacle_count):
                obstacles[env_index, index, axis] = centers[1 + index, axis]
            # Dogs that share a deterministic policy need different positions to act differently.
            for index in range(dog_count):
                offset_m = params[0].pen_radius_m / 2 * math.cos(2 * math.pi * (index / dog_count - axis / 4))
                dogs[env_index, index, axis] = min(max(centers[0, axis] + offset_m, 0.0), params[0].size_m)
        episodes[env_index].total_reward = 0.0
        episodes[env_index].ticks = 0
        episodes[env_index].free_count = params[0].sheep_count
    return -1
