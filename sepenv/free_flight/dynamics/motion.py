"""The flight model: BlueSky 1.1.1's OpenAP A320 at an altitude of 350 m, integrated in steps of one second.

A command is a pair in [-1, 1]: a change of heading, and a change of calibrated airspeed (CAS).
"""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.free_flight.geometry.polygons import compute_cos_lat, wrap_degrees
from sepenv.free_flight.tables import EARTH_RADIUS_M, HEADING, LAT, LON, STEP_S, TAS, TURN_ACCELERATION_M_S2, Record

ALTITUDE_M = 350.0
MAX_HEADING_CHANGE_DEG = 45.0
MAX_CAS_CHANGE_KT = 20 / 3
INITIAL_CAS_M_S = 150.0
MIN_CAS_M_S = 67.0
MAX_CAS_M_S = 163.0

# The competition's two conversion factors are not exact inverses, so a command of 0 loses 3.2 ppm of CAS.
KT_PER_M_S = 1.94384
_M_S_PER_KT = 0.514444
_COMMAND_LOSS_M_S = 1e-3
"""An upper bound of that loss."""
_DEGREES_PER_M = math.degrees(1 / EARTH_RADIUS_M)
_SEA_LEVEL_AIR = (101_325.0, 1.225)
_FLIGHT_LEVEL_AIR = (97_189.688218, 1.1843556002)
_MIN_ACCELERATION_LIMIT_M_S2 = 0.8
"""A lower bound of `_compute_acceleration_limit` within the CAS envelope."""


def _match_impact_pressure(speed_m_s: float, source: tuple[float, float], target: tuple[float, float]) -> float:
    """Return the speed in `target` air that has the impact pressure of `speed_m_s` in `source` air."""
    base = 1 + source[1] / (7 * source[0]) * speed_m_s**2
    pressure_ratio = source[0] / target[0] * (base**3 * math.sqrt(base) - 1)
    return math.sqrt(7 * target[0] / target[1] * ((1 + pressure_ratio) ** (2 / 7) - 1))


INITIAL_TAS_M_S, MIN_TAS_M_S, MAX_TAS_M_S = (
    _match_impact_pressure(cas_m_s, _SEA_LEVEL_AIR, _FLIGHT_LEVEL_AIR)
    for cas_m_s in (INITIAL_CAS_M_S, MIN_CAS_M_S, MAX_CAS_M_S)
)
_convert_airspeed = jit_inline(_match_impact_pressure)


@jit_inline
def _compute_target_speed(tas_m_s: float, speed_command: float) -> float:
    """Return the TAS that a speed command in [-1, 1] selects."""
    # Most steps are flown at full speed. TAS changes by more than CAS does, so this test needs no conversion.
    if tas_m_s + speed_command * MAX_CAS_CHANGE_KT * _M_S_PER_KT > MAX_TAS_M_S + _COMMAND_LOSS_M_S:
        return MAX_TAS_M_S
    cas_kt = KT_PER_M_S * _convert_airspeed(tas_m_s, _FLIGHT_LEVEL_AIR, _SEA_LEVEL_AIR)
    target_cas_m_s = min(max((cas_kt + MAX_CAS_CHANGE_KT * speed_command) * _M_S_PER_KT, MIN_CAS_M_S), MAX_CAS_M_S)
    return _convert_airspeed(target_cas_m_s, _SEA_LEVEL_AIR, _FLIGHT_LEVEL_AIR)


@jit_inline
def _compute_acceleration_limit(tas_m_s: float) -> float:
    """Return thrust minus drag, per unit mass, which limits both acceleration and deceleration."""
    ratio = _convert_airspeed(tas_m_s, _FLIGHT_LEVEL_AIR, _SEA_LEVEL_AIR) / 139.87389287
    lapse = math.exp(-0.1 * math.log(ratio) + math.log(2.9231864779) * (0.8633 - 0.355 * ratio))
    thrust = 0.79684245439 * (lapse + 1.1542602529 * (0.47379 - 0.12043 * ratio))
    return thrust - (2.1919417078e-5 * tas_m_s**2 + 3079.9911094 / tas_m_s**2)


@jit_inline
def _rotate_by_small_angle(cosine: float, sine: float, angle: float) -> tuple[float, float]:
    """Return the cosine and sine after adding `angle`. The error is below 1e-15 for an angle below 0.07 rad."""
    square = angle * angle
    cos_angle = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720 - square * (1 / 40_320))))
    sin_angle = angle * (1 - square * (1 / 6 - square * (1 / 120 - square * (1 / 5040))))
    return cosine * cos_angle - sine * sin_angle, sine * cos_angle + cosine * sin_angle


@jit_inline
def move_aircraft(aircraft: Record, track: np.ndarray) -> None:
    """Set an aircraft's position, heading and speed to those at the end of a track."""
    aircraft.lat, aircraft.lon = track[-1, LAT], track[-1, LON]
    aircraft.heading_deg = track[-1, HEADING]
    aircraft.tas_m_s = track[-1, TAS]


@jit_inline
def fly_track(aircraft: Record, heading_command: float, speed_command: float, track: np.ndarray) -> None:
    """Write the track `[STEP_S + 1, 4]` that an aircraft flies in one step. Commands are clipped to [-1, 1]."""
    lat, lon, heading_deg, tas_m_s = aircraft.lat, aircraft.lon, aircraft.heading_deg, aircraft.tas_m_s
    remaining_turn_deg = MAX_HEADING_CHANGE_DEG * min(max(heading_command, -1.0), 1.0)
    target_tas_m_s = _compute_target_speed(tas_m_s, min(max(speed_command, -1.0), 1.0))
    secant = 1 / compute_cos_lat(lat)
    tangent = math.copysign(math.sqrt(max(secant * secant - 1, 0.0)), lat)
    cos_heading, sin_heading = math.cos(math.radians(heading_deg)), math.sin(math.radians(heading_deg))
    for second in range(STEP_S + 1):
        if second:
            speed_change = target_tas_m_s - tas_m_s
            if abs(speed_change) > _MIN_ACCELERATION_LIMIT_M_S2:
                speed_change = math.copysign(min(abs(speed_change), _compute_acceleration_limit(tas_m_s)), speed_change)
            tas_m_s += speed_change
            if remaining_turn_deg != 0:
                max_turn_deg = math.degrees(TURN_ACCELERATION_M_S2 / tas_m_s)
                turn_deg = min(max(remaining_turn_deg, -max_turn_deg), max_turn_deg)
                remaining_turn_deg -= turn_deg
                heading_deg += turn_deg
                cos_heading, sin_heading = _rotate_by_small_angle(cos_heading, sin_heading, math.radians(turn_deg))
            lat += tas_m_s * cos_heading * _DEGREES_PER_M
            # The latitude changes by less than 3e-4 rad in a step, so a second-order series gives the new secant.
            change = math.radians(lat - aircraft.lat)
            secant_ratio = 1 + change * (tangent + change * (tangent * tangent + 0.5))
            lon += tas_m_s * sin_heading * _DEGREES_PER_M * secant * secant_ratio
        track[second, LAT] = lat
        track[second, LON] = lon
        track[second, HEADING] = 180 + wrap_degrees(heading_deg - 180)
        track[second, TAS] = tas_m_s


@jit_kernel
def fly_aircraft(
    env_indices: np.ndarray, agent_ids: np.ndarray, aircraft: np.ndarray, commands: np.ndarray, tracks: np.ndarray
) -> None:
    """Compute the tracks of the active aircraft for one step, without changing their records.

    Args:
        env_indices: The sub-environments.
        agent_ids: `StateArrays.agent_ids`.
        aircraft: `StateArrays.aircraft`.
        commands: float64 `[envs, slots, 2]`.
        tracks: float64 `[envs, slots, STEP_S + 1, 4]`, which receives the result.
    """
    for env_index in env_indices:
        for slot in range(agent_ids.shape[1]):
            if agent_ids[env_index, slot] >= 0:
                command = commands[env_index, slot]
                fly_track(aircraft[env_index, slot], command[0], command[1], tracks[env_index, slot])
