"""Writing a file so that it is either whole or absent."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` with `data`. A kill or a full disk leaves what was there before."""
    with whole_file(path) as file:
        file.write(data)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it has been written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(
            missing_ok=True
        )  # in somebody else's folder it could be a link to a file of the user's
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def no_room(error: BaseException) -> bool:
    """Whether a disk or a quota is full. Libraries that are not written in Python say so only in words."""
    words = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Local disk is full"  # the last are Ray's
    return any(own in str(error) for own in words)
