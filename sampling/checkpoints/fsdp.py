"""Joining verl's FSDP shards, with no process group.

Each rank's file is a `state_dict` of DTensors. Their meshes and placements are pickled differently by each
release of torch, and want a live process group, so they are loaded as inert records instead.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from torch import serialization

from sampling.checkpoints.files import unreadable
from sampling.checkpoints.tensors import Stored, unpickle
from sampling.records.errors import UsageError

# torch keeps one list of allowed classes for the whole process.
_ALLOWED_LOCK = threading.Lock()


class _Record:
    """Stands for a class of `torch.distributed`, and keeps what was pickled with it."""

    args: tuple[Any, ...]
    state: Any

    def __new__(cls, *args: Any) -> "_Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Piece(torch.Tensor):
    """Stands for a DTensor: the whole tensor's shape, and one rank's part of it."""

    _local_tensor: torch.Tensor
    _spec: _Record

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented


def stored_in_shards(files: Sequence[Path]) -> dict[str, Stored]:
    """`files` are in the order of their ranks."""
    rank = cache(lambda index: _load(files[index]))
    stored = {}
    for name, first in rank(0).items():
        if isinstance(first, _Piece):
            read = partial(_join, name, _split_dimension(first, files[0]), rank, files)
            stored[name] = Stored(tuple(first.shape), read)
        elif isinstance(first, torch.Tensor):  # a buffer, or a run on one GPU
            stored[name] = Stored(tuple(first.shape), first.detach)
    return stored


def _split_dimension(piece: _Piece, file: Path) -> int | None:
    """None where every rank has it all. Under HSDP the replicas are the mesh's outer dimension."""
    *outer, inner = piece._spec.state["placements"]
    kinds = [type(placement).__name__ for placement in (*outer, inner)]
    if set(kinds[:-1]) - {"Replicate"} or kinds[-1] not in ("Shard", "Replicate"):
        raise UsageError(
            f"{file.parent} is split by more than FSDP ({', '.join(kinds)}). Have verl save whole weights, "
            "by adding hf_model to the actor's checkpoint.save_contents."
        )
    return inner.state["dim"] if kinds[-1] == "Shard" else None


def _join(
    name: str, dimension: int | None, rank: Callable[[int], dict[str, Any]], files: Sequence[Path]
) -> torch.Tensor:
    """The first ranks hold it all between them, so the files of HSDP's other replicas are never opened."""
    whole = rank(0)[name]
    if dimension is None:
        return whole._local_tensor.detach()
    parts = []
    for index in range(len(files)):
        if not isinstance(piece := rank(index).get(name), _Piece):
            break
        parts.append(piece._local_tensor.detach())
        if sum(part.shape[dimension] for part in parts) == whole.shape[dimension]:
            return torch.cat(parts, dimension)
    raise UsageError(f"The shards in {files[0].parent} do not add up to {name}. Copy the step again.")


def _load(file: Path) -> dict[str, Any]:
    if not is_zipfile(file):
        raise unreadable(file)
    with _ALLOWED_LOCK:
        allowed = serialization.get_safe_globals()
        serialization.clear_safe_globals()
        try:
            names = serialization.get_unsafe_globals_in_checkpoint(file)
            if any(name.endswith(".ShardedTensor") for name in names):
                raise UsageError(f"{file} holds ShardedTensors. Only DTensors, as verl saves them, are read.")
            stand_ins: list[Any] = [(_stand_in(name), name) for name in names if _is_distributed(name)]
            with serialization.safe_globals(stand_ins):
                return unpickle(file)
        finally:
            serialization.add_safe_globals(allowed)


def _is_distributed(name: str) -> bool:
    return name.startswith(("torch.distributed.", "torch._C._distributed"))


@cache
def _stand_in(name: str) -> type:
    kind = name.rpartition(".")[2]
    return _Piece if kind == "DTensor" else type(kind, (_Record,), {})
