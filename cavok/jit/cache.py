"""A numba cache whose key covers all the code and constants that a kernel inlines.

numba's own key covers only the file that defines the kernel, so an upgrade that changes an inlined function in
another file would leave the old machine code in use.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache

_COMPILER_PACKAGES = frozenset({"numba", "llvmlite", "numpy", *sys.stdlib_module_names}) - {"__main__"}


class DependencyAwareCache(FunctionCache):
    """The on-disk cache of one kernel, keyed also by `hash_dependencies`."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compilation for the signature `sig`, or None if the kernel must be compiled."""
        try:
            return super().load_overload(sig, target_context)
        except AttributeError, ImportError:
            # numba unpickles the index before it checks that it is current, and an outdated one can name an
            # argument's class that has since been renamed.
            self.flush()
            return None

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        # This runs at the first call, when every global that the kernel refers to has been defined.
        return (*super()._index_key(sig, codegen), hash_dependencies(self._py_func))


def hash_dependencies(function: FunctionType) -> str:
    """Hash the source files and constants that a function refers to, directly or indirectly.

    Args:
        function: The Python function of a kernel.

    Returns:
        A SHA-256 digest in hexadecimal.
    """
    digest = hashlib.sha256()
    visited_functions = set()
    pending: list[Any] = [function]
    while pending:
        value = pending.pop()
        # A dispatcher keeps its Python function in `py_func`, and an intrinsic in `_defn`.
        value = getattr(value, "py_func", None) or getattr(value, "_defn", None) or value
        if isinstance(value, FunctionType):
            if value not in visited_functions and not _is_compiler_module(value.__module__):
                visited_functions.add(value)
                digest.update(_hash_module_source(value.__module__))
                pending.extend(_find_referenced_values(value))
        elif isinstance(value, tuple | list):
            pending.extend(value)
        elif isinstance(value, np.ndarray):
            digest.update(repr((value.dtype, value.shape, value.tolist())).encode())
        elif isinstance(value, int | float | str | np.generic | np.dtype):
            digest.update(repr(value).encode())
        else:
            digest.update(_hash_module_source((value if isinstance(value, type) else type(value)).__module__))
    return digest.hexdigest()


def _find_referenced_values(function: FunctionType) -> Iterator[Any]:
    """Yield the globals, module attributes, closure values and defaults that `function` can read."""
    names = list(_find_names(function.__code__))
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif not _is_compiler_module(value.__name__) and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from function.__defaults__ or ()


def _find_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_names(constant)


def _is_compiler_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in _COMPILER_PACKAGES


@cache
def _hash_module_source(module_name: str) -> bytes:
    path = getattr(sys.modules.get(module_name), "__file__", None)
    if path is None or _is_compiler_module(module_name):
        return b""
    return hashlib.sha256(Path(path).read_bytes()).digest()
