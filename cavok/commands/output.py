"""The output of commands: tables and JSON on standard output."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cavok.policy.base import Policy

logger = logging.getLogger(__name__)


def print_json(content: Any) -> None:
    """Print a value as indented JSON.

    Args:
        content: A JSON-serializable value without NaN or infinities.
    """
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never wrapped or truncated, so that values can be copied or piped.

    Args:
        header: The column names.
        rows: The cells of each row, which are converted with `str`.
    """
    body = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    separator = ["-" * width for width in widths]
    for row in [header, separator, *body]:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def log_policy_source(policy: "Policy") -> None:
    """Log what was loaded. The record goes to standard error, so standard output stays machine-readable.

    Args:
        policy: A policy from `load_policy`.
    """
    logger.info("Loaded %s", policy.source)
