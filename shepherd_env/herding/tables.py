"""The constants, record types and observation columns of the herding kernels."""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.records import create_record_array, create_record_dtype
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.tables import SHEEP_PARAM_NAMES

OUTCOMES = ("", "success", "timeout")
SUCCESS, TIMEOUT = 1, 2
METRICS = ("return", "success", "ticks", "penned")

DIRECTION_NAMES = (
    "outward",
    "outward left",
    "left",
    "inward left",
    "inward",
    "inward right",
    "right",
    "outward right",
)
"""The directions of a dog's frame, counterclockwise. Outward is away from the pen's center."""
DIRECTION_COUNT = len(DIRECTION_NAMES)
_ANGLES = 2 * math.pi * np.arange(DIRECTION_COUNT) / DIRECTION_COUNT
MOVES = np.vstack([[0.0, 0.0], np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])])
"""For each discrete action, its outward and left components as fractions of `dog_step_m`. Action 0 stays."""

# An observation is these five columns, followed by blocks for dogs, obstacles, groups and directions.
PEN_DISTANCE, OUTWARD_EAST, OUTWARD_NORTH, FENCE_DISTANCE, FREE_FRACTION = range(5)
OBSERVED_DOG_COUNT = 2
OBSERVED_OBSTACLE_COUNT = 2
OBSERVED_GROUP_COUNT = 4
# The columns of a dog's or an obstacle's block. A group's block starts with the same three.
OUTWARD, LEFT, DISTANCE = range(3)
NEIGHBOR_WIDTH = 3
GROUP_SIZE, GROUP_PEN_DISTANCE, COURSE_OUTWARD, COURSE_LEFT = range(3, 7)
DRIVING_OUTWARD, DRIVING_LEFT, OTHER_DOG_DISTANCE, IS_NEAREST_DOG = range(7, 11)
GROUP_WIDTH = 11
DOGS_START = 5
OBSTACLES_START = DOGS_START + OBSERVED_DOG_COUNT * NEIGHBOR_WIDTH
GROUPS_START = OBSTACLES_START + OBSERVED_OBSTACLE_COUNT * NEIGHBOR_WIDTH
DIRECTIONS_START = GROUPS_START + OBSERVED_GROUP_COUNT * GROUP_WIDTH
FEATURE_COUNT = DIRECTIONS_START + DIRECTION_COUNT

# The scales do not depend on the settings, so that a policy reads a distance correctly on a field of any size.
DISTANCE_SCALE_M = 40.0
OBSTACLE_SCALE_M = 20.0
DRIVING_SCALE_M = 10.0
"""The offset to a driving point is shortened to this length."""
MAX_DOG_DISTANCE_M = 120.0
MAX_OBSTACLE_DISTANCE_M = 40.0
"""Dogs and obstacle centers are observed up to these distances, which also stand for an empty block."""

EPISODE_DTYPE = create_record_dtype(f8="total_reward", i8="ticks free_count")
"""The episode state of one sub-environment. Trace files store these field names."""

PARAMS_DTYPE = create_record_dtype(
    f8=f"{SHEEP_PARAM_NAMES} pen_radius_m group_radius_m dog_step_m dog_overrun_m sensing_range_m grouping_range_m "
    "driving_distance_m avoidance_radius_m progress_reward pen_reward tick_penalty shaping_reward shaping_dog_weight",
    i8="sheep_count max_ticks shaping_exponent",
)
"""The scalar settings that the kernels read."""


class FieldArrays(NamedTuple):
    """Everything that observations depend on, for several fields. The order is that of the kernels' arguments."""

    episodes: np.ndarray
    """`EPISODE_DTYPE` records, `[n]`."""
    pens: np.ndarray
    """The pen's center, `[n, 2]`."""
    obstacles: np.ndarray
    """Obstacle centers, `[n, obstacle_count, 2]`."""
    flocks: np.ndarray
    """Sheep positions and headings, float32 `[n, 4, padded_sheep_count]`. The `free_count` free sheep are first."""
    dogs: np.ndarray
    """Dog positions, `[n, dog_count, 2]`."""


def compute_max_distance_m(settings: HerdingSettings) -> float:
    """Compute an upper bound of the distance between any two objects.

    Args:
        settings: The environment's settings.

    Returns:
        The diagonal of the square that the dogs may move in.
    """
    return (settings.scenario.size_m + 2 * settings.dog_overrun_m) * math.sqrt(2)


def build_kernel_params(settings: HerdingSettings) -> np.ndarray:
    """Convert settings to the record that the kernels read.

    Args:
        settings: The environment's settings.

    Returns:
        An array of one `PARAMS_DTYPE` record.
    """
    values = dict(settings.scenario) | dict(settings)
    values["sheep_count"] = settings.sheep
    values["avoidance_radius_m"] = settings.scenario.obstacle_radius_m + settings.course_gap_m
    values["max_ticks"] = min(settings.max_ticks, settings.max_cycles or settings.max_ticks)
    values["sensing_range_m"] = settings.sensing_range_m or 2 * compute_max_distance_m(settings)
    return create_record_array(PARAMS_DTYPE, values)


def convert_actions_to_moves(actions: np.ndarray) -> np.ndarray:
    """Convert actions of either type to the steps that the kernel reads.

    Args:
        actions: Integers `[...]`, which may be out of range for an inactive agent, or floats `[..., 2]`.

    Returns:
        The outward and left components as fractions of `dog_step_m`, `[..., 2]`.
    """
    return actions if actions.dtype.kind == "f" else np.asarray(MOVES.take(actions, axis=0, mode="clip"))
