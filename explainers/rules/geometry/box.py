"""The axis-aligned box of inputs that a rule set covers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.errors import CavokError

MAX_INPUTS = 256
# In box widths. Rounding to float32 can put a valid state this far outside the box.
_BOUNDS_TOLERANCE = 1e-6


class OutsideBoxError(CavokError):
    """A state that is outside the box that a rule set covers."""


@dataclass(frozen=True, eq=False)
class Box:
    """An axis-aligned box with finite bounds. Its length is the number of inputs.

    Attributes:
        low: The lower bounds, `[num_inputs]`.
        high: The upper bounds, `[num_inputs]`.
    """

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_bounds(cls, low: Any, high: Any, num_inputs: int) -> Box:
        """Create a box from unvalidated bounds.

        Args:
            low: The lower bound: one number, or one for each input.
            high: The upper bound: one number, or one for each input.
            num_inputs: The number of inputs.

        Returns:
            The box.

        Raises:
            CavokError: If `num_inputs` is out of range, or the bounds are not finite numbers with `low < high`.
        """
        if not 1 <= num_inputs <= MAX_INPUTS:
            raise CavokError(f"Rules support from 1 to {MAX_INPUTS} inputs, not {num_inputs:,}.")
        try:
            lower = np.broadcast_to(np.asarray(low, np.float64), num_inputs).copy()
            upper = np.broadcast_to(np.asarray(high, np.float64), num_inputs).copy()
        except TypeError, ValueError, OverflowError:
            raise CavokError(
                f"low and high must each be one number, or one for each input ({num_inputs}), "
                f"not {low!r:.60}, {high!r:.60}."
            ) from None
        is_valid = np.isfinite(lower) & np.isfinite(upper) & (lower < upper)
        if not is_valid.all():
            axis = is_valid.argmin()
            raise CavokError(
                f"Rules need finite bounds with low below high; input {axis} goes from {lower[axis]} to {upper[axis]}."
            )
        return cls(lower, upper)

    def __len__(self) -> int:
        return len(self.low)

    @property
    def width(self) -> np.ndarray:
        """The extent along each input, `[num_inputs]`."""
        width: np.ndarray = self.high - self.low
        return width

    @property
    def volume(self) -> float:
        """The product of the widths."""
        return float(self.width.prod())

    @property
    def faces(self) -> np.ndarray:
        """The halfspaces of each input's lower and then upper bound, `[2 * num_inputs, num_inputs + 1]`."""
        identity = np.eye(len(self))
        # `0.0 - x` avoids the negative zeros that `-x` would write to rule files.
        lower_faces = np.column_stack([0.0 - identity, self.low])
        upper_faces = np.column_stack([identity, -self.high])
        return np.stack([lower_faces, upper_faces], 1).reshape(-1, len(self) + 1)

    def normalize(self, points: np.ndarray) -> np.ndarray:
        """Map points from this box to the unit box.

        Args:
            points: The points, `[..., num_inputs]`.

        Returns:
            The normalized points, with the same shape.
        """
        normalized_points: np.ndarray = (points - self.low) / self.width
        return normalized_points

    def denormalize(self, points: np.ndarray) -> np.ndarray:
        """Map points from the unit box to this box.

        Args:
            points: The normalized points, `[..., num_inputs]`.

        Returns:
            The points, with the same shape.
        """
        denormalized_points: np.ndarray = self.low + points * self.width
        return denormalized_points

    def sample(self, count: int, seed: int | np.random.Generator = 0) -> np.ndarray:
        """Sample states uniformly.

        Args:
            count: The number of states.
            seed: A seed, or the generator to use.

        Returns:
            The states, `[count, num_inputs]`.
        """
        return self.denormalize(np.random.default_rng(seed).random((count, len(self))))

    def normalize_halfspaces(self, halfspaces: np.ndarray, tolerance: Any = 0.0) -> np.ndarray:
        """Convert affine functions on this box to signed distances in the unit box.

        Args:
            halfspaces: The affine functions, `[..., num_inputs + 1]`.
            tolerance: A function that varies by no more than this becomes a constant: 1 if its value is above
                `tolerance`, and otherwise -1. It is broadcast against `[...]`.

        Returns:
            The normalized functions, with the same shape.
        """
        normals = halfspaces[..., :-1] * self.width
        offsets = halfspaces[..., :-1] @ self.low + halfspaces[..., -1]
        norms = np.sqrt(np.einsum("...i,...i", normals, normals))
        is_constant = norms <= tolerance
        norms = np.where(is_constant, np.inf, norms)
        offsets = np.where(is_constant, np.where(offsets > tolerance, 1.0, -1.0), offsets / norms)
        return np.concatenate([normals / norms[..., None], offsets[..., None]], -1)

    def is_within_bounds(self, states: np.ndarray) -> np.ndarray:
        """Test each input of each state against its bounds.

        Args:
            states: The states, `[..., num_inputs]`.

        Returns:
            A boolean array with the same shape.
        """
        tolerance = _BOUNDS_TOLERANCE * self.width
        return (states >= self.low - tolerance) & (states <= self.high + tolerance)

    def validate_states(self, states: Any) -> np.ndarray:
        """Validate states, and convert them for the kernels.

        Args:
            states: An array-like of shape `[n, num_inputs]`.

        Returns:
            A contiguous float64 array.

        Raises:
            CavokError: If `states` has another shape or is not numeric.
            OutsideBoxError: If a state is outside the box, where rules do not describe their network.
        """
        array = np.asarray(states)
        if array.ndim != 2 or array.shape[1] != len(self) or array.dtype.kind not in "fiu":
            raise CavokError(f"States must be numbers [n, {len(self)}], not {array.dtype} of shape {array.shape}.")
        array = np.ascontiguousarray(array, np.float64)
        is_inside = self.is_within_bounds(array)
        if not is_inside.all():
            row, axis = np.argwhere(~is_inside)[0]
            raise OutsideBoxError(
                f"A state is outside the box that the rules cover: input {axis} is {array[row, axis]:.6g}, "
                f"and the box goes from {self.low[axis]:.6g} to {self.high[axis]:.6g}."
            )
        return array
