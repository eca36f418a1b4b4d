"""The scripted baseline of the herding environment.

It reads only the observation. A position is a complex number, outward + left × i, in meters from the dog.
"""

from typing import Any

import numpy as np

from cavok.policy.base import Policy
from cavok.policy.basic import ScriptedPolicy
from shepherd_env.herding import tables
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.herding.features import compute_group_offsets_m, get_group_blocks

_NEAREST_GROUP_PRIORITY = 0.5
_FURTHEST_GROUP_PRIORITY = 2.2
"""Below 1, dogs at the pen take the nearest groups. Above 1, they take the furthest."""
_PUSH_DISTANCE_M = 7.0
_CIRCLE_RADIUS_M = 12.0
_BEHIND_ANGLE = 0.8
"""A dog within this many radians of its driving point, as seen from the group, goes straight to it."""
_TO_COMPLEX = np.array([1, 1j])


def _select_groups(observations: np.ndarray, groups: np.ndarray, priority: float) -> np.ndarray:
    """Pair dogs with `groups`, `[n, blocks]`, the nearest pair first. Returns the observing dog's block, `[n]`.

    A group counts as `priority` meters nearer for each meter that it is from the pen.
    """
    blocks = get_group_blocks(observations)
    dog_blocks = observations[:, tables.DOGS_START : tables.OBSTACLES_START] * tables.DISTANCE_SCALE_M
    dog_blocks = dog_blocks.reshape(-1, tables.OBSERVED_DOG_COUNT, 1, tables.NEIGHBOR_WIDTH)
    distances_m = abs(dog_blocks[..., : tables.DISTANCE] @ _TO_COMPLEX - groups[:, None])
    distances_m = np.where(dog_blocks[..., tables.DISTANCE] < tables.MAX_DOG_DISTANCE_M, distances_m, np.inf)
    # The flag breaks the tie between two dogs at one position.
    observer_distances_m = abs(groups) + np.where(blocks[..., tables.IS_NEAREST_DOG], -1e-3, 1e-3)
    pen_distances_m = tables.DISTANCE_SCALE_M * blocks[..., tables.GROUP_PEN_DISTANCE]
    costs = np.concatenate([observer_distances_m[:, None], distances_m], axis=1) - priority * pen_distances_m[:, None]
    costs = np.where(blocks[:, None, :, tables.GROUP_SIZE] > 0, costs, np.inf)
    # A dog that is left over helps with the group that is furthest from the pen.
    selected: np.ndarray = pen_distances_m.argmax(1)
    rows = np.arange(len(costs))
    _, dog_count, group_count = costs.shape
    for _ in range(dog_count):
        dog_indices, group_indices = np.divmod(costs.reshape(-1, dog_count * group_count).argmin(1), group_count)
        is_selected = (dog_indices == 0) & np.isfinite(costs[rows, dog_indices, group_indices])
        selected[is_selected] = group_indices[is_selected]
        costs[rows, dog_indices] = costs[rows, :, group_indices] = np.inf
    return selected


def _compute_moves(settings: HerdingSettings, observations: np.ndarray, priority: float) -> np.ndarray:
    """Return each dog's step as a complex fraction of `dog_step_m`, `[n]`."""
    groups = compute_group_offsets_m(observations) @ _TO_COMPLEX
    selection = (np.arange(len(groups)), _select_groups(observations, groups, priority))
    group = groups[selection]
    block = get_group_blocks(observations)[selection]
    course = block[:, [tables.COURSE_OUTWARD, tables.COURSE_LEFT]] @ _TO_COMPLEX
    angle = np.angle(course * group.conj())
    circle_angle = np.arcsin(_CIRCLE_RADIUS_M / np.maximum(abs(group), _CIRCLE_RADIUS_M))
    tangent = np.exp(1j * (np.angle(group) - np.copysign(circle_angle, angle)))
    moves = np.where(abs(angle) < _BEHIND_ANGLE, (group - _PUSH_DISTANCE_M * course) / settings.dog_step_m, tangent)
    # A dog that senses no sheep searches: it spirals outward, and turns back from the fence.
    fence_distances_m = tables.DISTANCE_SCALE_M * observations[:, tables.FENCE_DISTANCE]
    search = np.where(fence_distances_m > (settings.sensing_range_m or 0) / 2, 1 + 1j, -1 + 1j)
    moves = np.where(block[:, tables.GROUP_SIZE] > 0, moves, search)
    return np.asarray(moves / np.maximum(abs(moves), 1))


def _create_policy(env: Any, priority: float) -> Policy:
    settings = env.settings

    def select_actions(observations: np.ndarray) -> np.ndarray:
        moves = _compute_moves(settings, observations, priority)
        if settings.action_type == "continuous":
            return np.column_stack([moves.real, moves.imag])
        return np.asarray(abs(moves[:, None] - tables.MOVES @ _TO_COMPLEX).argmin(1))

    return ScriptedPolicy(env, select_actions)


def create_nearest_group_policy(env: Any) -> Policy:
    """Each dog takes the nearest unassigned group, circles behind it, and pushes it along its course to the pen.

    Args:
        env: A herding batch.

    Returns:
        The baseline `nearest-group`.
    """
    return _create_policy(env, _NEAREST_GROUP_PRIORITY)


def create_furthest_group_policy(env: Any) -> Policy:
    """As `nearest-group`, but the groups that are furthest from the pen, and so take longest, are assigned first.

    Args:
        env: A herding batch.

    Returns:
        The baseline `furthest-group`.
    """
    return _create_policy(env, _FURTHEST_GROUP_PRIORITY)
