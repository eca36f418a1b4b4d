"""Scripted baseline policies for the shepherd environment."""

import numpy as np

from cavok.env.base import BatchEnv
from cavok.policy.base import Policy
from cavok.policy.basic import ScriptedPolicy
from shepherd_env.features import FLOCK_EAST, FLOCK_NORTH, TARGET_DIRECTION
from shepherd_env.tables import DRIVING_ANGLES, SOUTH, SOUTHWEST, WEST

_SWITCH_OFFSET_M = 6.0


def _create_two_phase_policy(env: BatchEnv, reading_index: int, first_action: int, second_action: int) -> Policy:
    """Create a policy that takes `first_action` while a reading exceeds `_SWITCH_OFFSET_M`, else `second_action`."""
    assert env.readings is not None
    compute_readings = env.readings.compute

    def select_actions(observations: np.ndarray) -> np.ndarray:
        offsets_m = compute_readings(observations)[:, reading_index]
        return np.where(offsets_m > _SWITCH_OFFSET_M, first_action, second_action)

    return ScriptedPolicy(env, select_actions)


def create_southwest_policy(env: BatchEnv) -> Policy:
    """Always drives southwest.

    Args:
        env: A shepherd batch.

    Returns:
        The baseline `southwest`.
    """
    return ScriptedPolicy(env, lambda observations: np.full(len(observations), SOUTHWEST))


def create_west_then_south_policy(env: BatchEnv) -> Policy:
    """Drives west while the flock is more than 6 m east of the target, then south.

    Args:
        env: A shepherd batch.

    Returns:
        The baseline `west-then-south`.
    """
    return _create_two_phase_policy(env, FLOCK_EAST, WEST, SOUTH)


def create_south_then_west_policy(env: BatchEnv) -> Policy:
    """Drives south while the flock is more than 6 m north of the target, then west.

    Args:
        env: A shepherd batch.

    Returns:
        The baseline `south-then-west`.
    """
    return _create_two_phase_policy(env, FLOCK_NORTH, SOUTH, WEST)


def create_from_behind_policy(env: BatchEnv) -> Policy:
    """Strömbom's rule: selects the driving point that is most nearly opposite the target.

    Args:
        env: A shepherd batch.

    Returns:
        The baseline `from-behind`.
    """

    def select_actions(observations: np.ndarray) -> np.ndarray:
        alignments: np.ndarray = np.cos(observations[:, [TARGET_DIRECTION]] - DRIVING_ANGLES)
        return np.asarray(alignments.argmin(1))

    return ScriptedPolicy(env, select_actions)
