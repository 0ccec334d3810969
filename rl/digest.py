"""What identifies a model's weights."""

import hashlib
from collections.abc import Iterable

import torch


def digest_of(weights: Iterable[tuple[str, torch.Tensor]]) -> str:
    """SHA-256 of their names and bytes."""
    digest = hashlib.sha256()
    for name, tensor in weights:
        digest.update(name.encode())
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
