"""Altitudes, and calibrated and true airspeed in the standard atmosphere with BlueSky's constants."""

import math
import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

METERS_PER_NM = 1852.0
METERS_PER_FT = 0.3048
M_S_PER_KT = METERS_PER_NM / 3600
MAX_ALTITUDE_FT = 100_000

_GAS_CONSTANT = 287.05287
_FLIGHT_LEVEL_PATTERN = re.compile(r"FL\s*(\d{1,4})", re.IGNORECASE)
_FEET_PATTERN = re.compile(r"(\d{1,3}(?:[,\s]\d{3})?|\d+)\s*(?:ft|feet)?", re.IGNORECASE)


def _parse_altitude_text(value: Any) -> Any:
    """Convert a text such as FL300, 30,000 or 30000 ft to feet. Any other value is returned for validation."""
    if not isinstance(value, str):
        return value
    if match := _FLIGHT_LEVEL_PATTERN.fullmatch(value.strip()):
        return 100 * float(match[1])
    if match := _FEET_PATTERN.fullmatch(value.strip()):
        return float(re.sub(r"\D", "", match[1]))
    return value


Altitude = Annotated[float, Field(ge=0, le=MAX_ALTITUDE_FT), BeforeValidator(_parse_altitude_text)]
"""An altitude in feet, which may be written as a flight level."""


class _AirState(NamedTuple):
    pressure_pa: float
    density_kg_m3: float


_SEA_LEVEL_AIR = _AirState(101_325.0, 1.225)


def _compute_air_state(altitude_ft: float) -> _AirState:
    altitude_m = altitude_ft * METERS_PER_FT
    temperature_k = max(288.15 - 0.0065 * altitude_m, 216.65)
    stratosphere_factor = math.exp(-max(0.0, altitude_m - 11_000) / 6341.552161)
    density = 1.225 * (temperature_k / 288.15) ** 4.256848030018761 * stratosphere_factor
    return _AirState(density * _GAS_CONSTANT * temperature_k, density)


def _match_impact_pressure(speed_kt: float, source: _AirState, target: _AirState) -> float:
    """Return the speed in `target` air that has the impact pressure of `speed_kt` in `source` air."""
    pressure, density = source
    impact_pressure = pressure * ((1 + density * (speed_kt * M_S_PER_KT) ** 2 / (7 * pressure)) ** 3.5 - 1)
    pressure, density = target
    return math.sqrt(7 * pressure / density * ((1 + impact_pressure / pressure) ** (2 / 7) - 1)) / M_S_PER_KT


def compute_speed_of_sound(altitude_ft: float) -> float:
    """Compute the speed of sound.

    Args:
        altitude_ft: The altitude.

    Returns:
        The speed in kt.
    """
    pressure, density = _compute_air_state(altitude_ft)
    return math.sqrt(1.4 * pressure / density) / M_S_PER_KT


def convert_cas_to_tas(cas_kt: float, altitude_ft: float) -> float:
    """Convert a calibrated airspeed to a true airspeed.

    Args:
        cas_kt: The calibrated airspeed.
        altitude_ft: The altitude.

    Returns:
        The true airspeed in kt.
    """
    return _match_impact_pressure(cas_kt, _SEA_LEVEL_AIR, _compute_air_state(altitude_ft))


def convert_tas_to_cas(tas_kt: float, altitude_ft: float) -> float:
    """Convert a true airspeed to a calibrated airspeed.

    Args:
        tas_kt: The true airspeed.
        altitude_ft: The altitude.

    Returns:
        The calibrated airspeed in kt.
    """
    return _match_impact_pressure(tas_kt, _compute_air_state(altitude_ft), _SEA_LEVEL_AIR)
