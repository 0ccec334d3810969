"""Temporary folders for copies of models, which are too large to leave behind when a job is killed."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sampling.records.errors import UsageError

_claims: dict[Path, int] = {}


def claim(name: str) -> Path:
    """A folder that is kept while any process that claimed it lives. Abandoned ones are removed."""
    with _root() as root:
        folder = root / name
        if folder not in _claims:
            folder.mkdir(exist_ok=True)
            _claims[folder] = os.open(folder, os.O_RDONLY)
            fcntl.flock(_claims[folder], fcntl.LOCK_SH)
            for other in filter(Path.is_dir, root.iterdir()):
                with suppress(BlockingIOError), _locked(other, fcntl.LOCK_NB):
                    shutil.rmtree(other, ignore_errors=True)
    return folder


def remove(name: str) -> None:
    with _root() as root:
        shutil.rmtree(root / name, ignore_errors=True)
        if root / name in _claims:
            os.close(_claims.pop(root / name))


@contextmanager
def _root() -> Iterator[Path]:
    root = Path(tempfile.gettempdir()).resolve() / f"retainrl-copies-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid() or not stat.S_ISDIR(root.lstat().st_mode):
        raise UsageError(f"{root} is not a folder of your own. Remove it, or set TMPDIR to another place.")
    with _locked(root):
        yield root


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
