"""The `{grid_search: [...]}` values of a config, at any depth."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from cavok.errors import CavokError

GRID_KEY = "grid_search"
type KeyPath = tuple[str, ...]
"""The keys that lead to a nested value. A list index is a key in its decimal form."""


def find_grid_axes(value: Any, key_path: KeyPath = ()) -> dict[KeyPath, list[Any]]:
    """Find the grids in a config.

    Args:
        value: A config, or any value nested in one.
        key_path: The path of `value` in the config.

    Returns:
        The values of each grid, by its path.

    Raises:
        CavokError: If a grid is not a non-empty list, or has sibling keys.
    """
    children: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, dict) and GRID_KEY in value:
        if len(value) > 1 or not isinstance(value[GRID_KEY], list | tuple) or not value[GRID_KEY]:
            raise CavokError(f"{'.'.join(key_path)}: write a grid as {{grid_search: [a, b]}}, not {value!r:.60}.")
        return {key_path: list(value[GRID_KEY])}
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    axes: dict[KeyPath, list[Any]] = {}
    for key, child in children:
        axes |= find_grid_axes(child, (*key_path, str(key)))
    return axes


def apply_grid_point(value: Any, grid_point: Mapping[KeyPath, Any], key_path: KeyPath = ()) -> Any:
    """Replace each grid with one of its values.

    Args:
        value: A config, or any value nested in one.
        grid_point: The selected value of each grid, by its path.
        key_path: The path of `value` in the config.

    Returns:
        A copy of `value` without grids.
    """
    if key_path in grid_point:
        return copy.deepcopy(grid_point[key_path])
    if isinstance(value, dict):
        return {key: apply_grid_point(child, grid_point, (*key_path, str(key))) for key, child in value.items()}
    if isinstance(value, list):
        return [apply_grid_point(child, grid_point, (*key_path, str(index))) for index, child in enumerate(value)]
    return value
