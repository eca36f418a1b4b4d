"""The two action spaces, and the conversion of a discrete action to a turn and a speed command.

Discrete action `k` turns toward candidate heading `k` at full speed, and `CANDIDATE_COUNT + k` does so slowing down.
"""

import numpy as np

from cavok.env.features import Feature, Features
from cavok.env.spaces import ContinuousActions
from cavok.jit.decorators import jit_kernel
from sepenv.free_flight.dynamics.motion import MAX_CAS_CHANGE_KT, MAX_HEADING_CHANGE_DEG
from sepenv.free_flight.geometry.polygons import wrap_degrees
from sepenv.free_flight.tables import CANDIDATE_COUNT, CANDIDATE_OFFSETS_DEG, HOLD_CANDIDATE, ROUTE_CANDIDATE

CONTINUOUS_ACTIONS = ContinuousActions(
    Features(
        [
            Feature("heading change", unit="deg", scale=MAX_HEADING_CHANGE_DEG),
            Feature("speed change", unit="kt", scale=MAX_CAS_CHANGE_KT),
        ]
    ),
    (-1.0, -1.0),
    (1.0, 1.0),
)

_MIN_DESCRIBED_TURN_DEG = 0.5
_MIN_DESCRIBED_SPEED_COMMAND = 0.05


def describe_angle(angle_deg: float) -> str:
    """Return a phrase such as "12° left" for a clockwise angle."""
    return f"{abs(angle_deg):.0f}° {'right' if angle_deg > 0 else 'left'}"


def _name_candidates(route_name: str, hold_name: str, offset_template: str) -> tuple[str, ...]:
    names = [offset_template.format(describe_angle(offset_deg)) for offset_deg in CANDIDATE_OFFSETS_DEG]
    names[ROUTE_CANDIDATE] = route_name
    names[HOLD_CANDIDATE] = hold_name
    return tuple(names)


CANDIDATE_NAMES = _name_candidates("the route", "the present heading", "the heading {}")
_INSTRUCTIONS = _name_candidates("follow the route", "hold heading", "fly {} of the route")
ACTION_NAMES = (*_INSTRUCTIONS, *(f"{instruction} and slow down" for instruction in _INSTRUCTIONS))
_MARKS = ("F", "H", *("R" if offset_deg > 0 else "L" for offset_deg in CANDIDATE_OFFSETS_DEG[2:]))
ACTION_MARKS = (*_MARKS, *(f"{mark}S" for mark in _MARKS))


def describe_command(command: np.ndarray) -> str:
    """Describe a continuous action `[2]` as an instruction, such as "turn 12° left and speed up"."""
    heading_command, speed_command = CONTINUOUS_ACTIONS.clip(np.asarray(command)).tolist()
    turn_deg = heading_command * MAX_HEADING_CHANGE_DEG
    heading_text = f"turn {describe_angle(turn_deg)}" if abs(turn_deg) > _MIN_DESCRIBED_TURN_DEG else "hold heading"
    if abs(speed_command) < _MIN_DESCRIBED_SPEED_COMMAND:
        return heading_text
    return f"{heading_text} and {'speed up' if speed_command > 0 else 'slow down'}"


@jit_kernel
def _compute_maneuvers(actions: np.ndarray, route_turns_deg: np.ndarray) -> np.ndarray:
    maneuvers = np.empty((len(actions), 2))
    for index, action in enumerate(actions):
        candidate = action % CANDIDATE_COUNT
        turn_deg = wrap_degrees(route_turns_deg[index] + CANDIDATE_OFFSETS_DEG[candidate])
        maneuvers[index, 0] = turn_deg * (candidate != HOLD_CANDIDATE)
        maneuvers[index, 1] = 1 - 2 * (action >= CANDIDATE_COUNT)
    return maneuvers


def convert_to_maneuvers(actions: np.ndarray, aircraft: np.ndarray) -> np.ndarray:
    """Convert discrete actions to the turns and speed commands that they ask for.

    Args:
        actions: Integers of any shape. One that is out of range, as in an empty slot, gives an arbitrary result.
        aircraft: The `AIRCRAFT_DTYPE` records of the acting aircraft, which broadcast against `actions`.

    Returns:
        float64 `[*actions.shape, 2]`: a clockwise turn from -180° to 180°, and a speed command of 1 or -1.
    """
    route_turns_deg = np.broadcast_to(aircraft["route_deg"] - aircraft["heading_deg"], actions.shape)
    maneuvers: np.ndarray = _compute_maneuvers(actions.astype(np.int64).ravel(), route_turns_deg.flatten())
    return maneuvers.reshape(*actions.shape, 2)
