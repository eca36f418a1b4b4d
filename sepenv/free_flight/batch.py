"""Free flight as a `BatchEnv`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from cavok.env.base import BatchEnv
from cavok.env.features import Factors, Feature, Hazard
from cavok.env.scene import Scene
from cavok.env.step import Step, StepArrays, flatten_final_observations, get_step_arrays
from cavok.jit.thread_pool import parallel_for
from cavok.utils.statistics import FRACTION, NON_NEGATIVE, Support
from cavok.utils.validation import validate_int
from sepenv.free_flight import actions, tables
from sepenv.free_flight.baselines.direct import create_direct_policy
from sepenv.free_flight.baselines.mvp import create_mvp_policy
from sepenv.free_flight.baselines.velocity_obstacle import create_velocity_obstacle_policy
from sepenv.free_flight.bluesky_backend import BlueSkyBackend
from sepenv.free_flight.config import FreeFlightSettings
from sepenv.free_flight.dynamics.motion import MAX_HEADING_CHANGE_DEG, fly_aircraft
from sepenv.free_flight.dynamics.scoring import score_step
from sepenv.free_flight.episodes import ScenarioSource, start_episodes
from sepenv.free_flight.features import Observer
from sepenv.free_flight.geometry.routes import MAX_PASSAGE_WIDTH_NM, update_routes
from sepenv.free_flight.models.disturbances import FreeFlightDisturbances
from sepenv.free_flight.models.entities import FreeFlightEntities
from sepenv.free_flight.models.factors import build_factors
from sepenv.free_flight.models.safety import FreeFlightSafety
from sepenv.free_flight.readings import READINGS
from sepenv.free_flight.scene import SceneBuilder
from sepenv.free_flight.tables import StateArrays
from sepenv.geometry.atmosphere import M_S_PER_KT

_NEAR_MISS_NM = 0.25


@dataclass(frozen=True)
class Aircraft:
    """The state of one active aircraft.

    Attributes:
        lat: Its latitude in degrees.
        lon: Its longitude in degrees.
        heading_deg: Its heading, clockwise from north.
        tas_kt: Its true airspeed.
        goal: The latitude and longitude of its goal.
    """

    lat: float
    lon: float
    heading_deg: float
    tas_kt: float
    goal: tuple[float, float]


class FreeFlightBatch(BatchEnv):
    """Aircraft steer to their own goals, 5 NM apart and around restricted areas.

    `sepenv.free_flight_v0` specifies the task.

    Args:
        num_envs: The number of sub-environments.
        **options: The options of `BatchEnv` and the fields of `FreeFlightSettings`.

    Attributes:
        scenario_source: Writes the scenario of each episode.
        observer: Computes the observations.
        arrays: The state arrays, except for the random streams. A step changes them; callers must not.

    Raises:
        CavokError: If a setting is invalid, or the batch would exceed the memory limit.
    """

    name = "free-flight"
    settings_class = FreeFlightSettings
    settings: FreeFlightSettings
    agent_prefix = "aircraft"
    action_names = actions.ACTION_NAMES
    action_sizes = (len(actions.ACTION_NAMES),)
    action_marks = actions.ACTION_MARKS
    outcome_names = tables.OUTCOME_NAMES
    metric_names = tables.METRIC_NAMES
    score_name = "clean"
    reset_options = ("scenario",)
    baselines: ClassVar = {
        "direct": create_direct_policy,
        "velocity-obstacle": create_velocity_obstacle_policy,
        "mvp": create_mvp_policy,
    }
    hazard = Hazard(
        Feature("safety margin", unit="NM"),
        _NEAR_MISS_NM,
        "violation",
        step_s=tables.STEP_S,
        exposure_unit="flight hour",
    )
    entity_model = FreeFlightEntities
    disturbance_model = FreeFlightDisturbances
    safety_model = FreeFlightSafety
    constant_state_keys = StateArrays._fields[StateArrays._fields.index("vertices") :]
    _read_final_states = staticmethod(flatten_final_observations)

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        settings = self.settings
        self._params = settings.build_kernel_params()
        self.scenario_source = source = ScenarioSource(settings)
        self.observer = observer = Observer(settings.intruders if settings.observation == "default" else None)
        self.readings = READINGS if settings.observation == "default" else None
        if settings.action_type == "continuous":
            self.continuous_actions = actions.CONTINUOUS_ACTIONS
        slot_count = source.slot_count
        self._lay_out(
            slots=slot_count, agents=slot_count, features=observer.features, low=observer.low, high=observer.high
        )
        self.state_space = spaces.Box(np.tile(observer.low, slot_count), np.tile(observer.high, slot_count))
        self.arrays = source.create_state(self.num_envs)
        self._state |= self.arrays._asdict()
        self._tracks = np.zeros((self.num_envs, slot_count, tables.STEP_S + 1, 4))
        self._bluesky = BlueSkyBackend() if settings.backend == "bluesky" else None
        self._first_scenario = 0

        flight_fraction = Support(0, 1, event_size=2 / slot_count)
        self.metric_supports = dict.fromkeys(tables.FLIGHT_METRIC_NAMES[:-1], NON_NEGATIVE) | {
            "clean": flight_fraction if slot_count > 1 else FRACTION,
            "waypoint_reached": Support(0, 1, event_size=1 / slot_count),
        }
        self.is_deterministic = settings.scenario.has_fixed_flights and source.scenario_count == 1
        self.distinct_episode_count = source.scenario_count if settings.scenario.has_fixed_flights else None

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None, *, first: int = 0) -> Step:
        """Start an episode in every sub-environment, as `BatchEnv.reset` does.

        With a scenario set and a seed, sub-environment k starts scenario `first + k`. Without a seed, each
        starts the one after its last. The option `scenario` replaces `first` as that index. An automatic restart
        samples a scenario of the set.
        """
        is_continued = seed is None and self._started
        self._first_scenario = -1 if is_continued else validate_int("first", first, 0)
        return super().reset(seed, options, first=first)

    def set_max_cycles(self, max_cycles: int | None) -> None:
        super().set_max_cycles(max_cycles)
        self._params = self.settings.build_kernel_params()

    def aircraft(self, env_index: int = 0) -> dict[str, Aircraft]:
        """Describe the active aircraft of one sub-environment.

        Args:
            env_index: The sub-environment.

        Returns:
            Each active agent's state by its name.

        Raises:
            ResetNeededError: If `reset` has not been called.
        """
        self._require_started("aircraft")
        records = self.arrays.aircraft[self._check_env_index(env_index)]
        rows = records[["lat", "lon", "heading_deg", "tas_m_s", "goal_lat", "goal_lon"]].tolist()
        return {
            agent: Aircraft(lat, lon, heading_deg, tas_m_s / M_S_PER_KT, (goal_lat, goal_lon))
            for agent, agent_id, (lat, lon, heading_deg, tas_m_s, goal_lat, goal_lon) in zip(
                self.possible_agents, self.arrays.agent_ids[env_index], rows, strict=True
            )
            if agent_id >= 0
        }

    def state(self) -> np.ndarray:
        """Return the global state `[envs, slots * features]`: the observations of all slots."""
        self._require_started("state")
        return self._insert_final_states(self.observe().observations.reshape(self.num_envs, -1).copy())

    def copy_state(self, env_indices: np.ndarray | list[int]) -> StateArrays:
        """Return a copy of the state of some sub-environments, which may repeat."""
        self._require_started("copy_state")
        return StateArrays(*(array.take(env_indices, axis=0) for array in self.arrays))

    def convert_to_maneuvers(self, agent_actions: np.ndarray, aircraft: np.ndarray) -> np.ndarray:
        """Return the turn in degrees and the speed command `[..., 2]` of each action of the records `aircraft`."""
        if self.continuous_actions is None:
            return actions.convert_to_maneuvers(agent_actions, aircraft)
        maneuvers: np.ndarray = agent_actions * np.array([MAX_HEADING_CHANGE_DEG, 1.0])
        return maneuvers

    def reset_from_samples(self, samples: np.ndarray, included: np.ndarray) -> Step:
        """Start the episodes that these arguments of `ScenarioSource.write_scenarios` determine, one for each row."""
        env_indices = np.arange(self.num_envs)
        self.scenario_source.write_scenarios(self.arrays, env_indices, samples, included=included)
        start_episodes(self.arrays, env_indices)
        self._final_states = None
        self._started = True
        return self.observe()

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        state = self.copy_state([self._check_env_index(env_index)])
        intruder_slots = []
        if slot is not None:
            self._check_agent(env_index, slot)
            intruder_slots = self.observer.find_intruders(state, slot)
        features = (*self.features, *(() if self.readings is None else self.readings.features))
        return SceneBuilder(state).build_scene(slot, intruder_slots, features)

    def factors(self, env_index: int, slot: int) -> Factors:
        self._check_agent(env_index, slot)
        state = self.copy_state([env_index])
        return build_factors(self.observer, state, slot, self.observer.find_intruders(state, slot))

    def get_scenario_diagnostics(self) -> list[str]:
        self._require_started("get_scenario_diagnostics")
        episode = self.arrays.episodes[0]
        flights = self.arrays.aircraft[0, : episode["aircraft_count"]]
        starts, stops = self.arrays.polygons[0, 1:].T
        sentences = [
            f"Aircraft: {len(flights)}. Restricted areas: {np.count_nonzero(stops > starts)}. "
            f"Passages narrower than {MAX_PASSAGE_WIDTH_NM:g} NM: {episode['passage_count']}."
        ]
        if self.scenario_source.scenario_count > 1:
            sentences.insert(0, f"This is scenario {episode['scenario']} of {self.scenario_source.scenario_count:,}.")
        for slot, flight in enumerate(flights):
            if flight["has_blocked_endpoint"]:
                sentences.append(f"The start or the goal of {self.possible_agents[slot]} is in a restricted area.")
            if episode["cycles"] == 0 and flight["intrusion_events"]:
                sentences.append(f"{self.possible_agents[slot]} starts within 5 NM of another, so it cannot be clean.")
        return sentences

    def describe_action(self, action: Any) -> str:
        if self.continuous_actions is None:
            return super().describe_action(action)
        return actions.describe_command(action)

    def get_clearances(self) -> np.ndarray:
        aircraft = self.arrays.aircraft
        clearances_nm: np.ndarray = np.minimum(aircraft["closest_nm"] - tables.SEPARATION_NM, aircraft["edge_nm"])
        return clearances_nm

    def get_final_info(self, step: Step, env_index: int, slot: int) -> dict[str, Any]:
        flight = self.arrays.aircraft[env_index, slot]
        metrics = {name: flight[name].item() for name in tables.FLIGHT_METRIC_NAMES}
        is_clean = step.outcomes[env_index, slot] == tables.ARRIVED
        return super().get_final_info(step, env_index, slot) | metrics | {"clean": int(is_clean)}

    def _read_options(self, options: Mapping[str, Any]) -> np.ndarray:
        first_scenario = self._first_scenario
        if options.get("scenario") is not None:
            max_index = self.scenario_source.scenario_count - 1
            first_scenario = validate_int("The option scenario", options["scenario"], 0, max_index)
        if first_scenario < 0:
            return self.arrays.episodes["scenario"] + 1
        return first_scenario % self.scenario_source.scenario_count + np.arange(self.num_envs)

    def _begin(self, scenario_indices: np.ndarray) -> None:
        self._start_episodes(np.arange(self.num_envs), scenario_indices)

    def _start_episodes(self, env_indices: np.ndarray, scenario_indices: np.ndarray | None = None) -> None:
        samples = self.scenario_source.sample_scenarios(self._state["streams"], env_indices)
        self.scenario_source.write_scenarios(self.arrays, env_indices, samples, scenario_indices)
        start_episodes(self.arrays, env_indices)

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        commands = actions
        if self.continuous_actions is None:
            commands = self.convert_to_maneuvers(actions, self.arrays.aircraft)
            commands[..., 0] = (commands[..., 0] / MAX_HEADING_CHANGE_DEG).clip(-1, 1)
        if self._bluesky is not None:
            self._bluesky.fly_aircraft(self.arrays.agent_ids, self.arrays.aircraft, commands, self._tracks)
        parallel_for(self._step_envs, self.num_envs, self.threads, commands, out)

    def _step_envs(self, start: int, stop: int, commands: np.ndarray, out: Step) -> None:
        """Step the sub-environments from `start` to `stop`."""
        state = self.arrays
        env_indices = np.arange(start, stop)
        if self._bluesky is None:
            fly_aircraft(env_indices, state.agent_ids, state.aircraft, commands, self._tracks)
        score_step(env_indices, self._params, self._tracks, state, StepArrays(*get_step_arrays(out)))
        update_routes(env_indices, *state)
        has_ended = out.outcomes != 0
        if has_ended[start:stop].any():
            changed_indices = env_indices[has_ended[start:stop].any(1)]
            self.observer.write_observations(changed_indices, has_ended, state, out.final_rows)
            state.agent_ids[start:stop][has_ended[start:stop]] = -1
            done_indices = env_indices[out.episode_done[start:stop]]
            if self.restart and len(done_indices):
                self._start_episodes(done_indices)
        self.observer.write_observations(env_indices, state.agent_ids >= 0, state, out.observations)

    def _observe(self, out: Step) -> None:
        is_active = self.arrays.agent_ids >= 0
        self.observer.write_observations(np.arange(self.num_envs), is_active, self.arrays, out.observations)

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return tables.is_valid_state(StateArrays(*(arrays[key] for key in StateArrays._fields)))
