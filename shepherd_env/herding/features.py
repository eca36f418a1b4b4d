"""The features, readings and factors that describe a dog's observation to explainers."""

from functools import partial

import numpy as np

from cavok.env.features import Factors, Feature, Features, Readings
from cavok.env.spaces import ContinuousActions
from shepherd_env.features import FACTOR_CHANGE_LABELS, PERTURBATION_RADIUS_M
from shepherd_env.herding import tables
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.herding.groups import FieldView
from shepherd_env.herding.observation import compute_observations
from shepherd_env.tables import X, Y

DOG = "the dog"
SHEEP = "the free sheep"
_RANKS = ("nearest", "second nearest", "third nearest", "fourth nearest")
OBSERVED_DOGS = tuple(f"the {rank} dog" for rank in _RANKS[: tables.OBSERVED_DOG_COUNT])
OBSERVED_OBSTACLES = tuple(f"the {rank} obstacle" for rank in _RANKS[: tables.OBSERVED_OBSTACLE_COUNT])
OBSERVED_GROUPS = tuple(f"the {rank} group" for rank in _RANKS[: tables.OBSERVED_GROUP_COUNT])
"""The `Feature.group` of each block. They are ranks, because "dog 1" and "group 1" name particular objects."""

_OFFSET_NAMES = ("outward offset", "left offset")
_MAX_FACTOR_GROUPS = tables.OBSERVED_GROUP_COUNT


def _list_columns(settings: HerdingSettings) -> list[tuple[Feature, float, float]]:
    """Return each column of an observation, with its lower and upper bound in the feature's unit."""
    max_m = tables.compute_max_distance_m(settings)
    scale_m = tables.DISTANCE_SCALE_M
    columns = [
        (Feature("distance to the pen", DOG, "m", scale_m), 0.0, max_m),
        (Feature("outward axis east", DOG), -1.0, 1.0),
        (Feature("outward axis north", DOG), -1.0, 1.0),
        (Feature("distance inside the fence", DOG, "m", scale_m), -max_m, max_m),
        (Feature("fraction", SHEEP, "%", 100.0), 0.0, 100.0),
    ]
    for groups, range_m, neighbor_scale_m in (
        (OBSERVED_DOGS, tables.MAX_DOG_DISTANCE_M, scale_m),
        (OBSERVED_OBSTACLES, tables.MAX_OBSTACLE_DISTANCE_M, tables.OBSTACLE_SCALE_M),
    ):
        for group in groups:
            columns += [(Feature(name, group, "m", neighbor_scale_m), -range_m, range_m) for name in _OFFSET_NAMES]
            columns.append((Feature("distance", group, "m", neighbor_scale_m), 0.0, range_m))
    driving_m = tables.DRIVING_SCALE_M
    for group in OBSERVED_GROUPS:
        columns += [
            (Feature("outward direction", group), -1.0, 1.0),
            (Feature("left direction", group), -1.0, 1.0),
            (Feature("distance", group, "m", scale_m), 0.0, max_m),
            (Feature("size", group, "%", 100.0), 0.0, 100.0),
            (Feature("distance to the pen", group, "m", scale_m), 0.0, max_m),
            (Feature("outward course", group), -1.0, 1.0),
            (Feature("left course", group), -1.0, 1.0),
            *(
                (Feature(f"driving point's {name}", group, "m", driving_m), -driving_m, driving_m)
                for name in _OFFSET_NAMES
            ),
            (Feature("distance to another dog", group, "m", scale_m), 0.0, tables.MAX_DOG_DISTANCE_M),
            (Feature("nearest-dog flag", group), 0.0, 1.0),
        ]
    return columns + [(Feature(f"fraction {name}", SHEEP, "%", 100.0), 0.0, 100.0) for name in tables.DIRECTION_NAMES]


def build_features(settings: HerdingSettings) -> tuple[Features, np.ndarray, np.ndarray]:
    """Build the table of the observation's features.

    Args:
        settings: The environment's settings.

    Returns:
        The features in the order of an observation's columns, and their lower and upper bounds, `[FEATURE_COUNT]`.
    """
    feature_list, low, high = zip(*_list_columns(settings), strict=True)
    features = Features(feature_list)
    return features, np.array(low) / features.scales, np.array(high) / features.scales


def build_continuous_actions(settings: HerdingSettings) -> ContinuousActions:
    """Describe the actions of `action_type="continuous"`.

    Args:
        settings: The environment's settings.

    Returns:
        The outward and left components of a step, as fractions of `dog_step_m`.
    """
    features = Features(Feature(f"{axis} step", unit="m", scale=settings.dog_step_m) for axis in ("outward", "left"))
    return ContinuousActions(features, (-1.0, -1.0), (1.0, 1.0))


def get_group_blocks(observations: np.ndarray) -> np.ndarray:
    """Return the groups' columns.

    Args:
        observations: `[n, FEATURE_COUNT]`.

    Returns:
        `[n, OBSERVED_GROUP_COUNT, GROUP_WIDTH]`.
    """
    columns = observations[:, tables.GROUPS_START : tables.DIRECTIONS_START]
    return columns.reshape(-1, tables.OBSERVED_GROUP_COUNT, tables.GROUP_WIDTH)


def compute_group_offsets_m(observations: np.ndarray) -> np.ndarray:
    """Compute the position of each observed group in the dog's frame.

    Args:
        observations: `[n, FEATURE_COUNT]`.

    Returns:
        The outward and left offsets, or zeros for an empty block, `[n, OBSERVED_GROUP_COUNT, 2]`.
    """
    blocks = get_group_blocks(observations)
    distances_m = tables.DISTANCE_SCALE_M * blocks[..., tables.DISTANCE, None]
    offsets_m: np.ndarray = blocks[..., : tables.DISTANCE] * distances_m
    return offsets_m


def _compute_readings(observations: np.ndarray) -> np.ndarray:
    return compute_group_offsets_m(observations).reshape(-1, len(READINGS.features))


READINGS = Readings(
    Features(Feature(name, group, "m") for group in OBSERVED_GROUPS for name in _OFFSET_NAMES), _compute_readings
)
"""The groups' offsets from the dog in meters."""


def describe_feature(feature: Feature, quantity: float) -> str:
    """Describe the value of a feature or a reading.

    Args:
        feature: An entry of `build_features` or of `READINGS`.
        quantity: Its value, in the feature's unit.

    Returns:
        A clause such as "the nearest group is 9.8 m to the left".
    """
    magnitude = feature.format(abs(quantity))
    subject = f"the driving point of {feature.group}" if feature.name.startswith("driving") else feature.group
    if feature.name.endswith(_OFFSET_NAMES[0]):
        return f"{subject} is {magnitude} {'inward' if quantity < 0 else 'outward'}"
    if feature.name.endswith(_OFFSET_NAMES[1]):
        return f"{subject} is {magnitude} to the {'right' if quantity < 0 else 'left'}"
    if feature.name == "distance to the pen":
        return f"{subject} is {magnitude} from the pen's center"
    if feature.name == "distance to another dog":
        return f"no other dog is within {magnitude} of the driving point of {subject}"
    if feature.name == "nearest-dog flag":
        return f"the dog is {'' if quantity else 'not '}the nearest to the driving point of {subject}"
    if feature.group == SHEEP:
        return f"{magnitude} of the sheep are free{feature.name.removeprefix('fraction').replace(' ', ' and ', 1)}"
    return feature.describe_value(quantity)


def build_factors(params: np.ndarray, view: FieldView, slot: int) -> Factors:
    """Build the state variables behind one dog's observation.

    They are the positions of the dog, of the nearest other dogs, and of the nearest groups, which translate rigidly.

    Args:
        params: An array of one `PARAMS_DTYPE` record.
        view: The dog's sub-environment.
        slot: The dog's slot.

    Returns:
        The x and y of each of these objects, with the ranges that the fence allows.
    """
    size_m = float(params["size_m"][0])
    overrun_m = float(params["dog_overrun_m"][0])
    dog_order = np.argsort(np.linalg.norm(view.dogs - view.dogs[slot], axis=1), kind="stable")
    dog_indices = [slot, *dog_order[dog_order != slot][: tables.OBSERVED_DOG_COUNT].tolist()]
    groups = sorted(view.groups, key=lambda group: np.linalg.norm(group.center - view.dogs[slot]))[:_MAX_FACTOR_GROUPS]
    titles = [f"dog {index}" for index in dog_indices] + [f"group {group.number}" for group in groups]
    features = Features(Feature(name, title, "m") for title in titles for name in FACTOR_CHANGE_LABELS)
    values = np.concatenate([*view.dogs[dog_indices], *(group.center for group in groups)])
    low = [np.full(2 * len(dog_indices), -overrun_m)]
    high = [np.full(2 * len(dog_indices), size_m + overrun_m)]
    for group in groups:
        positions = view.sheep[group.columns]
        low.append(group.center - positions.min(0))
        high.append(group.center + (size_m - positions.max(0)))
    observe = partial(_observe_factor_values, params, view, dog_indices, [group.columns for group in groups], values)
    radius = np.full(len(features), PERTURBATION_RADIUS_M)
    return Factors(features, values, np.concatenate(low), np.concatenate(high), radius, observe, FACTOR_CHANGE_LABELS)


def _observe_factor_values(
    params: np.ndarray,
    view: FieldView,
    dog_indices: list[int],
    group_columns: list[np.ndarray],
    current_values: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    shifts_m = (np.asarray(values) - current_values).reshape(len(values), len(current_values) // 2, 2)
    fields = view.repeat(len(values))
    fields.dogs[:, dog_indices] += shifts_m[:, : len(dog_indices)]
    for index, columns in enumerate(group_columns, len(dog_indices)):
        for axis in (X, Y):
            fields.flocks[:, axis, columns] += shifts_m[:, index, axis, None]
    return compute_observations(params, fields, np.full(len(values), dog_indices[0]))
