"""Hashing a model's files, or its tensors."""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sampling.checkpoints.downloads import fetch
from sampling.checkpoints.files import ADAPTER_CONFIG, TENSOR_SUFFIXES, read_json, unreadable

if TYPE_CHECKING:
    from torch import Tensor

# Part of every digest: another size would orphan every cached generation.
_PIECE_BYTES = 16 << 20


def folder_digest(folder: Path, files: Iterable[str], base_digest: str) -> str:
    """Of all that decides what a model generates: its tokenizer and stop tokens too."""
    parts: list[object] = [base_digest]
    fetch(paths := [folder / name for name in sorted(files)])
    for file in paths:
        if file.name == ADAPTER_CONFIG:
            parts.append(read_json(file) | {"base_model_name_or_path": None})
        else:
            parts.append(file_digest(file))
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def weights_digest(folder: Path, files: Iterable[str]) -> str:
    """Of a whole model's tensors and its config, which are all that an adapter depends on."""
    return folder_digest(
        folder, [own for own in files if own.endswith(TENSOR_SUFFIXES) or own == "config.json"], ""
    )


def digest_of(weights: Iterable[tuple[str, "Tensor"]]) -> str:
    """Return the SHA-256 of tensors' names and bytes, by which a run knows its models."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in weights:
        digest.update(name.encode())
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def file_digest(file: Path) -> str:
    try:
        status = file.stat()
        return _digest(file, status.st_size, status.st_ctime_ns)
    except OSError as error:  # a trainer may have rotated it away since it was found
        raise unreadable(file) from error


@cache
def _digest(file: Path, size: int, _changed: int) -> str:
    """Pieces are hashed apart, so that one large file keeps several cores busy."""
    with file.open("rb") as opened, ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as threads:
        pieces = threads.map(
            lambda offset: hashlib.sha256(os.pread(opened.fileno(), _PIECE_BYTES, offset)).digest(),
            range(0, size, _PIECE_BYTES),
        )
        return hashlib.sha256(b"".join(pieces)).hexdigest()
