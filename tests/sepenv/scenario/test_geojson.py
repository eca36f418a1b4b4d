import json
from pathlib import Path

import pytest

from cavok import CavokError

GEOJSON = (Path(__file__).parent.parent / "data" / "two-routes.geojson").read_text()
ROUTES = (((41.0, -93.5), (41.0, -92.0)), ((40.4, -92.75), (41.2, -92.75), (41.7, -92.5)))


def convert_to_qgis_format(text):
    """Add what QGIS writes: a reference system, MultiLineStrings, zero heights and a repeated last point."""
    content = json.loads(text) | {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}}
    for feature in content["features"]:
        points = [[*point, 0.0] for point in feature["geometry"]["coordinates"]]
        feature["geometry"] = {"type": "MultiLineString", "coordinates": [[*points, points[-1]]]}
    return json.dumps(content, indent=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [GEOJSON, convert_to_qgis_format(GEOJSON)], ids=["minimal", "qgis"])
def test_geojson_reads_each_line_as_route(load_scenario_text, text, encoding):
    scenario = load_scenario_text(text, "geojson", encoding).batch.settings.scenario
    assert scenario.routes == ROUTES
    assert scenario.route_names == ("eastbound", "northbound")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[-92.75, 40.4]", "[40.4, -92.75]", r"feature 2 'northbound': waypoints\[0\]: the latitude -92.75"),
        ("40.4", "NaN", r"feature 2 'northbound': waypoints\[0\]\[0\]: .*finite"),
        ("[-92.0, 41.0]", "[-93.5, 41.0]", "feature 1 'eastbound': .*no length"),
        ("41.2], [-92.5, 41.7]", "41.2, 900], [-92.5, 41.7, 950]", "feature 2 .*heights 900 and 950"),
        ('"features"', '"crs": {"properties": {"name": "EPSG:3857"}}, "features"', "EPSG:3857. Save it as WGS 84"),
        ("LineString", "MultiPoint", "no LineString"),
        ("LineString", "linestring", "feature 1 .*Did you mean 'LineString'"),
        ("]}\n", "", "line 6: not valid JSON"),
        (GEOJSON, "[" * 100_000, "nested too deeply"),
        (GEOJSON, " " * 2_000_001, "larger than the limit"),
    ],
    ids=range(10),
)
def test_geojson_error_names_file_and_location(load_scenario_text, old, new, message):
    with pytest.raises(CavokError, match=rf"custom\.geojson.*{message}"):
        load_scenario_text(GEOJSON.replace(old, new), "geojson")
