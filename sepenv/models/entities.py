"""The aircraft as the removable causes of an action, and their consequences in a controller's terms."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cavok.env.entities import Encounter, Entity, EntityModel
from cavok.env.scene import Line, Marker, Shape
from sepenv.analysis.encounters import predict_closest_approaches, write_observations_without
from sepenv.analysis.traffic import Traffic
from sepenv.tables import ACCELERATE, DECELERATE, HOLD

_MANEUVERS = {DECELERATE: ("slowing", "minimum", "min_kt"), ACCELERATE: ("speeding up", "maximum", "max_kt")}
_MAX_QUOTED_ENCOUNTERS = 2
"""With more causes, only the closest encounters have a sentence."""
_MIN_FUTURE_S = 3.0
"""An earlier closest approach is described as the present distance. Its time would round to 0.0 min."""


class _Approach(NamedTuple):
    """The fields of `APPROACH_DTYPE`."""

    distance_nm: float
    time_s: float
    ownship_flown_nm: float
    intruder_flown_nm: float

    def __str__(self) -> str:
        time_text = "now" if self.time_s < _MIN_FUTURE_S else f"in {self.time_s / 60:.1f} min"
        return f"{self.distance_nm:.1f} NM {time_text}"


def _describe_holding(intruder: str, approach: _Approach) -> str:
    if approach.time_s < _MIN_FUTURE_S:
        return f"Holding speed, you would be closest to {intruder} now, at {approach.distance_nm:.1f} NM"
    return f"Holding speed, you would pass {intruder} at {approach}"


def _describe_maneuver(traffic: Traffic, ownship_index: int, maneuver: int, approach: _Approach) -> str:
    participle, limit_name, limit_key = _MANEUVERS[maneuver]
    track = traffic.tracks[ownship_index]
    if track["tas_kt"] == traffic.airspace.routes[limit_key][track["route"]]:
        return f"you are already at the {limit_name} speed"
    return f"{participle}, at {approach.distance_nm:.1f} NM"


def _build_shapes(env: Any, traffic: Traffic, track_indices: list[int], approach: _Approach) -> list[Shape]:
    """Return the intruder, and the paths of both aircraft to their closest approach at present speeds."""
    builder = env.get_scene_builder(traffic)
    tracks = traffic.tracks[track_indices]
    end_nm = np.array([approach.ownship_flown_nm, approach.intruder_flown_nm])
    paths = [
        builder.build_route_line(traffic, int(track["route"]), track["flown_nm"], to_nm)
        for track, to_nm in zip(tracks, end_nm, strict=True)
    ]
    return [Marker(paths[1].points[0]), *paths, Line(tuple(path.points[-1] for path in paths), str(approach))]


class SectorEntities(EntityModel):
    """Every active aircraft is an entity, in slot order.

    An encounter has two predictions, in both of which the cause holds its speed. In "closest_approach_nm" and
    "time_s" the ownship holds too. In "maneuver_closest_approach_nm" and "maneuver_time_s" it repeats "maneuver" at
    every step: its action, or the action that the causes prevent if it is holding.

    Args:
        env: A sector batch.
    """

    neutral_action = HOLD

    def __init__(self, env: Any) -> None:
        self._env = env
        self._get_traffic = cache(env.build_traffic)

    def list_entities(self, env_index: int) -> Sequence[Entity]:
        traffic = self._get_traffic(env_index)
        names = self._env.possible_agents
        agents = zip(traffic.agent_ids.tolist(), traffic.tracks["slot"].tolist(), strict=True)
        return [Entity(names[agent_id], f"aircraft {agent_id}", slot) for agent_id, slot in agents]

    def observe_without(self, env_index: int, slots: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        traffic = self._get_traffic(env_index)
        observations = np.zeros((len(slots), len(self._env.features)), np.float32)
        ownship_indices = np.searchsorted(traffic.tracks["slot"], slots)
        in_view = write_observations_without(
            traffic.params, traffic.airspace, traffic.tracks, ownship_indices, removed, observations
        )
        return observations, in_view

    def predict_encounters(
        self, env_index: int, slot: int, entity_indices: Sequence[int], action: np.ndarray, alternative: np.ndarray
    ) -> Sequence[Encounter]:
        traffic = self._get_traffic(env_index)
        maneuver = int(alternative if action == HOLD else action)
        track_slots = traffic.tracks["slot"].tolist()
        slot_pairs = [[slot, track_slots[index]] for index in entity_indices for _ in range(2)]
        approaches = predict_closest_approaches(
            traffic.params,
            traffic.airspace.routes,
            traffic.airspace.legs,
            self._env.get_state_arrays()["aircraft"][env_index, slot_pairs],
            np.array([HOLD, maneuver] * len(entity_indices)),
        )
        ownship_index = track_slots.index(slot)
        pairs = [(_Approach(*holding), _Approach(*other)) for holding, other in approaches.reshape(-1, 2).tolist()]
        quoted_pairs = sorted(pairs, key=min)[:_MAX_QUOTED_ENCOUNTERS]
        encounters = []
        for index, (holding, maneuvering) in zip(entity_indices, pairs, strict=True):
            sentence = ""
            if (holding, maneuvering) in quoted_pairs:
                intruder = "it" if len(entity_indices) == 1 else f"aircraft {traffic.agent_ids[index]}"
                maneuver_text = _describe_maneuver(traffic, ownship_index, maneuver, maneuvering)
                sentence = f"{_describe_holding(intruder, holding)}; {maneuver_text}."
            values = {
                "closest_approach_nm": holding.distance_nm,
                "time_s": holding.time_s,
                "maneuver": maneuver,
                "maneuver_closest_approach_nm": maneuvering.distance_nm,
                "maneuver_time_s": maneuvering.time_s,
            }
            build_shapes = partial(_build_shapes, self._env, traffic, [ownship_index, index], holding)
            encounters.append(Encounter(sentence, values, build_shapes))
        return encounters
