"""Deferral of Ctrl-C and SIGTERM to the end of an iteration."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Record the first SIGINT or SIGTERM within a block instead of acting on it. A second one acts as usual.

    Yields:
        An event that the first signal sets. Outside the main thread it is never set.
    """
    interrupt_event = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupt_event
        return

    def restore_handlers() -> None:
        for signal_number, handler in original_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)

    def handle_signal(*_: object) -> None:
        interrupt_event.set()
        restore_handlers()

    original_handlers = {
        signal_number: signal.signal(signal_number, handle_signal) for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield interrupt_event
    finally:
        restore_handlers()
