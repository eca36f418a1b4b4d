"""Small scenarios, written in NM north and east of 52° N 4° E."""

import math

import pytest

from sepenv import free_flight_v0

NM_PER_DEGREE = math.radians(6_371_000) / 1852


def convert_to_lat_lon(north_nm, east_nm):
    return [52 + north_nm / NM_PER_DEGREE, 4 + east_nm / NM_PER_DEGREE / math.cos(math.radians(52))]


@pytest.fixture
def build_layout():
    """Build one scenario of a set from flights (start, goal) and polygons in NM. The default sector is a square."""

    def build(flights, areas=(), sector=((-60, -60), (-60, 60), (60, 60), (60, -60))):
        return {
            "sector": [convert_to_lat_lon(*point) for point in sector],
            "obstacles": [[convert_to_lat_lon(*point) for point in area] for area in areas],
            "aircraft": [
                {"start": convert_to_lat_lon(*start), "goal": convert_to_lat_lon(*goal)} for start, goal in flights
            ],
        }

    return build


@pytest.fixture
def create_batch(build_layout):
    """Create and reset a batch of one sub-environment, from the arguments of `build_layout` and settings."""

    def create(flights, areas=(), **settings):
        scenario = {"scenarios": [build_layout(flights, areas)]}
        env = free_flight_v0.batch_env(1, restart=False, scenario=scenario, **settings)
        env.reset(0)
        return env

    return create
