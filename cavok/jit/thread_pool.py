"""The thread pool that runs kernels in parallel."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=os.cpu_count(), thread_name_prefix="cavok")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def parallel_for(kernel: Callable[..., None], count: int, thread_count: int, *arguments: Any) -> None:
    """Split `range(count)` into contiguous ranges, and call `kernel(start, stop, *arguments)` on each in parallel.

    Args:
        kernel: A function that releases the GIL.
        count: The number of items, such as sub-environments.
        thread_count: The number of ranges. The calling thread runs the first.
        *arguments: Further arguments of `kernel`.
    """
    if thread_count == 1:
        kernel(0, count, *arguments)
        return
    first_range, *other_ranges = pairwise(count * index // thread_count for index in range(thread_count + 1))
    futures = [_get_thread_pool().submit(kernel, start, stop, *arguments) for start, stop in other_ranges]
    try:
        kernel(*first_range, *arguments)
    finally:
        for future in futures:
            future.result()
