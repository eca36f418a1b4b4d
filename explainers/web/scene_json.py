"""Scenes as the JSON that `map.js` draws."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from cavok.env.base import BatchEnv
from cavok.env.scene import Circle, Line, Marker, Polygon, Scene, Shape

_RESOLUTION = 10_000
"""The least number of distinct coordinates across a scene, after rounding."""
_HEADING_DECIMAL_COUNT = 2


def get_action_marks(env: BatchEnv) -> tuple[str, ...]:
    """Get the abbreviations that identify actions on a map.

    Args:
        env: The environment.

    Returns:
        `env.action_marks`, or the action indices as strings if it has none.
    """
    return env.action_marks or tuple(map(str, range(len(env.action_names))))


def serialize_shapes(shapes: Iterable[Shape], scene: Scene, agent_ids: Sequence[int] = ()) -> list[list[Any]]:
    """Serialize shapes as lists, which keep a replay small.

    Args:
        shapes: The shapes.
        scene: The scene that they belong to. Its size determines the precision of the coordinates.
        agent_ids: For each slot, an index into `possible_agents` or -1. By default, no marker is an agent.

    Returns:
        For each shape, one of `["line", points, label]`, `["polygon", points, label]`, `["circle", center, radius]`
        and `["marker", position, label, role, heading, agent_id]`. The last two entries of a marker may be None.
    """
    left, bottom, right, top = scene.bounds
    decimal_count = math.ceil(math.log10(_RESOLUTION / max(right - left, top - bottom)))

    def round_point(point: Sequence[float]) -> list[float]:
        return [round(float(point[0]), decimal_count), round(float(point[1]), decimal_count)]

    rows: list[list[Any]] = []
    for shape in shapes:
        match shape:
            case Marker(position, role, heading, label, slot):
                agent_id = agent_ids[slot] if slot is not None and agent_ids and agent_ids[slot] >= 0 else None
                heading = None if heading is None else round(float(heading), _HEADING_DECIMAL_COUNT)
                rows.append(["marker", round_point(position), label, role, heading, agent_id])
            case Line(points, label):
                rows.append(["line", list(map(round_point, points)), label])
            case Polygon(points, label):
                rows.append(["polygon", list(map(round_point, points)), label])
            case Circle(center, radius):
                rows.append(["circle", round_point(center), round(float(radius), decimal_count)])
    return rows


def serialize_layout(scene: Scene, agent_names: Sequence[str]) -> dict[str, Any]:
    """Serialize the part of a scene that is constant during an episode.

    Args:
        scene: Any scene of the episode.
        agent_names: The environment's `possible_agents`.

    Returns:
        The argument of `SceneMap.setLayout`.
    """
    return {
        "bounds": list(map(float, scene.bounds)),
        "unit": scene.unit,
        "background": serialize_shapes(scene.background, scene),
        "legend": scene.legend,
        "agents": list(agent_names),
    }


def serialize_scene(scene: Scene, agent_ids: Sequence[int]) -> dict[str, Any]:
    """Serialize the part of a scene that changes at each step.

    Args:
        scene: The scene.
        agent_ids: For each slot, an index into `possible_agents` or -1.

    Returns:
        The first argument of `SceneMap.render`.
    """
    return {"caption": scene.caption, "shapes": serialize_shapes(scene.shapes, scene, agent_ids)}
