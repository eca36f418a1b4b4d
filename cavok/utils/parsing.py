"""Locating and reading input files."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cavok.errors import CavokError, FileFormatError
from cavok.utils.yaml_io import parse_yaml

MAX_FILE_BYTES = 2_000_000
"""The default size limit of an input file. Hand-written files are far smaller."""
_TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_limited_bytes(path: Path, max_bytes: int | None = MAX_FILE_BYTES) -> bytes:
    """Read a file that must not exceed a size limit.

    Args:
        path: The file.
        max_bytes: The size limit, or None for no limit.

    Returns:
        The file's content.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is larger than `max_bytes`.
    """
    try:
        with path.open("rb") as file:
            source = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise CavokError(f"Cannot read {path}: {error.strerror}.") from None
    if max_bytes is not None and len(source) > max_bytes:
        raise FileFormatError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    return source


def read_text(path: Path, max_bytes: int | None = MAX_FILE_BYTES) -> str:
    """Read a text file in UTF-8, in UTF-16 with a byte order mark, or in Windows-1252.

    Args:
        path: The file.
        max_bytes: The size limit, or None for no limit.

    Returns:
        The text, without a byte order mark.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is too large, or is not text in one of those encodings.
    """
    # Imported here, because most commands read no such file.
    from charset_normalizer import from_bytes

    match = from_bytes(read_limited_bytes(path, max_bytes), threshold=10, cp_isolation=_TEXT_ENCODINGS).best()
    if match is None:
        raise FileFormatError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def read_yaml(path: Path, legacy_booleans: bool = False) -> Any:
    """Read a YAML 1.2 file of at most `MAX_FILE_BYTES`.

    Args:
        path: The file.
        legacy_booleans: Whether unquoted `yes`, `no`, `on` and `off` values are booleans, as in RLlib's files.

    Returns:
        The content, as dicts, lists and scalars.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is too large or is not valid YAML.
    """
    return parse_yaml(read_limited_bytes(path), path, legacy_booleans)


def read_json(path: Path, max_bytes: int | None = MAX_FILE_BYTES, **decoder_options: Any) -> Any:
    """Read a JSON file.

    Args:
        path: The file.
        max_bytes: The size limit, or None for no limit.
        **decoder_options: Keyword arguments of `json.loads`, such as `parse_int`.

    Returns:
        The content, as dicts, lists and scalars.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is too large, is not UTF-8, is not valid JSON or is nested too deeply.
    """
    source = read_limited_bytes(path, max_bytes)
    try:
        return json.loads(source, **decoder_options)
    except json.JSONDecodeError as error:
        raise FileFormatError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError as error:
        raise FileFormatError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from None
    except RecursionError:
        raise FileFormatError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        # An integer exceeds Python's limit on the number of digits.
        raise FileFormatError(f"{path} is not valid JSON: {error}.") from None


def read_versioned_json(
    path: Path, format_name: str, max_version: int, max_bytes: int | None = MAX_FILE_BYTES
) -> dict[str, Any]:
    """Read a JSON object that has the keys `format` and `version`.

    Args:
        path: The file.
        format_name: The expected format, without the prefix `cavok-`.
        max_version: The latest version of the format that the caller can read.
        max_bytes: The size limit, or None for no limit.

    Returns:
        The object, including `format` and `version`.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is not valid JSON, has another format or has a later version.
    """
    content = read_json(path, max_bytes)
    check_format(path, content, format_name, max_version)
    return dict(content)


def check_format(path: Path, metadata: object, format_name: str, max_version: int) -> None:
    """Check the keys `format` and `version` of a file's metadata.

    Args:
        path: The file, for the error message.
        metadata: The file's parsed header. Anything but a mapping is invalid.
        format_name: The expected format, without the prefix `cavok-`.
        max_version: The latest version of the format that the caller can read.

    Raises:
        FileFormatError: If the file has another format, or a version outside 1 to `max_version`.
    """
    if not isinstance(metadata, Mapping) or metadata.get("format") != f"cavok-{format_name}":
        raise FileFormatError(f"{path} is not a cavok {format_name} file.")
    version = metadata.get("version")
    if str(version) not in map(str, range(1, max_version + 1)):
        raise FileFormatError(
            f"{path} has {format_name} format {version}, and this cavok reads up to {max_version}. Upgrade cavok."
        )


def resolve_path_or_builtin(
    source: str | os.PathLike[str], builtins: Mapping[str, Path], is_valid_path: Callable[[Path], bool] = Path.is_file
) -> Path | None:
    """Resolve a path or the name of a built-in file. An existing path takes precedence over a name.

    Args:
        source: A path, or a key of `builtins`. A path object is never a name.
        builtins: Built-in files by name.
        is_valid_path: Whether an existing path holds the kind of object that the caller loads.

    Returns:
        The path, or None if `source` is neither.
    """
    # `os.path` treats a null byte, an overlong name and an unknown `~user` as a missing file; `pathlib` can raise.
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if os.path.exists(path) and is_valid_path(path):  # noqa: PTH110
        return path
    return builtins.get(source) if isinstance(source, str) else None
