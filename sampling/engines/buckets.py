"""Carrying a model's weights from one process into an engine in another.

The sender packs tensors into flat buckets of bytes, and shares one bucket at a time. The receiver opens
each bucket, and puts its tensors into a `WeightStream`, which the engine reads as one iterator.
"""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Semaphore
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

from sampling.engines.protocol import Weights

# Each bucket costs a round of calls, and a few at a time take memory.
BUCKET_BYTES = {"cpu": 32 << 20, "cuda": 256 << 20}
_ALIGNMENT = 16
# Where `rebuild_cuda_tensor` takes the GPU's index.
_DEVICE_ARGUMENT = 6

# A CUDA IPC handle, or the bytes themselves. NumPy arrays cross Ray's object store without a copy.
SharedBucket = tuple[Any, ...] | np.ndarray


@dataclass(frozen=True)
class BucketLayout:
    """A bucket's size in bytes, and the name, dtype, shape and first byte of each tensor in it."""

    size: int
    tensors: tuple[tuple[str, torch.dtype, torch.Size, int], ...]

    def unpack(self, data: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the named tensors as views of the bucket's bytes.

        The thread that iterates may be on another CUDA stream than the one that `data` was made on.
        """
        if data.is_cuda:  # or its memory could go to the next bucket while copies from it are still queued
            data.record_stream(torch.cuda.current_stream(data.device))
        for name, dtype, shape, start in self.tensors:
            yield name, data[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


def pack(weights: Weights, device: str, copies: bool = True) -> Iterator[tuple[BucketLayout, torch.Tensor]]:
    """Copy the tensors into buckets on `device`, and yield each bucket's layout and bytes once it is full.

    Each tensor is copied before the next is asked for. One that is larger than a bucket gets its own.
    No bucket's memory is used again, because vLLM holds on to a layer's tensors until it has all of them.
    Without `copies`, the buckets have the same layouts but hold no data.
    """
    data, used = torch.empty(0), 0
    tensors: list[tuple[str, torch.dtype, torch.Size, int]] = []
    for name, tensor in weights:
        padded_size = tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        if tensors and used + padded_size > len(data):
            yield BucketLayout(used, tuple(tensors)), data[:used]
            tensors, used = [], 0
        if not tensors:
            capacity = max(padded_size, BUCKET_BYTES[device])
            data = torch.empty(capacity, dtype=torch.uint8, device=device if copies else "meta")
        data[used : used + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        tensors.append((name, tensor.dtype, tensor.shape, used))
        used += padded_size
    if tensors:
        yield BucketLayout(used, tuple(tensors)), data[:used]


def share(data: torch.Tensor) -> SharedBucket:
    """Return what one other process needs to open the bucket.

    Call this again for each reader of a bucket on a GPU, since torch counts one reader for each handle.
    """
    return reduce_tensor(data)[1] if data.is_cuda else data.numpy()


def open_shared(shared: SharedBucket) -> torch.Tensor:
    """Return a shared bucket's bytes: a read-only view in main memory, or a copy on the current GPU."""
    if isinstance(shared, np.ndarray):
        with warnings.catch_warnings(action="ignore"):  # that the array is not writable
            return torch.from_numpy(shared)
    arguments = list(shared)
    arguments[_DEVICE_ARGUMENT] = torch.cuda.current_device()  # each process numbers the GPUs that it sees
    original = rebuild_cuda_tensor(*arguments)
    copy = original.clone()
    torch.cuda.current_stream().synchronize()
    return copy


class WeightStream:
    """Joins weights that arrive over many remote calls into the single iterator that an engine must get.

    `load` runs on a thread of its own. What it raises is raised again by the next `put` or `finish`.
    """

    def __init__(self, load: Callable[[Weights], None]) -> None:
        # After the weights comes True if they were complete, and False if they were abandoned.
        self._queue: SimpleQueue[Weights | bool] = SimpleQueue()
        self._ready_for_more = ready = Semaphore(0)
        thread = ThreadPoolExecutor(1)
        self._loading = thread.submit(load, self._weights())
        self._loading.add_done_callback(lambda _: ready.release())
        thread.shutdown(wait=False)

    def put(self, weights: Weights) -> None:
        """Hand more weights to `load`, once it has used up the earlier ones, so that they do not pile up."""
        if not self._loading.done():
            self._ready_for_more.acquire()
        if self._loading.done():
            self._loading.result()
        else:
            self._queue.put(weights)

    def finish(self) -> None:
        """End the stream, and wait for `load` to return."""
        self._queue.put(True)
        self._loading.result()

    def abandon(self) -> None:
        """Raise `ConnectionAbortedError` in `load` in place of the remaining weights, and wait for it."""
        self._queue.put(False)
        self._loading.exception()

    def _weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        self._ready_for_more.release()
        while not isinstance(message := self._queue.get(), bool):
            yield from message
            self._ready_for_more.release()
        if message is False:
            raise ConnectionAbortedError("The new weights stopped coming")
