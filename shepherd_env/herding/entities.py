"""The possible causes of a dog's action: groups of sheep, other dogs and obstacles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cavok.env.entities import Encounter, Entity, EntityModel
from cavok.env.scene import Circle, Line, Marker
from shepherd_env.herding import tables
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.herding.groups import FieldView, Group
from shepherd_env.herding.observation import compute_observations
from shepherd_env.herding.scene import convert_to_point

PREDICTION_TICKS = 4
_GROUP_MARGIN_M = 2.0
_MAX_SHEEP_PER_QUERY_BATCH = 2**20
_ABSENT_COORDINATE_M = 1e9
"""A removed dog or obstacle is moved here, beyond every range."""


class HerdingEntities(EntityModel):
    """The groups of free sheep, the dogs and the obstacles of a herding batch, in that order.

    Args:
        env: A herding batch.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._settings: HerdingSettings = env.settings

    def list_entities(self, env_index: int) -> Sequence[Entity]:
        view = self._env.view_field(env_index)
        return [
            *(Entity(f"group_{group.number}", f"group {group.number}") for group in view.groups),
            *(Entity(name, f"dog {slot}", slot) for slot, name in enumerate(self._env.possible_agents)),
            *(Entity(f"obstacle_{index}", f"obstacle {index}") for index in range(len(view.obstacles))),
        ]

    def observe_without(self, env_index: int, slots: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        view = self._env.view_field(env_index)
        observations = np.empty((len(slots), tables.FEATURE_COUNT), np.float32)
        batch_size = _MAX_SHEEP_PER_QUERY_BATCH // (self._settings.sheep + len(view.obstacles))
        for start in range(0, len(slots), batch_size):
            rows = slice(start, start + batch_size)
            fields = _remove_entities(view, slots[rows], removed[rows])
            observations[rows] = compute_observations(self._env.kernel_params, fields, slots[rows])
        # An obstacle is in view if it is no further than the last observed one. The margin covers rounding.
        last_distances = observations[:, tables.GROUPS_START - tables.NEIGHBOR_WIDTH + tables.DISTANCE, None]
        obstacle_distances_m = np.linalg.norm(view.obstacles - view.dogs[:, None], axis=2)[slots]
        is_in_view = ~removed
        is_in_view[:, len(view.groups) + len(view.dogs) :] &= (
            obstacle_distances_m < tables.OBSTACLE_SCALE_M * last_distances + 1e-3
        )
        return observations, is_in_view

    def predict_encounters(
        self, env_index: int, slot: int, entity_indices: Sequence[int], action: np.ndarray, alternative: np.ndarray
    ) -> Sequence[Encounter]:
        view = self._env.view_field(env_index)
        group_count = len(view.groups)
        futures = []
        if any(index < group_count for index in entity_indices):
            futures = self._predict_fields(env_index, slot, np.stack([action, alternative]))
        encounters = []
        for index in entity_indices:
            if index < group_count:
                encounters.append(self._describe_group(view, futures, slot, view.groups[index], alternative))
            elif index < group_count + len(view.dogs):
                encounters.append(_describe_dog(view, slot, index - group_count))
            else:
                encounters.append(self._describe_obstacle(view, slot, index - group_count - len(view.dogs)))
        return encounters

    def _predict_fields(self, env_index: int, slot: int, actions: np.ndarray) -> list[FieldView]:
        """Repeat each of `actions` for `PREDICTION_TICKS`, with the same noise, while the other dogs stay."""
        batch = type(self._env)(len(actions), restart=False, **dict(self._settings))
        batch.restore(self._env.snapshot([env_index]))
        all_actions = np.zeros(batch.action_shape, batch.action_dtype)
        all_actions[:, slot] = actions
        for _ in range(PREDICTION_TICKS):
            batch.step(all_actions)
        return [batch.view_field(index) for index in range(len(actions))]

    def _describe_group(
        self, view: FieldView, futures: list[FieldView], slot: int, group: Group, alternative: np.ndarray
    ) -> Encounter:
        alternative_text = self._env.describe_action(alternative)
        sheep_ids = view.sheep_ids[group.columns]
        pen_distance_m = _compute_distance_m(group.center, view.pen)
        distance_m = _compute_distance_m(group.center, view.dogs[slot])
        centers = [future.sheep[np.isin(future.sheep_ids, sheep_ids)].mean(0) for future in futures]
        progress_m = [pen_distance_m - _compute_distance_m(center, view.pen) for center in centers]
        gaps_m = [
            _compute_distance_m(center, future.dogs[slot]) for center, future in zip(centers, futures, strict=True)
        ]
        if min(distance_m, *gaps_m) < self._settings.dog_range_m:
            outcomes = [f"{abs(value):.1f} m {'toward' if value >= 0 else 'away from'} the pen" for value in progress_m]
            consequence = f"it would move {outcomes[0]}, and with “{alternative_text}” {outcomes[1]}"
        else:
            consequence = f"the dog would be {gaps_m[0]:.0f} m from it, and with “{alternative_text}” {gaps_m[1]:.0f} m"
        sentence = (
            f"Group {group.number} has {len(sheep_ids)} sheep, {distance_m:.0f} m from the dog and "
            f"{pen_distance_m:.0f} m from the pen's center. In {PREDICTION_TICKS} ticks {consequence}."
        )
        values = {
            "sheep": len(sheep_ids),
            "distance_m": distance_m,
            "pen_distance_m": pen_distance_m,
            "progress_m": progress_m[0],
            "alternative_progress_m": progress_m[1],
        }
        radius_m = float(np.linalg.norm(view.sheep[group.columns] - group.center, axis=1).max()) + _GROUP_MARGIN_M
        shapes = (
            Circle(convert_to_point(group.center), radius_m),
            Line((convert_to_point(group.center), convert_to_point(centers[0]))),
            Line((convert_to_point(view.dogs[slot]), convert_to_point(futures[0].dogs[slot]))),
        )
        return Encounter(sentence, values, lambda: shapes)

    def _describe_obstacle(self, view: FieldView, slot: int, index: int) -> Encounter:
        center = view.obstacles[index]
        radius_m = self._settings.scenario.obstacle_radius_m
        distance_m = _compute_distance_m(center, view.dogs[slot])
        values: dict[str, Any] = {"distance_m": distance_m}
        sentence = ""
        if group := _find_nearest_group(view, view.dogs[slot]):
            way = view.pen - group.center
            nearest_point = group.center + way * np.clip((center - group.center) @ way / max(way @ way, 1e-9), 0, 1)
            gap_m = _compute_distance_m(center, nearest_point) - radius_m
            values |= {"group": f"group_{group.number}", "path_gap_m": gap_m}
            relation = "blocks" if gap_m < 0 else f"is {gap_m:.1f} m from"
            sentence = f"Obstacle {index} {relation} the straight path from group {group.number} to the pen."
        return Encounter(sentence, values, lambda: [Circle(convert_to_point(center), radius_m)])


def _compute_distance_m(position: np.ndarray, other_position: np.ndarray) -> float:
    return float(np.linalg.norm(position - other_position))


def _find_nearest_group(view: FieldView, position: np.ndarray) -> Group | None:
    return min(view.groups, key=lambda group: _compute_distance_m(group.center, position), default=None)


def _describe_dog(view: FieldView, slot: int, other_slot: int) -> Encounter:
    position = view.dogs[other_slot]
    values: dict[str, Any] = {"distance_m": _compute_distance_m(position, view.dogs[slot])}
    sentence = ""
    if group := _find_nearest_group(view, position):
        group_distance_m = _compute_distance_m(group.center, position)
        values |= {"group": f"group_{group.number}", "group_distance_m": group_distance_m}
        sentence = (
            f"Dog {other_slot} is {group_distance_m:.0f} m from group {group.number}, and dog {slot} is "
            f"{_compute_distance_m(group.center, view.dogs[slot]):.0f} m from it."
        )
    return Encounter(sentence, values, lambda: [Marker(convert_to_point(position))])


def _remove_entities(view: FieldView, slots: np.ndarray, removed: np.ndarray) -> tables.FieldArrays:
    """Return a copy of `view` for each row of `removed`. A removed group's sheep count as penned."""
    group_count = len(view.groups)
    are_groups_removed, are_dogs_removed, are_obstacles_removed = np.split(
        removed, [group_count, group_count + len(view.dogs)], axis=1
    )
    fields = view.repeat(len(slots))
    fields.dogs[are_dogs_removed & (np.arange(len(view.dogs)) != slots[:, None])] = _ABSENT_COORDINATE_M
    fields.obstacles[are_obstacles_removed] = _ABSENT_COORDINATE_M
    group_indices = np.empty(view.free_count, np.int64)
    for index, group in enumerate(view.groups):
        group_indices[group.columns] = index
    are_sheep_removed = are_groups_removed[:, group_indices]
    order = np.argsort(are_sheep_removed, axis=1, kind="stable")
    fields.flocks[:, :2, : view.free_count] = view.sheep[order].swapaxes(1, 2)
    fields.episodes["free_count"] -= are_sheep_removed.sum(1)
    return fields
