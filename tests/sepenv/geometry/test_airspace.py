import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sepenv import sector_v0


def rotate_routes(routes, center_lat, center_lon):
    """Rotate the sphere so that 41.4 N 92.7 W moves to `center_lat`, `center_lon`."""
    rotation = Rotation.from_euler("zyz", [92.7, 41.4 - center_lat, center_lon], degrees=True)
    rotated_routes = []
    for route in routes:
        lat, lon = np.radians(route).T
        vectors = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        x, y, z = rotation.apply(vectors).T
        rotated_routes.append(np.degrees([np.arcsin(z), np.arctan2(y, x)]).T.tolist())
    return rotated_routes


def measure_first_route(batch):
    points = np.array(batch.scene().background[0].points)
    return np.hypot(*(points[0] - points[-1]))


@pytest.mark.parametrize("center", [(10, 180), (-35, 150), (70, 20), (90, 0)])
@pytest.mark.parametrize("scenario", ["B", "merge"])
def test_airspace_is_invariant_under_rotation(collect_observations, scenario, center):
    original = sector_v0.batch_env(4, scenario=scenario)
    rotated = sector_v0.batch_env(4, scenario={"routes": rotate_routes(original.settings.scenario.routes, *center)})
    original.reset(0)
    rotated.reset(0)
    assert rotated.aircraft()["aircraft_0"].lat == pytest.approx(center[0], abs=2.5)
    assert np.allclose(collect_observations(rotated, 450), collect_observations(original, 450), rtol=0, atol=1e-5)
    assert measure_first_route(original) == pytest.approx(measure_first_route(rotated))


@pytest.mark.parametrize(
    ("second_route", "expected_nm"),
    [
        pytest.param([[1, 1], [0, 1]], (60.04, 60.04), id="ends_on_route"),
        pytest.param([[1, 0.5], [0, 0.5], [0, 1.5], [-1, 1.5]], (30.02, 60.04), id="joins_within_leg"),
        pytest.param([[1, 1.5], [0, 1.5], [0, 0.5], [1, 0.5]], (60.04, 90.06), id="middle_of_opposite_overlap"),
        pytest.param([[1, 0], [0, 1], [-1, 2]], (60.04, 84.91), id="crosses_at_waypoint"),
        pytest.param([[0, 0], [1, 1]], (0, 0), id="same_entry"),
    ],
)
def test_touching_routes_have_one_junction(second_route, expected_nm):
    junctions = sector_v0.batch_env(1, scenario={"routes": [[[0, 0], [0, 2]], second_route]}).junctions
    distances_nm = [(junction.first_nm, junction.second_nm) for junction in junctions]
    assert distances_nm == [pytest.approx(expected_nm, abs=0.02)]
