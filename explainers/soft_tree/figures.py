"""The tree plot and the trajectory plot."""

import re
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cavok.drawing.scene import create_legend_handles, create_map_axes, draw_highlights, draw_shapes
from cavok.drawing.style import ACCENT_COLOR, BACKGROUND_COLOR, BORDER_COLOR, SECONDARY_COLOR, TEXT_COLOR, figure_style
from cavok.env.scene import Scene
from explainers.heatmap import UNIT_SQUARE_CORNERS, build_grid, create_canvas, draw_squares, draw_text
from explainers.soft_tree.decision_path import DecisionPath
from explainers.soft_tree.nodes import NO, YES
from explainers.soft_tree.tree import Tree

_MAX_LEVELS_SHOWN = 5
_MAX_TERMS_SHOWN = 5
_CHARACTERS_PER_INCH = 16
_CELL_SIZE_INCHES = 0.105
_LINE_HEIGHT_INCHES = 0.165
_LEAF_WIDTH_INCHES = 0.52
_MARGIN_INCHES = 0.2
_PADDING_INCHES = 0.06
_CAPTION = (
    "Each box is a test, laid out as at the left. Red pushes toward yes and blue toward no;\n"
    "the larger the square, the more one standard deviation of that input weighs."
)
_HIGHLIGHT_COLORS = (ACCENT_COLOR, "#cc79a7", "#56b4e9", "#8a6bbe", "#a6a021")


@dataclass(frozen=True)
class _Layout:
    """The geometry of a tree plot, in inches from the top left corner.

    Attributes:
        positions: The center of each visible node.
        terminal_nodes: The leaves, and the roots of collapsed subtrees.
        path_nodes: The nodes on the highlighted path.
        box_size: The width and height of a split's heatmap.
        width: The width of the figure.
    """

    positions: dict[int, np.ndarray]
    terminal_nodes: set[int]
    path_nodes: set[int]
    box_size: np.ndarray
    width: float

    @property
    def split_nodes(self) -> list[int]:
        return [node for node in self.positions if node not in self.terminal_nodes]


class _TextLine(NamedTuple):
    label: str
    text: str
    color: str


def _compute_layout(tree: Tree, path_nodes: set[int], box_size: np.ndarray) -> _Layout:
    """Position the nodes. Subtrees below `_MAX_LEVELS_SHOWN` are collapsed, unless they are on the path."""
    x_positions: dict[int, float] = {}
    terminal_nodes = set()
    min_width = box_size[0] + 0.1

    def position_subtree(node: int, left: float) -> float:
        """Position the subtree of `node` to the right of `left`, and return its right edge."""
        is_collapsed = len(tree.paths[node]) >= _MAX_LEVELS_SHOWN and node not in path_nodes
        if tree.is_leaf(node) or is_collapsed:
            x_positions[node] = left + _LEAF_WIDTH_INCHES / 2
            terminal_nodes.add(node)
            return left + _LEAF_WIDTH_INCHES
        no_child, yes_child = tree.nodes.children[node].tolist()
        right = max(position_subtree(no_child, position_subtree(yes_child, left)), left + min_width)
        midpoint = (x_positions[yes_child] + x_positions[no_child]) / 2
        x_positions[node] = min(max(midpoint, left + min_width / 2), right - min_width / 2)
        return right

    tree_width = position_subtree(0, 0.0)
    width = max(tree_width + 2 * _MARGIN_INCHES, 9.0)
    level_height = box_size[1] + 0.42
    origin = np.array([(width - tree_width) / 2, _MARGIN_INCHES + box_size[1] / 2])
    positions = {node: origin + np.array([x, len(tree.paths[node]) * level_height]) for node, x in x_positions.items()}
    return _Layout(positions, terminal_nodes, path_nodes, box_size, width)


def _wrap_terms(terms: list[str], width: int) -> list[str]:
    """Wrap `terms` into lines of `width` characters, without breaking a line inside a term."""
    text = " ".join(term.replace(" ", "\N{NO-BREAK SPACE}") for term in terms)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(text, width)]


def _format_path(path: DecisionPath, width: int) -> list[_TextLine]:
    """Format each condition on `path` and its input values, in lines of `width` characters."""
    features = path.tree.inputs.features
    lines = []
    for split_number, (node, branch) in enumerate(path.splits, 1):
        columns = path.tree.get_split_inputs(node)
        values = [features[column].format(path.input_values[column]) for column in columns[:_MAX_TERMS_SHOWN]]
        if len(columns) <= _MAX_TERMS_SHOWN:
            terms = path.tree.format_split_terms(node, branch)
        else:
            terms = [f"a test on {len(columns)} inputs"]
            values = [f"{features[column].label} = {value}" for column, value in zip(columns, values, strict=False)]
        for index, text in enumerate(_wrap_terms(terms, width)):
            lines.append(_TextLine("" if index else str(split_number), text, TEXT_COLOR))
        for text in textwrap.wrap(f"here: {', '.join(values)}", width):
            lines.append(_TextLine("", text, SECONDARY_COLOR))
    action_lines = textwrap.wrap(f"Action: {path.tree.format_leaf(path.leaf)}", width)
    return lines + [_TextLine("", text, TEXT_COLOR) for text in action_lines]


def _draw_legend(axes: Axes, tree: Tree, left: float, top: float) -> None:
    """Draw an empty heatmap with labeled rows and columns."""
    row_names, column_names, cells = build_grid(tree.inputs.features)
    cell_size = _LINE_HEIGHT_INCHES
    draw_squares(axes, (cells + 0.5) * cell_size + (left, top), np.zeros(len(cells)), cell_size)
    for row, name in enumerate(row_names):
        axes.text(left - 0.05, top + (row + 0.5) * cell_size, name, ha="right", va="center", fontsize=8)
    for column, name in enumerate(column_names):
        x = left + (column + 0.5) * cell_size
        axes.text(x, top - 0.05, name, rotation=50, rotation_mode="anchor", va="center", fontsize=8)


def _draw_branches(axes: Axes, tree: Tree, layout: _Layout) -> None:
    half_height = layout.box_size[1] / 2
    off_path_segments = []
    for node in layout.split_nodes:
        for branch, label in ((YES, "yes"), (NO, "no")):
            child = int(tree.nodes.children[node, branch])
            start = layout.positions[node] + (0, half_height)
            end = layout.positions[child] - (0, 0.2 if child in layout.terminal_nodes else half_height)
            if child in layout.path_nodes:
                arrow = {"arrowstyle": "-|>", "color": ACCENT_COLOR, "linewidth": 2.4, "shrinkA": 0, "shrinkB": 0}
                axes.annotate("", tuple(end), tuple(start), arrowprops=arrow)
            else:
                off_path_segments.append((start, end))
            if node in layout.path_nodes or node == 0:
                offset = np.array([-0.17 if branch == YES else 0.17, -0.05])
                draw_text(axes, (start + end) / 2 + offset, label, fontsize=7.5, color=SECONDARY_COLOR)
    axes.add_collection(LineCollection(off_path_segments, colors=BORDER_COLOR, linewidths=1, zorder=1), autolim=False)


def _draw_splits(axes: Axes, tree: Tree, layout: _Layout, cells: np.ndarray) -> None:
    nodes = layout.split_nodes
    weights = tree.nodes.weights[nodes] * tree.nodes.deviation
    relative_weights = weights / np.abs(weights).max(1, keepdims=True)
    box_centers = np.array([layout.positions[node] for node in nodes])[:, None]
    cell_centers = box_centers + (cells + 0.5) * _CELL_SIZE_INCHES - (layout.box_size - _PADDING_INCHES) / 2
    draw_squares(axes, cell_centers.reshape(-1, 2), relative_weights.ravel(), _CELL_SIZE_INCHES)
    boxes = PolyCollection(
        list(box_centers + UNIT_SQUARE_CORNERS * layout.box_size),
        facecolors="white",
        edgecolors=[ACCENT_COLOR if node in layout.path_nodes else BORDER_COLOR for node in nodes],
        linewidths=[2.0 if node in layout.path_nodes else 0.8 for node in nodes],
    )
    axes.add_collection(boxes, autolim=False)
    for node in layout.path_nodes - layout.terminal_nodes:
        badge_style = {"boxstyle": "circle,pad=0.2", "facecolor": ACCENT_COLOR, "linewidth": 0}
        corner = layout.positions[node] - layout.box_size / 2
        draw_text(axes, corner, str(len(tree.paths[node]) + 1), weight="bold", bbox=badge_style)


def _draw_terminal_nodes(axes: Axes, tree: Tree, layout: _Layout) -> None:
    for node in layout.terminal_nodes:
        name = "more tests"
        if tree.is_leaf(node):
            # Several controls do not fit under a leaf. The notes list those of the highlighted path.
            name = tree.format_leaf(node) if len(tree.action_sizes) == 1 else "leaf"
        color = ACCENT_COLOR if node in layout.path_nodes else BACKGROUND_COLOR
        box_style = {"facecolor": color, "linewidth": 0, "boxstyle": "round,pad=0.25"}
        label = textwrap.fill(name, 6, break_long_words=False)
        draw_text(axes, layout.positions[node] - (0, 0.17), label, va="top", bbox=box_style)


def plot_tree(tree: Tree, path: DecisionPath | None = None) -> Figure:
    """Plot a tree, with each split's standardized weights as a heatmap.

    Args:
        tree: The tree.
        path: A decision path to highlight, and to list below the tree.

    Returns:
        The figure.
    """
    row_names, column_names, cells = build_grid(tree.inputs.features)
    box_size = np.array([len(column_names), len(row_names)]) * _CELL_SIZE_INCHES + _PADDING_INCHES
    path_nodes = {*(node for node, _ in path.splits), path.leaf} if path else set()
    layout = _compute_layout(tree, path_nodes, box_size)
    notes_top = max(y for _, y in layout.positions.values()) + 0.5
    notes_left = 1.9 + len(column_names) * _LINE_HEIGHT_INCHES
    notes_width = int((layout.width - notes_left) * _CHARACTERS_PER_INCH)
    lines = _format_path(path, notes_width) if path else []
    lines += [_TextLine("", text, SECONDARY_COLOR) for text in textwrap.wrap(tree.inputs.note, notes_width)]
    notes_height = max(1.0 + len(row_names) * _LINE_HEIGHT_INCHES, (len(lines) + 3) * _LINE_HEIGHT_INCHES)
    with figure_style():
        figure, axes = create_canvas(layout.width, notes_top + notes_height + _MARGIN_INCHES)
        if layout.split_nodes:
            _draw_branches(axes, tree, layout)
            _draw_splits(axes, tree, layout, cells)
        _draw_terminal_nodes(axes, tree, layout)
        _draw_legend(axes, tree, 0.95, notes_top + 1.0)
        draw_text(axes, (notes_left, notes_top), _CAPTION, ha="left", va="top", color=SECONDARY_COLOR)
        for index, line in enumerate(lines):
            y = notes_top + (index + 3) * _LINE_HEIGHT_INCHES
            draw_text(axes, (notes_left, y), line.text, ha="left", color=line.color)
            if line.label:
                draw_text(axes, (notes_left - 0.12, y), line.label, weight="bold")
    return figure


def plot_trajectory(path: DecisionPath, scene: Scene, sentence: str, rank_by: str = "contribution") -> Figure:
    """Plot a scene, and highlight the most influential input of each split on a decision path.

    Args:
        path: The decision path.
        scene: The scene at the time of the decision.
        sentence: The advisory to show above the scene.
        rank_by: As for `DecisionPath.compute_influences`.

    Returns:
        The figure.
    """
    features = path.tree.inputs.features
    columns = sorted(set(path.get_key_inputs(rank_by)))
    # A number and the unit that follows it stay on one line.
    title_lines = _wrap_terms(re.split(r"(?<!\d) ", sentence), 88)
    title_height = 0.4 + 0.18 * max(len(title_lines), 1)
    legend_height = 0.19 * max(len(columns), 4)
    with figure_style():
        figure, axes = create_map_axes(scene, top_margin_inches=title_height, bottom_margin_inches=0.75 + legend_height)
        draw_shapes(axes, scene.shapes)
        handles = []
        colors: dict[object, str] = {}
        for column in columns:
            feature = features[column]
            shapes = scene.highlights.get(feature.label, ())
            if shapes not in colors:
                colors[shapes] = _HIGHLIGHT_COLORS[len(colors) % len(_HIGHLIGHT_COLORS)] if shapes else "none"
                draw_highlights(axes, shapes, colors[shapes])
            label = f"{feature.label} = {feature.format(path.input_values[column])}"
            if not shapes:
                label += " (nothing there)"
            handles.append(Line2D([], [], color=colors[shapes], linewidth=3.5, label=label))
        height = figure.get_figheight()
        legend_top = (0.2 + legend_height) / height
        figure.legend(
            handles=create_legend_handles(scene), loc="upper left", bbox_to_anchor=(0.09, legend_top), fontsize=8.5
        )
        figure.legend(handles=handles, loc="upper left", bbox_to_anchor=(0.4, legend_top), fontsize=8.5)
        box_style = {"boxstyle": "round,pad=0.45", "facecolor": "#fdf3dc", "linewidth": 0}
        figure.text(0.11, 1 - 0.17 / height, "\n".join(title_lines), va="top", fontsize=9.5, bbox=box_style)
    return figure
