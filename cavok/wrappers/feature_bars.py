"""A scene for an environment that defines none: a bar chart of each agent's observation."""

from collections.abc import Sequence

import numpy as np

from cavok.env.features import Features
from cavok.env.scene import Line, Marker, Role, Scene, Shape

_MAX_LABEL_COUNT = 24
_ASPECT_RATIO = 0.5
"""The scene's height divided by its width."""


def build_feature_bar_scene(
    bar_heights: np.ndarray,
    active_slots: Sequence[int],
    agent_names: Sequence[str],
    features: Features,
    focus_slot: int | None,
) -> Scene:
    """Build a scene with one row for each slot, and one bar in it for each feature.

    Args:
        bar_heights: `[slots, features]`, from -1 to 1.
        active_slots: The slots whose bars are drawn.
        agent_names: The label of each slot.
        features: The label of each column.
        focus_slot: The slot to highlight, if any.
    """
    feature_count = len(features)
    width = feature_count * 1.3
    min_x = feature_count - width
    row_height = width * _ASPECT_RATIO / len(agent_names)
    height = row_height * len(agent_names)
    row_centers = height - row_height * (np.arange(len(agent_names)) + 0.5)

    background = [Line(((0.0, y), (float(feature_count), y))) for y in row_centers.tolist()]
    label_stride = -(-feature_count // _MAX_LABEL_COUNT)
    for column in range(0, feature_count, label_stride):
        background.append(Line(((column + 0.5, 0.0), (column + 0.5, 0.015 * height)), features[column].label))

    shapes: list[Shape] = []
    highlights: dict[str, tuple[Shape, ...]] = {}
    for slot in active_slots:
        y = float(row_centers[slot])
        role: Role = "focus" if slot == focus_slot else "other"
        shapes.append(Marker((min_x * 0.45, y), role, label=agent_names[slot], slot=slot))
        for column, bar_height in enumerate(bar_heights[slot].tolist()):
            top = round(y + 0.45 * row_height * bar_height, 3)
            left = column + 0.25
            right = column + 0.75
            bar = Line(((left, y), (left, top), (right, top), (right, y)))
            shapes.append(bar)
            if slot == focus_slot:
                highlights[features[column].label] = (bar,)
    return Scene(
        bounds=(min_x, -0.15 * height, feature_count + 0.02 * width, 1.02 * height),
        unit="",
        background=tuple(background),
        shapes=tuple(shapes),
        caption="each bar is a feature, within its bounds or through tanh",
        highlights=highlights,
        legend={"focus": "this agent", "other": "another agent"},
    )
