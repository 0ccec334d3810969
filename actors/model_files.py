"""Bringing models that only the driver's node has to the actors on other nodes.

Ray imports this module in actors that run no model, so it does not import torch.
"""

import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.heartbeat import waiting_for_others
from actors.ray_internals import started_ray_here
from sampling.checkpoints import scratch
from sampling.checkpoints.files import SETTINGS_FILES, file_digest, has_weights, matching, weight_files
from sampling.checkpoints.saved import SavedModel
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from sampling.models import ModelSource

_CHUNK_BYTES = 32 << 20
_CHUNKS_AHEAD = 3
_CLEANUP_SECONDS = 20

# Names the files that are needed from a folder, on either node.
FileChooser = Callable[[Path], Sequence[str]]
# A file's size, and the times at which its contents and its inode last changed.
Stamps = Mapping[str, tuple[int, int, int]]


@contextmanager
def serving_model_files() -> Iterator[None]:
    """Let this job's actors call `ensure_local`. Copies are removed at the end, so end the actors first."""
    if started_ray_here() or _file_server():
        yield
        return
    job = uuid.uuid4().hex
    server = ray.remote(ModelFileServer).options(
        name=_name(),
        max_restarts=-1,
        max_task_retries=5,
        max_concurrency=8,
        **_on(ray.get_runtime_context().get_node_id()),
    )
    actor = server.remote(job)
    try:
        yield
    finally:
        ray.kill(actor)
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
        removals = [ray.remote(scratch.remove).options(**_on(node)).remote(job) for node in nodes]
        ray.wait(removals, num_returns=len(removals), timeout=_CLEANUP_SECONDS)


def ensure_local(model: "ModelSource") -> "ModelSource":
    """Return the model as this node can load it. What is saved from it still names the original."""
    name = _local_folder(model.name, _model_files if model.has_weights else _settings_files)
    tokenizer = model.tokenizer_name
    if tokenizer:
        tokenizer = name if tokenizer == model.name else _local_folder(tokenizer, _settings_files)
    if (name, tokenizer) == (model.name, model.tokenizer_name):
        return model
    return replace(model, name=name, tokenizer_name=tokenizer, copy_of=model.copy_of or model.name)


def ensure_local_files(saved: SavedModel) -> str:
    """Return the folder that has `saved.files` on this node. Its base's are not among them."""
    files = saved.files
    return _local_folder(saved.location, lambda _: files)


class ModelFileServer:
    """Serves the driver's files to other nodes. It holds nothing that a restart would lose."""

    def __init__(self, job: str) -> None:
        self._job = job

    def offer(self, folder: Path, choose: FileChooser) -> tuple[str, Stamps]:
        """Return the job's name for its copies, and the stamps of the folder's chosen files."""
        try:
            return self._job, _stamps(folder, choose)
        except OSError as error:
            raise UsageError(f"The driver's node cannot read {error.filename}: {error.strerror}.") from error

    def digest(self, file: Path) -> str:
        """Return the digest by which a copy of the file is checked."""
        return file_digest(file)

    def read(self, file: Path, offset: int, size: int) -> np.ndarray:
        """Return a chunk of a file."""
        return np.fromfile(file, dtype=np.uint8, count=size, offset=offset)


@waiting_for_others()
def _local_folder(name: str, choose: FileChooser) -> str:
    """Return `name` if this node has the same files there as the driver's, and else a copy of those."""
    folder = Path(name)
    if not folder.is_absolute() or not (server := _file_server()):
        return name
    job, stamps = ray.get(server.offer.remote(folder, choose))
    if _has_the_same(server, folder, choose, stamps):
        return name
    try:
        copy = scratch.claim(job) / uuid.uuid5(uuid.NAMESPACE_URL, name).hex / folder.name
        copy.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.parent / ".lock"):
            for file, (size, *_) in stamps.items():
                if not (copy / file).exists():
                    _fetch(server, folder / file, size, copy / file)
    except OSError as error:
        raise UsageError(
            f"Cannot copy {name} to the node {ray.util.get_node_ip_address()}: {error.strerror}. "
            "Make room in its TMPDIR, or start Ray there with another."
        ) from error
    return str(copy)


def _has_the_same(server: ray.actor.ActorHandle, folder: Path, choose: FileChooser, theirs: Stamps) -> bool:
    """Equal stamps mean a shared disk, and spare both nodes the hashing."""
    with suppress(OSError, UsageError):
        ours = _stamps(folder, choose)
        if {name: stamp[0] for name, stamp in ours.items()} == {
            name: stamp[0] for name, stamp in theirs.items()
        }:
            doubted = [folder / name for name in ours if ours[name] != theirs[name]]
            digests = {file: server.digest.remote(file) for file in doubted}
            return all(file_digest(file) == ray.get(digest) for file, digest in digests.items())
    return False


def _fetch(server: ray.actor.ActorHandle, file: Path, size: int, copy: Path) -> None:
    """Copy one of the driver's files. The `copy` is whole or absent."""
    digest, partial = server.digest.remote(file), copy.with_name(f".{copy.name}.partial")
    copy.parent.mkdir(parents=True, exist_ok=True)
    coming: deque[ray.ObjectRef] = deque()
    with partial.open("wb") as written:
        for offset in range(0, size, _CHUNK_BYTES):
            coming.append(server.read.remote(file, offset, _CHUNK_BYTES))
            if len(coming) == _CHUNKS_AHEAD:
                written.write(ray.get(coming.popleft()).data)
        written.writelines(ray.get(chunk).data for chunk in coming)
    if file_digest(partial) != ray.get(digest):
        raise UsageError(f"{file} changed while it was copied to another node. Run again once it is whole.")
    partial.replace(copy)


def _stamps(folder: Path, choose: FileChooser) -> Stamps:
    folder.stat()  # a missing folder is not an empty one
    statuses = {name: (folder / name).stat() for name in choose(folder)}
    return {name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in statuses.items()}


def _settings_files(folder: Path) -> list[str]:
    """vLLM also reads the settings of a model's processors and of its quantisation."""
    return matching(folder, (*SETTINGS_FILES, "*_config.json"))


def _model_files(folder: Path) -> list[str]:
    return _settings_files(folder) + (weight_files(folder) if has_weights(folder) else [])


def _file_server() -> ray.actor.ActorHandle | None:
    with suppress(ValueError):
        return ray.get_actor(_name()) if ray.is_initialized() else None
    return None


def _name() -> str:
    return f"retainrl-server-{ray.get_runtime_context().get_job_id()}"


def _on(node: str) -> dict[str, object]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
