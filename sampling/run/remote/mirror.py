"""Making a remote folder follow a local one, so that it can be resumed from wherever an upload is cut off.

A *saved folder* is a step's checkpoint or state, and every other file is *loose*. An upload goes in this
order: loose files, then saved folders with each one's manifest last, then run.json, which says what has been
saved, and only then the removal of saved folders, each one's manifest first.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sampling.records.errors import UsageError
from sampling.run.directory import INFO
from sampling.run.manifest import MANIFEST
from sampling.run.remote.folder import RemoteFolder

_SAVED_FOLDER = re.compile(r"(.*/)?(checkpoints|state)/step-\d+(?=/)")
_UPLOAD_THREADS, _DOWNLOAD_THREADS = 4, 16


class _Stamp(NamedTuple):
    """What changes when a local file is written to or replaced."""

    inode: int
    size: int
    modified: int


class Mirror:
    """Keeps `names` in the `remote` folder as they are in the local `path`, and touches nothing else.

    Loose files are uploaded in the order of `names`. `outbox` is a scratch folder on the same disk as `path`.
    """

    def __init__(self, remote: RemoteFolder, path: Path, names: Sequence[str], outbox: Path) -> None:
        self._remote, self._path, self._names, self._outbox = remote, path, names, outbox
        # The remote files, each with the stamp that its local copy had, if there has been one.
        self._remote_files: dict[str, _Stamp | None] = {}
        # The manifest of each remote saved folder.
        self._manifests: dict[str, bytes] = {}

    def pull(self) -> None:
        """Download the loose files and the manifests. Saved folders' files are read when they are needed."""
        self._remote_files = dict.fromkeys(name for top in self._names for name in self._remote.sizes(top))
        if self._remote_files and INFO in self._names and INFO not in self._remote_files:
            raise UsageError(
                f"{self._remote.url} is not a run, and a run would overwrite its {min(self._remote_files)}. "
                "Choose another out."
            )
        # DeepSpeed's own state, in an early run that was begun on a disk, has no manifest.
        wanted = [
            name
            for name in self._remote_files
            if not _saved_folder(name) or name.endswith(MANIFEST) or "/deepspeed/" in name
        ]
        with ThreadPoolExecutor(_DOWNLOAD_THREADS) as threads:
            list(threads.map(lambda name: self._remote.get(name, self._path / name), wanted))
        self._remote_files |= {name: _stamp(self._path / name) for name in wanted}
        self._manifests = {
            _saved_folder(name): (self._path / name).read_bytes() for name in _manifests_among(wanted)
        }

    def push(self) -> None:
        """Upload what has changed, and then delete uploaded checkpoints' local files, except manifests."""
        local, changed = self._snapshot()
        local_folders = set(map(_saved_folder, local)) - {""}
        deleted = [
            name
            for name in self._remote_files
            if name not in local and _saved_folder(name) not in local_folders
        ]
        if not changed and not any(map(self._remote_files.get, deleted)):
            return
        if INFO in changed and INFO not in self._remote_files:
            # Without a run.json the rest would pass for a stranger's files. It claims no save yet.
            info = json.loads((self._outbox / INFO).read_bytes())
            self._remote.write(INFO, json.dumps(info | {"step": 0, "state_step": 0}).encode())
            self._remote_files[INFO] = None
        for name in changed:
            if not _saved_folder(name) and name != INFO:
                self._upload(local, name)
        self._remove(name for name in deleted if not _saved_folder(name))
        for manifest in _manifests_among(changed):
            self._upload_saved_folder(local, manifest, changed)
        if INFO in changed:
            self._upload(local, INFO)
        self._remove(name for name in deleted if name in self._remote_files and _saved_folder(name))
        shutil.rmtree(self._outbox)

    def _upload(self, local: dict[str, _Stamp], name: str) -> None:
        self._remote.put(name, self._outbox / name)
        self._remote_files[name] = local[name]

    def _upload_saved_folder(self, local: dict[str, _Stamp], manifest: str, changed: list[str]) -> None:
        """Upload the folder of this manifest, in place of any remote folder of its name."""
        folder, manifest_bytes = _saved_folder(manifest), (self._outbox / manifest).read_bytes()
        self._remove(self._remote_files_in(folder))
        files = [name for name in changed if _saved_folder(name) == folder and name != manifest]
        with ThreadPoolExecutor(_UPLOAD_THREADS) as threads:
            list(threads.map(partial(self._upload, local), files))
        self._copy_if_moved(folder, manifest_bytes)
        self._upload(local, manifest)
        self._manifests[folder] = manifest_bytes
        if "checkpoints/" in folder:
            for name in files:
                with suppress(FileNotFoundError):
                    if _stamp(self._path / name) == local[name]:
                        (self._path / name).unlink()

    def _copy_if_moved(self, folder: str, manifest: bytes) -> None:
        """Copy a folder within the remote: a rollback moves checkpoints whose files are no longer local."""
        for old_folder in [name for name, known in self._manifests.items() if known == manifest]:
            for old_name in self._remote_files_in(old_folder):
                name = folder + old_name.removeprefix(old_folder)
                if name not in self._remote_files and not name.endswith(MANIFEST):
                    self._remote.copy(name, old_name)
                    self._remote_files[name] = None

    def _remote_files_in(self, folder: str) -> list[str]:
        return [name for name in self._remote_files if _saved_folder(name) == folder]

    def _remove(self, names: Iterable[str]) -> None:
        """Delete remote files, manifests first."""
        for name in sorted(names, key=lambda name: not name.endswith(MANIFEST)):
            self._remote.remove(name)
            self._manifests.pop(_saved_folder(name), None)
            del self._remote_files[name]

    def _snapshot(self) -> tuple[dict[str, _Stamp], list[str]]:
        """Return the local files at one moment, and the names of those that have changed.

        The changed ones are hard-linked into the outbox, so that the job can go on while they are uploaded.
        """
        while True:
            shutil.rmtree(self._outbox, ignore_errors=True)
            self._outbox.mkdir()
            with suppress(FileNotFoundError):
                local = self._list_local()
                changed = [name for name in local if local[name] != self._remote_files.get(name)]
                for name in changed:
                    (self._outbox / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(self._path / name, self._outbox / name)
                # A file may have grown meanwhile, but none may have come, gone or been replaced.
                if _inodes(local) == _inodes(self._list_local()):
                    return local, changed

    def _list_local(self) -> dict[str, _Stamp]:
        stamps = {}
        for top in self._names:
            for file in sorted([self._path / top, *(self._path / top).rglob("*")], key=_by_step):
                name = file.relative_to(self._path).as_posix()
                if ".partial/" not in f"{name}/" and file.is_file():
                    stamps[name] = _stamp(file)
        return stamps


def _by_step(file: Path) -> str:
    """Return a key that sorts step-2 before step-10, so that a checkpoint arrives after all earlier ones."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(file))


def _saved_folder(name: str) -> str:
    """Return the saved folder that a file is in, or an empty string for a loose file."""
    match = _SAVED_FOLDER.match(name)
    return match[0] if match else ""


def _manifests_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name == f"{_saved_folder(name)}/{MANIFEST}"]


def _inodes(files: dict[str, _Stamp]) -> dict[str, int]:
    """Return each file's inode, leaving out pending samples.

    Those come several times a second, too often to wait for a lull, and each stands alone.
    """
    return {name: stamp.inode for name, stamp in files.items() if "/pending/" not in f"/{name}"}


def _stamp(file: Path) -> _Stamp:
    status = file.stat()
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
