import numpy as np
import pytest
import shapely

from explainers.rules import extract_rules
from explainers.rules.slices import Slice


def test_slice_polygons_match_located_rules(create_network, network_kind):
    rules = extract_rules(create_network((3, 7, 6, 3), 1, network_kind), [-1, -2, -0.5], [1, 3, 0.75], by_action=True)
    box_slice = Slice.from_partition(rules.partition, rules.labels.features, ["x2", 0], [0, 0.3, 0])
    cells, polygons = box_slice.compute_polygons(rules.partition)
    is_large = shapely.area(polygons) > 1e-6
    x2, x0 = shapely.get_coordinates(shapely.centroid(polygons[is_large])).T
    assert shapely.area(polygons).sum() == pytest.approx(2 * 1.25)
    assert (rules.locate(np.column_stack([x0, np.full(len(x0), 0.3), x2])) == cells[is_large]).all()
