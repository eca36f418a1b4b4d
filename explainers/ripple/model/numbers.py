"""Validation and rounding of thresholds and attribute values."""

import math
from numbers import Real
from typing import cast

from cavok.errors import CavokError

MAX_MAGNITUDE = 1e300
"""Larger values are treated as infinite, so that sums and differences of values cannot overflow."""


def validate_finite(value: object, description: str) -> float:
    """Validate a real number.

    Args:
        value: The value to validate.
        description: What the value is, for the error message.

    Returns:
        `value` as a float.

    Raises:
        CavokError: If `value` is a bool, is not a real number, or is not below `MAX_MAGNITUDE` in magnitude.
    """
    if isinstance(value, Real) and not isinstance(value, bool) and abs(cast(float, value)) < MAX_MAGNITUDE:
        return float(value)
    raise CavokError(f"{description} must be a finite number, not {value!r:.60}.")


def find_round_number(low: float, high: float) -> float:
    """Find the number with the fewest digits in an interval.

    Args:
        low: The exclusive lower bound.
        high: The inclusive upper bound.

    Returns:
        Of the numbers with the fewest digits, the one nearest to the midpoint.
    """
    midpoint = low / 2 + high / 2
    min_digits = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(min_digits, 17):
        rounded = round(midpoint, digits)
        if low < rounded <= high:
            # The addition converts -0.0 to 0.0.
            return rounded + 0.0
    return high
