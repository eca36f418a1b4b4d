"""The logging handler of the command line."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_PACKAGE_NAMES = ("cavok", "sepenv", "shepherd_env", "flight_env", "explainers", "rllib_configs")


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`. A `StreamHandler` would keep its stream after a redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            print(prefix + self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


_HANDLER = _StderrHandler()


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the log records of cavok's packages on standard error, within the context.

    INFO records are printed unchanged, and WARNING records after "warning: ". Other libraries' loggers are not
    affected.
    """
    with ExitStack() as restore_stack:
        for logger in map(logging.getLogger, _PACKAGE_NAMES):
            if _HANDLER in logger.handlers:
                continue
            restore_stack.callback(logger.removeHandler, _HANDLER)
            restore_stack.callback(logger.setLevel, logger.level)
            restore_stack.callback(setattr, logger, "propagate", logger.propagate)
            logger.addHandler(_HANDLER)
            logger.setLevel(logging.INFO)
            # A root handler that a dependency has installed would print each record a second time.
            logger.propagate = False
        yield
