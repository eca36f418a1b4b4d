"""The flight environment as a `BatchEnv`.

JSBSim's state cannot be saved or restored. A snapshot holds the flight's seed and its action history instead, and the
first step after `restore` replays those actions.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.env.features import Factors, Feature, Hazard
from cavok.env.scene import Scene
from cavok.env.step import Step, flatten_final_observations, get_step_arrays
from cavok.errors import CavokError
from cavok.utils.statistics import NON_NEGATIVE, Support
from cavok.utils.validation import require_extra
from flight_env import baselines, features, kernel, tables
from flight_env.config import MAX_NUM_ENVS, FlightSettings
from flight_env.disturbances import FlightDisturbances
from flight_env.scene import build_scene
from flight_env.simulator import Cessna

_MAX_BATCH_SIZE = 20
"""More simulators than this evict each other from the CPU cache."""
_METRIC_SUPPORTS = {
    "stage": Support(tables.TAKE_OFF, tables.LAND, event_size=1),
    "sink_ft_s": NON_NEGATIVE,
    "seconds": NON_NEGATIVE,
}


class FlightBatch(BatchEnv):
    """A Cessna takes off, flies a circuit and lands.

    JSBSim holds the GIL, so `threads` gives no speedup.

    Args:
        num_envs: The number of sub-environments, at most `MAX_NUM_ENVS`.
        **options: The options of `BatchEnv` and the fields of `FlightSettings`.

    Raises:
        CavokError: If `num_envs` or a setting is invalid.
    """

    name = "flight"
    settings_class = FlightSettings
    settings: FlightSettings
    agent_prefix = "pilot"
    action_names = tuple(f"{control.name} {label}" for control in tables.CONTROLS for label in control.labels)
    action_sizes = tuple(len(control.labels) for control in tables.CONTROLS)
    outcome_names = tables.OUTCOMES
    metric_names = tables.METRICS
    rate_names = ("landed",)
    metric_supports = _METRIC_SUPPORTS
    score_name = "landed"
    baselines: ClassVar = {"pilot": baselines.create_pilot_policy}
    readings = features.READINGS
    syllabus = features.SYLLABUS
    # The limits are of several kinds, so no single clearance measures the distance from them.
    hazard = Hazard(
        Feature("clearance"),
        near_miss_threshold=0.0,
        outcome="crashed",
        other_outcomes=("hard_landing", "banked", "missed_runway", "ran_off", "lost", "diverged"),
        step_s=tables.STEP_S,
        exposure_unit="flight hour",
    )
    disturbance_model = FlightDisturbances
    stored_setting_defaults: ClassVar = {"flap_travel_s": 8.0}
    sparse_state_keys = ("history",)
    _read_final_states = staticmethod(flatten_final_observations)

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        if self.num_envs > MAX_NUM_ENVS:
            raise CavokError(
                f"num_envs must be at most {MAX_NUM_ENVS:,}, because each sub-environment is a JSBSim instance; "
                f"got {self.num_envs:,}."
            )
        settings = self.settings
        self._lay_out(
            slots=1, agents=1, features=features.FEATURES, low=features.OBSERVATION_LOW, high=features.OBSERVATION_HIGH
        )
        self.state_space = self.observation_space
        self.is_deterministic = settings.scenario.is_deterministic
        self._state |= {
            "aircraft": np.zeros((self.num_envs, tables.OBSERVATION_SIZE)),
            "flights": np.zeros(self.num_envs, tables.FLIGHT_DTYPE),
            "history": np.zeros((self.num_envs, math.ceil(settings.time_limit_s / tables.STEP_S)), np.uint16),
        }
        self._reward_weights = np.array([settings.landing_reward, settings.failure_penalty, settings.error_penalty])
        self._sensors = np.zeros((self.num_envs, tables.SENSOR_COUNT))
        self._ground_controls = np.zeros((self.num_envs, tables.GROUND_CONTROL_COUNT))
        self._cessnas: dict[int, Cessna] | None = None
        """The simulator of each active sub-environment, by index. None until they are rebuilt from `_state`."""
        self.set_max_cycles(settings.max_cycles)

    def set_max_cycles(self, max_cycles: int | None) -> None:
        super().set_max_cycles(max_cycles)
        history_capacity = self._state["history"].shape[1]
        self._max_steps = min(self.settings.max_cycles or history_capacity, history_capacity)

    def get_max_batch_size(self) -> int:
        return _MAX_BATCH_SIZE

    def restore(self, snapshot: Snapshot) -> Step:
        step = super().restore(snapshot)
        self._cessnas = None
        return step

    def close(self) -> None:
        self._cessnas = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cessnas": None}

    def state(self) -> np.ndarray:
        """Return the observations as the global state, `[num_envs, 15]`."""
        self._require_started("state")
        return self._insert_final_states(self.observe().observations[:, 0].copy())

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        self._require_started("scene")
        self._check_env_index(env_index)
        if slot is not None:
            self._check_agent(env_index, slot)
        return build_scene(
            self._state["aircraft"][env_index],
            elapsed_s=self._state["flights"]["steps"][env_index] * tables.STEP_S,
            is_active=self._state["agent_ids"][env_index, 0] >= 0,
            has_focus=slot is not None,
        )

    def factors(self, env_index: int, slot: int) -> Factors:
        self._check_agent(env_index, slot)
        return features.build_factors(self._state["aircraft"][env_index].copy())

    def _read_options(self, options: Mapping[str, Any]) -> None:
        require_extra("flight")

    def _begin(self, options: None) -> None:
        self._cessnas = {env_index: self._start_flight(env_index) for env_index in range(self.num_envs)}

    def _start_flight(self, env_index: int) -> Cessna:
        """Reset one sub-environment with a new flight seed, and return its simulator."""
        state = self._state
        state["flights"][env_index] = 0
        state["history"][env_index] = 0
        state["agent_ids"][env_index] = 0
        state["flights"]["seed"][env_index] = kernel.sample_flight_seed(state["streams"], env_index)
        return self._init_aircraft(env_index, state["aircraft"], state["flights"])

    def _init_aircraft(self, env_index: int, aircraft: np.ndarray, flights: np.ndarray) -> Cessna:
        """Create a simulator from the stored flight seed, and write its initial state to `aircraft` and `flights`."""
        seed = int(self._state["flights"]["seed"][env_index])
        cessna = Cessna(self.settings.scenario, seed, self.settings.flap_travel_s)
        self._sensors[env_index] = cessna.read_sensors()
        kernel.init_flight(env_index, self._sensors, aircraft, flights, self._ground_controls)
        return cessna

    def _replay_actions(self, env_index: int) -> Cessna:
        """Return a simulator in the state that the sub-environment's action history produces."""
        state = self._state
        aircraft = np.zeros_like(state["aircraft"])
        flights = np.zeros_like(state["flights"])
        cessna = self._init_aircraft(env_index, aircraft, flights)
        step_count = state["flights"]["steps"][env_index]
        for action in kernel.unpack_actions(state["history"][env_index, :step_count]).tolist():
            self._sensors[env_index] = cessna.step(action, self._ground_controls[env_index].tolist())
            kernel.replay_step(env_index, self._sensors, aircraft, flights, self._ground_controls)
        if not np.array_equal(aircraft[env_index], state["aircraft"][env_index]):
            raise CavokError(
                "Cannot step from this snapshot: replaying its actions gives a different state. "
                "It is corrupt, or it comes from another build of JSBSim. It can still be observed."
            )
        return cessna

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        state = self._state
        sensors = self._sensors
        if self._cessnas is None:
            active_indices = np.flatnonzero(state["agent_ids"] >= 0).tolist()
            self._cessnas = {env_index: self._replay_actions(env_index) for env_index in active_indices}
        # Python lists are faster than arrays for the element access in `Cessna.step`.
        action_lists = actions.tolist()
        ground_controls = self._ground_controls.tolist()
        for env_index, cessna in self._cessnas.items():
            sensors[env_index] = cessna.step(action_lists[env_index][0], ground_controls[env_index])
        has_finished_episode = kernel.finish_step(
            self._max_steps,
            self._reward_weights,
            features.SCALING,
            sensors,
            self._ground_controls,
            state["agent_ids"],
            state["aircraft"],
            state["flights"],
            state["history"],
            actions,
            *get_step_arrays(out),
        )
        if has_finished_episode:
            for env_index in np.flatnonzero(out.episode_done).tolist():
                del self._cessnas[env_index]
                if self.restart:
                    self._cessnas[env_index] = self._start_flight(env_index)
            self._observe(out)

    def _observe(self, out: Step) -> None:
        kernel.write_observations(self._state["aircraft"], self._state["agent_ids"], features.SCALING, out.observations)

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        step_counts = arrays["flights"]["steps"]
        is_active = arrays["agent_ids"][:, 0] >= 0
        # An active flight needs one free element of its history for the next action.
        max_step_counts = arrays["history"].shape[1] - is_active
        return bool(
            np.all((step_counts >= 0) & (step_counts <= max_step_counts))
            and np.all(kernel.unpack_actions(arrays["history"]) < self.action_sizes)
            and np.all(np.isfinite(arrays["aircraft"]))
            and np.all(np.isin(arrays["aircraft"][:, tables.STAGE], tables.STAGES.values))
        )
