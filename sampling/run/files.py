"""Writing a file atomically, so that it is either whole or absent, and recognising a full disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# The last is Ray's.
_DISK_FULL_MESSAGES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Local disk is full")


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` with `data`. A kill or a full disk leaves what was there before."""
    with whole_file(path) as file:
        file.write(data)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        # In somebody else's folder it could be a link to a file of the user's.
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    """Return whether the error says that a disk or a quota is full. Native libraries say so only in words."""
    return any(message in str(error) for message in _DISK_FULL_MESSAGES)
