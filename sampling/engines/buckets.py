"""Weights packed into flat buckets of bytes, which cross between processes one at a time."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

# Each bucket costs a round of calls, and a few at a time take memory.
BUCKET_BYTES = {"cpu": 32 << 20, "cuda": 256 << 20}
_ALIGNMENT = 16
# Where `rebuild_cuda_tensor` takes the GPU's index.
_DEVICE_ARGUMENT = 6

# A CUDA IPC handle, or the bytes themselves. NumPy arrays cross Ray's object store without a copy.
Shared = tuple[Any, ...] | np.ndarray


@dataclass(frozen=True)
class Layout:
    """A bucket's size in bytes, and the name, dtype, shape and first byte of each tensor in it."""

    size: int
    tensors: tuple[tuple[str, torch.dtype, torch.Size, int], ...]

    def unpack(self, data: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
        """The thread that iterates may be on another CUDA stream than the one that `data` was made on."""
        if data.is_cuda:  # or its memory could go to the next bucket while copies from it are still queued
            data.record_stream(torch.cuda.current_stream(data.device))
        for name, dtype, shape, start in self.tensors:
            yield name, data[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


def pack(
    weights: Iterable[tuple[str, torch.Tensor]], device: str, copies: bool = True
) -> Iterator[tuple[Layout, torch.Tensor]]:
    """Each tensor is copied before the next is asked for. One that outgrows a bucket gets its own.

    No bucket's memory is used again: vLLM holds on to a layer's tensors until it has all of them.
    Without `copies`, the buckets are cut alike but hold nothing.
    """
    data, used = torch.empty(0), 0
    tensors: list[tuple[str, torch.dtype, torch.Size, int]] = []
    for name, tensor in weights:
        size = -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        if tensors and used + size > len(data):
            yield Layout(used, tuple(tensors)), data[:used]
            tensors, used = [], 0
        if not tensors:
            room = max(size, BUCKET_BYTES[device])
            data = torch.empty(room, dtype=torch.uint8, device=device if copies else "meta")
        data[used : used + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        tensors.append((name, tensor.dtype, tensor.shape, used))
        used += size
    if tensors:
        yield Layout(used, tuple(tensors)), data[:used]


def share(data: torch.Tensor) -> Shared:
    """For another process. A GPU's bucket is shared anew for each, since torch counts one reader a handle."""
    return reduce_tensor(data)[1] if data.is_cuda else data.numpy()


def open_shared(shared: Shared) -> torch.Tensor:
    """A read-only view of the bytes, or a copy of what lies on this process's current GPU."""
    if isinstance(shared, np.ndarray):
        with warnings.catch_warnings(action="ignore"):  # that the array is not writable
            return torch.from_numpy(shared)
    arguments = list(shared)
    arguments[_DEVICE_ARGUMENT] = torch.cuda.current_device()  # each process numbers the GPUs that it sees
    theirs = rebuild_cuda_tensor(*arguments)
    ours = theirs.clone()
    torch.cuda.current_stream().synchronize()
    return ours
