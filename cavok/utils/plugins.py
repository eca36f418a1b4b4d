"""Discovery of plugins through entry points. cavok's built-in components are registered like a third party's."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from cavok.errors import CavokError, UnknownNameError


@cache
def _read_all_entry_points() -> metadata.EntryPoints:
    return metadata.entry_points()


@cache
def get_entry_points(group: str) -> Mapping[str, metadata.EntryPoint]:
    """Return the entry points of a group by name, without loading them. The result is cached.

    Args:
        group: The group's name, without the prefix `cavok.`.
    """
    return {entry_point.name: entry_point for entry_point in _read_all_entry_points().select(group=f"cavok.{group}")}


def load_entry_point(group: str, name: str, kind: str) -> Any:
    """Import the object that an entry point refers to.

    Args:
        group: The group's name, without the prefix `cavok.`.
        name: The entry point's name.
        kind: What the group holds, such as "environment", for the error message.

    Raises:
        UnknownNameError: If the group has no entry point `name`.
    """
    entry_points = get_entry_points(group)
    if not isinstance(name, str) or name not in entry_points:
        raise UnknownNameError(kind, name, entry_points)
    return entry_points[name].load()


def list_builtin_files(group: str, suffix: str) -> dict[str, Path]:
    """List the files in the directories that a group's entry points refer to.

    Args:
        group: The group's name, without the prefix `cavok.`.
        suffix: The suffix of the files, such as ".yaml".

    Returns:
        The paths by stem, sorted by stem.
    """
    directories = [Path(entry_point.load()) for entry_point in get_entry_points(group).values()]
    paths = [path for directory in directories for path in directory.glob(f"*{suffix}")]
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def import_object(reference: str) -> Any:
    """Import an object by name.

    Args:
        reference: `module:attribute`, where the attribute may be dotted, or `module.attribute`.

    Raises:
        CavokError: If the module or the attribute does not exist.
    """
    module_name, _, attribute_path = reference.rpartition(":" if ":" in reference else ".")
    try:
        target = import_module(module_name)
        for attribute_name in attribute_path.split("."):
            target = getattr(target, attribute_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise CavokError(f"Cannot import {reference!r}: {error}.") from error
    return target
