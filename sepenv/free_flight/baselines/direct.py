"""The baseline `direct`."""

from typing import Any

import numpy as np

from cavok.policy.base import Policy
from sepenv.free_flight.baselines.base import create_baseline
from sepenv.free_flight.dynamics.observation import GOAL_TURN
from sepenv.free_flight.features import View


def _steer_to_goal(view: View) -> tuple[np.ndarray, np.ndarray]:
    return view.ownship[:, GOAL_TURN], np.zeros(len(view.ownship))


def create_direct_policy(env: Any) -> Policy:
    """Create the baseline `direct`, which steers straight to the goal and avoids nothing.

    Args:
        env: A free-flight batch, which supplies the task.

    Returns:
        The scripted policy.
    """
    return create_baseline(env, _steer_to_goal)
