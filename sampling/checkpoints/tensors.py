"""Reading tensors from a model's files, each only when it is asked for.

They come from safetensors or `torch.save` files, a LoRA merged into its base, or verl's FSDP shards.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import safe_open
from torch import serialization

from sampling.checkpoints.files import safetensors_shapes, unreadable
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class LazyTensor:
    """A tensor whose shape is known, and whose values are read or computed by calling `read`."""

    shape: tuple[int, ...]
    read: Callable[[], torch.Tensor]


LazyTensors = dict[str, LazyTensor]


def tensors_in(files: Iterable[Path]) -> LazyTensors:
    """Return the tensors of any `.safetensors` and `.bin` files among these, which are mapped into memory."""
    tensors: LazyTensors = {}
    for file in files:
        if file.suffix == ".safetensors":
            shapes = safetensors_shapes(file)
            opened = safe_open(file, framework="pt")
            for name, shape in shapes.items():
                tensors[name] = LazyTensor(shape, partial(opened.get_tensor, name))
        elif file.suffix == ".bin":
            for name, tensor in _safe_torch_load(file).items():
                tensors[name] = LazyTensor(tuple(tensor.shape), tensor.detach)
    return tensors


def _safe_torch_load(file: Path) -> dict[str, Any]:
    """Return what `torch.save` wrote, without running any code from the file."""
    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=is_zipfile(file))
    except (OSError, EOFError, RuntimeError, UnpicklingError) as error:
        if isinstance(error, UnpicklingError) and is_zipfile(file):
            raise UsageError(f"{file} holds more than tensors, and loading it could run code.") from error
        raise unreadable(file) from error


# LoRA


def merge_lora(base: LazyTensors, lora: LazyTensors, scale: float) -> LazyTensors:
    """Return the base's tensors, with W + scale·BA, in fp32, in place of each adapted weight W.

    A is `MODULE.lora_A.weight` (rank × in), and B is `MODULE.lora_B.weight` (out × rank).
    """

    def merged(module: str) -> torch.Tensor:
        down, up = (lora[f"{module}.lora_{half}.weight"].read().float() for half in "AB")
        return torch.addmm(base[f"{module}.weight"].read().float(), up, down, alpha=scale)

    return base | {
        f"{module}.weight": LazyTensor(base[f"{module}.weight"].shape, partial(merged, module))
        for module in lora_modules(lora)
    }


def lora_modules(tensor_names: Iterable[str]) -> set[str]:
    """Return the names of the modules for which there are LoRA tensors."""
    return {name.partition(".lora_")[0] for name in tensor_names if ".lora_" in name}


def without_peft_prefix(tensors: LazyTensors) -> LazyTensors:
    """Return the tensors under the base model's names, without PEFT's wrappers and adapter name."""
    return {
        name.removeprefix("base_model.model.").replace(".base_layer.", ".").replace(".default.", "."): tensor
        for name, tensor in tensors.items()
    }


# FSDP shards. Each rank's file is a `state_dict` of DTensors. Their meshes and placements are pickled
# differently by each release of torch, and want a live process group, so inert stand-ins are loaded.

# torch keeps one list of allowed classes for the whole process.
_SAFE_GLOBALS_LOCK = threading.Lock()


class _PickledObject:
    """Stands in for a class of `torch.distributed`, and keeps what was pickled with it."""

    args: tuple[Any, ...]
    state: Any

    def __new__(cls, *args: Any) -> "_PickledObject":
        instance = super().__new__(cls)
        instance.args = args
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Shard(torch.Tensor):
    """Stands in for a DTensor: it has the whole tensor's shape, and one rank's part of the values."""

    _local_tensor: torch.Tensor
    _spec: _PickledObject

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented


def tensors_in_fsdp_shards(files: Sequence[Path]) -> LazyTensors:
    """Return the whole tensors that verl's shards make, with no process group. `files` are in rank order."""
    state_of_rank = cache(lambda rank: _load_shard_file(files[rank]))
    tensors = {}
    for name, first in state_of_rank(0).items():
        if isinstance(first, _Shard):
            read = partial(_join_shards, name, _sharded_dimension(first, files[0]), state_of_rank, files)
            tensors[name] = LazyTensor(tuple(first.shape), read)
        elif isinstance(first, torch.Tensor):  # a buffer, or a run on one GPU
            tensors[name] = LazyTensor(tuple(first.shape), first.detach)
    return tensors


def _sharded_dimension(shard: _Shard, file: Path) -> int | None:
    """Return the dimension along which a tensor is split, or None where every rank has all of it.

    Under HSDP the replicas are the mesh's outer dimension.
    """
    *outer, inner = shard._spec.state["placements"]
    kinds = [type(placement).__name__ for placement in (*outer, inner)]
    if set(kinds[:-1]) - {"Replicate"} or kinds[-1] not in ("Shard", "Replicate"):
        raise UsageError(
            f"{file.parent} is split by more than FSDP ({', '.join(kinds)}). Have verl save whole weights, "
            "by adding hf_model to the actor's checkpoint.save_contents."
        )
    return inner.state["dim"] if kinds[-1] == "Shard" else None


def _join_shards(
    name: str, dimension: int | None, state_of_rank: Callable[[int], dict[str, Any]], files: Sequence[Path]
) -> torch.Tensor:
    """Concatenate the ranks' parts until the tensor is whole, so HSDP's other replicas are never opened."""
    first = state_of_rank(0)[name]
    if dimension is None:
        return first._local_tensor.detach()
    parts = []
    for rank in range(len(files)):
        shard = state_of_rank(rank).get(name)
        if not isinstance(shard, _Shard):
            break
        parts.append(shard._local_tensor.detach())
        if sum(part.shape[dimension] for part in parts) == first.shape[dimension]:
            return torch.cat(parts, dimension)
    raise UsageError(f"The shards in {files[0].parent} do not add up to {name}. Copy the step again.")


def _load_shard_file(file: Path) -> dict[str, Any]:
    """Load one rank's `state_dict`, with stand-ins for the classes of `torch.distributed`."""
    if not is_zipfile(file):
        raise unreadable(file)
    with _SAFE_GLOBALS_LOCK:
        allowed_before = serialization.get_safe_globals()
        serialization.clear_safe_globals()
        try:
            names = serialization.get_unsafe_globals_in_checkpoint(file)
            if any(name.endswith(".ShardedTensor") for name in names):
                raise UsageError(f"{file} holds ShardedTensors. Only DTensors, as verl saves them, are read.")
            stand_ins: list[Any] = [
                (_stand_in(name), name)
                for name in names
                if name.startswith(("torch.distributed.", "torch._C._distributed"))
            ]
            with serialization.safe_globals(stand_ins):
                return _safe_torch_load(file)
        finally:
            serialization.add_safe_globals(allowed_before)


@cache
def _stand_in(qualified_name: str) -> type:
    name = qualified_name.rpartition(".")[2]
    return _Shard if name == "DTensor" else type(name, (_PickledObject,), {})
