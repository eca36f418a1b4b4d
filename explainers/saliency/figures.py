"""The saliency map and the position map."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cavok.drawing.scene import create_legend_handles, create_map_axes, draw_shapes
from cavok.drawing.style import ACCENT_COLOR, SECONDARY_COLOR, TEXT_COLOR, figure_style
from cavok.env.features import Factors
from cavok.env.scene import Scene
from explainers.heatmap import build_grid, create_canvas, draw_squares, draw_text

_CELL_SIZE_INCHES = 0.46
_PANEL_GAP_INCHES = 0.3
_VALUE_WIDTH_INCHES = 0.92
_MAX_VALUE_COLUMNS = 3
_MAX_HORIZONTAL_LABEL_LENGTH = 8
_SELECTED_ACTION_STYLE = {
    "weight": "bold",
    "bbox": {"boxstyle": "round,pad=0.3", "facecolor": ACCENT_COLOR, "linewidth": 0},
}


def _needs_rotation(column_labels: list[str]) -> bool:
    return max(map(len, column_labels)) > _MAX_HORIZONTAL_LABEL_LENGTH


def _draw_panel_header(
    axes: Axes, left: float, top: float, column_width: float, column_labels: list[str], title: str, **style: Any
) -> None:
    draw_text(axes, (left + len(column_labels) * column_width / 2, 0.15), title, va="top", fontsize=9, **style)
    rotation = {"rotation": 60, "rotation_mode": "anchor", "ha": "left"} if _needs_rotation(column_labels) else {}
    for column, label in enumerate(column_labels):
        position = (left + (column + 0.5) * column_width, top - 0.1)
        draw_text(axes, position, label, fontsize=7.5, color=SECONDARY_COLOR, **rotation)


def _draw_values(axes: Axes, factors: Factors, centers: np.ndarray) -> None:
    for center, feature, value, low, high in zip(
        centers, factors.features, factors.values, factors.low, factors.high, strict=True
    ):
        text = feature.format(value)
        if 0 < high - low < np.inf:
            text += f"\n({(value - low) / (high - low):.2f})"
        draw_text(axes, center, text, color=SECONDARY_COLOR)


def _draw_scores(axes: Axes, centers: np.ndarray, scores: np.ndarray, perturbed_mask: np.ndarray) -> None:
    draw_squares(axes, centers, scores, _CELL_SIZE_INCHES)
    for center, score, is_perturbed in zip(centers, scores, perturbed_mask, strict=True):
        if not is_perturbed:
            draw_text(axes, center, "fixed", fontsize=7.5, color=SECONDARY_COLOR)
        elif abs(score) >= 0.05:
            color = "white" if abs(score) > 0.62 else TEXT_COLOR
            draw_text(axes, center, f"{score:+.2f}".replace("-", "−"), fontsize=7, color=color)


def _format_caption(factors: Factors, max_score: float, has_fixed_factors: bool, is_continuous: bool) -> str:
    features_and_radii = zip(factors.features, factors.radius, strict=True)
    radius_texts = dict.fromkeys(f"{radius:.3g} {feature.unit}".strip() for feature, radius in features_and_radii)
    change = f"a rise of {' or '.join(radius_texts)}" if len(radius_texts) <= 3 else "a small rise"
    if is_continuous:
        colors = f"Red: {change} raises the control. Blue: lowers it."
        unit = f"of {max_score * 100:.2g}% of the control's range"
    else:
        colors = f"Red: {change} makes the action more likely. Blue: less likely."
        unit = f"in probability of {max_score:.2g}"
    caption = f"{colors} Blank: within 3 standard errors of 0.\nA score of 1 is a change {unit}."
    if has_fixed_factors:
        caption += " “Fixed” is at the end of its range."
    return caption


def plot_saliency_map(
    factors: Factors,
    scores: np.ndarray,
    radius: np.ndarray,
    titles: Sequence[str],
    *,
    selected_action: int | None,
    is_continuous: bool,
) -> Figure:
    """Plot one heatmap for each action or continuous control, with one row for each group, next to the factors' values.

    Args:
        factors: The factors of the decision.
        scores: `[actions, factors]`, with 0 where a score is not significant.
        radius: `[factors]`, the largest perturbation. A factor with 0 is marked as fixed.
        titles: The title of each heatmap.
        selected_action: The heatmap to highlight, if any.
        is_continuous: Whether the scores are fractions of a continuous control's range, instead of probabilities.

    Returns:
        The figure.
    """
    row_labels, column_labels, cells = build_grid(factors.features)
    column_count = len(column_labels)
    max_score = float(np.abs(scores).max())
    left = 0.25 + 0.075 * max(map(len, row_labels))
    top = 1.5 if _needs_rotation(column_labels) else 0.85
    bottom = top + len(row_labels) * _CELL_SIZE_INCHES
    panel_width = max(column_count * _CELL_SIZE_INCHES, 1.0) + _PANEL_GAP_INCHES
    shows_values = column_count <= _MAX_VALUE_COLUMNS
    values_width = column_count * _VALUE_WIDTH_INCHES + _PANEL_GAP_INCHES if shows_values else 0.0
    with figure_style():
        figure, axes = create_canvas(max(left + values_width + len(titles) * panel_width, 7.2), bottom + 0.75)
        for row, label in enumerate(row_labels):
            position = (left - 0.08, top + (row + 0.5) * _CELL_SIZE_INCHES)
            draw_text(axes, position, label, ha="right", fontsize=9, weight="bold" if row == 0 else "normal")
        if shows_values:
            title = "now\n(0 to 1 in its range)"
            _draw_panel_header(axes, left, top, _VALUE_WIDTH_INCHES, column_labels, title, color=SECONDARY_COLOR)
            _draw_values(axes, factors, (cells + 0.5) * (_VALUE_WIDTH_INCHES, _CELL_SIZE_INCHES) + (left, top))
        for action, title in enumerate(titles):
            panel_left = left + values_width + action * panel_width
            style = _SELECTED_ACTION_STYLE if action == selected_action else {}
            _draw_panel_header(axes, panel_left, top, _CELL_SIZE_INCHES, column_labels, title, **style)
            centers = (cells + 0.5) * _CELL_SIZE_INCHES + (panel_left, top)
            _draw_scores(axes, centers, scores[action] / (max_score or 1), radius > 0)
        caption = _format_caption(factors, max_score, has_fixed_factors=not radius.all(), is_continuous=is_continuous)
        draw_text(axes, (0.2, bottom + 0.2), caption, ha="left", va="top", color=SECONDARY_COLOR)
    return figure


def plot_position_map(scene: Scene, marks_by_slot: Mapping[int, str], mark_legend: str = "") -> Figure:
    """Plot a scene in which each agent is labeled with its action.

    Args:
        scene: The scene.
        marks_by_slot: The abbreviation of each agent's action.
        mark_legend: Text that defines the abbreviations.

    Returns:
        The figure.
    """
    with figure_style():
        figure, axes = create_map_axes(scene, bottom_margin_inches=1.15)
        height_inches = figure.get_figheight()
        draw_shapes(axes, scene.shapes, marks_by_slot)
        axes.text(0, 1.015, scene.caption, transform=axes.transAxes, color=SECONDARY_COLOR)
        legend_text = textwrap.fill(mark_legend, 110)
        figure.text(0.5, 0.1 / height_inches, legend_text, color=SECONDARY_COLOR, ha="center", fontsize=8)
        figure.legend(
            handles=create_legend_handles(scene),
            loc="lower center",
            bbox_to_anchor=(0.5, 0.33 / height_inches),
            ncols=4,
            fontsize=8.5,
        )
    return figure
