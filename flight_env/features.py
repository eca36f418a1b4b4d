"""The features, flight director readings, factors and syllabus that describe the flight to explainers."""

from functools import partial

import numpy as np

from cavok.env.features import Factors, Feature, Features, Readings
from cavok.errors import CavokError
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.syllabus import Gauge, Syllabus
from flight_env import tables
from flight_env.kernel import clip_magnitude, update_goal_errors, write_observations
from flight_env.tables import (
    AIRSPEED,
    CLIMB_RATE,
    HEIGHT,
    HEIGHT_ERROR,
    NORTH_SPEED,
    PITCH,
    ROLL,
    STAGE,
    TRACK_ERROR,
    Y,
)

# Each feature with the lower and upper bound, in its unit, to which an observation is clipped.
_FEATURES_WITH_BOUNDS = [
    (Feature("height", "", "ft", 1000), -200, tables.CEILING_FT + 200),
    (Feature("climb rate", "", "ft/s", 10), -500, 500),
    (Feature("airspeed", "", "kt", 25, 75), 0, 300),
    (Feature("pitch", "", "deg", 10), -90, 90),
    (Feature("roll", "", "deg", 20), -180, 180),
    (Feature("heading", "", "deg", 90, 90), -90, 270),
    (Feature("roll rate", "", "deg/s", 10), -360, 360),
    (Feature("pitch rate", "", "deg/s", 10), -360, 360),
    (Feature("x", "", "ft", 2000), tables.AREA_X_FT[0] - 200, tables.AREA_X_FT[1] + 200),
    (Feature("y", "", "ft", 20_000, 20_000), tables.AREA_Y_FT[0] - 200, tables.AREA_Y_FT[1] + 200),
    (Feature("east speed", "", "ft/s", 100), -600, 600),
    (Feature("north speed", "", "ft/s", 100), -600, 600),
    (Feature("stage", "", "", 2, 4), tables.TAKE_OFF, tables.LAND),
    (Feature("height error", "", "ft", 500), -tables.CRUISE_HEIGHT_FT - 200, tables.CEILING_FT + 200),
    (Feature("track error", "", "deg", 30), -180, 320),
]
FEATURES = Features(feature for feature, _, _ in _FEATURES_WITH_BOUNDS)
_LOWER_BOUNDS = np.array([low for _, low, _ in _FEATURES_WITH_BOUNDS], np.float64)
_UPPER_BOUNDS = np.array([high for _, _, high in _FEATURES_WITH_BOUNDS], np.float64)
OBSERVATION_LOW = (_LOWER_BOUNDS - FEATURES.offsets) / FEATURES.scales
OBSERVATION_HIGH = (_UPPER_BOUNDS - FEATURES.offsets) / FEATURES.scales
SCALING = np.array([FEATURES.scales, FEATURES.offsets, OBSERVATION_LOW, OBSERVATION_HIGH])
"""The kernel's table for normalizing observations, `[4, 15]`."""

# The columns of the readings that follow the observation's columns.
PITCH_ERROR, BANK_ERROR, TARGET_HEIGHT = range(tables.OBSERVATION_SIZE, tables.OBSERVATION_SIZE + 3)
ROTATION_SPEED_KT = 50.0
_GLIDE_SINK_RATE_FT_S = 8.3
_TOP_OF_DESCENT_Y_FT = 33_800.0
_PERTURBATION_RADII = np.array([10, 1, 2, 1, 2, 2, 2, 1, 20, 100, 3, 3], np.float64)
"""A small change of each state variable, in its unit."""


@jit_inline
def _compute_target_pitch_deg(state: np.ndarray) -> float:
    stage = state[STAGE]
    height_ft = state[HEIGHT]
    climb_rate_ft_s = state[CLIMB_RATE]
    height_error_ft = state[HEIGHT_ERROR]
    if stage == tables.TAKE_OFF:
        if state[AIRSPEED] < ROTATION_SPEED_KT:
            return 0.0
        return 8 + clip_magnitude(0.25 * (state[AIRSPEED] - 75), 3.0)
    if stage < tables.DESCEND:
        target_climb_rate_ft_s = clip_magnitude(-0.12 * height_error_ft, 10.0)
        return 0.5 + clip_magnitude(0.35 * (target_climb_rate_ft_s - climb_rate_ft_s), 5.0)
    if stage == tables.DESCEND:
        target_climb_rate_ft_s = min(max(-0.2 * height_error_ft, -8.0), 10.0)
        if state[Y] < _TOP_OF_DESCENT_Y_FT:
            target_climb_rate_ft_s -= _GLIDE_SINK_RATE_FT_S
        return -2 + clip_magnitude(0.5 * (target_climb_rate_ft_s - climb_rate_ft_s), 6.0)
    target_sink_rate_ft_s = min(1.5 + 0.2 * height_ft, 8.5)
    base_pitch_deg = 3.0 if height_ft < 25 else -2.5
    return float(base_pitch_deg + min(max(0.7 * (-target_sink_rate_ft_s - climb_rate_ft_s), -4.0), 5.0))


@jit_inline
def _compute_target_bank_deg(state: np.ndarray) -> float:
    if tables.TAKE_OFF < state[STAGE] < tables.LAND:
        max_bank_deg = 25.0
    elif state[HEIGHT] >= 25:
        max_bank_deg = 8.0
    else:
        max_bank_deg = 3.0
    return clip_magnitude(-1.5 * state[TRACK_ERROR], max_bank_deg) if state[HEIGHT] >= 5 else 0.0


@jit_kernel
def _compute_readings_kernel(observations: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    readings = np.empty((len(observations), TARGET_HEIGHT + 1))
    for row in range(len(observations)):
        state = readings[row]
        for column in range(tables.OBSERVATION_SIZE):
            state[column] = (
                observations[row, column] * scaling[tables.SCALE_ROW, column] + scaling[tables.OFFSET_ROW, column]
            )
        state[STAGE] = np.rint(state[STAGE])
        state[PITCH_ERROR] = state[PITCH] - _compute_target_pitch_deg(state)
        state[BANK_ERROR] = state[ROLL] - _compute_target_bank_deg(state)
        state[TARGET_HEIGHT] = state[HEIGHT] - state[HEIGHT_ERROR]
    return readings


def compute_readings(observations: np.ndarray) -> np.ndarray:
    """Compute the derived features of observations.

    Args:
        observations: Normalized observations, `[n, 15]`.

    Returns:
        `[n, 18]`: the features in their units, the pitch and bank errors against the flight director, and the target
        height.

    Raises:
        CavokError: If `observations` has another shape.
    """
    array = np.require(observations, np.float32, ["C", "W"])
    if array.ndim != 2 or array.shape[1] != tables.OBSERVATION_SIZE:
        raise CavokError(
            f"Readings need flight observations of shape [n, {tables.OBSERVATION_SIZE}]; got {array.shape}."
        )
    return _compute_readings_kernel(array, SCALING)


_DIRECTOR_ATTRIBUTES = ("pitch error", "bank error")
READINGS = Readings(
    Features(
        [
            *(Feature(feature.name, unit=feature.unit) for feature in FEATURES),
            *(Feature(name, unit="deg") for name in _DIRECTOR_ATTRIBUTES),
            Feature("wanted height", unit="ft"),
        ]
    ),
    compute_readings,
)


def build_factors(state: np.ndarray) -> Factors:
    """Build the twelve state variables behind an observation.

    A perturbation recomputes the goal errors and keeps the stage.

    Args:
        state: The aircraft state in physical units, `[15]`. The result keeps a reference to it.

    Returns:
        The state variables with their valid ranges.
    """
    return Factors(
        Features(READINGS.features[:STAGE]),
        state[:STAGE],
        _LOWER_BOUNDS[:STAGE],
        _UPPER_BOUNDS[:STAGE],
        _PERTURBATION_RADII,
        partial(_observe_factor_values, state),
    )


def _observe_factor_values(state: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the observations `[n, 15]` of `state` with its first twelve columns replaced by `values`, `[n, 12]`."""
    aircraft = np.tile(state, (len(values), 1))
    aircraft[:, :STAGE] = values
    update_goal_errors(aircraft)
    observations = np.empty((len(values), 1, tables.OBSERVATION_SIZE), np.float32)
    write_observations(aircraft, np.zeros((len(values), 1), np.int32), SCALING, observations)
    return observations[:, 0]


_RAW_ATTRIBUTES = tuple(FEATURES.labels[:NORTH_SPEED])
_GOAL_ATTRIBUTES = (*_RAW_ATTRIBUTES, "height error", "track error")
_CONTROL_NAMES = [control.name for control in tables.CONTROLS]
_THROTTLE_AND_FLAP_ATTRIBUTES = {"throttle": ("airspeed", "height", "height error"), "flaps": ("airspeed", "height")}
SYLLABUS = Syllabus(
    tables.CONTROLS,
    tables.STAGES,
    tables.STEP_S,
    attribute_sets={
        "director": dict.fromkeys(_CONTROL_NAMES, (*_GOAL_ATTRIBUTES, *_DIRECTOR_ATTRIBUTES)),
        "goal": dict.fromkeys(_CONTROL_NAMES, _GOAL_ATTRIBUTES),
        "raw": dict.fromkeys(_CONTROL_NAMES, _RAW_ATTRIBUTES),
        "director-limited": {
            "elevator": ("pitch error", "pitch rate", "airspeed"),
            "ailerons": ("bank error", "roll rate"),
            **_THROTTLE_AND_FLAP_ATTRIBUTES,
        },
        "goal-limited": {
            "elevator": ("pitch", "climb rate", "height error", "pitch rate", "airspeed", "height"),
            "ailerons": ("roll", "track error", "roll rate", "height"),
            **_THROTTLE_AND_FLAP_ATTRIBUTES,
        },
    },
    cautions=dict.fromkeys(
        _DIRECTOR_ATTRIBUTES,
        "Pitch error and bank error come from a flight director, which does most of the controller's work.",
    ),
    keys={
        "elevator": ("ArrowDown", "ArrowUp"),
        "ailerons": ("ArrowLeft", "ArrowRight"),
        "throttle": ("s", "w"),
        "flaps": ("r", "f"),
    },
    start_control="throttle",
    gauges=(
        Gauge("airspeed", 0, 140),
        Gauge("pitch", -20, 20),
        Gauge("roll", -40, 40),
        Gauge("height", 0, 2400),
        Gauge("climb rate", -24, 24),
        Gauge("heading", -90, 270),
        Gauge("height error", -200, 200),
        Gauge("track error", -40, 40),
        Gauge("pitch error", -8, 8),
        Gauge("bank error", -24, 24),
    ),
    profile=("height", "wanted height"),
    position=("x", "y"),
)
