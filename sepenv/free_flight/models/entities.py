"""Aircraft and restricted areas as the removable causes of an action, and their consequences."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cavok.env.entities import Encounter, Entity, EntityModel
from cavok.env.scene import Line, Marker, Shape
from sepenv.free_flight.dynamics.maneuvers import find_aircraft_approach, find_area_approach, fly_maneuver
from sepenv.free_flight.dynamics.observation import TRAFFIC_RANGE_NM
from sepenv.free_flight.episodes import replan_routes
from sepenv.free_flight.scene import SceneBuilder
from sepenv.free_flight.tables import ROUTE_CANDIDATE, StateArrays

_HORIZON_STEPS = 60
_MIN_FUTURE_S = 3.0
"""An earlier closest approach is described as the present distance. Its time would round to 0.0 min."""


class _Approach(NamedTuple):
    distance_nm: float
    time_s: int

    def __str__(self) -> str:
        time_text = "now" if self.time_s < _MIN_FUTURE_S else f"in {self.time_s / 60:.1f} min"
        return f"{self.distance_nm:.1f} NM {time_text}"


def _describe_holding(title: str, approach: _Approach, is_area: bool) -> str:
    if is_area and approach.distance_nm == 0:
        is_inside = approach.time_s == 0
        return (
            f"You are inside {title}"
            if is_inside
            else f"Holding course, you would enter {title} in {approach.time_s} s"
        )
    if approach.time_s < _MIN_FUTURE_S:
        return f"Holding course, you would come no closer to {title} than the present {approach.distance_nm:.1f} NM"
    return f"Holding course, you would pass {title} at {approach}"


def _describe_result(approach: _Approach, is_area: bool) -> str:
    if is_area and approach.distance_nm == 0:
        return f"enters in {approach.time_s} s" if approach.time_s else "starts inside"
    return f"passes at {approach.distance_nm:.1f} NM"


def _build_aircraft_shapes(state: StateArrays, tracks: Sequence[np.ndarray], approach: _Approach) -> list[Shape]:
    """Return the intruder, and the paths of the ownship and the intruder to their closest approach."""
    project_points = SceneBuilder(state).project_points
    paths = [Line(project_points(track[[0, approach.time_s]])) for track in tracks]
    return [Marker(paths[1].points[0]), *paths, Line(tuple(path.points[-1] for path in paths), str(approach))]


def _build_area_shapes(state: StateArrays, polygon_index: int, track: np.ndarray, approach: _Approach) -> list[Shape]:
    """Return the area, and the ownship's path to its closest approach."""
    builder = SceneBuilder(state)
    return [builder.build_polygon(polygon_index), Line(builder.project_points(track[[0, approach.time_s]]))]


class FreeFlightEntities(EntityModel):
    """The entities are the active aircraft in slot order, and then the restricted areas.

    Removing an area replans every route. An encounter has three predictions, up to 10 minutes ahead or until either
    aircraft arrives, in which the cause holds its heading and speed. In "closest_approach_nm" and "time_s" the ownship
    holds too. In those with the prefix "maneuver_" it takes its action, completes that turn and then holds, and in
    those with the prefix "alternative_" it does the same with the action that it would take without the causes. The
    distance to an area is 0 from the time of entry.

    Args:
        env: A free-flight batch.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self.neutral_action = ROUTE_CANDIDATE if env.continuous_actions is None else (0.0, 0.0)

    def list_entities(self, env_index: int) -> Sequence[Entity]:
        slots, polygon_indices = self._find_entities(env_index)
        return [
            *(Entity(self._env.possible_agents[slot], f"aircraft {slot}", slot) for slot in slots.tolist()),
            *(Entity(f"area_{index - 1}", f"restricted area {index - 1}") for index in polygon_indices.tolist()),
        ]

    def observe_without(self, env_index: int, slots: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        env = self._env
        entity_slots, polygon_indices = self._find_entities(env_index)
        # One sub-environment for each distinct set of areas, so that its routes are planned once.
        removed_aircraft, removed_areas = np.split(removed, [len(entity_slots)], axis=1)
        area_sets, area_set_indices = np.unique(removed_areas, axis=0, return_inverse=True)
        planned = env.copy_state([env_index] * len(area_sets))
        set_indices, area_indices = np.nonzero(area_sets)
        planned.polygons[set_indices, polygon_indices[area_indices]] = 0
        replan_routes(planned, np.unique(set_indices))

        def remove_aircraft(variant_state: StateArrays, rows: slice) -> None:
            is_removed = removed_aircraft[rows] & (entity_slots != slots[rows, None])
            variant_state.agent_ids[:, entity_slots] = np.where(is_removed, -1, entity_slots)

        observations = env.observer.observe_variants(planned, area_set_indices, slots, remove_aircraft)
        in_view = ~removed
        if env.settings.observation == "default":
            aircraft = env.arrays.aircraft[env_index]
            ownships, others = aircraft[slots, None], aircraft[entity_slots]
            east_nm = (others["east_nm"] - ownships["east_nm"]) * (others["east_scale"] + ownships["east_scale"]) / 2
            in_view[:, : len(others)] &= (
                np.hypot(others["north_nm"] - ownships["north_nm"], east_nm) <= TRAFFIC_RANGE_NM
            )
        return observations, in_view

    def predict_encounters(
        self, env_index: int, slot: int, entity_indices: Sequence[int], action: np.ndarray, alternative: np.ndarray
    ) -> Sequence[Encounter]:
        state = self._env.copy_state([env_index])
        aircraft = state.aircraft[0]
        entity_slots, polygon_indices = self._find_entities(env_index)
        titles = [entity.title for entity in self.list_entities(env_index)]
        maneuvers = self._env.convert_to_maneuvers(np.array([action, alternative]), aircraft[slot])
        tracks = [
            fly_maneuver(aircraft, slot, turn_deg, speed_command, _HORIZON_STEPS)
            for turn_deg, speed_command in [(0.0, 0.0), *maneuvers]
        ]
        encounters = []
        for index in entity_indices:
            is_area = index >= len(entity_slots)
            if is_area:
                polygon_index = int(polygon_indices[index - len(entity_slots)])
                area = state.vertices[0, slice(*state.polygons[0, polygon_index])]
                approaches = [_Approach(*find_area_approach(track, area)) for track in tracks]
                build_shapes = partial(_build_area_shapes, state, polygon_index, tracks[0], approaches[0])
            else:
                other_track = fly_maneuver(aircraft, int(entity_slots[index]), 0.0, 0.0, _HORIZON_STEPS)
                approaches = [_Approach(*find_aircraft_approach(track, other_track)) for track in tracks]
                build_shapes = partial(_build_aircraft_shapes, state, (tracks[0], other_track), approaches[0])
            values: dict[str, float] = {}
            for prefix, approach in zip(("", "maneuver_", "alternative_"), approaches, strict=True):
                values |= {f"{prefix}closest_approach_nm": approach.distance_nm, f"{prefix}time_s": approach.time_s}
            holding = _describe_holding("it" if len(entity_indices) == 1 else titles[index], approaches[0], is_area)
            results = [_describe_result(approach, is_area) for approach in approaches[1:]]
            sentence = f"{holding}. This action {results[0]}, and the alternative {results[1]}."
            encounters.append(Encounter(sentence, values, build_shapes))
        return encounters

    def _find_entities(self, env_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots of the active aircraft, and the indices of the restricted areas among the polygons."""
        state = self._env.arrays
        starts, stops = state.polygons[env_index, 1:].T
        return np.flatnonzero(state.agent_ids[env_index] >= 0), np.flatnonzero(stops > starts) + 1
