"""The checkpoint store: other nodes reach the run directory through it, so that no disk need be shared.

It holds nothing, and each call may be made twice, so Ray can restart it at any moment.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import ray
from ray.actor import ActorHandle

from actors.heartbeat import waiting_for_others
from sampling.run.directory import Part, RunDirectory
from sampling.run.manifest import (
    MANIFEST,
    FileRecord,
    FileRecords,
    check_files,
    damaged,
    describe_files,
    file_names,
    read_manifest,
)
from sampling.run.remote.folder import RemoteFolder

_CHUNK_BYTES = 32 << 20


@dataclass(frozen=True)
class Snapshot:
    """A folder on a learner's own node, which has a folder for each part of a save."""

    node: str
    folder: Path


class CheckpointStore:
    """Reads and writes the run's checkpoints and states in chunks, on the driver's node.

    With a `url`, `path` is a working copy, which may lack a saved folder's files.
    """

    def __init__(self, path: Path, url: str | None) -> None:
        self._run, self._url = RunDirectory(path), url

    def write(self, part: Part, step: int, token: str, name: str, offset: int, chunk: np.ndarray) -> None:
        """Write a chunk into a file of a folder that is not yet published."""
        file = self._run.staging(part, step, token) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as opened:
            opened.seek(offset)
            opened.write(chunk.data)

    def listing(self, part: Part, step: int) -> tuple[Path, dict[str, int], FileRecords]:
        """Return a saved folder, the sizes of its files, and their digests if its manifest has them."""
        folder = self._run.folder(part, step)
        if files := read_manifest(folder).get("files"):
            return folder, {name: file["bytes"] for name, file in files.items()}, files
        sizes = {name: (folder / name).stat().st_size for name in file_names(folder)}
        if self._url:
            under = self._name(folder)
            with waiting_for_others():
                sizes |= {name[len(under) + 1 :]: size for name, size in self._remote.sizes(under).items()}
        return folder, {name: size for name, size in sizes.items() if name != MANIFEST}, {}

    def read(self, file: Path, offset: int, size: int) -> np.ndarray:
        """Return a chunk of a saved file, from the URL if the working copy lacks it."""
        try:
            try:
                return np.fromfile(file, dtype=np.uint8, count=size, offset=offset)
            except FileNotFoundError:
                if not self._url:
                    raise
                with waiting_for_others():  # the storage's retries have a deadline
                    return np.frombuffer(self._remote.read(self._name(file), offset, offset + size), np.uint8)
        except FileNotFoundError:
            raise damaged(file) from None

    def _name(self, path: Path) -> str:
        return path.relative_to(self._run.path).as_posix()

    @cached_property
    def _remote(self) -> RemoteFolder:
        assert self._url
        return RemoteFolder(self._url, patient=True)


def write_snapshot(folder: Path, writers: Mapping[Part, Callable[[Path], None]]) -> Snapshot:
    """Have each writer fill its part's folder on this node."""
    try:
        for part, write in writers.items():
            (folder / part).mkdir(parents=True)
            write(folder / part)
    except BaseException:  # it may be what filled the disk
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return Snapshot(ray.get_runtime_context().get_node_id(), folder)


def deliver(
    store: ActorHandle, snapshot: Path, parts: Sequence[Part], step: int, token: str
) -> dict[Part, dict[str, FileRecord]]:
    """Move a snapshot from this node into the store, and return each file's size and digest."""
    try:
        held = {part: describe_files(snapshot / part, file_names(snapshot / part)) for part in parts}
        for part, files in held.items():
            for name, described in files.items():
                for offset in range(0, described["bytes"] or 1, _CHUNK_BYTES):
                    chunk = np.fromfile(snapshot / part / name, np.uint8, _CHUNK_BYTES, offset=offset)
                    ray.get(store.write.remote(part, step, token, name, offset, chunk))
        snapshot.stat()  # one that has been cleared away must not pass for an empty one
        return held
    finally:
        shutil.rmtree(snapshot, ignore_errors=True)


@waiting_for_others()
def download(
    store: ActorHandle,
    part: Part,
    step: int,
    folder: Path,
    choose: Callable[[list[str]], Iterable[str]] = list,
) -> None:
    """Copy a saved folder's files, or those that are chosen, into a local folder, and check them."""
    origin, sizes, files = ray.get(store.listing.remote(part, step))
    names = list(choose(list(sizes)))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            for offset in range(0, sizes[name], _CHUNK_BYTES):
                size = min(_CHUNK_BYTES, sizes[name] - offset)
                file.write(ray.get(store.read.remote(origin / name, offset, size)).data)
    check_files(folder, {name: files[name] for name in names if name in files}, origin)
