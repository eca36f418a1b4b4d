"""The scripted pilot, a proportional-derivative controller that follows the flight director."""

import numpy as np

from cavok.env.base import BatchEnv
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.policy.base import Policy
from cavok.policy.basic import ScriptedPolicy
from flight_env import tables
from flight_env.features import BANK_ERROR, PITCH_ERROR, ROTATION_SPEED_KT, compute_readings
from flight_env.tables import AIRSPEED, HEIGHT, HEIGHT_ERROR, PITCH_RATE, ROLL_RATE, STAGE

_ELEVATOR, _AILERONS, _THROTTLE, _FLAPS = range(4)
_ELEVATOR_TRIMS = np.array([0.05, 0.16, 0.18, 0.14, 0.18, 0.04, -0.03])
"""For each stage, the elevator position that holds its attitude."""
_AILERON_GAINS = ((0.04, 0.04, 0.005), (0.04, 0.08, 0.012), (0.12, 0.12, 0.018))
"""The trim, the bank error gain and the roll rate gain: before the descent, during it, and during the landing.

The gains increase because ailerons are less effective at low speed, and gusts roll the aircraft most near the ground,
where excess bank fails the landing.
"""


@jit_inline
def _compute_throttle(readings: np.ndarray) -> float:
    stage = readings[STAGE]
    airspeed_kt = readings[AIRSPEED]
    if stage < tables.DESCEND:
        return 1.0 if stage == tables.TAKE_OFF else 0.75
    if stage == tables.DESCEND:
        # Pitch alone cannot hold the glide path in a sustained downdraft or a tailwind.
        if airspeed_kt < 64 or readings[HEIGHT_ERROR] < -100:
            return 0.75
        if airspeed_kt < 70:
            return 0.55
        return 0.35 if readings[HEIGHT_ERROR] < 50 else 0.0
    if readings[HEIGHT] < 20:
        return 0.0
    return 0.55 if airspeed_kt < 66 else 0.35


@jit_kernel
def _compute_control_values(batch_readings: np.ndarray) -> np.ndarray:
    """Convert readings `[n, 18]` to continuous control values `[4, n]`."""
    controls = np.zeros((4, len(batch_readings)))
    for row, readings in enumerate(batch_readings):
        stage = int(readings[STAGE]) if tables.TAKE_OFF <= readings[STAGE] <= tables.LAND else tables.TAKE_OFF
        if stage > tables.TAKE_OFF or readings[AIRSPEED] >= ROTATION_SPEED_KT:
            elevator_trim = _ELEVATOR_TRIMS[stage - 1]
            controls[_ELEVATOR, row] = elevator_trim + 0.04 * readings[PITCH_ERROR] + 0.004 * readings[PITCH_RATE]
        aileron_trim, bank_gain, rate_gain = _AILERON_GAINS[max(stage - tables.LINE_UP, 0)]
        controls[_AILERONS, row] = aileron_trim - bank_gain * readings[BANK_ERROR] - rate_gain * readings[ROLL_RATE]
        controls[_THROTTLE, row] = _compute_throttle(readings)
        # The flaps retract on the runway, because a crosswind can raise a wing that still produces lift.
        if stage >= tables.DESCEND and readings[HEIGHT] >= 5:
            controls[_FLAPS, row] = 10 if readings[AIRSPEED] > 85 else 20
    return controls


def _select_actions(observations: np.ndarray) -> np.ndarray:
    control_values = _compute_control_values(compute_readings(observations))
    return np.column_stack(
        [control.find_nearest(values) for control, values in zip(tables.CONTROLS, control_values, strict=True)]
    )


def create_pilot_policy(env: BatchEnv) -> Policy:
    """Create the scripted pilot.

    The elevator and ailerons are proportional to the flight director's errors. Throttle and flaps depend on airspeed.

    Args:
        env: A flight batch.

    Returns:
        The baseline `pilot`.
    """
    return ScriptedPolicy(env, _select_actions)
