"""Reuse of large arrays that are no longer referenced.

The operating system maps new memory one page fault at a time. With `np.empty` in place of this pool, a step of 256
to 4,096 sector sub-environments takes 10 to 30% more CPU time.
"""

import sys
from typing import Any

import numpy as np

_MAX_POOL_SIZE = 3


class ArrayPool:
    """An allocator of arrays with one shape and dtype, which returns an array again once nothing refers to it.

    Args:
        shape: The shape of every array.
        dtype: The dtype of every array.
    """

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self._shape = shape
        self._dtype = dtype
        self._arrays: list[np.ndarray] = [np.empty(shape, dtype)]
        # Measured, because it differs between interpreters. A view or a tensor of an array adds to its count.
        self._free_reference_count = self._count_references(0)

    def take(self) -> np.ndarray:
        """Return an uninitialized array to which nothing else refers."""
        for index in range(len(self._arrays)):
            if self._count_references(index) == self._free_reference_count:
                array = self._arrays[index]
                # A previous holder may have changed these in place.
                if array.flags.writeable and array.shape == self._shape and array.dtype == self._dtype:
                    return array
        self._arrays = [np.empty(self._shape, self._dtype), *self._arrays[: _MAX_POOL_SIZE - 1]]
        return self._arrays[0]

    def _count_references(self, index: int) -> int:
        return sys.getrefcount(self._arrays[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayPool, (self._shape, self._dtype)
