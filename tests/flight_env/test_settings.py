"""The settings and weather files of the flight environment."""

import numpy as np
import pytest

from cavok import CavokError
from flight_env import baselines, flight_v0, simulator, tables
from flight_env.config import FlightSettings


def run_take_off(step_count, seed=0, **settings):
    """Return the float64 aircraft state after `step_count` steps of the scripted pilot, with the flaps up."""
    env = flight_v0.batch_env(1, restart=False, **settings)
    pilot = baselines.create_pilot_policy(env)
    step = env.reset(seed)
    for _ in range(step_count):
        step = env.step(pilot.select_actions(step))
    return env.snapshot().arrays["aircraft"][0]


@pytest.mark.parametrize(
    ("settings", "expected_s"), [({}, 4), ({"flap_travel_s": 8}, 8), ({"flap_travel_s": 2.5}, 2.5)]
)
def test_flaps_extend_in_flap_travel_s(settings, expected_s):
    env = flight_v0.batch_env(1, scenario="calm", **settings)
    env.reset(0)
    jsbsim = env._cessnas[0].simulator
    jsbsim["fcs/flap-cmd-norm"] = 1
    while jsbsim["fcs/flap-pos-deg"] < 29.999 and jsbsim.get_sim_time() < 20:
        jsbsim.run()
    assert jsbsim.get_sim_time() == pytest.approx(expected_s, abs=0.02)


def test_flap_travel_s_affects_no_other_component():
    states = [run_take_off(200, scenario="strong", flap_travel_s=value) for value in (0.5, 4, 8)]
    assert states[0][tables.HEIGHT] > 100
    assert np.array_equal(states[0], states[1])
    assert np.array_equal(states[0], states[2])


def test_stored_flap_travel_loads_model_with_jsbsim_default_time_step(monkeypatch):
    """Stored traces were recorded with the model loaded at JSBSim's default time step, and must replay exactly."""
    import jsbsim

    time_steps = []

    class RecordingExecutive(jsbsim.FGFDMExec):
        def load_model(self, name):
            time_steps.append(self.get_delta_t())
            return super().load_model(name)

    monkeypatch.setattr(jsbsim, "FGFDMExec", RecordingExecutive)
    settings = FlightSettings(**flight_v0.batch_env(1).stored_setting_defaults)
    simulator.create_simulator(settings.scenario, 0, settings.flap_travel_s)
    assert time_steps == [1 / 120]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("calm", True),
        ("light", False),
        ({"wind_kt": 10, "wind_from_deg": 20}, True),
        ({"wind_kt": 10}, False),
        ({"wind_kt": [0, 10], "wind_from_deg": 20}, False),
        ({"fuel_lb": [100, 300]}, False),
        ({"heading_deg": [-1, 1]}, False),
        ({"turbulence_severity": 1, "turbulence_ft_s": 5}, False),
    ],
)
def test_is_deterministic_matches_flights_from_two_seeds(scenario, expected):
    first, second = (run_take_off(100, seed, scenario=scenario) for seed in (1, 2))
    assert np.array_equal(first, second) == expected
    assert flight_v0.batch_env(1, scenario=scenario).is_deterministic == expected


def test_weather_file_reads_leading_zero_as_decimal(tmp_path):
    path = tmp_path / "weather.yaml"
    path.write_text("wind_kt: 10\nwind_from_deg: 040\n")
    assert flight_v0.batch_env(1, scenario=path).settings.scenario.wind_from_deg == (40, 40)


def test_weather_file_sets_simulator_properties(tmp_path):
    path = tmp_path / "weather.yaml"
    path.write_text("wind_kt: 12\nwind_from_deg: 270\nfuel_lb: [150, 150]\nheading_deg: -2\n")
    jsbsim = simulator.create_simulator(flight_v0.batch_env(1, scenario=path).settings.scenario, 0)
    jsbsim.run()
    assert jsbsim["atmosphere/total-wind-east-fps"] == pytest.approx(12 * 1.68781, abs=0.05)
    assert jsbsim["propulsion/total-fuel-lbs"] == pytest.approx(150, abs=0.05)
    assert jsbsim["attitude/psi-deg"] == pytest.approx(358, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": "stong"}, "Did you mean 'strong'"),
        ({"scenario": {"wind_kt": [9, 3]}}, "wind_kt: expected a number or"),
        ({"scenario": {"turbulence_ft_s": 9}}, "has no effect"),
        ({"scenario": {"turbulence_severity": 8}}, "turbulence_severity"),
        ({"num_envs": 5000}, "at most 2,048"),
    ],
)
def test_batch_env_rejects_invalid_settings(settings, message):
    with pytest.raises(CavokError, match=message):
        flight_v0.batch_env(**settings)
