import pytest

from sepenv import sector_v0
from sepenv.geometry.airspace import build_airspace
from sepenv.geometry.random_routes import generate_routes

EARTH_RADIUS_NM = 6371 / 1.852

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sectors():
    return [generate_routes(seed) for seed in range(40)]


@pytest.fixture(scope="module")
def batches(sectors):
    return [sector_v0.batch_env(1, scenario={"routes": routes}) for routes in sectors]


def test_generate_routes_covers_range_of_route_counts(sectors):
    assert {len(routes) for routes in sectors} == {2, 3, 4, 5}


def test_generate_routes_includes_bends(sectors):
    assert 15 < sum(any(len(route) > 2 for route in routes) for routes in sectors) < 40


def test_generate_routes_includes_merges(sectors):
    # Each route has one shared junction with itself.
    merge_count = sum(
        build_airspace(routes, EARTH_RADIUS_NM).junctions["is_shared"].sum() > len(routes) for routes in sectors
    )
    assert 8 < merge_count < 35


def test_generate_routes_gives_every_route_a_junction(sectors, batches):
    for routes, batch in zip(sectors, batches, strict=True):
        connected_routes = {
            route for junction in batch.junctions for route in (junction.first_route, junction.second_route)
        }
        assert connected_routes == set(range(len(routes)))


def test_generate_routes_has_no_unavoidable_conflict(batches):
    for batch in batches:
        assert batch.get_scenario_diagnostics()[-1].startswith("Speed changes alone can separate")
