"""Atomic writes, and locks on output files and directories, so that no command overwrites a result."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from cavok.errors import CavokError

_UNSAFE_CHARACTERS = re.compile(r"[^-.\w]+")
_MAX_NAME_LENGTH = 60
_LOCK_SUFFIX = ".in-use"
_TEMPORARY_MARKER = "-draft-"
_LEFTOVER_NAME = re.compile(rf"{re.escape(_LOCK_SUFFIX)}$|\.[0-9a-f]{{8}}{_TEMPORARY_MARKER}")
"""Matches the lock file and the temporary files that a killed command leaves behind."""
_reserved_paths: set[Path] = set()
"""Absolute paths that this process has reserved and not yet written."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Write a file through a temporary one, which replaces `path` only if the block succeeds.

    Args:
        path: The file to create or replace. Missing parent directories are created.

    Yields:
        The temporary path to write to.

    Raises:
        OSError: If writing fails. The error names `path`, not the temporary file.
        CavokError: If `path` was reserved, and another program has created it since.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}{_TEMPORARY_MARKER}{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if path.resolve() in _reserved_paths:
            _create_exclusively(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        # A failed write() names no file, and the temporary name means nothing to the user.
        if error.filename is not None and Path(error.filename) != temporary_path:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_exclusively(path: Path, temporary_path: Path) -> None:
    """Create the reserved `path` empty. If another program has created it, keep both files and raise."""
    _reserved_paths.remove(path.resolve())
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        other_path = path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:8]}")
        temporary_path.replace(other_path)
        raise CavokError(
            f"Another program created {path} during this command. The output is in {other_path}."
        ) from None


@contextmanager
def reserve_output_files(*paths: Path | None) -> Iterator[None]:
    """Reserve a command's output files before its work starts, so that nothing is overwritten.

    The reservation is an operating-system lock, which ends with the process.

    Args:
        *paths: The files that the block will write with `atomic_write`. None is ignored.

    Raises:
        CavokError: If a path exists, is given twice, or is reserved by another command.
    """
    with ExitStack() as stack:
        for path in filter(None, paths):
            absolute_path = path.resolve()
            if absolute_path in _reserved_paths:
                raise CavokError(f"{path} is the destination of two outputs. Give each output its own file.")
            check_path_is_new(path)
            stack.enter_context(_lock_output(path, path.with_name(f".{path.name}{_LOCK_SUFFIX}")))
            # Another command may have finished between the first check and the lock.
            check_path_is_new(path)
            _reserved_paths.add(absolute_path)
            stack.callback(_reserved_paths.discard, absolute_path)
        yield


@contextmanager
def _lock_output(path: Path, lock_path: Path) -> Iterator[None]:
    """Hold the lock file of the output `path`. Directories created for it are removed if they end up empty."""
    new_directories = list(itertools.takewhile(lambda directory: not directory.exists(), lock_path.parents))
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CavokError(f"Another command is writing to {path}. Choose another --out.") from None
    try:
        yield
    finally:
        # Unlink before releasing, so that no process locks a file about to be removed. Windows unlinks on release.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()


def write_text_atomically(path: Path, text: str) -> None:
    """Write a UTF-8 text file with `atomic_write`.

    Args:
        path: The file to create or replace.
        text: Its content.
    """
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def check_path_is_new(path: Path) -> None:
    """Check that a command's output does not exist yet. Call this before the work starts.

    Args:
        path: The output file or directory.

    Raises:
        CavokError: If `path` exists.
    """
    if path.exists():
        raise CavokError(f"{path} already exists, and cavok overwrites nothing. Choose another --out.")


def sanitize_file_name(name: str) -> str:
    """Convert text to a file name that is valid on every operating system.

    Args:
        name: Any text. Each run of unsafe characters becomes a hyphen.

    Returns:
        A name of at most 60 characters.
    """
    return _UNSAFE_CHARACTERS.sub("-", name).strip("-.")[:_MAX_NAME_LENGTH]


def list_dated_directories(parent: Path, name: str) -> list[Path]:
    """List the default directories that `create_output_directory` has created, oldest first.

    Args:
        parent: The `parent` that it was called with.
        name: The `name` that it was called with.
    """
    pattern = re.compile(re.escape(sanitize_file_name(name)) + r"-\d{8}-\d{6}(-\d+)?")
    return sorted(path for path in parent.glob("*") if pattern.fullmatch(path.name))


def _create_dated_directory(parent: Path, name: str) -> Path:
    """Create `<parent>/<name>-<date>-<time>`, with a numeric suffix if that exists."""
    parent.mkdir(parents=True, exist_ok=True)
    stem = f"{sanitize_file_name(name)}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count():
        path = parent / (f"{stem}-{attempt}" if attempt else stem)
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _check_output_directory(path: Path, reuse: bool) -> None:
    """Raise if `path` is a file or, unless `reuse`, a directory with more than leftovers in it."""
    if path.is_dir() and (reuse or all(_LEFTOVER_NAME.match(entry.name) for entry in path.iterdir())):
        return
    check_path_is_new(path)


@contextmanager
def create_output_directory(
    path: Path | None, name: str, parent: Path = Path("runs"), *, reuse: bool = False
) -> Iterator[Path]:
    """Create and lock a directory for a command's output.

    The lock is an operating-system lock, so it ends with the process, even if that is killed. If the block fails
    before it writes anything, the file system is left as it was.

    Args:
        path: A new or empty directory, or None for `<parent>/<name>-<date>-<time>`.
        name: The prefix of the default directory's name.
        parent: The parent of the default directory.
        reuse: Whether `path` may already hold files.

    Yields:
        The directory.

    Raises:
        CavokError: If `path` is a file, is not empty without `reuse`, or is locked by another command.
    """
    existed = path is not None and path.exists()
    path = path or _create_dated_directory(parent, name)
    lock_path = path / _LOCK_SUFFIX
    # If there is a lock file, the error that names the other command takes precedence.
    if not lock_path.exists():
        _check_output_directory(path, reuse)
    try:
        with _lock_output(path, lock_path):
            _check_output_directory(path, reuse)
            for entry in list(path.iterdir()):
                if entry != lock_path and _LEFTOVER_NAME.match(entry.name):
                    entry.unlink()
            yield path
    finally:
        if not existed:
            # This fails, as intended, if the directory is not empty.
            with suppress(OSError):
                path.rmdir()
