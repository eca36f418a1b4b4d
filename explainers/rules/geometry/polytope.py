"""A convex polytope inside a box."""

from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import Any

import numpy as np

from cavok.errors import CavokError
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.redundancy import find_essential_rows
from explainers.rules.geometry.simplex import CUT_TOLERANCE

MAX_INPUTS_FOR_VERTICES = 8
"""The number of vertices grows exponentially with the number of inputs."""


def _analyze_halfspaces(box: Box, halfspaces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the results of `find_essential_rows` for a single polytope."""
    row_count = len(halfspaces)
    row_mask, face_masks, balls = find_essential_rows(
        box.normalize_halfspaces(halfspaces), np.arange(row_count), np.array([0, row_count])
    )
    return row_mask, face_masks[0], balls[0]


def remove_redundant_halfspaces(box: Box, halfspaces: np.ndarray) -> np.ndarray:
    """Compute the minimal description of the intersection of a box and some halfspaces.

    Args:
        box: The box.
        halfspaces: The halfspaces, `[num_halfspaces, num_inputs + 1]`.

    Returns:
        The essential rows of `halfspaces`, followed by the essential faces of `box`.
    """
    row_mask, face_mask, _ = _analyze_halfspaces(box, halfspaces)
    return np.concatenate([halfspaces[row_mask], box.faces[face_mask]])


@dataclass(frozen=True, eq=False)
class Polytope:
    """The points that satisfy `A @ x <= b`. The inequalities include the faces of the box that bound the polytope.

    Attributes:
        box: The enclosing box.
        halfspaces: `A` with `-b` as its last column, `[num_halfspaces, num_inputs + 1]`.
    """

    box: Box
    halfspaces: np.ndarray

    @staticmethod
    def of(A: Any, b: Any, low: Any, high: Any) -> Polytope:
        """Create the part of a box where `A @ x <= b`, without redundant inequalities.

        Args:
            A: The coefficients, `[num_halfspaces, num_inputs]`.
            b: The right-hand sides, `[num_halfspaces]`.
            low: The lower bound of the box: one number, or one for each input.
            high: The upper bound of the box: one number, or one for each input.

        Returns:
            The polytope.

        Raises:
            CavokError: If the shapes do not match, or a value is not finite.
        """
        A = np.asarray(A, np.float64)
        b = np.asarray(b, np.float64)
        if A.ndim != 2 or b.shape != A.shape[:1] or not np.isfinite(A).all() or not np.isfinite(b).all():
            raise CavokError(f"A [m, inputs] and b [m] must be finite; their shapes are {A.shape}, {b.shape}.")
        box = Box.from_bounds(low, high, A.shape[1])
        return Polytope(box, remove_redundant_halfspaces(box, np.column_stack([A, -b])))

    @property
    def A(self) -> np.ndarray:
        """The coefficients, `[num_halfspaces, num_inputs]`."""
        return self.halfspaces[:, :-1]

    @property
    def b(self) -> np.ndarray:
        """The right-hand sides, `[num_halfspaces]`."""
        return 0.0 - self.halfspaces[:, -1]

    @property
    def chebyshev_center(self) -> np.ndarray:
        """The center of the largest inscribed ball when the box is scaled to the unit box, `[num_inputs]`."""
        return self.box.denormalize(self._chebyshev_ball[:-1])

    @property
    def has_interior(self) -> bool:
        """Whether a ball of positive radius fits inside."""
        return bool(self._chebyshev_ball[-1] > CUT_TOLERANCE / 100)

    @property
    def vertices(self) -> np.ndarray:
        """The vertices, `[num_vertices, num_inputs]`. A polytope without interior has none."""
        return self.box.denormalize(self._normalized_vertices)

    @property
    def volume(self) -> float:
        """The volume, in the product of the inputs' units."""
        normalized_volume, _ = self._normalized_volume_and_centroid
        return normalized_volume * self.box.volume

    @property
    def centroid(self) -> np.ndarray:
        """The center of volume, `[num_inputs]`."""
        _, normalized_centroid = self._normalized_volume_and_centroid
        return self.box.denormalize(normalized_centroid)

    def intersection(self, other: Polytope) -> Polytope:
        """Intersect two polytopes.

        Args:
            other: A polytope with the same number of inputs.

        Returns:
            The intersection, in this polytope's box and without redundant inequalities.
        """
        halfspaces = np.concatenate([self.halfspaces, other.halfspaces])
        return Polytope(self.box, remove_redundant_halfspaces(self.box, halfspaces))

    def overlaps(self, other: Polytope) -> bool:
        """Test whether two polytopes share interior points, which can be so with no vertex of one inside the other.

        Args:
            other: A polytope with the same number of inputs.

        Returns:
            True if a ball fits inside both.
        """
        return Polytope(self.box, np.concatenate([self.halfspaces, other.halfspaces])).has_interior

    @cached_property
    def _chebyshev_ball(self) -> np.ndarray:
        """The center and the radius, in the unit box."""
        _, _, ball = _analyze_halfspaces(self.box, self.halfspaces)
        return ball

    @cached_property
    def _normalized_vertices(self) -> np.ndarray:
        from scipy.spatial import HalfspaceIntersection

        num_inputs = len(self.box)
        if num_inputs > MAX_INPUTS_FOR_VERTICES:
            raise CavokError(
                f"Vertices and volumes are supported for up to {MAX_INPUTS_FOR_VERTICES} inputs, not {num_inputs}."
            )
        if not self.has_interior:
            return np.empty((0, num_inputs))
        rows = self.box.normalize_halfspaces(self.halfspaces)
        center = self._chebyshev_ball[:-1]
        dual_points = rows[:, :-1] / -(rows[:, :-1] @ center + rows[:, -1])[:, None]
        if num_inputs == 1:
            return center + 1 / np.array([[dual_points.min()], [dual_points.max()]])
        # Qhull loses precision on a thin polytope, so the dual points are whitened first.
        whitened_points, singular_values, rotation = np.linalg.svd(dual_points, full_matrices=False)
        whitened_halfspaces = np.column_stack([whitened_points, -np.ones(len(rows))])
        intersection = HalfspaceIntersection(whitened_halfspaces, np.zeros(num_inputs), qhull_options="Qx Q12")
        vertices: np.ndarray = center + (intersection.intersections / singular_values) @ rotation
        return vertices

    @cached_property
    def _normalized_volume_and_centroid(self) -> tuple[float, np.ndarray]:
        """The volume and centroid in the unit box, summed over the cones from the vertices' mean to the surface."""
        from scipy.spatial import ConvexHull

        vertices = self._normalized_vertices
        num_inputs = len(self.box)
        if not len(vertices):
            return 0.0, self._chebyshev_ball[:-1]
        apex = vertices.mean(0)
        centered_vertices = vertices - apex
        if num_inputs == 1:
            return float(np.ptp(centered_vertices)), apex
        # Joggling (QJ) triangulates non-simplicial facets reliably. The volumes use the unperturbed vertices.
        whitened_vertices = np.linalg.svd(centered_vertices, full_matrices=False)[0]
        cones = centered_vertices[ConvexHull(whitened_vertices, qhull_options="QJ").simplices]
        volumes = np.abs(np.linalg.det(cones)) / factorial(num_inputs)
        return float(volumes.sum()), apex + volumes @ cones.sum(1) / (volumes.sum() * (num_inputs + 1))
