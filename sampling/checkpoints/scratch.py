"""Temporary folders for copies of models, which are too large to leave behind when a job is killed.

A process holds a shared lock on each folder that it uses. A folder that nobody has locked is abandoned.
"""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sampling.records.errors import UsageError

# The file descriptor that holds the lock on each folder that this process has claimed.
_claims: dict[Path, int] = {}


def claim(name: str) -> Path:
    """Return a folder that is kept while any process that claimed it lives, and remove abandoned ones."""
    with _locked_root() as root:
        folder = root / name
        if folder not in _claims:
            folder.mkdir(exist_ok=True)
            _claims[folder] = os.open(folder, os.O_RDONLY)
            fcntl.flock(_claims[folder], fcntl.LOCK_SH)
            for other in filter(Path.is_dir, root.iterdir()):
                with suppress(BlockingIOError), _exclusive_lock(other, fcntl.LOCK_NB):
                    shutil.rmtree(other, ignore_errors=True)
    return folder


def remove(name: str) -> None:
    """Delete the folder now, even if another process has claimed it."""
    with _locked_root() as root:
        shutil.rmtree(root / name, ignore_errors=True)
        if root / name in _claims:
            os.close(_claims.pop(root / name))


@contextmanager
def _locked_root() -> Iterator[Path]:
    """Yield the user's private folder that holds all the others, while no other process can change it."""
    root = Path(tempfile.gettempdir()).resolve() / f"retainrl-copies-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid() or not stat.S_ISDIR(root.lstat().st_mode):
        raise UsageError(f"{root} is not a folder of your own. Remove it, or set TMPDIR to another place.")
    with _exclusive_lock(root):
        yield root


@contextmanager
def _exclusive_lock(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
