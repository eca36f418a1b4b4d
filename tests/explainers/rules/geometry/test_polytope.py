"""Counterexamples to the paper's polytope algorithms, and a comparison with cddlib's exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from explainers.rules import Polytope, extract_rules
from explainers.rules.certificate import compute_exact_vertices

RECTANGLE_NORMALS = [[1, 0], [-1, 0], [0, 1], [0, -1]]
WIDE_BOUNDS = [2, 2, 1, 1]
TALL_BOUNDS = [1, 1, 2, 2]


def create_rectangle(bounds):
    return Polytope.of(RECTANGLE_NORMALS, bounds, -9, 9)


def find_redundant_rows(cdd, halfspaces):
    cdd_rows = [[-Fraction(value) for value in (row[-1], *row[:-1])] for row in halfspaces.tolist()]
    return cdd.gmp.redundant_rows(cdd.gmp.matrix_from_array(cdd_rows, rep_type=cdd.RepType.INEQUALITY))


@pytest.mark.parametrize(("bounds", "other_bounds"), [(WIDE_BOUNDS, TALL_BOUNDS), (TALL_BOUNDS, WIDE_BOUNDS)])
def test_overlaps_detects_crossing_without_contained_vertex(bounds, other_bounds):
    rectangle = create_rectangle(bounds)
    other_rectangle = create_rectangle(other_bounds)
    # The paper's Algorithm 1 tests only for contained vertices.
    assert not (rectangle.vertices @ other_rectangle.A.T <= other_rectangle.b).all(1).any()
    assert rectangle.overlaps(other_rectangle)


def test_intersection_of_crossing_rectangles_is_square():
    intersection = create_rectangle(WIDE_BOUNDS).intersection(create_rectangle(TALL_BOUNDS))
    assert intersection.volume == pytest.approx(4)
    assert len(intersection.b) == 4


@pytest.mark.parametrize("left", [2, 2.5], ids=["touching", "disjoint"])
def test_overlaps_requires_common_interior(left):
    rectangle = create_rectangle(WIDE_BOUNDS)
    neighbor = create_rectangle([3, -left, 1, 1])
    assert not rectangle.overlaps(neighbor)
    assert rectangle.intersection(neighbor).volume == 0


def test_polytope_removes_nested_redundant_bounds():
    """The paper's redundancy removal does not terminate on this input."""
    interval = Polytope.of([[1], [1], [1], [-1]], [3, 2, 1, 4], -9, 9)
    assert interval.A.tolist() == [[1], [-1]]
    assert interval.b.tolist() == [1, 4]


def test_polytope_removes_duplicate_and_tangent_rows():
    square = Polytope.of([[1, 1], [2, 0], *RECTANGLE_NORMALS, [1, 0], [0, 0]], [2, 2, 1, 1, 1, 1, 1, 5], -1, 5)
    assert len(square.b) == 4
    assert square.volume == pytest.approx(4)


def test_centroid_is_center_of_volume():
    pyramid = Polytope.of([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]], [1, 1, 1, 1], [-3, -2, 0], 7)
    assert pyramid.volume == pytest.approx(4 / 3)
    # The mean of the vertices has the height 1/5.
    assert pyramid.centroid == pytest.approx([0, 0, 1 / 4])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "trained", "integers"])
def test_region_geometry_matches_cddlib(cdd, create_network, kind):
    rules = extract_rules(create_network((3, 7, 6, 3), 2, kind), -1, 1)
    partition = rules.partition
    for cell in range(0, len(rules), 1 + len(rules) // 40):
        region = rules.regions[cell]
        all_halfspaces = np.concatenate([partition.halfspaces[partition.paths.get_row(cell)], rules.box.faces])
        exact_vertices = np.array(compute_exact_vertices(all_halfspaces), float)
        distances = np.linalg.norm(exact_vertices[:, None] - region.vertices, axis=-1)
        assert not find_redundant_rows(cdd, region.halfspaces)
        assert len(region.halfspaces) == len(all_halfspaces) - len(find_redundant_rows(cdd, all_halfspaces))
        assert distances.min(0).max() < 1e-9
        assert distances.min(1).max() < 1e-9
