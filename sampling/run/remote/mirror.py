"""Making a remote folder follow a local one, so that it can be resumed from wherever an upload is cut off.

An upload goes in this order: loose files, then saved folders with each one's manifest last, then run.json,
which says what has been saved, and only then the removal of saved folders, each one's manifest first.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sampling.records.errors import UsageError
from sampling.run.directory import INFO
from sampling.run.manifest import MANIFEST
from sampling.run.remote.folder import RemoteFolder

_Stamp = tuple[int, int, int]

_SAVED = re.compile(r"(.*/)?(checkpoints|state)/step-\d+(?=/)")
_AT_ONCE = 4


class Mirror:
    """It touches only what is under `names`, and uploads loose files in their order."""

    def __init__(self, remote: RemoteFolder, path: Path, names: Sequence[str], outbox: Path) -> None:
        self._remote, self._path, self._names, self._outbox = remote, path, names, outbox
        # The remote files, each with the stamp of its local twin if it has had one.
        self._there: dict[str, _Stamp | None] = {}
        self._manifests: dict[str, bytes] = {}

    def pull(self) -> None:
        """Of saved folders, only the manifests: their files are read from the remote when they are needed."""
        self._there = dict.fromkeys(name for top in self._names for name in self._remote.sizes(top))
        if self._there and INFO in self._names and INFO not in self._there:
            raise UsageError(
                f"{self._remote.url} is not a run, and a run would overwrite its {min(self._there)}. "
                "Choose another out."
            )
        # DeepSpeed's own state, in a run that was begun on a disk, has no manifest.
        wanted = [n for n in self._there if not _folder(n) or n.endswith(MANIFEST) or "/deepspeed/" in n]
        with ThreadPoolExecutor(4 * _AT_ONCE) as threads:
            list(threads.map(lambda name: self._remote.get(name, self._path / name), wanted))
        self._there |= {name: _stamp(self._path / name) for name in wanted}
        self._manifests = {_folder(n): (self._path / n).read_bytes() for n in _manifests(wanted)}

    def push(self) -> None:
        """Upload what has changed. A checkpoint's local files then go, but for its manifest."""
        here, changed = self._snapshot()
        kept = set(map(_folder, here)) - {""}
        gone = [name for name in self._there if name not in here and _folder(name) not in kept]
        if not changed and not any(map(self._there.get, gone)):
            return
        if INFO in changed and INFO not in self._there:  # without it, the rest would be a stranger's files
            info = json.loads((self._outbox / INFO).read_bytes())
            self._remote.write(INFO, json.dumps(info | {"step": 0, "state_step": 0}).encode())
            self._there[INFO] = None

        def put(name: str) -> None:
            self._remote.put(name, self._outbox / name)
            self._there[name] = here[name]

        for name in changed:
            if not _folder(name) and name != INFO:
                put(name)
        self._remove(name for name in gone if not _folder(name))
        for manifest in _manifests(changed):
            folder, text = _folder(manifest), (self._outbox / manifest).read_bytes()
            self._remove([name for name in self._there if _folder(name) == folder])
            files = [name for name in changed if _folder(name) == folder and name != manifest]
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(put, files))
            self._copy_if_moved(folder, text)
            put(manifest)
            self._manifests[folder] = text
            for name in files if "checkpoints/" in folder else ():
                with suppress(FileNotFoundError):
                    if _stamp(self._path / name) == here[name]:
                        (self._path / name).unlink()
        if INFO in changed:
            put(INFO)
        self._remove(name for name in gone if name in self._there and _folder(name))
        shutil.rmtree(self._outbox)

    def _copy_if_moved(self, folder: str, manifest: bytes) -> None:
        """A rollback moves checkpoints whose files are no longer here."""
        for old in [own for own, text in self._manifests.items() if text == manifest]:
            for name in [name for name in self._there if _folder(name) == old]:
                if (new := folder + name.removeprefix(old)) not in self._there and not new.endswith(MANIFEST):
                    self._remote.copy(new, name)
                    self._there[new] = None

    def _remove(self, names: Iterable[str]) -> None:
        for name in sorted(names, key=lambda name: not name.endswith(MANIFEST)):
            self._remote.remove(name)
            self._manifests.pop(_folder(name), None)
            del self._there[name]

    def _snapshot(self) -> tuple[dict[str, _Stamp], list[str]]:
        """The files at one moment. Those that changed are linked into the outbox, so the job can go on."""
        while True:
            shutil.rmtree(self._outbox, ignore_errors=True)
            self._outbox.mkdir()
            with suppress(FileNotFoundError):
                here = self._listing()
                changed = [name for name in here if here[name] != self._there.get(name)]
                for name in changed:
                    (self._outbox / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(self._path / name, self._outbox / name)
                again = self._listing()
                # A file may have grown meanwhile, but none may have come, gone or been replaced.
                if _inodes(here) == _inodes(again):
                    return here, changed

    def _listing(self) -> dict[str, _Stamp]:
        found = {}
        for top in self._names:
            for file in sorted([self._path / top, *(self._path / top).rglob("*")], key=_by_step):
                name = file.relative_to(self._path).as_posix()
                if ".partial/" not in f"{name}/" and file.is_file():
                    found[name] = _stamp(file)
        return found


def _by_step(file: Path) -> str:
    """A key that sorts step-2 before step-10, so that a checkpoint arrives only after all earlier ones."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(file))


def _folder(name: str) -> str:
    """The saved folder that a file is in, if any."""
    return match[0] if (match := _SAVED.match(name)) else ""


def _manifests(names: Iterable[str]) -> list[str]:
    return [name for name in names if name == f"{_folder(name)}/{MANIFEST}"]


def _inodes(files: dict[str, _Stamp]) -> dict[str, int]:
    """Pending draws come several times a second, too often to wait for a lull, and each stands alone."""
    return {name: stamp[0] for name, stamp in files.items() if "/pending/" not in f"/{name}"}


def _stamp(file: Path) -> _Stamp:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
