import time

import pytest

from sepenv import sector_v0


def create_crossing(distance_nm, arrivals=()):
    """Return a scenario of two routes that cross `distance_nm` after their entries."""
    return {
        "routes": [[[0, -distance_nm / 60], [0, 1]], [[-distance_nm / 60, 0], [1, 0]]],
        "arrivals": [{"route": route, "time_s": time_s} for route, time_s in arrivals],
    }


@pytest.mark.parametrize(
    ("scenario", "expected_count"),
    [
        *((name, 0) for name in ("A", "B", "cross", "ladder", "merge", "joliet")),
        # At a relative acceleration of 1 m/s², two aircraft gain the required 4.3 NM in about 13 NM of flight.
        (create_crossing(10), 2),
        (create_crossing(16), 0),
        ({"routes": [[[0, 0], [0, 4]], [[0, 4], [0, 0]]]}, 2),
        ({"routes": [[[0, 0], [0, 2]], [[-0.02, 1], [1, 1]]]}, 1),
        # These routes start 2 NM apart and converge without intersecting.
        ({"routes": [[[0, 0], [0, 3]], [[2 / 60, 0], [1 / 60, 3]]]}, 2),
        (create_crossing(10, [(0, 0), (1, 5)]), 1),
        (create_crossing(10, [(0, 0), (1, 50)]), 0),
        (create_crossing(50, [(0, 0), (0, 20)]), 1),
    ],
)
def test_diagnostics_report_unavoidable_conflicts(scenario, expected_count):
    diagnostics = sector_v0.batch_env(1, scenario=scenario).get_scenario_diagnostics()
    assert sum("no change of speed" in diagnostic for diagnostic in diagnostics) == expected_count


@pytest.mark.slow
def test_diagnostics_for_200_routes_finish_within_seconds(create_lattice):
    sector_v0.batch_env(1).get_scenario_diagnostics()  # This compiles the kernels.
    start_s = time.process_time()
    diagnostics = sector_v0.batch_env(1, scenario=create_lattice(200)).get_scenario_diagnostics()
    assert time.process_time() - start_s < 20
    assert any("enters R199 can meet one on R198 within 1 NM" in diagnostic for diagnostic in diagnostics)


def test_diagnostics_report_routes_without_traffic():
    diagnostics = sector_v0.batch_env(1, aircraft=2).get_scenario_diagnostics()
    assert any("only the first 2 of the 3 routes have traffic" in diagnostic for diagnostic in diagnostics)
