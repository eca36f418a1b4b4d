import numba
import numpy as np
import pytest

from sepenv.free_flight.geometry.polygons import compute_bearing


def test_compute_bearing_matches_arctan2():
    compute = numba.njit(lambda north, east: compute_bearing(north, east))
    grid = [(north, east) for north in (-2.0, 0.0, 2.0) for east in (-2.0, 0.0, 2.0)]
    points = np.vstack([np.random.default_rng(0).normal(size=(500, 2)) ** 3, grid])
    expected = np.degrees(np.arctan2(points[:, 1], points[:, 0]))
    assert [compute(*point) for point in points] == pytest.approx(expected, abs=1e-9, rel=0)
