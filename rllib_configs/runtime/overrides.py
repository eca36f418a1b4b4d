"""Temporary replacement of attributes and environment variables."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_active_values: dict[tuple[Any, str], dict[object, Any]] = {}
"""By target and attribute name: the original value under None, then each active block's value in order of entry."""


@contextmanager
def override_attribute(target: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the duration of a block. Blocks may exit in any order, as in threads or generators.

    The most recently entered active block determines the value. The last exit restores the original.

    Args:
        target: A module, or another hashable object.
        name: The name of an existing attribute.
        value: The replacement.
    """
    token = object()
    with _lock:
        values = _active_values.setdefault((target, name), {None: getattr(target, name)})
        values[token] = value
        setattr(target, name, value)
    try:
        yield
    finally:
        with _lock:
            del values[token]
            setattr(target, name, next(reversed(values.values())))
            if len(values) == 1:
                del _active_values[target, name]


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of a block. Every change to `os.environ` is undone at its end.

    Args:
        variables: The values by name.
    """
    original_variables = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_variables.keys():
            del os.environ[name]
        os.environ.update(original_variables)
