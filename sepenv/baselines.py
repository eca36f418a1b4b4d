"""Scripted policies to compare learned policies with."""

import numpy as np

from cavok.env.base import BatchEnv
from cavok.policy.base import Policy
from cavok.policy.basic import ScriptedPolicy
from sepenv import features
from sepenv.tables import ACCELERATE, DECELERATE, HOLD

_TARGET_GAP_NM = 7.0
_LOOKAHEAD_MINUTES = 5.0


def _select_hold_actions(observations: np.ndarray) -> np.ndarray:
    return np.full(len(observations), HOLD)


def _is_closing_below_target(gaps_nm: np.ndarray, closing_speeds_kt: np.ndarray) -> np.ndarray:
    predicted_gaps_nm = gaps_nm - closing_speeds_kt * _LOOKAHEAD_MINUTES / 60
    mask: np.ndarray = (closing_speeds_kt > 0) & (predicted_gaps_nm < _TARGET_GAP_NM)
    return mask


def _select_right_of_way_actions(observations: np.ndarray) -> np.ndarray:
    readings = features.compute_readings(observations).T
    crossing = readings[features.FIRST_CROSSING :]
    is_crossing_close = (crossing[features.GAP] < _TARGET_GAP_NM) & (crossing[features.TIME_TO_GO] < _LOOKAHEAD_MINUTES)
    is_closing_ahead = _is_closing_below_target(readings[features.AHEAD_GAP], readings[features.AHEAD_CLOSING])
    is_closing_behind = _is_closing_below_target(readings[features.BEHIND_GAP], readings[features.BEHIND_CLOSING])
    crossing_actions = np.where(crossing[features.OWNSHIP_FIRST] > 0, ACCELERATE, DECELERATE)
    return np.select(
        [is_crossing_close, is_closing_ahead, is_closing_behind], [crossing_actions, DECELERATE, ACCELERATE], HOLD
    )


def create_hold_policy(env: BatchEnv) -> Policy:
    """Create the baseline `hold`, in which no aircraft changes speed.

    Args:
        env: A sector batch, which supplies the task.

    Returns:
        The scripted policy.
    """
    return ScriptedPolicy(env, _select_hold_actions)


def create_right_of_way_policy(env: BatchEnv) -> Policy:
    """Create the baseline `right-of-way`.

    If the predicted gap at a crossing is small, the first aircraft speeds up and the second slows down. Two aircraft
    in trail both act to stop the gap from closing.

    Args:
        env: A sector batch, which supplies the task.

    Returns:
        The scripted policy.
    """
    return ScriptedPolicy(env, _select_right_of_way_actions)
