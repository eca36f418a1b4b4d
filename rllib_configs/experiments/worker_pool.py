"""The worker processes of `cavok compare-transfer`."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor


def create_worker_pool(worker_count: int) -> ProcessPoolExecutor:
    """Create a pool whose workers exit when this process dies, and on Ctrl-C without a traceback.

    Args:
        worker_count: The maximum number of processes.

    Returns:
        The pool, which the caller must shut down.
    """
    return ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), initializer=_initialize_worker)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
