"""The sector's `SafetyModel`."""

import math
from typing import Any

import numpy as np

from cavok.env.safety import SafetyModel, SafetyPrediction
from cavok.jit.thread_pool import parallel_for
from sepenv.models.escape.masks import VERDICT_DTYPE, compute_verdicts
from sepenv.models.escape.paths import ACTION_COUNT

_TARGET_SEPARATION_RATIO = 7 / 6
"""The clearance that the shield keeps where it can, as a multiple of `separation_nm`."""
_HORIZON_SEPARATION_RATIO = 9.0
"""Within the horizon, opposite speed changes move two aircraft apart by this multiple of `separation_nm`."""
_MAX_HORIZON_STEPS = 200


class SectorSafety(SafetyModel):
    """Allows the actions after which all aircraft can still stay separated, each by repeating one action.

    The prediction uses the sector's own dynamics, and includes the aircraft that enter before the horizon.
    `sepenv.models.escape.masks` has the method.

    Args:
        env: A sector batch.

    Attributes:
        horizon_steps: The number of steps that are predicted.
    """

    depends_on_actions = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        params = env.kernel_params[0]
        routes = env.get_stacked_airspace().routes[0]
        # Routes of zero length are the padding of a random layout.
        speed_range_kt = (routes["max_kt"] - routes["min_kt"])[routes["length_nm"] > 0].min()
        ramp_s = speed_range_kt / 2 / params["acceleration_kt_s"]
        horizon_s = ramp_s / 2 + 3600 * _HORIZON_SEPARATION_RATIO * params["separation_nm"] / speed_range_kt
        self.horizon_steps = min(math.ceil(horizon_s / params["step_s"]), _MAX_HORIZON_STEPS)
        self.required_clearance = float(_TARGET_SEPARATION_RATIO * params["separation_nm"])

    def predict(
        self, env_indices: np.ndarray, slots: np.ndarray, candidates: np.ndarray, actions: np.ndarray | None
    ) -> SafetyPrediction:
        first_rows = (env_indices * self.env.num_slots + slots) * ACTION_COUNT
        verdicts = self._compute_verdicts()[0].take(first_rows[:, None] + candidates)
        times_s = verdicts["step"] * self.env.settings.step_s
        return SafetyPrediction(verdicts["is_allowed"], verdicts["clearance_nm"], times_s, verdicts["threat_id"])

    def count_guaranteed_steps(self) -> np.ndarray:
        """Return `[envs]`, in steps of `env.clock`. BlueSky's dynamics differ from the prediction, so it gets 0."""
        if self.env.settings.backend != "kernel":
            return super().count_guaranteed_steps()
        return self._compute_verdicts()[1]

    def _compute_verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the two outputs of `compute_verdicts` for the current state."""
        env = self.env
        state = env.get_state_arrays()
        airspace = env.get_stacked_airspace()
        verdicts = np.empty((env.num_envs, env.num_slots, ACTION_COUNT), VERDICT_DTYPE)
        safe_steps = np.empty(env.num_envs, np.int64)
        parallel_for(
            compute_verdicts,
            env.num_envs,
            env.threads,
            env.kernel_params,
            airspace.routes,
            airspace.legs,
            *(state[key] for key in ("agent_ids", "aircraft", "episodes", "schedules")),
            self.horizon_steps,
            self.required_clearance,
            verdicts,
            safe_steps,
        )
        return verdicts, safe_steps
