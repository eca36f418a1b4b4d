"""The checksum of an entire trace file, stored in its own footer.

Parquet's page checksums cover neither the page headers nor the footer, which holds the task and the seed.
"""

import hashlib
import mmap
from pathlib import Path

from cavok.errors import FileFormatError

CHECKSUM_KEY = b"cavok.sha256"
CHECKSUM_PLACEHOLDER = b"?" * 64
"""The value of `CHECKSUM_KEY` until `write_checksum` replaces it."""


def _compute_checksum(content: mmap.mmap, checksum_offset: int) -> bytes:
    """Return the hexadecimal SHA-256 of `content` without the checksum at `checksum_offset`."""
    with memoryview(content) as view:
        digest = hashlib.sha256(view[:checksum_offset])
        digest.update(view[checksum_offset + len(CHECKSUM_PLACEHOLDER) :])
    return digest.hexdigest().encode()


def write_checksum(path: Path) -> None:
    """Replace the placeholder in a closed Parquet file with the file's checksum.

    Args:
        path: A file whose key-value metadata maps `CHECKSUM_KEY` to `CHECKSUM_PLACEHOLDER`.
    """
    with path.open("rb+") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            checksum_offset = content.rfind(CHECKSUM_PLACEHOLDER)
            checksum = _compute_checksum(content, checksum_offset)
        file.seek(checksum_offset)
        file.write(checksum)


def verify_checksum(path: Path, stored_checksum: bytes | None) -> None:
    """Check that no byte of a file has changed since `write_checksum`.

    Args:
        path: The Parquet file.
        stored_checksum: The value of `CHECKSUM_KEY` in its metadata, or None if the key is missing.

    Raises:
        FileFormatError: If the checksum is missing or does not match.
    """
    if not stored_checksum:
        raise FileFormatError(f"{path} is corrupt: its metadata has no {CHECKSUM_KEY.decode()} checksum.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _compute_checksum(content, content.rfind(stored_checksum)) != stored_checksum:
            raise FileFormatError(f"{path} is corrupt: its content does not match its SHA-256 checksum.")
