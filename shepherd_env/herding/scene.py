"""The scene of the herding environment: fence, pen, obstacles, sheep and dogs."""

import math
from dataclasses import dataclass

import numpy as np

from cavok.env.features import Features
from cavok.env.scene import Circle, Line, Marker, Point, Polygon, Role, Scene, Shape
from shepherd_env.herding import features, tables
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.herding.groups import FieldView
from shepherd_env.tables import X, Y

_MARGIN_M = 2.0
_OBSTACLE_VERTEX_COUNT = 32
_LEGEND: dict[Role, str] = {"focus": "dog", "observed": "other dog", "other": "sheep", "landmark": "pen"}


@dataclass(frozen=True)
class HerdingFlock:
    """The sheep, dogs and layout of one sub-environment. Positions are in meters.

    Attributes:
        sheep: Sheep positions, `[sheep_count, 2]`. A sheep keeps its row throughout an episode.
        headings: Sheep headings in radians counterclockwise from east, `[sheep_count]`.
        penned: Whether each sheep is in the pen, `[sheep_count]`.
        dogs: Dog positions, `[dog_count, 2]`.
        pen: The pen's center, `[2]`.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        ticks: The number of ticks since the episode started.
    """

    sheep: np.ndarray
    headings: np.ndarray
    penned: np.ndarray
    dogs: np.ndarray
    pen: np.ndarray
    obstacles: np.ndarray
    ticks: int


def convert_to_point(position: np.ndarray) -> Point:
    """Convert a position to the type that shapes hold.

    Args:
        position: `[2]`.
    """
    return float(position[X]), float(position[Y])


def _build_background(settings: HerdingSettings, view: FieldView) -> tuple[Shape, ...]:
    scenario = settings.scenario
    size_m = scenario.size_m
    angles = np.linspace(0, 2 * math.pi, _OBSTACLE_VERTEX_COUNT, endpoint=False) - math.pi / 2
    outline = scenario.obstacle_radius_m * np.column_stack([np.cos(angles), np.sin(angles)])
    return (
        Line(((0.0, 0.0), (size_m, 0.0), (size_m, size_m), (0.0, size_m), (0.0, 0.0))),
        *(
            Polygon(tuple((x, y) for x, y in (center + outline).round(2).tolist()), f"obstacle {index}")
            for index, center in enumerate(view.obstacles)
        ),
        Circle(convert_to_point(view.pen), scenario.pen_radius_m),
        Marker(convert_to_point(view.pen), "landmark"),
    )


def build_scene(settings: HerdingSettings, view: FieldView, ticks: int, slot: int | None) -> Scene:
    """Build the scene of one sub-environment, without highlights.

    Args:
        settings: The environment's settings.
        view: The sub-environment.
        ticks: The number of ticks since the episode started.
        slot: The slot of the dog in focus, or None for all dogs.

    Returns:
        The scene, in meters. Each dog faces the nearest free sheep.
    """
    shapes: list[Shape] = [Marker((x, y)) for x, y in view.sheep[np.argsort(view.sheep_ids)].tolist()]
    targets = view.sheep[: view.free_count] if view.free_count else view.pen[None]
    for index, position in enumerate(view.dogs):
        offsets_m = targets - position
        east_m, north_m = offsets_m[np.square(offsets_m).sum(1).argmin()]
        role: Role = "focus" if slot in (None, index) else "observed"
        shapes.append(Marker(convert_to_point(position), role, math.atan2(north_m, east_m), str(index), index))
    if slot is not None and settings.sensing_range_m is not None:
        shapes.append(Circle(convert_to_point(view.dogs[slot]), settings.sensing_range_m))
    low = -settings.dog_overrun_m - _MARGIN_M
    high = settings.scenario.size_m - low
    caption = f"tick {ticks}, {settings.sheep - view.free_count} of {settings.sheep} penned"
    return Scene((low, low, high, high), "m", _build_background(settings, view), tuple(shapes), caption, {}, _LEGEND)


def build_highlights(
    feature_table: Features, observation: np.ndarray, position: np.ndarray
) -> dict[str, tuple[Shape, ...]]:
    """Build a line from a dog to the object that each feature describes.

    Args:
        feature_table: The features and readings.
        observation: The dog's observation, `[FEATURE_COUNT]`.
        position: The dog's position, `[2]`.

    Returns:
        The shapes by label. Features of an empty block, or of no single object, have none.
    """
    offsets_m = {features.DOG: np.array([-tables.DISTANCE_SCALE_M * observation[tables.PEN_DISTANCE], 0])}
    for groups, start, scale_m in (
        (features.OBSERVED_DOGS, tables.DOGS_START, tables.DISTANCE_SCALE_M),
        (features.OBSERVED_OBSTACLES, tables.OBSTACLES_START, tables.OBSTACLE_SCALE_M),
    ):
        for rank, group in enumerate(groups):
            offsets_m[group] = scale_m * observation[start + rank * tables.NEIGHBOR_WIDTH :][: tables.DISTANCE]
    offsets_m.update(zip(features.OBSERVED_GROUPS, features.compute_group_offsets_m(observation[None])[0], strict=True))
    east, north = observation[[tables.OUTWARD_EAST, tables.OUTWARD_NORTH]]
    axes = np.array([[east, north], [-north, east]])
    lines: dict[str, tuple[Shape, ...]] = {
        group: (Line((convert_to_point(position), convert_to_point(position + offset_m @ axes))),)
        for group, offset_m in offsets_m.items()
        if offset_m.any()
    }
    return {feature.label: lines.get(feature.group, ()) for feature in feature_table}
