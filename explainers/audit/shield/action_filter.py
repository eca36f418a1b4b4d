"""Action masks for a batch, and the replacement of actions that they exclude."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from cavok.env.base import BatchEnv
from cavok.env.safety import SafetyPrediction
from cavok.env.spaces import get_control_slices
from cavok.errors import UnsupportedEnvError
from explainers.audit.shield.overrides import Override, PredictedAction

MAX_CANDIDATES = 4096
"""The limit on the number of actions that are tested for one agent."""
_GRID_SIZES = (9, 5, 3)
"""The numbers of candidate values for each continuous control, in order of preference."""
_PREFERRED_MAX_GRID_POINTS = 128


def _list_candidates(env: BatchEnv) -> np.ndarray:
    """Return `[k, *action_space.shape]`: all discrete actions in row-major order, or a grid of continuous ones."""
    space: Any = env.action_space
    if isinstance(space, spaces.Box):
        fitting_sizes = (size for size in _GRID_SIZES if size**space.low.size <= _PREFERRED_MAX_GRID_POINTS)
        if not space.is_bounded():
            raise UnsupportedEnvError(f"A shield needs bounded actions, and those of {env.task} are {space}.")
        axes = list(np.linspace(space.low.ravel(), space.high.ravel(), next(fitting_sizes, _GRID_SIZES[-1])).T)
    else:
        axes = [np.arange(size) for size in env.action_sizes]
    count = np.prod([len(axis) for axis in axes], dtype=np.float64)
    if count > MAX_CANDIDATES:
        raise UnsupportedEnvError(
            f"A shield would test {count:,.0f} actions for each agent of {env.task}; the limit is {MAX_CANDIDATES:,}."
        )
    return np.array(list(product(*axes)), env.action_dtype).reshape(-1, *space.shape)


class ActionFilter:
    """Applies the `SafetyModel` of a batch to its actions. Every method reads the batch's current state.

    Args:
        env: The batch.

    Attributes:
        env: The batch.
        model: Its safety model.

    Raises:
        UnsupportedEnvError: If the environment has no safety model, or more than `MAX_CANDIDATES` actions.
    """

    def __init__(self, env: BatchEnv) -> None:
        create_model = type(env).safety_model
        if create_model is None or env.hazard is None:
            raise UnsupportedEnvError(
                f"The {env.name} environment has no `safety_model`, which a shield needs to predict violations."
            )
        self.env = env
        self.model = create_model(env)
        self._clearance_feature = env.hazard.clearance
        self._is_continuous = isinstance(env.action_space, spaces.Box)
        self._candidates = _list_candidates(env)
        self._corrections: list[tuple[np.ndarray, np.ndarray, np.ndarray, SafetyPrediction]] = []
        self._agent_ids = np.empty((0, 0), np.int32)

    def compute_masks(self) -> np.ndarray:
        """Compute which discrete actions each agent may take.

        Returns:
            bool `[envs, slots, *action_sizes]`. Every agent has at least one allowed action, and an empty slot has all.

        Raises:
            UnsupportedEnvError: If the actions are continuous.
            ResetNeededError: If the batch has not been reset.
        """
        if self._is_continuous:
            raise UnsupportedEnvError(f"Action masks need discrete actions, and {self.env.task} has continuous ones.")
        env_indices, slots = self._find_agents()
        prediction = self.model.predict(env_indices, slots, self._tile_candidates(len(slots)), None)
        masks = np.ones((self.env.num_envs, self.env.num_slots, len(self._candidates)), np.bool_)
        masks[env_indices, slots] = _get_best_available(prediction)
        return masks.reshape(*masks.shape[:2], *self.env.action_sizes)

    def correct_actions(self, actions: Any, scores: np.ndarray | None = None) -> np.ndarray:
        """Replace each action that is not allowed. `explain_overrides` then gives the reasons.

        Args:
            actions: The proposed actions, of shape `env.action_shape`.
            scores: The policy's scores of discrete actions, `[envs, slots, sum(action_sizes)]`. The allowed action
                with the highest score is selected, and among equal scores the nearest to the proposed one.

        Returns:
            A new array of actions for `env.step`.

        Raises:
            CavokError: If `actions` is invalid.
            ResetNeededError: If the batch has not been reset.
        """
        env_indices, slots = self._find_agents()
        corrected = self.env.validate_actions(actions).copy()
        self._corrections = []
        self._agent_ids = self.env.get_state_arrays()["agent_ids"].copy()
        if self.model.depends_on_actions:
            proposed = corrected[env_indices, slots][:, None]
            is_pending = ~self.model.predict(env_indices, slots, proposed, corrected).is_allowed[:, 0]
        else:
            is_pending = np.ones(len(slots), np.bool_)
        while is_pending.any():
            rows = np.flatnonzero(is_pending)
            if self.model.depends_on_actions:
                rows = rows[np.unique(env_indices[rows], return_index=True)[1]]
            self._correct_agents(env_indices[rows], slots[rows], corrected, scores)
            is_pending[rows] = False
        return corrected

    def explain_overrides(self) -> list[Override]:
        """Explain the actions that the last `correct_actions` replaced, also after the batch has stepped.

        Returns:
            The overrides, in order of sub-environment and slot.
        """
        overrides = []
        for env_indices, slots, actions, prediction in self._corrections:
            for row, (env_index, slot) in enumerate(zip(env_indices.tolist(), slots.tolist(), strict=True)):
                agent = self.env.possible_agents[self._agent_ids[env_index, slot]]
                proposed, applied = (self._describe_action(actions, prediction, (row, column)) for column in (0, 1))
                overrides.append(
                    Override(
                        env_index,
                        slot,
                        agent,
                        proposed,
                        applied,
                        self._clearance_feature,
                        self.model.required_clearance,
                    )
                )
        return sorted(overrides, key=lambda override: (override.env_index, override.slot))

    def _find_agents(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sub-environment and the slot of each active agent."""
        flat_indices = np.flatnonzero(self.env.get_state_arrays()["agent_ids"] >= 0)
        if not len(flat_indices):
            # This raises if there are no agents because the batch has not been reset.
            self.env.observe()
        return np.divmod(flat_indices, self.env.num_slots)

    def _tile_candidates(self, agent_count: int) -> np.ndarray:
        return np.repeat(self._candidates[None], agent_count, axis=0)

    def _correct_agents(
        self, env_indices: np.ndarray, slots: np.ndarray, actions: np.ndarray, scores: np.ndarray | None
    ) -> None:
        """Correct `actions` in place for agents whose predictions are independent of each other."""
        proposed = actions[env_indices, slots][:, None]
        candidates = np.concatenate([proposed, self._tile_candidates(len(slots))], axis=1)
        prediction = self.model.predict(env_indices, slots, candidates, actions)
        rows = np.flatnonzero(~prediction.is_allowed[:, 0])
        is_available = _get_best_available(SafetyPrediction(*(array[rows] for array in prediction)))
        is_replaced = ~is_available[:, 0]
        rows = rows[is_replaced]
        if not len(rows):
            return
        env_indices = env_indices[rows]
        slots = slots[rows]
        sort_keys = [-prediction.clearances[rows], self._measure_deviations(candidates[rows])]
        if scores is not None:
            sort_keys.append(-self._sum_scores(scores[env_indices, slots], candidates[rows]))
        columns = np.lexsort([*sort_keys, ~is_available[is_replaced]])[:, 0]
        actions[env_indices, slots] = candidates[rows, columns]
        pairs = (rows[:, None], np.stack([np.zeros_like(columns), columns], axis=1))
        pair_prediction = SafetyPrediction(*(array[pairs] for array in prediction))
        self._corrections.append((env_indices, slots, candidates[pairs], pair_prediction))

    def _measure_deviations(self, candidates: np.ndarray) -> np.ndarray:
        """Return `[n, k]`: each candidate's squared distance from the first, with each control's range scaled to 1."""
        ranges = np.ptp(self._candidates, axis=0)
        differences = (candidates - candidates[:, :1]) / np.where(ranges > 0, ranges, 1)
        deviations: np.ndarray = np.square(differences).reshape(*candidates.shape[:2], -1).sum(2)
        return deviations

    def _sum_scores(self, scores: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return `[n, k]`: the sum over the controls of each candidate's score."""
        offsets = [control.start for control in get_control_slices(self.env.action_sizes)]
        columns = candidates.reshape(*candidates.shape[:2], -1) + offsets
        totals: np.ndarray = scores[np.arange(len(scores))[:, None, None], columns].sum(2, dtype=np.float64)
        return totals

    def _describe_action(
        self, actions: np.ndarray, prediction: SafetyPrediction, index: tuple[int, int]
    ) -> PredictedAction:
        threat_id = int(prediction.threat_ids[index])
        return PredictedAction(
            action=actions[index].tolist(),
            text=self.env.describe_action(actions[index]),
            clearance=float(prediction.clearances[index]),
            time_s=float(prediction.times_s[index]),
            threat=self.model.get_threat_name(threat_id) if threat_id >= 0 else None,
        )


def _get_best_available(prediction: SafetyPrediction) -> np.ndarray:
    """Return `[n, k]`: the allowed candidates, or those with the largest clearance in a row without any."""
    is_largest = prediction.clearances == prediction.clearances.max(1, keepdims=True)
    return np.where(prediction.is_allowed.any(1, keepdims=True), prediction.is_allowed, is_largest)
