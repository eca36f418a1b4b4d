"""The scene of the shepherd environment: fence, obstacles, target, sheep and dogs."""

import math
from dataclasses import dataclass

import numpy as np

from cavok.env.features import Features
from cavok.env.scene import Circle, Line, Marker, Point, Polygon, Role, Scene, Shape
from shepherd_env.config import ShepherdSettings

_MARGIN_FRACTION = 0.1
_LEGEND: dict[Role, str] = {"focus": "dog", "observed": "flock's centre", "other": "sheep", "landmark": "target"}


@dataclass(frozen=True)
class Flock:
    """The sheep and dogs of one sub-environment. Positions are in meters.

    Attributes:
        sheep: Sheep positions, `[sheep_count, 2]`.
        headings: Sheep headings in radians counterclockwise from east, `[sheep_count]`.
        dogs: Dog positions, `[dog_count, 2]`.
        centre: The mean sheep position, `[2]`.
        collected: Whether every sheep is within the flock radius of `centre`.
        ticks: The number of ticks since the episode started.
    """

    sheep: np.ndarray
    headings: np.ndarray
    dogs: np.ndarray
    centre: np.ndarray
    collected: bool
    ticks: int


def _compute_square_corners(center: Point, half_side_m: float) -> tuple[Point, ...]:
    x, y = center
    return tuple(
        (x + east * half_side_m, y + north * half_side_m) for east, north in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    )


def build_background(settings: ShepherdSettings) -> tuple[Shape, ...]:
    """Build the static shapes of the scene.

    Args:
        settings: The environment's settings.

    Returns:
        The fence, the target with its circle, and the obstacles.
    """
    scenario = settings.scenario
    half_size_m = scenario.size_m / 2
    fence = _compute_square_corners((half_size_m, half_size_m), half_size_m)
    angles = np.linspace(0, 2 * math.pi, 65)
    target_circle = np.column_stack([np.cos(angles), np.sin(angles)]) * settings.target_radius_m + scenario.target
    # The target is often in a corner, where only a quarter of its circle is inside the field.
    target_circle = target_circle.clip(0, scenario.size_m).round(2)
    return (
        Line((*fence, fence[0])),
        Line(tuple((x, y) for x, y in target_circle.tolist())),
        *(Polygon(_compute_square_corners(center, scenario.obstacle_half_side_m)) for center in scenario.obstacles),
        *(Circle(center, scenario.obstacle_radius_m) for center in scenario.obstacles),
        Marker(scenario.target, "landmark"),
    )


def build_scene(
    settings: ShepherdSettings, background: tuple[Shape, ...], features: Features, flock: Flock, slot: int | None
) -> Scene:
    """Build the scene of one sub-environment.

    Args:
        settings: The environment's settings.
        background: The result of `build_background`.
        features: The features and readings to highlight for the dog in `slot`.
        flock: The positions of the sheep and dogs.
        slot: The slot of the dog in focus, or None for all dogs and no highlights.

    Returns:
        The scene, in meters.
    """
    center_x, center_y = flock.centre.tolist()
    center = (center_x, center_y)
    dog_positions = [(x, y) for x, y in flock.dogs.tolist()]
    shapes: list[Shape] = [Marker((x, y)) for x, y in flock.sheep.tolist()]
    shapes += [Circle(center, settings.flock_radius_m), Marker(center, "observed")]
    for dog_index, (x, y) in enumerate(dog_positions):
        role: Role = "focus" if slot in (None, dog_index) else "other"
        shapes.append(Marker((x, y), role, math.atan2(center_y - y, center_x - x), str(dog_index), dog_index))
    highlights = {}
    if slot is not None:
        segments = {"dog": (dog_positions[slot], center), "flock": (center, settings.scenario.target)}
        highlights = {feature.label: _build_highlight(feature.name, *segments[feature.group]) for feature in features}
    low = -_MARGIN_FRACTION * settings.scenario.size_m
    high = (1 + _MARGIN_FRACTION) * settings.scenario.size_m
    caption = f"tick {flock.ticks}, {'driving' if flock.collected else 'collecting'}"
    return Scene((low, low, high, high), "m", background, tuple(shapes), caption, highlights, _LEGEND)


def _build_highlight(feature_name: str, start: Point, end: Point) -> tuple[Shape, ...]:
    """Return the line from `start` to `end` or, for an east or north offset, that component of the line."""
    if feature_name.startswith("east"):
        end = (end[0], start[1])
    elif feature_name.startswith("north"):
        end = (start[0], end[1])
    return (Line((start, end)),)
