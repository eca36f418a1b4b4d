"""The policy file, which holds no pickle: safetensors with a description in its header, or editable JSON.

The suffix selects the format. Every kind of policy can be saved in both.
"""

import base64
import json
import math
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from cavok.env.base import Task
from cavok.errors import CavokError, FileFormatError
from cavok.utils import plugins
from cavok.utils.output_files import atomic_write
from cavok.utils.parsing import check_format, read_json

FORMAT_VERSION = 1
SAFETENSORS_SUFFIX = ".safetensors"
JSON_SUFFIX = ".json"
POLICY_FILE_SUFFIXES = (SAFETENSORS_SUFFIX, JSON_SUFFIX)
POLICY_FILE_NAME = f"policy{SAFETENSORS_SUFFIX}"
"""The name of the policy file in a run directory."""
TREE_FILE_NAME = f"tree{SAFETENSORS_SUFFIX}"
"""The name of the distilled tree's file in a run directory."""
MAX_JSON_BYTES = 2**29
_HEADER_LENGTH_BYTES = 8
_MAX_INTEGER_DIGITS = 308
"""An integer of this length still converts to a float."""

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class PolicyRecord:
    """The content of a policy file.

    Attributes:
        kind: The name of the policy's class among the `cavok.policy_kinds` entry points.
        task: The policy's task, if it has one.
        description: The JSON-serializable part of `Policy.to_parts`.
        arrays: The arrays of `Policy.to_parts`.
    """

    kind: str | None
    task: Task | None
    description: dict[str, Any]
    arrays: Arrays


def check_policy_path(path: Path | None) -> None:
    """Check that a policy saved at `path` would load again. Call it before the work that produces the policy.

    Args:
        path: The output file. None is ignored.

    Raises:
        CavokError: If the suffix is one that `load_policy` reads as a pickle, such as `.pt`.
    """
    if path is not None and path.suffix.lower().lstrip(".") in plugins.get_entry_points("pickle_readers"):
        raise CavokError(
            f"Cannot save a policy as {path}: the suffix {path.suffix} denotes a pickle, and cavok writes "
            f"safetensors or JSON. Use {path.with_suffix(SAFETENSORS_SUFFIX)} or {path.with_suffix(JSON_SUFFIX)}."
        )


def write_policy_record(record: PolicyRecord, path: Path) -> None:
    """Write a policy file atomically.

    Args:
        record: The content.
        path: The file. It is written as JSON if its suffix is `.json`, and as safetensors otherwise.
    """
    arrays = {name: np.ascontiguousarray(array) for name, array in record.arrays.items()}
    header = {"format": "cavok-policy", "version": FORMAT_VERSION, "kind": record.kind}
    body: dict[str, Any] = {"task": record.task and asdict(record.task), "description": record.description}
    if path.suffix.lower() == JSON_SUFFIX:
        if arrays:
            body["arrays"] = base64.b64encode(safetensors.numpy.save(arrays)).decode()
        content = f"{_format_json(header | body)}\n".encode()
    else:
        metadata = {key: str(value) for key, value in header.items()}
        metadata |= {key: json.dumps(value) for key, value in body.items()}
        content = safetensors.numpy.save(arrays, metadata)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_policy_record(path: Path) -> PolicyRecord:
    """Read a policy file. `Policy.from_parts` validates its description and arrays.

    Args:
        path: The file.

    Returns:
        The content.

    Raises:
        CavokError: If the file cannot be read.
        FileFormatError: If it is corrupt, is not a policy file, or has a later format version.
    """
    read_file = _read_json_file if path.suffix.lower() == JSON_SUFFIX else _read_safetensors_file
    try:
        header, arrays = read_file(path)
    except CavokError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise FileFormatError(f"{path} is not a valid policy file: {error}.") from None
    if "description" not in header:
        raise FileFormatError(f"{path} cannot be loaded: it has no 'description'.")
    return PolicyRecord(header.get("kind"), _parse_task(header.get("task"), path), header["description"], arrays)


def _parse_task(content: Any, path: Path) -> Task | None:
    if not content:
        return None
    has_valid_keys = isinstance(content, dict) and content.keys() <= {"env", "settings"}
    if not (has_valid_keys and isinstance(content.get("env"), str) and isinstance(content.get("settings", {}), dict)):
        raise FileFormatError(
            f"{path} cannot be loaded: its task must have a string `env` and an object `settings`, not {content!r:.60}."
        )
    return Task(**content)


def _check_safetensors_signature(path: Path) -> None:
    """Raise unless the file starts as safetensors does: an 8-byte header length, then a JSON object."""
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
        if file.read(1) == b"{" and header_length <= MAX_JSON_BYTES:
            return
    if path.suffix.lower() == SAFETENSORS_SUFFIX:
        raise FileFormatError(f"{path} is not a valid policy file: it does not start with a safetensors header.")
    raise FileFormatError(
        f"{path} is not a cavok policy file: those are safetensors, or JSON with the suffix {JSON_SUFFIX}. "
        "To use a model in another format, such as ONNX, wrap it in a function and pass module:attribute."
    )


def _read_safetensors_file(path: Path) -> tuple[dict[str, Any], Arrays]:
    _check_safetensors_signature(path)
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        check_format(path, header, "policy", FORMAT_VERSION)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return header | {key: json.loads(header[key]) for key in ("task", "description") if key in header}, arrays


def _read_json_file(path: Path) -> tuple[dict[str, Any], Arrays]:
    header = read_json(
        path,
        MAX_JSON_BYTES,
        object_pairs_hook=_parse_object,
        parse_constant=_parse_float,
        parse_float=_parse_float,
        parse_int=_parse_integer,
    )
    check_format(path, header, "policy", FORMAT_VERSION)
    arrays = safetensors.numpy.load(base64.b64decode(header["arrays"])) if "arrays" in header else {}
    return header, arrays


# `read_json` adds the path to the message of a ValueError from these three hooks.
def _parse_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        [(duplicate_key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {duplicate_key!r} is given twice")
    return content


def _parse_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text:.30} is not a finite number")
    return number


def _parse_integer(text: str) -> int:
    if len(text) > _MAX_INTEGER_DIGITS:
        raise ValueError(f"an integer has {len(text):,} digits, and the limit is {_MAX_INTEGER_DIGITS}")
    return int(text)


def _format_json(content: Any, indent: str = "") -> str:
    """Format JSON with one line for each object of a list, such as a rule, so that it can be edited and diffed."""
    if indent and not _contains_object_list(content):
        return json.dumps(content, allow_nan=False)
    item_indent = indent + "  "
    if isinstance(content, dict):
        brackets = "{}"
        items = [f"{json.dumps(str(key))}: {_format_json(value, item_indent)}" for key, value in content.items()]
    else:
        brackets = "[]"
        items = [_format_json(item, item_indent) for item in content]
    return f"{brackets[0]}\n{item_indent}" + f",\n{item_indent}".join(items) + f"\n{indent}{brackets[1]}"


def _contains_object_list(content: Any) -> bool:
    if isinstance(content, dict):
        return any(map(_contains_object_list, content.values()))
    return isinstance(content, list | tuple) and bool(content) and isinstance(content[0], dict)
