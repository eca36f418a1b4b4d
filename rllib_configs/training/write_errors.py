"""Naming the file in the error of a failed write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def name_path_in_errors(path: Path) -> Iterator[None]:
    """Set `path` as the `filename` of an `OSError` that has none, such as that of `write` on a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(path)
        raise
