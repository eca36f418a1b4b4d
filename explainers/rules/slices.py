"""A two-dimensional slice of a box, and its intersection with the cells of a partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from cavok.env.features import Features
from cavok.errors import CavokError, UnknownNameError
from cavok.utils.validation import validate_int
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition

_NUM_PROBE_STATES = 2000
_MAX_CAPTION_INPUTS = 3
_MIN_POLYGON_AREA = 1e-14
# A half-plane is represented by a rectangle of this size, which extends beyond every corner of the unit square.
_HALF_PLANE_EXTENT = 4.0


@dataclass(frozen=True, eq=False)
class Slice:
    """The plane through a state that two inputs span.

    Attributes:
        box: The box that is sliced.
        features: The name and unit of each input.
        axes: The indices of the horizontal and the vertical input.
        anchor_state: A state on the slice, which fixes the other inputs, `[num_inputs]`.
    """

    box: Box
    features: Features
    axes: tuple[int, int]
    anchor_state: np.ndarray

    @classmethod
    def from_partition(
        cls,
        partition: Partition,
        features: Features,
        axes: Sequence[int | str] | None = None,
        anchor_state: Any = None,
        states: np.ndarray | None = None,
    ) -> Slice:
        """Create a slice of a partition's box.

        Args:
            partition: The partition.
            features: The name and unit of each input.
            axes: Two inputs, by index or label. None selects the two that most often determine the cell of `states`.
            anchor_state: A state on the slice. None selects the median of `states`, or the center of the box.
            states: Typical states, `[n, num_inputs]`. None selects uniform samples of the box.

        Returns:
            The slice.

        Raises:
            CavokError: If there are fewer than two inputs, or `axes` or `anchor_state` is invalid.
        """
        box = partition.box
        if len(box) < 2:
            raise CavokError("A slice needs at least two inputs.")
        if anchor_state is None:
            anchor_state = (box.low + box.high) / 2 if states is None else np.median(states, 0)
        anchor_state = box.validate_states([anchor_state])[0]
        if axes is None:
            probe_states = box.sample(_NUM_PROBE_STATES) if states is None else states
            axes = _select_informative_inputs(partition, probe_states, anchor_state)
        indices = [_resolve_input_index(axis, features) for axis in axes]
        if len(indices) != 2 or indices[0] == indices[1]:
            raise CavokError(f"A slice needs two different inputs, not {list(axes)}.")
        return cls(box, features, (indices[0], indices[1]), anchor_state)

    def project_states(self, states: np.ndarray) -> np.ndarray:
        """Project states onto the slice.

        Args:
            states: The states, `[n, num_inputs]`.

        Returns:
            Their plot coordinates in physical units, `[n, 2]`.
        """
        return self.features.to_units(states)[:, list(self.axes)]

    def format_caption(self) -> str:
        """Return the values of the fixed inputs as text, or an empty string if there are none or more than three."""
        values = self.features.to_units(self.anchor_state)
        phrases = [
            feature.describe_value(values[axis]) for axis, feature in enumerate(self.features) if axis not in self.axes
        ]
        return f"Where {' and '.join(phrases)}" if 0 < len(phrases) <= _MAX_CAPTION_INPUTS else ""

    def compute_polygons(self, partition: Partition) -> tuple[np.ndarray, np.ndarray]:
        """Intersect the slice with the cells of a partition.

        Args:
            partition: A partition of the same box.

        Returns:
            The indices of the cells that the slice intersects, and their shapely polygons in physical units.
        """
        axes = list(self.axes)
        origin = self.anchor_state.copy()
        origin[axes] = self.box.low[axes]
        normals = partition.planes[:, axes] * self.box.width[axes]
        offsets = partition.planes @ np.append(origin, 1.0)
        polygons_by_cell = {}
        stack = [(0 if len(partition.planes) else -1, shapely.box(0, 0, 1, 1))]
        while stack:
            node, polygon = stack.pop()
            if node < 0:
                polygons_by_cell[~node] = polygon
                continue
            parts = _split_polygon(polygon, normals[node], offsets[node])
            for child, part in zip(partition.children[node], parts, strict=True):
                if part is not None and part.area > _MIN_POLYGON_AREA:
                    stack.append((child, part))
        low, high = self.project_states(np.array([self.box.low, self.box.high]))
        polygons = shapely.transform(list(polygons_by_cell.values()), lambda points: low + points * (high - low))
        return np.array(list(polygons_by_cell)), polygons


def _select_informative_inputs(partition: Partition, states: np.ndarray, anchor_state: np.ndarray) -> list[int]:
    """Return the two inputs that change the cells of the most states when they are fixed at `anchor_state`."""
    states = states[:: 1 + len(states) // _NUM_PROBE_STATES]
    cell_indices = partition.locate(states)
    changed_fractions = [
        np.mean(partition.locate(np.where(input_mask, anchor_state, states)) != cell_indices)
        for input_mask in np.eye(len(anchor_state), dtype=bool)
    ]
    return sorted(np.argsort(-np.array(changed_fractions), kind="stable")[:2].tolist())


def _split_polygon(polygon: Any, normal: np.ndarray, offset: float) -> tuple[Any, ...]:
    """Return the parts of a convex polygon below and above the line `normal @ x + offset = 0`, or None if empty."""
    values = shapely.get_coordinates(polygon) @ normal + offset
    if values.max() <= 0:
        return polygon, None
    if values.min() >= 0:
        return None, polygon
    norm = np.hypot(*normal)
    point_on_line = -offset * normal / norm**2
    across = _HALF_PLANE_EXTENT * normal / norm
    along = np.array([-across[1], across[0]])
    half_planes = [
        point_on_line + np.array([along, -along, sign * across - along, sign * across + along]) for sign in (-1, 1)
    ]
    return tuple(shapely.convex_hull(shapely.intersection(polygon, shapely.polygons(half_planes))))


def _resolve_input_index(axis: int | str, features: Features) -> int:
    if isinstance(axis, str) and not axis.isdecimal():
        if axis not in features.labels:
            raise UnknownNameError("input", axis, features.labels)
        return features.labels.index(axis)
    index = int(axis) if isinstance(axis, str) else axis
    return validate_int("An input index", index, 0, len(features) - 1)
