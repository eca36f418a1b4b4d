"""Command-line options that `cavok rules` and `cavok fuse` share, and their parsers."""

from typing import Annotated

import typer

from cavok.errors import CavokError

SliceInputs = Annotated[
    str | None,
    typer.Option("--slice", metavar="INPUT,INPUT", help="The two inputs to plot, by name or zero-based index."),
]
SliceState = Annotated[
    str | None,
    typer.Option("--through", metavar="X,X,…", help="An observation on the slice. The default is a typical one."),
]


def parse_numbers(text: str | None, option_name: str) -> list[float] | None:
    """Parse an option whose value is a comma-separated list of numbers.

    Args:
        text: The value, or None if the option was not passed.
        option_name: The option's flag, for the error message.

    Returns:
        The numbers, or None if `text` is None.

    Raises:
        CavokError: If an item is not a number.
    """
    if text is None:
        return None
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise CavokError(f"{option_name} takes numbers separated by commas, such as 0.1,-2, not {text!r}.") from None


def parse_slice_inputs(text: str | None) -> list[str] | None:
    """Parse the value of `--slice`.

    Args:
        text: Comma-separated input names or indices, or None if the option was not passed.

    Returns:
        The items, or None if `text` is None.
    """
    return None if text is None else [item.strip() for item in text.split(",")]
