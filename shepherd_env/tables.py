"""The constants, record types and lookup tables of the shepherd kernel."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cavok.jit.records import create_record_array, create_record_dtype
from shepherd_env.config import SheepSettings, ShepherdSettings

SOUTH, SOUTHWEST, WEST, NORTHWEST, NORTH = range(5)
DRIVING_ANGLES = np.radians([90, 45, 0, -45, -90])
"""For each action, the direction from the flock's center to the dog's driving point."""

OUTCOMES = ("", "success", "collision", "timeout")
SUCCESS, COLLISION, TIMEOUT = 1, 2, 3
METRICS = ("return", "success", "collision", "ticks")

X, Y, HEADING_X, HEADING_Y = range(4)
"""The rows of a flock array. It has one column for each sheep, zero-padded to a multiple of the SIMD width."""

NOISE_BITS = 12
"""The number of random bits that index the noise table."""

EPISODE_DTYPE = create_record_dtype(
    f8="centre_x centre_y spread_m start_distance_m total_reward clearance_m", i8="ticks cycles checkpoints outcome"
)
"""The episode state of one sub-environment. Trace files store these field names.

`spread_m` is the furthest sheep's distance from the center, and `clearance_m` is the last step's minimum distance
between a sheep and an obstacle.
"""

SHEEP_PARAM_NAMES = (
    "size_m obstacle_radius_m sheep_step_m inertia_weight dog_weight dog_range_m dog_decay_m crowding_weight "
    "crowding_range_m cohesion_weight cohesion_range_m obstacle_weight obstacle_range_m"
)
"""The float64 parameters that the sheep's movement reads, in both environments."""

PARAMS_DTYPE = create_record_dtype(
    f8=f"{SHEEP_PARAM_NAMES} diagonal_m target_x target_y dog_start_x dog_start_y start_west start_south start_east "
    "start_north dog_step_m flock_radius_m dog_margin_m target_radius_m progress_m progress_reward stall_penalty "
    "success_reward collision_penalty",
    i8="sheep_count max_ticks max_cycles skip_collecting restart",
)
"""The scalar settings that the kernel reads."""


class KernelConstants(NamedTuple):
    """The read-only arrays that all sub-environments share."""

    params: np.ndarray
    """One `PARAMS_DTYPE` record."""
    obstacles: np.ndarray
    """Obstacle centers, `[obstacle_count, 2]`."""
    checkpoints: np.ndarray
    """Rows of a distance fraction and its reward, in order of decreasing fraction, `[checkpoint_count, 2]`."""
    noise_table: np.ndarray
    """Equally probable noise values, float32 `[2**NOISE_BITS]`."""


@cache
def _compute_normal_quantiles() -> np.ndarray:
    count = 2**NOISE_BITS
    return np.array([NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)])


def build_noise_table(settings: SheepSettings) -> np.ndarray:
    """Build the table from which `sample_noise` samples.

    Args:
        settings: The environment's settings.

    Returns:
        Equally probable noise values, float32 `[2**NOISE_BITS]`.
    """
    quantiles = _compute_normal_quantiles().clip(-settings.noise_clip, settings.noise_clip)
    return (settings.noise * quantiles).astype(np.float32)


def build_kernel_constants(settings: ShepherdSettings, restart: bool) -> KernelConstants:
    """Convert settings to the arrays that the kernel reads.

    Args:
        settings: The environment's settings.
        restart: Whether a sub-environment resets automatically when its episode ends.

    Returns:
        The kernel's constants.
    """
    scenario = settings.scenario
    (start_west, start_south), (start_east, start_north) = scenario.flock_start
    values = dict(settings) | {
        "size_m": scenario.size_m,
        "diagonal_m": scenario.diagonal_m,
        "obstacle_radius_m": scenario.obstacle_radius_m,
        "target_x": scenario.target[X],
        "target_y": scenario.target[Y],
        "dog_start_x": scenario.dog_start[X],
        "dog_start_y": scenario.dog_start[Y],
        "start_west": start_west,
        "start_south": start_south,
        "start_east": start_east,
        "start_north": start_north,
        "flock_radius_m": settings.flock_radius_m,
        "sheep_count": settings.sheep,
        "max_cycles": settings.max_cycles or np.iinfo(np.int64).max,
        "restart": restart,
    }
    return KernelConstants(
        params=create_record_array(PARAMS_DTYPE, values),
        obstacles=np.array(scenario.obstacles, np.float64).reshape(-1, 2),
        checkpoints=np.array(sorted(settings.checkpoints, reverse=True), np.float64).reshape(-1, 2),
        noise_table=build_noise_table(settings),
    )
