"""Suppression of RLlib's irrelevant log messages."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_SUPPRESSED_MESSAGES = ("on the new API stack!", "DeprecationWarning", "Install gputil", "Trainable.setup took")


@contextmanager
def suppress_rllib_logs() -> Iterator[None]:
    """Suppress the warnings about RLlib's own deprecated calls, which no recipe can avoid, within a block."""

    # A new function for each block, so that leaving a nested block does not remove the outer block's filter.
    def is_relevant(record: logging.LogRecord) -> bool:
        return not any(text in record.getMessage() for text in _SUPPRESSED_MESSAGES)

    handlers = [handler for name in ("ray", "ray.rllib") for handler in logging.getLogger(name).handlers]
    for handler in handlers:
        handler.addFilter(is_relevant)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            # RLlib registers this id once per runner.
            warnings.filterwarnings("ignore", message=r".*Overriding environment rllib-(single|multi)-agent-env-v0")
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_relevant)
