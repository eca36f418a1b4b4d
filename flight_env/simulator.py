"""The interface to JSBSim's Cessna 172. No other module uses JSBSim."""

import math
from typing import Any

import numpy as np

from cavok.utils.validation import require_extra
from flight_env import tables
from flight_env.config import Weather

_SENSOR_PROPERTIES = (
    "position/h-agl-ft",
    "velocities/h-dot-fps",
    "velocities/vc-kts",
    "attitude/theta-deg",
    "attitude/phi-deg",
    "attitude/psi-deg",
    "velocities/p-rad_sec",
    "velocities/q-rad_sec",
    "position/from-start-neu-e-ft",
    "position/from-start-neu-n-ft",
    "velocities/v-east-fps",
    "velocities/v-north-fps",
    "velocities/r-rad_sec",
    "gear/wow",
)
_CONTROL_PROPERTIES = ("elevator-cmd-norm", "aileron-cmd-norm", "throttle-cmd-norm", "flap-cmd-norm")
_GROUND_CONTROL_PROPERTIES = ("steer-cmd-norm", "rudder-cmd-norm", "left-brake-cmd-norm", "right-brake-cmd-norm")
_ELEVATOR_VALUES, _AILERON_VALUES, _THROTTLE_VALUES, _FLAP_VALUES_DEG = (control.values for control in tables.CONTROLS)
_TICKS = range(tables.TICKS_PER_STEP)
_NO_TOUCHDOWN = (0.0, 0.0, 0.0)
_GROUND_MODEL_HEIGHT_FT = 50.0
"""Ground reactions are simulated only below this predicted height."""


def sample_conditions(weather: Weather, rng: np.random.Generator) -> dict[str, float]:
    """Sample the conditions of one flight.

    Args:
        weather: The ranges.
        rng: The flight's generator.

    Returns:
        A value for each of the weather's ranges, by field name.
    """
    return {
        name: rng.uniform(*getattr(weather, name)) for name in ("wind_kt", "wind_from_deg", "fuel_lb", "heading_deg")
    }


def create_simulator(weather: Weather, seed: int, flap_travel_s: float = tables.FLAP_TRAVEL_S) -> Any:
    """Create a JSBSim instance with the aircraft on the runway and its engine running.

    Each flight needs a new instance, because resetting one keeps its previous control values.

    Args:
        weather: The ranges from which the wind, the fuel and the heading are sampled.
        seed: The seed of those samples and of the turbulence.
        flap_travel_s: The time that the flaps take from 0 to 30 degrees.

    Returns:
        A `jsbsim.FGFDMExec`.

    Raises:
        MissingExtraError: If JSBSim is not installed.
    """
    require_extra("flight")
    import jsbsim

    rng = np.random.default_rng(seed)
    wind_kt, wind_from_deg, fuel_lb, heading_deg = sample_conditions(weather, rng).values()
    wind_speed_ft_s = wind_kt * tables.FT_S_PER_KT

    jsbsim.FGJSBBase().debug_lvl = 0
    simulator = jsbsim.FGFDMExec(None)
    # An aircraft definition can open sockets and log files, although the c172p's currently does not.
    simulator.disable_input()
    simulator.disable_output()
    # Flight control components keep the time step that is set when the model loads; all other models read the current
    # one. The flap actuator is the c172p's only time-dependent component, so this step sets only the flap rate.
    simulator.set_dt(tables.TICK_S * (tables.FLAP_TRAVEL_S / flap_travel_s))
    simulator.load_model("c172p")
    simulator.set_dt(tables.TICK_S)
    initial_conditions = {
        "ic/terrain-elevation-ft": 0,
        "ic/h-agl-ft": 4.4,
        "ic/psi-true-deg": heading_deg % 360,
        "propulsion/tank[0]/contents-lbs": fuel_lb / 2,
        "propulsion/tank[1]/contents-lbs": fuel_lb / 2,
    }
    runtime_properties = {
        "propulsion/set-running": -1,
        "fcs/mixture-cmd-norm": 1,
        "propulsion/magneto_cmd": 3,
        # The wind is set after run_ic(), which resets it to zero.
        "atmosphere/wind-north-fps": -wind_speed_ft_s * math.cos(math.radians(wind_from_deg)),
        "atmosphere/wind-east-fps": -wind_speed_ft_s * math.sin(math.radians(wind_from_deg)),
        "atmosphere/turb-type": 3 if weather.turbulence_severity else 0,
        "atmosphere/turbulence/milspec/windspeed_at_20ft_AGL-fps": weather.turbulence_ft_s,
        "atmosphere/turbulence/milspec/severity": weather.turbulence_severity,
        "atmosphere/randomseed": int(rng.integers(1, 2**31 - 1)),
    }
    for name, value in initial_conditions.items():
        simulator[name] = value
    simulator.run_ic()
    for name, value in runtime_properties.items():
        simulator[name] = value
    return simulator


class Cessna:
    """The simulator of one flight.

    Properties are accessed through their nodes, which is several times faster than access by name.

    Args:
        weather: The ranges from which the wind, the fuel and the heading are sampled.
        seed: The seed of those samples and of the turbulence.
        flap_travel_s: The time that the flaps take from 0 to 30 degrees.
    """

    def __init__(self, weather: Weather, seed: int, flap_travel_s: float) -> None:
        self.simulator = create_simulator(weather, seed, flap_travel_s)
        get_node = self.simulator.get_property_manager().get_node
        self._run_tick = self.simulator.run
        self._sensor_getters = [get_node(name).get_double_value for name in _SENSOR_PROPERTIES]
        self._control_setters = [get_node(f"fcs/{name}").set_double_value for name in _CONTROL_PROPERTIES]
        self._ground_control_setters = [get_node(f"fcs/{name}").set_double_value for name in _GROUND_CONTROL_PROPERTIES]
        self._set_ground_model_enabled = get_node("simulation/models/FGGroundReactions/enabled").set_double_value
        self._was_near_ground = True

    def read_sensors(self, touchdown: tuple[float, float, float] = _NO_TOUCHDOWN) -> list[float]:
        """Read the aircraft's state.

        Args:
            touchdown: The values of the columns `HAS_TOUCHDOWN`, `TOUCHDOWN_SINK_RATE` and `TOUCHDOWN_BANK`.

        Returns:
            `tables.SENSOR_COUNT` values, in JSBSim's units and relative to the start position.
        """
        values = [get_value() for get_value in self._sensor_getters]
        values += touchdown
        return values

    def step(self, action: list[int], ground_controls: list[float]) -> list[float]:
        """Apply the controls and simulate `tables.TICKS_PER_STEP` ticks.

        Args:
            action: The indices of the elevator, aileron, throttle and flap values.
            ground_controls: The steering, the brakes and the predicted height from the kernel.

        Returns:
            The sensor values after the step, as in `read_sensors`.
        """
        set_elevator, set_ailerons, set_throttle, set_flaps = self._control_setters
        set_elevator(_ELEVATOR_VALUES[action[0]])
        set_ailerons(_AILERON_VALUES[action[1]])
        set_throttle(_THROTTLE_VALUES[action[2]])
        set_flaps(_FLAP_VALUES_DEG[action[3]] / tables.FULL_FLAPS_DEG)
        is_near_ground = ground_controls[tables.PREDICTED_HEIGHT] < _GROUND_MODEL_HEIGHT_FT
        if is_near_ground or self._was_near_ground:
            steering = ground_controls[tables.STEERING]
            brakes = ground_controls[tables.BRAKES]
            values = (steering, -steering, brakes, brakes)
            for set_value, value in zip(self._ground_control_setters, values, strict=True):
                set_value(value)
            # Testing the seven contact points is a large fraction of JSBSim's cost, so it is disabled at altitude.
            self._set_ground_model_enabled(is_near_ground)
            self._was_near_ground = is_near_ground
            return self.read_sensors(self._run_ticks_near_ground())
        run_tick = self._run_tick
        for _ in _TICKS:
            run_tick()
        return self.read_sensors()

    def _run_ticks_near_ground(self) -> tuple[float, float, float]:
        """Simulate one step, and return 1 if it had a touchdown, the maximum sink rate, and the maximum bank.

        The landing gear stops a descent within one step, so a touchdown is measured at the tick where it occurs.
        """
        get_climb_rate = self._sensor_getters[tables.CLIMB_RATE]
        get_roll = self._sensor_getters[tables.ROLL]
        get_on_wheels = self._sensor_getters[tables.ON_WHEELS]
        has_touchdown = 0.0
        sink_rate_ft_s = 0.0
        bank_deg = 0.0
        was_on_wheels = get_on_wheels()
        for _ in _TICKS:
            self._run_tick()
            is_on_wheels = get_on_wheels()
            if is_on_wheels > was_on_wheels:
                has_touchdown = 1.0
                sink_rate_ft_s = max(sink_rate_ft_s, -get_climb_rate())
                bank_deg = max(bank_deg, abs(get_roll()))
            was_on_wheels = is_on_wheels
        return has_touchdown, sink_rate_ft_s, bank_deg
