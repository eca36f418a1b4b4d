"""Carts on parallel tracks must stop in a dock at the end of the track, without hitting the wall behind it."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from cavok.env import BatchEnv, EnvSettings, Feature, Features, Hazard, Line, Marker, Scenario, Scene, Step
from cavok.jit import sample_uniform_array

TRACK_LENGTH_M = 40.0
DOCK_LENGTH_M = 3.0
MAX_SPEED_M_S = 4.0
BRAKE, COAST, ACCELERATE = range(3)
DOCKED, CRASHED, TIMEOUT = range(1, 4)
REWARD_BY_OUTCOME = np.array([0.0, 1.0, -1.0, 0.0])
PROGRESS_REWARD_PER_M = 0.02

# An observation is scaled to [0, 1]. Explainers multiply it by `scale` to report metres and metres per second.
FEATURES = Features(
    [Feature("distance", unit="m", scale=TRACK_LENGTH_M), Feature("speed", unit="m/s", scale=MAX_SPEED_M_S)]
)


class DockingSettings(EnvSettings):
    """The keyword arguments of the environment, which `--set` and a recipe's `env_config` also accept."""

    scenario: Scenario = Scenario(name="default")
    max_cycles: int | None = Field(default=60, ge=1)
    carts: int = Field(default=2, ge=1, le=100)


def create_braking_policy(env: BatchEnv) -> Callable[[np.ndarray], np.ndarray]:
    """Return a policy that goes as fast as it can while still able to stop before the wall."""

    def select_actions(observations: np.ndarray) -> np.ndarray:
        distance_m, speed_m_s = env.features.to_units(observations).T

        def can_stop(next_speed_m_s: np.ndarray) -> np.ndarray:
            return next_speed_m_s * (next_speed_m_s + 1) / 2 < distance_m - DOCK_LENGTH_M / 2

        return np.select([can_stop(speed_m_s + 1), can_stop(speed_m_s)], [ACCELERATE, COAST], BRAKE)

    return select_actions


class DockingBatch(BatchEnv):
    """Each cart starts at rest, 20 to 40 m from the wall. A step lasts 1 s, and changes its speed by up to 1 m/s."""

    name = "docking"
    settings_class = DockingSettings
    settings: DockingSettings
    agent_prefix = "cart"
    action_names = ("brake", "coast", "accelerate")
    action_sizes = (3,)
    outcome_names = ("", "docked", "crashed", "timeout")
    metric_names = ("return", "docked")
    score_name = "docked"
    baselines: ClassVar = {"brake-in-time": create_braking_policy}
    hazard = Hazard(Feature("distance to the wall", unit="m"), near_miss_threshold=0.5, outcome="crashed")

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        carts = self.settings.carts
        self._lay_out(slots=carts, agents=carts, features=FEATURES, low=np.zeros(2), high=np.ones(2))
        self._state |= {
            "distance_m": np.zeros((num_envs, carts)),
            "speed_m_s": np.zeros((num_envs, carts)),
            "step_count": np.zeros(num_envs, np.int64),
            "metrics": np.zeros((num_envs, len(self.metric_names))),
        }

    def _begin(self, options: None) -> None:
        self._reset_envs(np.arange(self.num_envs))

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        state = self._state
        samples = sample_uniform_array(state["streams"], env_indices, self.num_slots)
        state["agent_ids"][env_indices] = np.arange(self.num_slots)
        state["distance_m"][env_indices] = TRACK_LENGTH_M * (1 + samples) / 2
        for key in ("speed_m_s", "step_count", "metrics"):
            state[key][env_indices] = 0

    def _observe(self, out: Step) -> None:
        is_active = self._state["agent_ids"] >= 0
        quantities = np.stack([self._state["distance_m"], self._state["speed_m_s"]], axis=-1)
        out.observations[:] = np.where(is_active[..., None], quantities / FEATURES.scales, 0)

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        state = self._state
        is_active = state["agent_ids"] >= 0

        # Move the carts. Empty slots stay still, whatever their actions are.
        speed_m_s = np.where(is_active, np.clip(state["speed_m_s"] + actions - COAST, 0, MAX_SPEED_M_S), 0)
        state["speed_m_s"][:] = speed_m_s
        state["distance_m"][:] = np.maximum(state["distance_m"] - speed_m_s, 0)
        state["step_count"] += 1

        # Report the rewards, and the agents that end.
        has_crashed = state["distance_m"] == 0
        has_docked = (state["distance_m"] <= DOCK_LENGTH_M) & (speed_m_s == 0)
        has_timed_out = state["step_count"][:, None] >= (self.settings.max_cycles or np.inf)
        outcomes = np.select([~is_active, has_crashed, has_docked, has_timed_out], [0, CRASHED, DOCKED, TIMEOUT])
        out.outcomes[:] = outcomes
        out.terminated[:] = (outcomes == DOCKED) | (outcomes == CRASHED)
        out.truncated[:] = outcomes == TIMEOUT
        out.rewards[:] = REWARD_BY_OUTCOME[outcomes] + PROGRESS_REWARD_PER_M * speed_m_s
        self._observe(out)
        out.final_rows[:] = out.observations
        state["agent_ids"][outcomes != 0] = -1

        # Report the episodes that end, and restart them.
        state["metrics"] += np.stack([out.rewards.sum(1), (outcomes == DOCKED).sum(1)], axis=-1)
        out.episode_done[:] = is_active.any(1) & (state["agent_ids"] < 0).all(1)
        out.episode_metrics[out.episode_done] = state["metrics"][out.episode_done]
        if self.restart:
            self._reset_envs(np.flatnonzero(out.episode_done))
        self._observe(out)

    def get_clearances(self) -> np.ndarray:
        return self._state["distance_m"].copy()

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        # The wall is at x = 0, and the tracks are 4 m apart.
        height_m = 4.0 * (self.num_slots + 1)
        wall = Line(((0, height_m), (0, 0)), "wall")
        dock = Line(((-DOCK_LENGTH_M, 0), (-DOCK_LENGTH_M, height_m)), "dock")
        carts = []
        for cart_slot in np.flatnonzero(self._state["agent_ids"][env_index] >= 0).tolist():
            position = (-float(self._state["distance_m"][env_index, cart_slot]), 4.0 * (cart_slot + 1))
            label = self.get_agent_name(env_index, cart_slot)
            carts.append(Marker(position, "focus" if cart_slot == slot else "other", 0.0, label, cart_slot))
        bounds = (-TRACK_LENGTH_M - 2, -2, 4, height_m + 2)
        return Scene(bounds, "m", background=(wall, dock), shapes=tuple(carts))
