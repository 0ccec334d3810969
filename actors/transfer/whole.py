"""Moving tensors between actors through the object store, without the driver touching them."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import ray
import torch

_BUCKET_BYTES = 256 << 20

# Name, dtype, shape and bytes. NumPy arrays cross the object store without a copy, but have no bf16.
_Packed = tuple[str, torch.dtype, torch.Size, np.ndarray]


def put_weights(weights: Iterable[tuple[str, torch.Tensor]]) -> list[ray.ObjectRef]:
    """Store the tensors in buckets, so that neither side holds a second whole model."""
    buckets: list[ray.ObjectRef] = []
    bucket: list[_Packed] = []
    for name, tensor in weights:
        # This view keeps the bytes alive, even after ZeRO-3 has let go of the gathered parameter.
        bucket.append((name, tensor.dtype, tensor.shape, tensor.cpu().flatten().view(torch.uint8).numpy()))
        if sum(packed[-1].nbytes for packed in bucket) >= _BUCKET_BYTES:
            buckets.append(ray.put(bucket))
            bucket = []
    return [*buckets, ray.put(bucket)]


def get_weights(buckets: Iterable[ray.ObjectRef]) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors again, as read-only views of the object store."""
    for bucket in buckets:
        for name, dtype, shape, data in ray.get(bucket):
            with warnings.catch_warnings(action="ignore"):  # that the array is not writable
                tensor = torch.from_numpy(data)
            yield name, tensor.view(dtype).view(shape)
