"""Drawing of scenes on Matplotlib axes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from matplotlib import patches
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from cavok.drawing.label_placement import LABEL_OFFSET, compute_label_angles, get_text_alignment, select_disjoint_labels
from cavok.drawing.style import BORDER_COLOR, ROLE_STYLES, SECONDARY_COLOR, figure_style
from cavok.env.scene import Circle, Line, Marker, Polygon, Role, Scene, Shape

_LABEL_FONT_SIZE_PT = 8
_POLYGON_FILL_COLOR = "#e6eaef"
_MAX_FULL_SIZE_LANDMARKS = 100
_MAX_SCENARIO_MARKER_LABELS = 10


def _get_marker_style(role: Role, heading: float | None) -> dict[str, Any]:
    """Return the keyword arguments of a `Line2D` that draws markers."""
    style = ROLE_STYLES[role]
    outline = Path([*style["outline"], style["outline"][0]], closed=True)
    return {
        "marker": style["dot"] if heading is None else outline.transformed(Affine2D().rotate(heading)),
        "markersize": style["size"] * (0.55 if heading is None else 1),
        "markeredgecolor": style["color"],
        "markerfacecolor": style["color"] if style["filled"] else "white",
        "linestyle": "none",
    }


def _draw_label(axes: Axes, text: str, anchor: tuple[float, float], angle: float, color: str, **style: Any) -> Artist:
    """Draw text that is offset from `anchor` in the direction `angle`, aligned so that it extends away from it."""
    alignment_x, alignment_y = get_text_alignment(angle)
    offset_pt = LABEL_OFFSET * _LABEL_FONT_SIZE_PT
    return axes.annotate(
        text,
        anchor,
        xytext=(offset_pt * math.cos(angle), offset_pt * math.sin(angle)),
        textcoords="offset points",
        ha=("center", "left", "right")[alignment_x],
        va=("center", "bottom", "top")[alignment_y],
        color=color,
        fontsize=_LABEL_FONT_SIZE_PT,
        zorder=6,
        **style,
    )


def _get_text_height(axes: Axes) -> float:
    """Return the height of a label in the scene's unit."""
    return _LABEL_FONT_SIZE_PT * (axes.viewLim.width / axes.bbox.width * axes.figure.dpi / 72)


def _draw_line_labels(axes: Axes, lines: list[Line]) -> Iterator[Artist]:
    """Label each line behind its first point, unless that would cover the label of an earlier line."""
    anchors = [line.points[0] for line in lines]
    angles = [math.atan2(y - next_y, x - next_x) for (x, y), (next_x, next_y), *_ in (line.points for line in lines)]
    for index in select_disjoint_labels(anchors, angles, [line.label for line in lines], _get_text_height(axes)):
        yield _draw_label(axes, lines[index].label, anchors[index], angles[index], SECONDARY_COLOR, weight="bold")


def _draw_markers(axes: Axes, markers: list[Marker]) -> Iterator[Artist]:
    """Draw one artist for each role and heading. Many landmarks shrink, so that their total area stays constant."""
    groups: dict[tuple[Role, float | None], list[tuple[float, float]]] = {}
    for marker in markers:
        groups.setdefault((marker.role, marker.heading), []).append(marker.position)
    for (role, heading), positions in groups.items():
        style = _get_marker_style(role, heading)
        if role == "landmark" and len(positions) > _MAX_FULL_SIZE_LANDMARKS:
            scale = math.sqrt(_MAX_FULL_SIZE_LANDMARKS / len(positions))
            style |= {"markersize": max(style["markersize"] * scale, 1), "markeredgewidth": 0}
        zorder = 5 - list(ROLE_STYLES).index(role) / 2
        yield axes.add_line(Line2D(*zip(*positions, strict=True), zorder=zorder, **style))


def _draw_marker_labels(axes: Axes, markers: list[Marker], suffixes: Mapping[Any, str]) -> Iterator[Artist]:
    texts = [
        f"{marker.label} ({suffixes[marker.slot]})" if marker.slot in suffixes else marker.label for marker in markers
    ]
    angles = compute_label_angles(markers, texts, _get_text_height(axes))
    for marker, text, angle in zip(markers, texts, angles, strict=True):
        if text:
            weight = "bold" if marker.role == "focus" else "normal"
            yield _draw_label(axes, text, marker.position, angle, ROLE_STYLES[marker.role]["color"], weight=weight)


def draw_shapes(axes: Axes, shapes: Sequence[Shape], label_suffixes: Mapping[int, str] | None = None) -> list[Artist]:
    """Draw shapes and their labels.

    Args:
        axes: Axes from `create_map_axes`.
        shapes: The shapes.
        label_suffixes: By slot, text to append in parentheses to the agent's label.

    Returns:
        The artists that were added to `axes`.
    """
    artists: list[Artist] = []
    for shape in shapes:
        match shape:
            case Line(points):
                line = Line2D(*zip(*points, strict=True), color=BORDER_COLOR, linewidth=1.1, zorder=1)
                artists.append(axes.add_line(line))
            case Polygon(points, label):
                polygon = patches.Polygon(points, facecolor=_POLYGON_FILL_COLOR, edgecolor=BORDER_COLOR, zorder=0.5)
                artists.append(axes.add_patch(polygon))
                if label:
                    artists.append(_draw_label(axes, label, points[0], -math.pi / 2, SECONDARY_COLOR))
            case Circle(center, radius):
                circle = patches.Circle(center, radius, fill=False, edgecolor=SECONDARY_COLOR, linewidth=0.7, zorder=2)
                artists.append(axes.add_patch(circle))
    markers = [shape for shape in shapes if isinstance(shape, Marker)]
    artists += _draw_line_labels(axes, [shape for shape in shapes if isinstance(shape, Line) and shape.label])
    artists += _draw_markers(axes, markers)
    artists += _draw_marker_labels(axes, markers, label_suffixes or {})
    return artists


def draw_highlights(axes: Axes, shapes: Iterable[Shape], color: str) -> None:
    """Highlight lines and polygons with a thick line, and markers and circles with a ring.

    Args:
        axes: Axes from `create_map_axes`.
        shapes: The shapes.
        color: The color of the highlights.
    """
    ring_style: dict[str, Any] = {"marker": "o", "markersize": 21, "markerfacecolor": "none", "markeredgewidth": 2.0}
    for shape in shapes:
        match shape:
            case Line(points) | Polygon(points):
                axes.add_line(Line2D(*zip(*points, strict=True), color=color, linewidth=3.5, alpha=0.8, zorder=2.5))
            case Marker((x, y)) | Circle((x, y)):
                axes.add_line(Line2D([x], [y], markeredgecolor=color, zorder=2.5, **ring_style))


def create_map_axes(
    scene: Scene, top_margin_inches: float = 0.35, bottom_margin_inches: float = 0.5, width_inches: float = 7.0
) -> tuple[Figure, Axes]:
    """Create a figure with the aspect ratio of a scene, and draw the scene's background.

    Args:
        scene: The scene.
        top_margin_inches: The space above the axes.
        bottom_margin_inches: The space below the axes.
        width_inches: The width of the figure.

    Returns:
        The figure, and its axes in the scene's coordinates.
    """
    left, bottom, right, top = scene.bounds
    axes_width = width_inches - 0.85
    axes_height = axes_width * min(max((top - bottom) / (right - left), 0.45), 1.1)
    height_inches = top_margin_inches + axes_height + bottom_margin_inches
    figure = Figure(figsize=(width_inches, height_inches))
    axes = figure.add_axes(
        (
            0.7 / width_inches,
            bottom_margin_inches / height_inches,
            axes_width / width_inches,
            axes_height / height_inches,
        )
    )
    half_width = max(right - left, (top - bottom) * axes_width / axes_height) / 2
    half_height = half_width * axes_height / axes_width
    center_x = (left + right) / 2
    center_y = (bottom + top) / 2
    axes.set(xlim=(center_x - half_width, center_x + half_width), ylim=(center_y - half_height, center_y + half_height))
    axes.locator_params(nbins=5)
    axes.set(xlabel=scene.unit, ylabel=scene.unit)
    draw_shapes(axes, scene.background)
    return figure, axes


def plot_scene(scene: Scene, title: str) -> Figure:
    """Plot a scene, as an overview of its scenario.

    Args:
        scene: The scene.
        title: The figure's title.

    Returns:
        The figure.
    """
    shapes = scene.shapes
    if sum(isinstance(shape, Marker) and bool(shape.label) for shape in shapes) > _MAX_SCENARIO_MARKER_LABELS:
        # This many agent labels would cover the layout, which is the subject of the figure.
        shapes = tuple(replace(shape, label="") if isinstance(shape, Marker) else shape for shape in shapes)
    with figure_style():
        figure, axes = create_map_axes(scene)
        draw_shapes(axes, shapes)
        axes.text(0, 1.015, title, transform=axes.transAxes, weight="bold")
    return figure


def create_legend_handles(scene: Scene) -> list[Artist]:
    """Create the legend handles of a scene's markers.

    Args:
        scene: The scene.

    Returns:
        One handle for each role of `scene.legend` that occurs in the scene.
    """
    headings = {shape.role: shape.heading for shape in (*scene.background, *scene.shapes) if isinstance(shape, Marker)}
    return [
        Line2D([], [], label=name, **_get_marker_style(role, None if headings[role] is None else 0.0))
        for role, name in scene.legend.items()
        if role in headings
    ]
