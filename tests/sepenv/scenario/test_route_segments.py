"""GeoJSON routes that are stored as several lines."""

import json

import pytest

from cavok import CavokError
from sepenv.scenario.schema import SectorScenario

WEST = [10, 47]
MIDDLE = [11, 47]
EAST = [12, 47]
NORTH = [11, 48]


def create_feature(*lines, **properties):
    return {"type": "Feature", "properties": properties, "geometry": {"type": "MultiLineString", "coordinates": lines}}


@pytest.fixture
def load_features(tmp_path):
    def load_scenario(*features):
        path = tmp_path / "routes.geojson"
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        return SectorScenario.find(path)

    return load_scenario


@pytest.mark.parametrize("key", ["name", "NAME", "designator"])
@pytest.mark.parametrize("order", [1, -1])
def test_geojson_joins_chained_legs_of_one_name(load_features, key, order):
    features = [create_feature(line, **{key: "Q7"}) for line in ([WEST, MIDDLE], [MIDDLE, EAST])]
    scenario = load_features(*features[::order])
    assert scenario.routes == (((47, 10), (47, 11), (47, 12)),)
    assert scenario.route_names == ("Q7",)


@pytest.mark.parametrize("names", [("Q7", "Q8"), ("", "")])
def test_geojson_keeps_features_without_common_name_separate(load_features, names):
    features = [create_feature([WEST, MIDDLE], name=names[0]), create_feature([MIDDLE, EAST], name=names[1])]
    assert len(load_features(*features).routes) == 2


def test_geojson_keeps_directions_of_two_way_airway_separate(load_features):
    feature = create_feature([WEST, MIDDLE], [MIDDLE, WEST], [MIDDLE, EAST], [EAST, MIDDLE], name="Q7")
    assert load_features(feature).routes == (((47, 10), (47, 11), (47, 12)), ((47, 12), (47, 11), (47, 10)))


@pytest.mark.parametrize(
    "lines", [[[[179, 45], [180, 45]], [[-180, 45], [-179, 45]]], [[[179, 45], [180, 45], [-180, 45], [-179, 45]]]]
)
def test_geojson_joins_line_cut_at_antimeridian(load_features, lines):
    assert load_features(create_feature(*lines)).routes == (((45, 179), (45, 180), (45, -179)),)


def test_geojson_keeps_closed_chain(load_features):
    feature = create_feature([WEST, EAST], [EAST, NORTH], [NORTH, WEST])
    assert load_features(feature).routes == (((47, 10), (47, 12), (48, 11), (47, 10)),)


@pytest.mark.parametrize("third_line", [[MIDDLE, NORTH], [NORTH, MIDDLE]])
def test_geojson_rejects_ambiguous_chain(load_features, third_line):
    with pytest.raises(CavokError, match=r"'Q7': .*branch or merge at latitude 47, longitude 11"):
        load_features(create_feature([WEST, MIDDLE], [MIDDLE, EAST], third_line, name="Q7"))


def test_geojson_names_route_limit(load_features):
    with pytest.raises(CavokError, match="there are 201 routes, and the limit is 200"):
        load_features(create_feature(*([[10, index / 10], [11, index / 10]] for index in range(201))))
