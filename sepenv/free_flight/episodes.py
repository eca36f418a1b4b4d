"""The start of episodes, from a scenario set or from the generator."""

from typing import Any

import numpy as np

from cavok.env.disturbances import convert_to_rng_states
from cavok.errors import CavokError
from cavok.jit.rng import sample_uniform_array
from sepenv.free_flight.config import FreeFlightSettings
from sepenv.free_flight.dynamics.scoring import start_flights
from sepenv.free_flight.geometry import generator
from sepenv.free_flight.geometry.routes import build_graphs, plan_routes, update_routes
from sepenv.free_flight.layout import Layout
from sepenv.free_flight.tables import SECTOR, Record, StateArrays, create_state_arrays

_FLIGHT_FIELDS = ["lat", "lon", "goal_lat", "goal_lon", "heading_deg"]


class ScenarioSource:
    """Writes the scenarios that the settings describe into the state of sub-environments.

    Args:
        settings: The environment's settings.

    Attributes:
        scenario_count: The size of the scenario set, or 1 for the random distribution.
        slot_count: The maximum number of aircraft in a scenario.
        polygon_count: The maximum number of polygons in a scenario, including the sector.
        sample_count: The number of uniform samples that determine a scenario: one for each polygon, then each slot.
    """

    def __init__(self, settings: FreeFlightSettings) -> None:
        self._settings = settings
        self._layouts = layouts = settings.scenario.scenarios or ()
        self.scenario_count = len(layouts) or 1
        if layouts:
            self.slot_count = max(len(layout.aircraft) or settings.random_aircraft_count for layout in layouts)
            self.polygon_count = max(len(layout.polygons) for layout in layouts)
            self._vertex_count = max(sum(map(len, layout.polygons)) for layout in layouts)
        else:
            self.slot_count = settings.random_aircraft_count
            self.polygon_count = 1 + settings.random_area_count
            self._vertex_count = (
                generator.MAX_SECTOR_VERTICES + generator.MAX_AREA_VERTICES * settings.random_area_count
            )
        self.sample_count = self.polygon_count + self.slot_count

    def create_state(self, num_envs: int) -> StateArrays:
        """Allocate the state of `num_envs` empty sub-environments, with capacity for every scenario."""
        return create_state_arrays(num_envs, self.slot_count, self.polygon_count, self._vertex_count)

    def sample_scenarios(self, rng_states: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        """Return the uniform samples `[n, sample_count]` of the next scenarios, and advance `rng_states`."""
        return sample_uniform_array(rng_states, env_indices, self.sample_count)

    def write_scenarios(
        self,
        state: StateArrays,
        env_indices: np.ndarray,
        samples: np.ndarray,
        scenario_indices: np.ndarray | None = None,
        included: np.ndarray | None = None,
    ) -> None:
        """Clear sub-environments, and write their polygons and each aircraft's start, heading and goal.

        Args:
            state: The state.
            env_indices: The sub-environments, `[n]`.
            samples: Uniform samples `[n, sample_count]`.
            scenario_indices: The indices in the scenario set, `[n]`, modulo its size. By default, each sector's sample
                selects one.
            included: bool `[n, slots]`: the flights to keep, which take the first slots. By default, all.

        Raises:
            CavokError: If the random flights do not fit in a sector.
        """
        if scenario_indices is None:
            scenario_indices = (samples[:, SECTOR] * self.scenario_count).astype(np.int64)
        rng_states = convert_to_rng_states(samples)
        for array in state:
            array[env_indices] = 0
        state.episodes["scenario"][env_indices] = scenario_indices % self.scenario_count
        for env_index, row_rng_states in zip(env_indices.tolist(), rng_states, strict=True):
            vertices = state.vertices[env_index]
            polygons = state.polygons[env_index]
            episode = state.episodes[env_index]
            if self._layouts:
                layout = self._layouts[episode["scenario"]]
                _write_layout(layout, vertices, polygons, state.aircraft[env_index])
                episode["aircraft_count"] = len(layout.aircraft)
                origin = layout.sector[0]
            else:
                generator.generate_polygons(self._settings.random_sector_scale, row_rng_states, vertices, polygons)
                origin = generator.ORIGIN
            if not episode["aircraft_count"]:
                episode["aircraft_count"] = self._settings.random_aircraft_count
                flights = state.aircraft[env_index, : episode["aircraft_count"]]
                generator.generate_flights(origin, row_rng_states[self.polygon_count :], vertices, polygons, flights)
                if np.isnan(flights[-1]["lat"]):
                    raise CavokError(
                        f"Only {np.isfinite(flights['lat']).sum()} of {len(flights)} random flights fit in the sector. "
                        "Lower the setting `aircraft`, enlarge the sector, or list the flights in the scenario."
                    )
        if included is not None:
            for env_index, is_included in zip(env_indices.tolist(), included, strict=True):
                _keep_flights(state.episodes[env_index], state.aircraft[env_index], is_included)


def _keep_flights(episode: Record, aircraft: np.ndarray, is_included: np.ndarray) -> None:
    """Remove the flights that are not included. If a scenario of a set has none that is, it keeps its first."""
    slots = np.flatnonzero(is_included[: episode["aircraft_count"]])
    aircraft[: len(slots)] = aircraft[slots]
    episode["aircraft_count"] = max(len(slots), 1)


def _write_layout(layout: Layout, vertices: np.ndarray, polygons: np.ndarray, aircraft: np.ndarray) -> None:
    start = 0
    for index, polygon in enumerate(layout.polygons):
        vertices[start : start + len(polygon)] = polygon
        polygons[index] = start, start + len(polygon)
        start += len(polygon)
    flights = [(*flight.start, *flight.goal, flight.initial_heading_deg) for flight in layout.aircraft]
    aircraft[_FLIGHT_FIELDS][: len(flights)] = flights


def export_layout(state: StateArrays, env_index: int) -> dict[str, Any]:
    """Return a sub-environment's scenario as an entry of a scenario set.

    Args:
        state: The state, before the first step of the episode.
        env_index: The sub-environment.
    """
    vertices = state.vertices[env_index]
    sector, *areas = (vertices[start:stop].tolist() for start, stop in state.polygons[env_index] if stop > start)
    flights = state.aircraft[env_index, : state.episodes["aircraft_count"][env_index]][_FLIGHT_FIELDS].tolist()
    return {
        "sector": sector,
        "obstacles": areas,
        "aircraft": [{"start": [*row[:2]], "goal": [*row[2:4]], "heading_deg": row[4]} for row in flights],
    }


def start_episodes(state: StateArrays, env_indices: np.ndarray) -> None:
    """Activate the aircraft of sub-environments whose scenarios have just been written, and plan their routes."""
    build_graphs(env_indices, *state)
    start_flights(env_indices, *state)
    plan_routes(env_indices, *state)
    update_routes(env_indices, *state)


def replan_routes(state: StateArrays, env_indices: np.ndarray) -> None:
    """Plan the routes of sub-environments again, after a change of their restricted areas."""
    build_graphs(env_indices, *state)
    plan_routes(env_indices, *state)
    update_routes(env_indices, *state)
