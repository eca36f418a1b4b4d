"""Validation of integer arguments and of installed extras."""

import numbers
from importlib.util import find_spec

from cavok.errors import CavokError, MissingExtraError

_MODULES_BY_EXTRA = {
    "explain": ("torch", "jinja2", "pyarrow"),
    "rllib": ("ray", "torch"),
    "bluesky": ("bluesky",),
    "flight": ("jsbsim",),
    "exact": ("cdd",),
}


def validate_int(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Check that a value is an integer within a range. Booleans are rejected.

    Args:
        name: The argument's name, for the error message.
        value: A Python or NumPy integer.
        minimum: The lowest valid value.
        maximum: The highest valid value, or None for no limit.

    Returns:
        `value` as a Python int.

    Raises:
        CavokError: If `value` is not an integer, or is out of range.
    """
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        integer = int(value)
        if minimum <= integer and (maximum is None or integer <= maximum):
            return integer
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise CavokError(f"{name} must be an integer {bounds}, not {value!r}.")


def require_extra(extra: str) -> None:
    """Check that the dependencies of one of cavok's extras are installed, without importing them.

    Args:
        extra: The extra's name, such as "explain".

    Raises:
        MissingExtraError: If one is missing. The message gives the installation command.
    """
    for module_name in _MODULES_BY_EXTRA[extra]:
        if find_spec(module_name) is None:
            raise MissingExtraError(
                f"This needs {module_name}, which is not installed. "
                f'In the cavok checkout, run: pip install ".[{extra}]"'
            )
