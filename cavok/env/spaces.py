"""Sizes, slices and bounds of Gymnasium spaces, and the description of continuous actions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from cavok.env.features import Feature, Features
from cavok.errors import CavokError, UnsupportedEnvError


@dataclass(frozen=True)
class ContinuousActions:
    """The description of a `Box` action space: one real number for each control.

    For example, `ContinuousActions(Features([Feature("turn", unit="deg", scale=45)]), low=(-1,), high=(1,))`.

    Attributes:
        features: The name of each control, and the conversion of its value to a physical quantity.
        low: The lower bound of each control, which may be -inf.
        high: The upper bound of each control, which may be inf.

    Raises:
        CavokError: If there is not one pair of bounds for each feature, or `low` exceeds `high`.
    """

    features: Features
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", Features(self.features))
        object.__setattr__(self, "low", tuple(map(float, self.low)))
        object.__setattr__(self, "high", tuple(map(float, self.high)))
        if not 0 < len(self.features) == len(self.low) == len(self.high) or not all(
            low <= high and low < math.inf and high > -math.inf for low, high in zip(self.low, self.high, strict=True)
        ):
            raise CavokError(
                f"Continuous actions need one pair of bounds low <= high for each of their {len(self.features)} "
                f"features, not low={list(self.low)!r:.60} and high={list(self.high)!r:.60}."
            )

    @classmethod
    def from_space(cls, space: spaces.Space[Any]) -> ContinuousActions | None:
        """Describe a Gymnasium action space, with default names.

        Args:
            space: Any action space. A `Box` with several axes is flattened.

        Returns:
            The description, or None unless `space` is a `Box` of floating-point numbers.
        """
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            return None
        features = Features(map(Feature, get_default_action_names(space.low.size)))
        return cls(features, tuple(space.low.flat), tuple(space.high.flat))

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> ContinuousActions:
        """Parse a description that was stored in a file.

        Args:
            content: The output of `to_dict`.
        """
        low = tuple(-math.inf if bound is None else bound for bound in content["low"])
        high = tuple(math.inf if bound is None else bound for bound in content["high"])
        return cls(Features.from_list(content["features"]), low, high)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable dict, with None for an infinite bound."""
        return {
            "features": self.features.to_list(),
            "low": [bound if math.isfinite(bound) else None for bound in self.low],
            "high": [bound if math.isfinite(bound) else None for bound in self.high],
        }

    @property
    def names(self) -> tuple[str, ...]:
        """The label of each control."""
        return tuple(self.features.labels)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The `action_sizes` of environments and policies: each control has one score, which is its value."""
        return (1,) * len(self.features)

    @property
    def centers(self) -> np.ndarray:
        """`[controls]`: the midpoint of each control's bounds, or 0 if one of them is infinite."""
        return np.array([(low + high) / 2 for low, high in self._get_nominal_bounds()])

    @property
    def half_ranges(self) -> np.ndarray:
        """`[controls]`: half the distance between each control's bounds, or 1 if one of them is infinite."""
        return np.array([(high - low) / 2 for low, high in self._get_nominal_bounds()])

    def create_space(self) -> spaces.Box:
        """Return a new float32 `Box` of shape `(controls,)`."""
        return spaces.Box(np.array(self.low, np.float32), np.array(self.high, np.float32))

    def clip(self, actions: np.ndarray) -> np.ndarray:
        """Clip actions to the bounds.

        Args:
            actions: `[..., controls]`.

        Returns:
            A new float64 array of the same shape. NaN stays NaN.
        """
        clipped: np.ndarray = np.minimum(np.maximum(actions, self.low, dtype=np.float64), self.high)
        return clipped

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Sample actions uniformly. A control with an infinite bound is sampled from [-1, 1], and clipped.

        Args:
            generator: The source of random numbers.
            shape: The leading axes of the result.

        Returns:
            float64 `[*shape, controls]`.
        """
        return self.clip(self.centers + self.half_ranges * generator.uniform(-1, 1, (*shape, len(self.features))))

    def __str__(self) -> str:
        controls = zip(self.names, self.low, self.high, strict=True)
        return ", ".join(f"{name} in [{low:g}, {high:g}]" for name, low, high in controls)

    def _get_nominal_bounds(self) -> list[tuple[float, float]]:
        bounds = zip(self.low, self.high, strict=True)
        return [(low, high) if math.isfinite(high - low) else (-1.0, 1.0) for low, high in bounds]


class SupportsActions(Protocol):
    """The attribute that a `BatchEnv`, an `EnvSpec` and a `Policy` have in common."""

    @property
    def continuous_actions(self) -> ContinuousActions | None:
        """The description of the actions if they are continuous, and otherwise None."""


def require_discrete_actions(source: SupportsActions, operation: str) -> None:
    """Check that the actions of an environment or a policy are discrete.

    Args:
        source: A `BatchEnv`, an `EnvSpec` or a `Policy`.
        operation: The subject of the error message, such as "ArrayDQN".

    Raises:
        UnsupportedEnvError: If they are continuous.
    """
    if source.continuous_actions is not None:
        raise UnsupportedEnvError(
            f"{operation} needs discrete actions, but these are continuous: {source.continuous_actions}. "
            "If the environment has the setting action_type, use action_type=discrete and a policy for it."
        )


def get_action_sizes(space: spaces.Space[Any]) -> list[int]:
    """Return the number of action scores of each control of an action space.

    Args:
        space: A `Discrete` space, which has one control; a `MultiDiscrete` space; or a floating-point `Box`, each of
            whose elements is a control with one score.

    Raises:
        UnsupportedEnvError: If `space` is any other space.
    """
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(size) for size in np.ravel(space.nvec)]
    continuous_actions = ContinuousActions.from_space(space)
    if continuous_actions is None:
        raise UnsupportedEnvError(
            f"cavok's networks and explainers need Discrete, MultiDiscrete or floating-point Box actions, not {space}."
        )
    return list(continuous_actions.sizes)


def get_control_slices(action_sizes: Iterable[int]) -> list[slice]:
    """Return the columns that each control occupies in an array of action scores.

    Args:
        action_sizes: The number of values of each control.

    Returns:
        One slice for each control. For `(3, 2)`, `[slice(0, 3), slice(3, 5)]`.
    """
    offsets = accumulate(map(int, action_sizes), initial=0)
    return [slice(start, stop) for start, stop in pairwise(offsets)]


def get_vector_size(space: spaces.Space[Any]) -> int:
    """Return the length of an observation.

    Args:
        space: A one-dimensional `Box`.

    Raises:
        UnsupportedEnvError: If `space` is any other space.
    """
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise UnsupportedEnvError(f"cavok's networks and explainers need vector observations, not {space}.")
    return space.shape[0]


def include_zero_in_space(space: spaces.Box) -> spaces.Box:
    """Widen an observation space to contain the all-zero observation of an empty slot.

    Args:
        space: The observation space of an active agent.

    Returns:
        A new float32 space.
    """
    return spaces.Box(np.minimum(space.low, 0), np.maximum(space.high, 0))


def get_default_action_names(count: int) -> tuple[str, ...]:
    """Return `("action 0", "action 1", ...)`, for an environment that does not name its actions.

    Args:
        count: The number of action scores.
    """
    return tuple(f"action {index}" for index in range(count))
