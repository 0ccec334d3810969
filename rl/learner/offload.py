"""Keeping tensors in main memory while they are idle, so that the GPU has room for other work.

DeepSpeed's `offload_states` will not do: at stage 3 it works only with DeepSpeed's own Adam, which has to be
compiled, and it cannot move a model that has no optimiser.
"""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class OffloadedTensors:
    """Tensors whose device memory is freed except within `on_device`. With no tensors, it does nothing.

    Their storages are emptied and refilled in place, so every view of them, DeepSpeed's too, stays valid.
    """

    def __init__(self, tensors: Iterable[Tensor] = (), constant: bool = False) -> None:
        """Move the tensors to main memory. If they are `constant`, `on_device` does not copy them back."""
        storages = {tensor.untyped_storage(): tensor for tensor in tensors if tensor.numel()}
        self._copies = {
            storage: _host_buffer(storage.nbytes(), pinned=tensor.is_cuda)
            for storage, tensor in storages.items()
        }
        self._constant = constant
        self._free_device(copy_to_host=True)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Bring the tensors to their device for the length of the context, and then free it again."""
        self._synchronise()
        for storage, copy in self._copies.items():
            storage.resize_(copy.nbytes).copy_(copy.untyped_storage(), non_blocking=True)
        self._synchronise()
        try:
            yield
        finally:
            self._free_device(copy_to_host=not self._constant)

    def on_host(self, tensor: Tensor) -> Tensor:
        """Return a view of the tensor's copy in main memory, or the tensor itself if it has none."""
        copy = self._copies.get(tensor.untyped_storage())
        if copy is None:
            return tensor
        return copy.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _free_device(self, copy_to_host: bool) -> None:
        self._synchronise()
        for storage, buffer in self._copies.items():
            if copy_to_host:
                buffer.untyped_storage().copy_(storage)
            storage.resize_(0)
        self._synchronise()

    def _synchronise(self) -> None:
        """Wait for DeepSpeed's own CUDA streams, and hand freed memory back to the driver.

        Otherwise torch would cut small tensors out of the freed blocks, which could then not be used whole.
        """
        if any(storage.device.type == "cuda" for storage in self._copies):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def _host_buffer(size: int, pinned: bool) -> Tensor:
    """Allocate exactly `size` bytes of main memory.

    torch's own pinned memory comes in powers of two, which could nearly double a model's optimiser.
    """
    buffer = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)
    if pinned:
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(buffer.data_ptr(), size, 0))
        weakref.finalize(buffer, runtime.cudaHostUnregister, buffer.data_ptr()).atexit = False
    return buffer
