"""Plots of rules on a slice of the box."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from shapely.ops import polylabel

from cavok.drawing.style import BACKGROUND_COLOR, SECONDARY_COLOR, TEXT_COLOR, figure_style
from explainers.rules.geometry.partition import Partition
from explainers.rules.labels import NetworkLabels, format_feature_label
from explainers.rules.slices import Slice

# These are light enough for borders and dots to be visible, and distinguishable with color blindness.
_CATEGORY_COLORS = ["#8ec6e8", "#f4c56a", "#86cfb4", "#e3a8c8", "#f3ec9a", "#e69a78", "#a9aede", "#c9c9c9"]
# An area is labeled if it contains a circle of this radius, as a fraction of the panel's size.
_MIN_LABEL_RADIUS = 0.07
_MAX_DOTS = 1500
_MAX_PANEL_COLUMNS = 3


class RulePanel(NamedTuple):
    """The content of one panel of `plot_rules`.

    Attributes:
        partition: The regions, split by action.
        actions: Each region's actions, `[num_regions, num_controls]`.
        labels: The names of the actions.
    """

    partition: Partition
    actions: np.ndarray
    labels: NetworkLabels


def get_category_color(index: int) -> Any:
    """Get the color of an action or of an expert.

    Args:
        index: The index of the category.

    Returns:
        A Matplotlib color.
    """
    if index < len(_CATEGORY_COLORS):
        return _CATEGORY_COLORS[index]
    return colormaps["tab20b"](index % 20, 0.6)


def create_slice_panels(box_slice: Slice, titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Create a figure with one empty panel for each title.

    Args:
        box_slice: The slice, which determines the axis limits and labels.
        titles: The title of each panel.

    Returns:
        The figure and its panels.
    """
    num_columns = min(_MAX_PANEL_COLUMNS, len(titles))
    num_rows = math.ceil(len(titles) / num_columns)
    panel_size_inches = 5.6 if len(titles) == 1 else 3.3
    figure_size = (0.9 + panel_size_inches * num_columns, 1.0 + panel_size_inches * num_rows * 0.92)
    figure = Figure(figsize=figure_size, layout="constrained")
    (left, bottom), (right, top) = box_slice.project_states(np.array([box_slice.box.low, box_slice.box.high]))
    x_label, y_label = (format_feature_label(box_slice.features[axis]) for axis in box_slice.axes)
    panels = []
    for index, title in enumerate(titles):
        axes = figure.add_subplot(
            num_rows, num_columns, index + 1, xlim=(left, right), ylim=(bottom, top), facecolor=BACKGROUND_COLOR
        )
        axes.set(xlabel=x_label, ylabel="" if index % num_columns else y_label)
        axes.set_title(title, loc="left", fontsize=9.5)
        panels.append(axes)
    figure.suptitle(box_slice.format_caption(), x=0.01, ha="left", color=SECONDARY_COLOR, fontsize=8.5)
    return figure, panels


def draw_cells(axes: Axes, polygons: np.ndarray, colors: Sequence[Any]) -> None:
    """Draw filled polygons with white borders.

    Args:
        axes: The panel.
        polygons: Shapely polygons in data coordinates.
        colors: The fill color of each polygon.
    """
    outlines = [shapely.get_coordinates(polygon) for polygon in polygons]
    collection = PolyCollection(outlines, facecolors=colors, edgecolors="white", linewidths=0.35)
    axes.add_collection(collection, autolim=False)


def draw_points(axes: Axes, points: np.ndarray, **style: Any) -> None:
    """Draw a scatter plot above the cells.

    Args:
        axes: The panel.
        points: The data coordinates, `[n, 2]`.
        **style: Keyword arguments of `Axes.scatter`.
    """
    axes.scatter(points[:, 0], points[:, 1], **{"linewidths": 0, "zorder": 3, **style})


def draw_states(axes: Axes, box_slice: Slice, states: np.ndarray) -> None:
    """Draw a subsample of states, projected onto a slice.

    Args:
        axes: The panel.
        box_slice: The slice.
        states: The states, `[n, num_inputs]`.
    """
    subsample = states[:: 1 + len(states) // _MAX_DOTS]
    draw_points(axes, box_slice.project_states(subsample), s=1.5, c=TEXT_COLOR, alpha=0.35)


def add_color_legend(figure: Figure, colors_by_label: Mapping[str, Any]) -> None:
    """Add a legend below the panels.

    Args:
        figure: The figure.
        colors_by_label: The color of each legend entry.
    """
    handles = [Patch(facecolor=color, label=label) for label, color in colors_by_label.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(5, len(handles)))


def _draw_actions(axes: Axes, panel: RulePanel, box_slice: Slice) -> dict[str, Any]:
    """Color each rule by its joint action, and label the large areas. Return the colors by action name."""
    cells, polygons = box_slice.compute_polygons(panel.partition)
    joint_actions = np.ravel_multi_index(tuple(panel.actions[cells].T), panel.labels.action_sizes)
    draw_cells(axes, polygons, [get_category_color(joint_action) for joint_action in joint_actions])
    extent = np.ptp(shapely.get_coordinates(polygons), 0)
    normalized_polygons = shapely.transform(polygons, lambda points: points / extent)
    colors_by_name = {}
    for joint_action, first_index in zip(*np.unique(joint_actions, return_index=True), strict=True):
        name = panel.labels.format_actions(panel.actions[cells[first_index]])
        colors_by_name[name] = get_category_color(joint_action)
        # The buffer closes the gaps that rounding leaves between adjacent polygons.
        buffered_polygons = shapely.buffer(normalized_polygons[joint_actions == joint_action], 1e-6, quad_segs=1)
        for area in shapely.get_parts(shapely.union_all(buffered_polygons)):
            label_position = polylabel(area, 0.01)
            if label_position.distance(area.boundary) > _MIN_LABEL_RADIUS:
                x, y = shapely.get_coordinates(label_position)[0] * extent
                axes.text(x, y, name.replace(" ", "\n", 1), ha="center", va="center", fontsize=7.5, clip_on=True)
    return colors_by_name


def plot_rules(panels: Mapping[str, RulePanel], box_slice: Slice, states: np.ndarray | None = None) -> Figure:
    """Plot rule sets side by side on a slice, colored by action.

    Args:
        panels: The rule sets by title.
        box_slice: The slice.
        states: States to draw as dots in every panel, `[n, num_inputs]`.

    Returns:
        The figure.
    """
    with figure_style():
        figure, all_axes = create_slice_panels(box_slice, list(panels))
        colors_by_name: dict[str, Any] = {}
        for axes, panel in zip(all_axes, panels.values(), strict=True):
            colors_by_name |= _draw_actions(axes, panel, box_slice)
            if states is not None:
                draw_states(axes, box_slice, states)
        add_color_legend(figure, colors_by_name)
    return figure
