"""The features, readings and factors that describe a dog's observation to explainers."""

import math
from functools import partial

import numpy as np

from cavok.env.features import Factors, Feature, Features, Readings
from shepherd_env import kernel
from shepherd_env.tables import KernelConstants, X, Y

DOG = "dog"
FLOCK = "flock"
# The columns of an observation.
FLOCK_DISTANCE, FLOCK_DIRECTION, TARGET_DISTANCE, TARGET_DIRECTION = range(4)
# The columns of the readings.
FLOCK_EAST, FLOCK_NORTH, DOG_EAST, DOG_NORTH = range(4)
OBSERVATION_LOW = np.array([0, -math.pi, 0, -math.pi])
OBSERVATION_HIGH = np.array([1, math.pi, 1, math.pi])

PERTURBATION_RADIUS_M = 2.0
_FACTOR_FEATURES = Features(
    Feature(f"{axis} position", group, "m") for group in (DOG, FLOCK) for axis in ("east", "north")
)
FACTOR_CHANGE_LABELS = {
    "east position": ("further west", "further east"),
    "north position": ("further south", "further north"),
}
_COMPASS_POINTS = ("east", "northeast", "north", "northwest", "west", "southwest", "south", "southeast")


def build_features(diagonal_m: float) -> Features:
    """Build the table of the four observation features. Directions are counterclockwise from east.

    Args:
        diagonal_m: The length of the field's diagonal, which is the scale of the distances.

    Returns:
        The features, in the order of an observation's columns.
    """
    return Features(
        feature
        for group, destination in ((DOG, FLOCK), (FLOCK, "target"))
        for feature in (
            Feature(f"distance to {destination}", group, "m", diagonal_m),
            Feature(f"direction to {destination}", group, "deg", math.degrees(1)),
        )
    )


def build_readings(diagonal_m: float) -> Readings:
    """Build the derived features: Cartesian offsets, which unlike directions have no discontinuity.

    Args:
        diagonal_m: The length of the field's diagonal.

    Returns:
        The flock's east and north offsets from the target, then the dog's from the flock.
    """
    features = Features(
        Feature(f"{axis} of {origin}", group, "m")
        for group, origin in ((FLOCK, "target"), (DOG, FLOCK))
        for axis in ("east", "north")
    )
    return Readings(features, partial(_compute_offsets_m, diagonal_m))


def _compute_offsets_m(diagonal_m: float, observations: np.ndarray) -> np.ndarray:
    """Convert observations `[n, 4]` to readings `[n, 4]`."""
    negated_distances_m = -diagonal_m * observations[:, [TARGET_DISTANCE, FLOCK_DISTANCE]]
    directions = observations[:, [TARGET_DIRECTION, FLOCK_DIRECTION]]
    east_m = negated_distances_m * np.cos(directions)
    north_m = negated_distances_m * np.sin(directions)
    return np.stack([east_m, north_m], -1).reshape(-1, 4)


def describe_feature(feature: Feature, quantity: float) -> str:
    """Describe the value of a feature or a reading.

    Args:
        feature: An entry of `build_features` or of `build_readings`.
        quantity: Its value, in the feature's unit.

    Returns:
        A clause such as "the dog is 9.8 m from the flock".
    """
    kind, _, other_object = feature.name.split()
    if kind == "direction":
        return f"the {other_object} lies {_COMPASS_POINTS[round(quantity / 45) % 8]} of the {feature.group}"
    if kind == "distance":
        relation = "from"
    elif quantity < 0:
        relation = f"{_COMPASS_POINTS[(_COMPASS_POINTS.index(kind) + 4) % 8]} of"
    else:
        relation = f"{kind} of"
    return f"the {feature.group} is {feature.format(abs(quantity))} {relation} the {other_object}"


def build_factors(
    constants: KernelConstants, dog_position: np.ndarray, flock_center: np.ndarray, sheep_positions: np.ndarray
) -> Factors:
    """Build the state variables behind one dog's observation.

    The dog can be anywhere in the field. The flock translates rigidly until a sheep reaches a fence or an obstacle.

    Args:
        constants: The batch's kernel constants.
        dog_position: The dog's position, `[2]`.
        flock_center: The flock's center, `[2]`.
        sheep_positions: The positions of the sheep, `[sheep_count, 2]`.

    Returns:
        The dog's x and y and the flock center's x and y, with their valid ranges.
    """
    size_m = float(constants.params["size_m"][0])
    negative_range_m = np.array([_compute_max_shift_m(constants, sheep_positions, axis, -1) for axis in (X, Y)])
    positive_range_m = np.array([_compute_max_shift_m(constants, sheep_positions, axis, 1) for axis in (X, Y)])
    return Factors(
        _FACTOR_FEATURES,
        np.concatenate([dog_position, flock_center]),
        np.concatenate([[0, 0], flock_center - negative_range_m]),
        np.concatenate([[size_m, size_m], flock_center + positive_range_m]),
        np.full(len(_FACTOR_FEATURES), PERTURBATION_RADIUS_M),
        partial(_observe_factor_values, constants.params),
        FACTOR_CHANGE_LABELS,
    )


def _observe_factor_values(params: np.ndarray, values: np.ndarray) -> np.ndarray:
    positions = np.ascontiguousarray(values, np.float64).reshape(len(values), len(_FACTOR_FEATURES))
    return kernel.compute_observations(params, positions)


def _compute_max_shift_m(constants: KernelConstants, sheep_positions: np.ndarray, axis: int, sign: int) -> float:
    """Return how far all sheep can be translated along `axis` in the direction `sign`."""
    params = constants.params[0]
    coordinates_m = sheep_positions[:, axis]
    fence_distances_m = params["size_m"] - coordinates_m if sign > 0 else coordinates_m
    offsets_m = constants.obstacles[:, None] - sheep_positions
    forward_offsets_m = sign * offsets_m[..., axis]
    half_chords_squared = params["obstacle_radius_m"] ** 2 - offsets_m[..., 1 - axis] ** 2
    is_blocking = (forward_offsets_m > 0) & (half_chords_squared > 0)
    obstacle_distances_m = forward_offsets_m[is_blocking] - np.sqrt(half_chords_squared[is_blocking])
    return max(0.0, float(np.append(fence_distances_m, obstacle_distances_m).min()))
