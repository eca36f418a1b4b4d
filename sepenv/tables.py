"""The record dtypes and constants of the sector's kernels.

The fields of `AIRCRAFT_DTYPE`, `EPISODE_DTYPE` and `ARRIVAL_DTYPE` are stored in traces and checkpoints.
"""

import math

import numpy as np

from cavok.jit.records import create_record_array, create_record_dtype
from sepenv.config import SectorSettings
from sepenv.geometry.atmosphere import M_S_PER_KT, METERS_PER_NM, convert_cas_to_tas

DECELERATE, HOLD, ACCELERATE = range(3)
NO_OUTCOME, EXITED, CONFLICT, TIMEOUT = range(4)
OUTCOME_NAMES = ("", "exited", "conflict", "timeout")
METRIC_NAMES = ("return", "exited", "conflicts", "speed_changes")

AIRCRAFT_DTYPE = create_record_dtype(f8="flown_nm tas_kt acceleration_kt_s closest_nm", i8="route")
"""One slot of one sub-environment. The acceleration and the closest approach refer to the last step."""

EPISODE_DTYPE = create_record_dtype(
    f8="total_reward", i8="clock cycles scheduled entered exited conflicts decisions speed_changes"
)
"""One sub-environment. `cycles` counts calls of `step`; `clock` also counts steps skipped while the sector is empty."""

ARRIVAL_DTYPE = create_record_dtype(f8="flown_nm tas_kt", i8="route step")
"""A row of a schedule. An aircraft that enters between two steps has flown `flown_nm` of air by the later one."""

TRACK_DTYPE = create_record_dtype(f8="x y z flown_nm tas_kt acceleration_kt_s", u4="route slot leg", f4="wind_kt")
"""The working copy of an active aircraft, with its position in NM from the center of the earth.

`wind_kt` is its ground speed minus its true airspeed.
The indices are unsigned, so that the compiled code does not test for a negative index at each use.
"""

PARAMS_DTYPE = create_record_dtype(
    f8="step_s min_kt max_kt acceleration_kt_s radius_nm exit_radius_nm separation_nm warning_nm nearby_nm "
    "conflict_penalty warning_penalty warning_relief_per_nm speed_change_penalty",
    i8="intruders max_cycles restart has_wind",
)
"""The settings that the kernels read. `min_kt` and `max_kt` bound the ground speed; `radius_nm` is the earth's."""


def build_kernel_params(settings: SectorSettings, restart: bool) -> np.ndarray:
    """Convert settings to the kernels' units.

    Args:
        settings: The sector's settings.
        restart: Whether a sub-environment starts a new episode when one ends.

    Returns:
        One `PARAMS_DTYPE` record, `[1]`.
    """
    min_kt, max_kt = settings.get_conditions().ground_speed_bounds_kt
    values = dict(settings) | {
        "min_kt": min_kt,
        "max_kt": max_kt,
        "has_wind": bool(settings.scenario.wind),
        "acceleration_kt_s": settings.acceleration_m_s2 / M_S_PER_KT,
        "radius_nm": settings.earth_radius_km * 1000 / METERS_PER_NM,
        "max_cycles": settings.max_cycles or np.iinfo(np.int64).max,
        "restart": restart,
    }
    return create_record_array(PARAMS_DTYPE, values)


def build_timetable(settings: SectorSettings) -> np.ndarray:
    """Convert the scenario's arrivals from times to steps.

    Args:
        settings: The sector's settings.

    Returns:
        `ARRIVAL_DTYPE` records `[arrivals]` in order of entry. The array is empty if the traffic is random.
    """
    conditions = settings.get_conditions()
    rows = []
    for arrival in settings.arrivals:
        tas_kt = convert_cas_to_tas(arrival.cas_kt or settings.entry_cas_kt, conditions.get_altitude_ft(arrival.route))
        entry_step = math.ceil(arrival.time_s / settings.step_s - 1e-9)
        flown_nm = max(entry_step * settings.step_s - arrival.time_s, 0) * tas_kt / 3600
        rows.append((flown_nm, tas_kt, arrival.route, entry_step))
    return np.array(rows, ARRIVAL_DTYPE)
