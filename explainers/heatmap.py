"""The heatmap of the aircraft separation paper: one square for each value, larger and darker with its magnitude."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from cavok.drawing.style import BACKGROUND_COLOR
from cavok.env.features import Features

UNIT_SQUARE_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
"""`[4, 2]`: the corners of a unit square that is centered at the origin."""
_COLORMAP = colormaps["RdBu_r"]
_MAX_COLUMNS = 12
_MAX_NAMED_COLUMNS = 16
_TILE_FRACTION = 0.92
_MIN_VISIBLE_MAGNITUDE = 1e-3


def build_grid(features: Features) -> tuple[list[str], list[str], np.ndarray]:
    """Arrange features in a grid, with one row for each group and one column for each name.

    If there are too many names, the features fill the rows in order instead.

    Args:
        features: The features.

    Returns:
        The row labels, the column labels, and each feature's column and row index, `[features, 2]`.
    """
    groups = features.groups
    names = features.names
    if len(names) > _MAX_NAMED_COLUMNS:
        rows, columns = np.divmod(np.arange(len(features)), _MAX_COLUMNS)
        column_labels = [f"+{offset}" for offset in range(_MAX_COLUMNS)]
        return features.labels[::_MAX_COLUMNS], column_labels, np.column_stack([columns, rows])
    return groups, names, np.array([(names.index(feature.name), groups.index(feature.group)) for feature in features])


def draw_squares(axes: Axes, centers: np.ndarray, values: np.ndarray, cell_size: float) -> None:
    """Draw values as squares, red if positive and blue if negative, each on a background tile.

    Args:
        axes: The axes.
        centers: `[n, 2]`, the centers of the cells.
        values: `[n]`, from -1 to 1. A square's area is proportional to the magnitude.
        cell_size: The side of a cell, in the coordinates of `axes`.
    """
    tile_corners = UNIT_SQUARE_CORNERS * cell_size * _TILE_FRACTION
    tiles = centers[:, None] + tile_corners
    axes.add_collection(PolyCollection(list(tiles), facecolors=BACKGROUND_COLOR, linewidths=0, zorder=2), autolim=False)
    is_visible = np.abs(values) > _MIN_VISIBLE_MAGNITUDE
    magnitudes = np.abs(values[is_visible])
    squares = centers[is_visible, None] + tile_corners * np.sqrt(magnitudes)[:, None, None]
    intensities = np.sign(values[is_visible]) * (0.25 + 0.65 * magnitudes)
    colors = _COLORMAP(0.5 + intensities / 2)
    axes.add_collection(PolyCollection(list(squares), facecolors=colors, linewidths=0, zorder=3), autolim=False)


def draw_text(axes: Axes, position: Any, text: str, **style: Any) -> None:
    """Draw small text, by default centered.

    Args:
        axes: The axes.
        position: The x and y coordinates.
        text: The text.
        **style: Keyword arguments of `Axes.text`, which override the defaults.
    """
    axes.text(position[0], position[1], text, **{"ha": "center", "va": "center", "fontsize": 8, **style})


def create_canvas(width_inches: float, height_inches: float) -> tuple[Figure, Axes]:
    """Create an empty figure.

    Args:
        width_inches: The figure's width.
        height_inches: The figure's height.

    Returns:
        The figure, and invisible axes whose coordinates are inches from its top left corner.
    """
    figure = Figure(figsize=(width_inches, height_inches))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width_inches), ylim=(height_inches, 0))
    axes.set_axis_off()
    return figure, axes
