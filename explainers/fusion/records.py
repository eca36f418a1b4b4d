"""The versioned JSON files that record fusions and transfer comparisons."""

import json
from pathlib import Path
from typing import Any

from cavok.utils.output_files import write_text_atomically
from cavok.utils.parsing import read_versioned_json

FORMAT_VERSION = 1


def create_record(format_name: str, content: dict[str, Any]) -> dict[str, Any]:
    """Add the format and version keys to a record.

    Args:
        format_name: The format, without the prefix `cavok-`.
        content: JSON-serializable values.

    Returns:
        A new dict.
    """
    return {"format": f"cavok-{format_name}", "version": FORMAT_VERSION, **content}


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write a record atomically.

    Args:
        path: The output file.
        record: The result of `create_record`.
    """
    write_text_atomically(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_record(path: Path, format_name: str) -> dict[str, Any]:
    """Read a record.

    Args:
        path: The file.
        format_name: The expected format, without the prefix `cavok-`.

    Returns:
        The record, including its format and version keys.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is not valid JSON, has another format or has a later version.
    """
    return read_versioned_json(path, format_name, FORMAT_VERSION)
