"""Runs a rule, written for the default observation and continuous actions, in any free-flight task."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from cavok.errors import CavokError
from cavok.policy.basic import ScriptedPolicy
from sepenv.free_flight.dynamics.motion import MAX_HEADING_CHANGE_DEG
from sepenv.free_flight.dynamics.observation import TURN
from sepenv.free_flight.features import Observer, View
from sepenv.free_flight.tables import CANDIDATE_COUNT

type Rule = Callable[[View], tuple[np.ndarray, np.ndarray]]
"""Returns each aircraft's clockwise turn in degrees `[n]`, and its speed command in [-1, 1] `[n]`."""


class _Baseline(ScriptedPolicy):
    """A rule as a policy. With the competition's observation, which has no route, it reads the bound batch instead."""

    def __init__(self, env: Any, rule: Rule) -> None:
        super().__init__(env, self._select_actions)
        self._rule = rule
        self._observer = Observer(env.settings.intruders)
        self._env = None

    def bind(self, env: Any) -> Self:
        if env.settings.observation == "default":
            return self
        bound = copy.copy(self)
        bound.source = self.source
        bound.function = bound._select_actions
        bound._env = env
        return bound

    def _observe_batch(self, env: Any, observations: np.ndarray) -> np.ndarray:
        """Return the default observations of the batch's active aircraft, whose `observations` these must be."""
        is_active = env.arrays.agent_ids >= 0
        if not is_active.any() or not np.array_equal(observations, env.observe().observations[is_active]):
            raise CavokError(
                "With observation='competition', a baseline reads its route from the batch, so it cannot act on "
                "observations alone. Call baseline.bind(env).select_actions(step), or use observation='default'."
            )
        rows = np.empty((*is_active.shape, len(self._observer.features)), np.float32)
        self._observer.write_observations(np.arange(env.num_envs), is_active, env.arrays, rows)
        active_rows: np.ndarray = rows[is_active]
        return active_rows

    def _select_actions(self, observations: np.ndarray) -> np.ndarray:
        if self._env is not None:
            observations = self._observe_batch(self._env, observations)
        view = self._observer.create_view(observations)
        turns_deg, speed_commands = self._rule(view)
        if self.continuous_actions is not None:
            return np.column_stack([turns_deg / MAX_HEADING_CHANGE_DEG, speed_commands])
        nearest_candidates = np.abs(view.candidates[:, TURN] - turns_deg[:, None]).argmin(1)
        actions: np.ndarray = nearest_candidates + CANDIDATE_COUNT * (speed_commands < 0)
        return actions


def create_baseline(env: Any, rule: Rule) -> ScriptedPolicy:
    """Create a scripted policy for either action type and either observation.

    Args:
        env: A free-flight batch, which supplies the task.
        rule: The script. A discrete action is the candidate nearest to its turn, at full speed unless it slows down.

    Returns:
        The policy.
    """
    return _Baseline(env, rule).bind(env)
