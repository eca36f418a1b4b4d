"""Decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, cast

import numba

from cavok.jit.cache import DependencyAwareCache


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that is called from Python. It releases the GIL, may allocate, and is cached on disk.

    Args:
        function: A function in numba's nopython subset.

    Returns:
        The numba dispatcher.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    # This is what `cache=True` does, with numba's FunctionCache.
    dispatcher._cache = DependencyAwareCache(function)
    return cast(F, dispatcher)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that is inlined into kernels. It must not allocate, so it needs no reference counting.

    Args:
        function: A function in numba's nopython subset.

    Returns:
        A numba dispatcher that only compiled code may call.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))
