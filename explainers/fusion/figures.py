"""Plots of a fusion's cell assignment and weak areas, on a slice of the states and in the environment's scene."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from cavok.drawing.scene import create_map_axes
from cavok.drawing.style import BORDER_COLOR, TEXT_COLOR, figure_style
from cavok.env.base import BatchEnv
from cavok.env.scene import Marker, Scene
from explainers.fusion.rollouts import Trajectories
from explainers.fusion.weak_areas import WeakAreas
from explainers.rules.figures import (
    add_color_legend,
    create_slice_panels,
    draw_cells,
    draw_points,
    draw_states,
    get_category_color,
)
from explainers.rules.geometry.partition import Partition
from explainers.rules.ruleset import RuleSet
from explainers.rules.slices import Slice

_MAX_MAP_POINTS = 2500
_FAILURE_COLORMAP = colormaps["Reds"]
_UNVISITED_COLOR = "#e9ecf0"
_NOT_WEAK_COLOR = "#cfe3f1"
_RECEIVER_COLOR = "#dfe3e8"


def plot_expert_assignment(
    partition: Partition, expert_indices: np.ndarray, names: Sequence[str], states: np.ndarray, box_slice: Slice
) -> Figure:
    """Plot which policy each cell is assigned to.

    Args:
        partition: The cells.
        expert_indices: The index into `names` of each cell, `[num_cells]`.
        names: The receiver's name, followed by the senders'.
        states: States to draw as dots, `[n, num_inputs]`.
        box_slice: The slice.

    Returns:
        The figure.
    """
    colors = [_RECEIVER_COLOR, *(get_category_color(index) for index in range(len(names) - 1))]
    with figure_style():
        figure, [axes] = create_slice_panels(box_slice, [""])
        cells, polygons = box_slice.compute_polygons(partition)
        draw_cells(axes, polygons, [colors[index] for index in expert_indices[cells]])
        draw_states(axes, box_slice, states)
        add_color_legend(figure, dict(zip(names, colors, strict=True)))
    return figure


def plot_weak_area_figures(
    rules: RuleSet,
    weak_areas: WeakAreas,
    trajectories: Trajectories,
    axes: Sequence[int | str] | None = None,
    at: Any = None,
) -> dict[str, Figure]:
    """Plot weak areas on a slice and in the scene.

    Args:
        rules: The rules.
        weak_areas: Their weak areas.
        trajectories: The episodes in which these were found.
        axes: The two inputs that span the slice, by index or label. None selects those that most affect the rule.
        at: A state on the slice, `[num_inputs]`. None selects the mean state of the worst area, if there is one.

    Returns:
        The figures by caption. The slice needs two inputs. The scene needs snapshots, and an environment that has one.
    """
    figures = {}
    if len(rules.box) > 1:
        # Weak rules are few and small, so most slices would miss them.
        if at is None and len(weak_areas):
            at = weak_areas.mean_states[weak_areas.worst_index]
        box_slice = Slice.from_partition(rules.partition, rules.labels.features, axes, at, trajectories.states)
        figures["Weak areas among the states"] = _plot_weak_area_slice(weak_areas, box_slice, trajectories)
    if trajectories.snapshots and trajectories.snapshots[0].task.env_class.scene is not BatchEnv.scene:
        figures["Weak areas in the scene, each dot being one decision"] = _plot_weak_area_map(weak_areas, trajectories)
    return figures


def _get_failure_color(failure_rate: Any) -> Any:
    return _FAILURE_COLORMAP(0.3 + 0.7 * failure_rate)


def _get_cell_color(weak_rate: float) -> Any:
    if np.isnan(weak_rate):
        return _UNVISITED_COLOR
    return _get_failure_color(weak_rate) if weak_rate else _NOT_WEAK_COLOR


def _add_failure_colorbar(figure: Figure, **colorbar_options: Any) -> None:
    mappable = ScalarMappable(Normalize(0, 100), ListedColormap(_get_failure_color(np.linspace(0, 1, 64))))
    figure.colorbar(mappable, label="weak rule: % of passes that fail soon after", **colorbar_options)


def _plot_weak_area_slice(weak_areas: WeakAreas, box_slice: Slice, trajectories: Trajectories) -> Figure:
    failure_states = trajectories.states[trajectories.steps_to_failure == 0]
    with figure_style():
        figure, [axes] = create_slice_panels(box_slice, [""])
        cells, polygons = box_slice.compute_polygons(weak_areas.partition)
        draw_cells(axes, polygons, [_get_cell_color(rate) for rate in weak_areas.get_weak_rates(cells)])
        draw_points(axes, box_slice.project_states(failure_states), s=12, c=TEXT_COLOR, marker="x", linewidths=0.7)
        _add_failure_colorbar(figure, ax=axes, shrink=0.7)
        add_color_legend(figure, {"used, not weak": _NOT_WEAK_COLOR, "not used": _UNVISITED_COLOR})
        axes.set_title("× last decision before a failure, seen from above the slice", loc="right", fontsize=8)
    return figure


def _compute_scene_positions(trajectories: Trajectories, rows: np.ndarray) -> tuple[Scene, np.ndarray]:
    """Return the last row's scene, and for each row the mean position of what its agent observes, or else its own."""
    snapshot = trajectories.build_snapshot(rows)
    env = snapshot.task.with_default_backend().batch(len(rows), restart=False)
    env.restore(snapshot)
    positions = []
    for env_index, slot in enumerate(trajectories.slots[rows].tolist()):
        scene = env.scene(env_index, slot)
        markers = [shape for shape in scene.shapes if isinstance(shape, Marker)]
        observed_positions = [marker.position for marker in markers if marker.role == "observed"]
        agent_positions = [marker.position for marker in markers if marker.role == "focus"]
        positions.append(np.mean(observed_positions or agent_positions or [(np.nan, np.nan)], 0))
    return scene, np.array(positions)


def _plot_weak_area_map(weak_areas: WeakAreas, trajectories: Trajectories) -> Figure:
    rows = np.random.default_rng(0).permutation(trajectories.restorable_rows)[:_MAX_MAP_POINTS]
    scene, positions = _compute_scene_positions(trajectories, rows)
    rates = weak_areas.get_weak_rates(weak_areas.partition.locate(trajectories.states[rows]))
    # The points with the highest failure rates are drawn last, so that they are on top.
    weak_indices = np.flatnonzero(rates > 0)[np.argsort(rates[rates > 0])]
    with figure_style():
        figure, axes = create_map_axes(scene, bottom_margin_inches=1.2, width_inches=5.6)
        draw_points(axes, positions[rates == 0], s=5, c=BORDER_COLOR)
        draw_points(axes, positions[weak_indices], s=9, c=_get_failure_color(rates[weak_indices]))
        axes.set_title(f"Where the {scene.legend.get('observed', 'agent')} was", loc="left", fontsize=9.5)
        _add_failure_colorbar(figure, cax=figure.add_axes((0.25, 0.075, 0.6, 0.018)), orientation="horizontal")
    return figure
