"""The sector as a `BatchEnv`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from cavok.env.base import MAX_OBSERVATION_BYTES, BatchEnv
from cavok.env.features import Factors, Feature, Hazard
from cavok.env.scene import Scene
from cavok.env.step import Step, get_step_arrays
from cavok.errors import CavokError, ResetNeededError
from cavok.jit.thread_pool import parallel_for
from cavok.utils.statistics import FRACTION, Support
from cavok.utils.validation import validate_int
from sepenv import baselines, features, kernel, tables
from sepenv.analysis.patterns import CrossingPatternDetector, TrailPatternDetector
from sepenv.analysis.phrases import describe_situation
from sepenv.analysis.protocol import Junction
from sepenv.analysis.traffic import Traffic
from sepenv.analysis.unavoidable_conflicts import describe_unavoidable_conflicts, describe_unused_routes
from sepenv.bluesky_backend import BlueSkyBackend
from sepenv.config import MAX_ENTRY_STEP, SectorSettings
from sepenv.dynamics.observation import OWNSHIP_SIZE
from sepenv.geometry.airspace import Airspace
from sepenv.geometry.atmosphere import convert_tas_to_cas
from sepenv.geometry.sphere import convert_to_lat_lon
from sepenv.models.disturbances import SectorDisturbances
from sepenv.models.entities import SectorEntities
from sepenv.models.safety import SectorSafety
from sepenv.scenario.layouts import Layouts
from sepenv.scene import SceneBuilder

_MIN_REUSED_SLOT_COUNT = 64
"""In an episode with at most this many aircraft, each aircraft has a slot of its own."""

_get_kernel_state = itemgetter(*kernel.StateArrays._fields)


@dataclass(frozen=True)
class Aircraft:
    """The state of one active aircraft.

    Attributes:
        route: The index of its route.
        flown_nm: Its distance along the route.
        cas_kt: Its calibrated airspeed.
        tas_kt: Its true airspeed.
        lat: Its latitude in degrees.
        lon: Its longitude in degrees.
        altitude_ft: Its altitude.
    """

    route: int
    flown_nm: float
    cas_kt: float
    tas_kt: float
    lat: float
    lon: float
    altitude_ft: float


def _build_states(observations: np.ndarray, is_occupied: np.ndarray) -> np.ndarray:
    """Flatten each slot's ownship features and its flag in `is_occupied` `[envs, slots]`. Empty slots are zero."""
    env_count, slot_count = is_occupied.shape
    states = np.zeros((env_count, slot_count, OWNSHIP_SIZE + 1), np.float32)
    np.copyto(states[..., :-1], observations[..., :OWNSHIP_SIZE], where=is_occupied[..., None])
    states[..., -1] = is_occupied
    return states.reshape(env_count, slot_count * (OWNSHIP_SIZE + 1))


def _is_list_of_arrival_lists(arrivals: Any) -> bool:
    """Return whether the reset option `arrivals` has three levels: sub-environments, aircraft, and route and step."""
    for _ in range(3):
        if (
            not isinstance(arrivals, list | tuple | np.ndarray)
            or getattr(arrivals, "ndim", 1) == 0
            or not len(arrivals)
        ):
            return False
        arrivals = arrivals[0]
    return True


class SectorBatch(BatchEnv):
    """Aircraft keep 3 NM apart on crossing routes, by speed alone.

    `sepenv.sector_v0` specifies the task.

    Args:
        num_envs: The number of sub-environments.
        **options: The options of `BatchEnv` and the fields of `SectorSettings`.

    Raises:
        CavokError: If a setting is invalid, or the batch would exceed the memory limit.
    """

    name = "sector"
    settings_class = SectorSettings
    settings: SectorSettings
    agent_prefix = "aircraft"
    action_names = ("slow down", "hold speed", "speed up")
    action_sizes = (3,)
    action_marks = ("D", "H", "A")
    outcome_names = tables.OUTCOME_NAMES
    metric_names = tables.METRIC_NAMES
    score_name = "exited"
    reset_options = ("arrivals",)
    baselines: ClassVar = {"hold": baselines.create_hold_policy, "right-of-way": baselines.create_right_of_way_policy}
    pattern_detectors = (TrailPatternDetector, CrossingPatternDetector)
    readings = features.READINGS
    entity_model = SectorEntities
    disturbance_model = SectorDisturbances
    safety_model = SectorSafety
    constant_state_keys = ("schedules",)

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        settings = self.settings
        self._params = tables.build_kernel_params(settings, self.restart)
        params = self._params[0]
        self._layouts = Layouts(settings.scenario, settings.get_conditions(), float(params["radius_nm"]))
        self._entry_gaps = np.array(settings.entry_gaps)
        self._timetable = tables.build_timetable(settings)
        min_step_nm = params["min_kt"] * settings.step_s / 3600
        self._max_steps_by_route = np.ceil(self._layouts.max_lengths_nm / min_step_nm).astype(np.int64) + 1

        agent_count, slot_count = self._count_agents_and_slots()
        feature_table = features.build_feature_table(settings.intruders)
        low, high = features.compute_observation_bounds(params, self._layouts, feature_table)
        self._lay_out(slots=slot_count, agents=agent_count, features=feature_table, low=low, high=high)
        self.state_space = spaces.Box(
            np.tile(np.append(low[:OWNSHIP_SIZE], 0), slot_count).astype(np.float32),
            np.tile(np.append(high[:OWNSHIP_SIZE], 1), slot_count).astype(np.float32),
        )
        self._state |= {
            "aircraft": np.zeros((self.num_envs, slot_count), tables.AIRCRAFT_DTYPE),
            "episodes": np.zeros(self.num_envs, tables.EPISODE_DTYPE),
            "schedules": np.zeros((self.num_envs, agent_count), tables.ARRIVAL_DTYPE),
            "layouts": np.zeros(self.num_envs, np.uint64),  # The seeds of a random scenario's routes.
        }

        # A conflict removes two aircraft.
        aircraft_count_support = Support(0, agent_count, event_size=2)
        self.metric_supports = {
            "exited": aircraft_count_support,
            "conflicts": aircraft_count_support,
            "speed_changes": FRACTION,
        }
        # The seed only selects the routes of a random scenario and the gaps after each route's first entry.
        fixed_airspace = self._layouts.fixed_airspace
        self.is_deterministic = fixed_airspace is not None and (
            len(self._timetable) > 0
            or len(set(settings.entry_gaps)) == 1
            or agent_count <= self._layouts.min_route_count
        )
        near_miss_nm = min(settings.separation_nm * 5 / 3, settings.warning_nm)
        self.hazard = Hazard(
            Feature("closest approach", unit="NM"),
            near_miss_nm,
            "conflict",
            step_s=settings.step_s,
            exposure_unit="flight hour",
        )
        self._scene_builder: SceneBuilder | None = None
        self._bluesky: BlueSkyBackend | None = None
        if settings.backend == "bluesky" and fixed_airspace is not None:
            self._bluesky = BlueSkyBackend(settings, self._params, fixed_airspace, self._state["aircraft"])

    def set_max_cycles(self, max_cycles: int | None) -> None:
        super().set_max_cycles(max_cycles)
        self._params = tables.build_kernel_params(self.settings, self.restart)

    @property
    def clock(self) -> np.ndarray:
        """Each sub-environment's time in steps `[envs]`, including the steps skipped while the sector was empty."""
        return self._state["episodes"]["clock"].copy()

    @property
    def junctions(self) -> list[Junction]:
        """Every point at which two routes cross or merge.

        Raises:
            CavokError: If the scenario is random and there are several sub-environments.
        """
        if self._layouts.fixed_airspace is None and self.num_envs > 1:
            raise CavokError(
                "In a random scenario each sub-environment has different junctions. Use a scenario with fixed routes."
            )
        airspace = self._get_airspace(0)
        junctions = []
        for route, other_route in combinations(range(len(airspace.routes)), 2):
            pair = airspace.pairs[route, other_route]
            junctions += [
                Junction(route, float(row["ownship_nm"]), other_route, float(row["intruder_nm"]))
                for row in airspace.junctions[pair["start"] : pair["stop"]]
                if np.isfinite(row["ownship_end_nm"])
            ]
        return junctions

    def get_aircraft_records(self) -> np.ndarray:
        """Return a copy of the `AIRCRAFT_DTYPE` records `[envs, slots]`. Those of empty slots are undefined."""
        return self._state["aircraft"].copy()

    def aircraft(self, env_index: int = 0) -> dict[str, Aircraft]:
        """Describe the active aircraft of one sub-environment.

        Args:
            env_index: The sub-environment.

        Returns:
            Each active agent's state by its name, in order of entry.

        Raises:
            ResetNeededError: If `reset` has not been called.
        """
        traffic = self.build_traffic(env_index)
        tracks = traffic.tracks
        coordinates = convert_to_lat_lon(traffic.compute_unit_vectors(tracks["route"], tracks["flown_nm"])).tolist()
        aircraft_by_agent = {}
        for track_index in np.argsort(traffic.agent_ids):
            route, flown_nm, tas_kt = tracks[["route", "flown_nm", "tas_kt"]][track_index].tolist()
            altitude_ft = float(traffic.airspace.routes["altitude_ft"][route])
            cas_kt = convert_tas_to_cas(tas_kt, altitude_ft)
            lat, lon = coordinates[track_index]
            agent = self.possible_agents[traffic.agent_ids[track_index]]
            aircraft_by_agent[agent] = Aircraft(route, flown_nm, cas_kt, tas_kt, lat, lon, altitude_ft)
        return aircraft_by_agent

    def state(self) -> np.ndarray:
        """Return the global state `[envs, slots * 5]`: each slot's four ownship features and its occupancy flag."""
        self._require_started("state")
        step = self.observe()
        return self._insert_final_states(_build_states(step.observations, step.active))

    @staticmethod
    def _read_final_states(step: Step, env_indices: np.ndarray) -> np.ndarray:
        # The aircraft that are still in the sector when an episode ends are those that were truncated.
        return _build_states(step.final_rows[env_indices, :, :OWNSHIP_SIZE], step.truncated[env_indices])

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        traffic = self.build_traffic(env_index, slot)
        track_index = None if slot is None else traffic.get_track_index(slot)
        return self.get_scene_builder(traffic).build_scene(traffic, track_index)

    def get_scene_builder(self, traffic: Traffic) -> SceneBuilder:
        """Return the builder of scenes for the airspace of `traffic`. The last one is cached."""
        if self._scene_builder is None or self._scene_builder.airspace is not traffic.airspace:
            self._scene_builder = SceneBuilder(traffic, self.settings.scenario.get_route_name)
        return self._scene_builder

    def factors(self, env_index: int, slot: int, *, include_all_aircraft: bool = False) -> Factors:
        """Describe the state variables behind one aircraft's observation.

        Args:
            env_index: The sub-environment.
            slot: The ownship's slot.
            include_all_aircraft: Whether to include the active aircraft that are not its intruders.

        Returns:
            The distance along its route and the speed of the ownship, then of each intruder, then of the others.
        """
        traffic = self.build_traffic(env_index, slot)
        return traffic.build_factors(traffic.get_track_index(slot), include_all_aircraft)

    def describe_features(self, env_index: int, labels_by_slot: Mapping[int, Sequence[str]]) -> dict[int, list[str]]:
        traffic = self.build_traffic(env_index)
        for slot in labels_by_slot:
            self._check_agent(env_index, slot)
        return {
            slot: describe_situation(traffic, traffic.get_track_index(slot), labels)
            for slot, labels in labels_by_slot.items()
        }

    def get_clearances(self) -> np.ndarray:
        return self._state["aircraft"]["closest_nm"].copy()

    def get_scenario_diagnostics(self) -> list[str]:
        settings = self.settings
        airspace = self._get_airspace(0)
        lengths_nm = airspace.routes["length_nm"]
        entry_timing = "on a timetable" if len(self._timetable) else "at random times"
        levels = ", ".join(f"FL{level:03.0f}" for level in np.unique(np.round(airspace.routes["altitude_ft"] / 100)))
        summary = (
            f"Routes: {len(airspace.routes)}, of {lengths_nm.min():.0f} to {lengths_nm.max():.0f} NM. "
            f"Crossings and merges: {len(self.junctions)}. Aircraft: {len(self.possible_agents)}, "
            f"{entry_timing}, at {levels}."
        )
        conflicts = describe_unavoidable_conflicts(settings, airspace, self._timetable)
        return [
            summary,
            *settings.scenario.notes,
            *describe_unused_routes(settings, len(airspace.routes)),
            *(conflicts or ["Speed changes alone can separate any two aircraft after an entry."]),
        ]

    @property
    def kernel_params(self) -> np.ndarray:
        """The settings in the kernels' units: one `PARAMS_DTYPE` record, `[1]`. Do not modify it."""
        return self._params

    def get_stacked_airspace(self) -> Airspace:
        """Return the airspace tables, with a leading axis of one layout or of one for each sub-environment."""
        return self._layouts.get_stacked_tables(self._state["layouts"])

    def _count_agents_and_slots(self) -> tuple[int, int]:
        """Return the numbers of agents in an episode and of slots, after checking the memory limit."""
        if len(self._timetable):
            agent_count = len(self._timetable)
            max_active_count = self._compute_max_active_count(self._timetable)
        else:
            agent_count = self.settings.aircraft
            max_active_count = int((self._max_steps_by_route // min(self.settings.entry_gaps) + 1).sum())
        schedule_bytes = self.num_envs * agent_count * tables.ARRIVAL_DTYPE.itemsize
        if schedule_bytes > MAX_OBSERVATION_BYTES:
            raise CavokError(
                f"{self.num_envs:,} schedules of {agent_count:,} aircraft need {schedule_bytes / 2**30:.1f} GiB; "
                f"the limit is {MAX_OBSERVATION_BYTES / 2**30:.0f} GiB. Lower num_envs."
            )
        # A long episode reuses slots, so that the cost of a step depends on the active aircraft only.
        return agent_count, min(agent_count, max(max_active_count, _MIN_REUSED_SLOT_COUNT))

    def _compute_max_active_count(self, schedule: np.ndarray) -> int:
        """Return the peak number of active aircraft under `schedule` if all fly at the minimum speed."""
        latest_exit_steps = np.sort(schedule["step"] + self._max_steps_by_route[schedule["route"]])
        exited_counts = np.searchsorted(latest_exit_steps, schedule["step"])
        return int((np.arange(len(schedule)) + 1 - exited_counts).max())

    def _get_airspace(self, env_index: int) -> Airspace:
        return self._layouts.get_airspace(self._state["layouts"][env_index])

    def build_traffic(self, env_index: int, slot: int | None = None) -> Traffic:
        """Return the traffic of one sub-environment, after checking that `slot`, if not None, is occupied."""
        if not self._started:
            raise ResetNeededError("There are no aircraft before reset(). Call reset() first.")
        agent_ids = self._state["agent_ids"][self._check_env_index(env_index)]
        if slot is not None:
            self._check_agent(env_index, slot)
        airspace = self._get_airspace(env_index)
        aircraft = self._state["aircraft"][env_index]
        tracks = kernel.compute_tracks(self._params, airspace.routes, airspace.legs, agent_ids, aircraft)
        clock_s = int(self._state["episodes"]["clock"][env_index]) * self.settings.step_s
        return Traffic(self._params, airspace, tracks, agent_ids[tracks["slot"]], clock_s)

    def restart_with_timetables(self, timetables: Sequence[np.ndarray]) -> Step:
        """Start another episode in each sub-environment, on its current routes and with its own timetable.

        Args:
            timetables: For each sub-environment, 1 to `len(possible_agents)` `ARRIVAL_DTYPE` records in order of
                entry. They are not validated; `reset(options={"arrivals": ...})` validates its lists.

        Returns:
            The initial observations.
        """
        self._require_started("restart_with_timetables")
        self._start_episodes(timetables)
        return self.observe()

    def _read_options(self, options: Mapping[str, Any]) -> list[np.ndarray]:
        """Return one timetable for all sub-environments, or one for each."""
        arrivals = options.get("arrivals")
        if arrivals is None:
            return [self._timetable]
        if not _is_list_of_arrival_lists(arrivals):
            return [self._parse_arrivals(arrivals)]
        if len(arrivals) != self.num_envs:
            raise CavokError(
                f"arrivals has {len(arrivals)} lists of [route, step], but num_envs is {self.num_envs}. "
                "Give one list for each sub-environment, or one list for all."
            )
        return [self._parse_arrivals(env_arrivals) for env_arrivals in arrivals]

    def _parse_arrivals(self, arrivals: Any) -> np.ndarray:
        try:
            entries = [(route, step) for route, step in arrivals]
        except TypeError, ValueError:
            raise CavokError(f"arrivals must be a list of [route, step], not {arrivals!r:.80}.") from None
        if not 1 <= len(entries) <= len(self.possible_agents):
            raise CavokError(
                f"arrivals lists {len(entries)} aircraft, but must list 1 to {len(self.possible_agents)} "
                "(the setting `aircraft`)."
            )
        for index, (route, step) in enumerate(entries):
            validate_int(f"The route of arrivals[{index}]", route, 0, self._layouts.min_route_count - 1)
            validate_int(f"The step of arrivals[{index}]", step, 0, MAX_ENTRY_STEP)
        entry_kt = self._layouts.entry_speeds_kt
        entries.sort(key=itemgetter(1, 0))
        timetable = np.array([(0, entry_kt[route], route, step) for route, step in entries], tables.ARRIVAL_DTYPE)
        max_active_count = self._compute_max_active_count(timetable)
        if max_active_count > self.num_slots:
            raise CavokError(
                f"With these arrivals, {max_active_count} aircraft could be active at once, but there are "
                f"{self.num_slots} slots. Lower the setting `entry_gaps` to get more slots."
            )
        return timetable

    def _begin(self, timetables: list[np.ndarray]) -> None:
        if self._layouts.fixed_airspace is None:
            self._state["layouts"][:] = self._state["streams"]
        self._start_episodes(timetables)

    def _start_episodes(self, timetables: Sequence[np.ndarray]) -> None:
        """Reset the traffic, with one timetable for all sub-environments or one for each."""
        self._state["schedules"][:] = 0
        self._state["aircraft"][:] = 0
        self._state["aircraft"]["closest_nm"] = math.inf
        routes, legs, _, _ = self.get_stacked_airspace()
        for env_index, timetable in enumerate(timetables):
            rows = slice(None) if len(timetables) == 1 else slice(env_index, env_index + 1)
            state_arrays = [array[rows] for array in _get_kernel_state(self._state)]
            layout_rows = slice(None) if len(routes) == 1 else rows
            kernel.reset_envs(
                self._params, routes[layout_rows], legs[layout_rows], self._entry_gaps, timetable, *state_arrays
            )

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        if self._bluesky is None:
            self._run_kernel(kernel.FULL_STEP, actions, out)
        else:
            self._bluesky.move_aircraft(self._state["agent_ids"], self._state["aircraft"], actions)
            self._run_kernel(kernel.SKIP_MOTION, actions, out)

    def _observe(self, out: Step) -> None:
        self._run_kernel(kernel.OBSERVE_ONLY, np.empty((0, 0), np.int64), out)

    def _run_kernel(self, mode: int, actions: np.ndarray, out: Step) -> None:
        parallel_for(
            kernel.step_envs,
            self.num_envs,
            self.threads,
            mode,
            self._params,
            *self.get_stacked_airspace(),
            self._entry_gaps,
            self._timetable,
            *_get_kernel_state(self._state),
            actions,
            *get_step_arrays(out),
        )

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        aircraft = arrays["aircraft"]
        episodes = arrays["episodes"]
        schedules = arrays["schedules"]
        route_indices = np.hstack([aircraft["route"], schedules["route"]])
        route_counts = np.array([[len(self._layouts.get_airspace(seed).routes)] for seed in arrays["layouts"]])
        return bool(
            np.all((route_indices >= 0) & (route_indices < route_counts))
            and np.all((episodes["entered"] >= 0) & (episodes["entered"] <= episodes["scheduled"]))
            and np.all(episodes["scheduled"] <= len(self.possible_agents))
            and all(np.all(np.abs(schedules[name]) < 1e6) for name in ("flown_nm", "tas_kt"))
            and all(np.all(np.abs(aircraft[name]) < 1e6) for name in ("flown_nm", "tas_kt", "acceleration_kt_s"))
        )
