"""A saved model's files: their names, what can be read from them without torch, and their digests."""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from sampling.checkpoints.downloads import fetch
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

# A whole model has one of these. They are in the order in which `from_pretrained` looks for them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_CONFIG = "adapter_config.json"
VERL_LORA_SETTINGS = "lora_train_meta.json"
VERL_TRACKER = "latest_checkpointed_iteration.txt"
VOCABULARY_FILES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.*",
    "additional_chat_templates/*",
)
# All that loading a model needs besides its weights.
SETTINGS_FILES = (*TOKENIZER_FILES, "config.json", "generation_config.json", "*processor_config.json", "*.py")

HALF_WRITTEN_REMEDY = (
    "If training is still saving it, wait. Otherwise copy it again, or move it out of the way."
)

_TENSOR_SUFFIXES = (".safetensors", ".bin", ".pt")
# Part of every digest: another size would orphan every cached generation.
_PIECE_BYTES = 16 << 20


def matching(folder: Path, patterns: tuple[str, ...]) -> list[str]:
    """Return the sorted paths, relative to the folder, that match any of the glob patterns."""
    return sorted({str(file.relative_to(folder)) for pattern in patterns for file in folder.glob(pattern)})


def has_weights(folder: Path) -> bool:
    """Return whether the folder has a whole model's weights, or the index of their shards."""
    return any((folder / name).exists() for name in WEIGHT_FILES)


def weight_files(folder: Path) -> list[str]:
    """Name a whole model's one file of weights, or its index and the shards that it lists, present or not."""
    first = next(name for name in WEIGHT_FILES if (folder / name).exists())
    index = read_json(folder / first) if first.endswith(".json") else {}
    return [first, *sorted(set(index.get("weight_map", {}).values()))]


def read_json(file: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or raise a `UsageError` that names the file."""
    try:
        value = json.loads(file.read_text("utf-8"))  # as strictly as the libraries that read it next
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{file} cannot be read as JSON: {error}.\n"
            "If it is half-written, wait or copy it again. If you edited it, mend it as plain UTF-8."
        ) from error
    if not isinstance(value, dict):
        raise UsageError(f"{file} should hold a JSON object.\n{HALF_WRITTEN_REMEDY}")
    return value


def read_lora_settings(file: Path) -> dict[str, Any]:
    """Return a LoRA's settings, after checking its rank and alpha.

    verl's merger writes an alpha of 0 where it does not know the real one, which would mute the adapter.
    """
    settings = read_json(file)
    rank, alpha = settings.get("r"), settings.get("lora_alpha")
    if not (isinstance(rank, int) and isinstance(alpha, int | float) and rank > 0 and alpha):
        raise UsageError(
            f"{file} has r={rank!r} and lora_alpha={alpha!r}. Set them as they were in training."
        )
    return settings


def safetensors_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor in a safetensors file, from its header."""
    fetch([file])
    try:
        with safe_open(file, framework="numpy") as opened:
            return {name: tuple(opened.get_slice(name).get_shape()) for name in opened.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise unreadable(file) from error


def unreadable(file: Path) -> UsageError:
    """Return the error for a file that would not load: missing, forbidden, an LFS pointer or damaged."""
    try:
        with file.open("rb") as opened:
            is_pointer = opened.read(64).startswith(b"version https://git-lfs")
    except FileNotFoundError:
        return UsageError(f"{file.parent} is half-written: {file.name} is missing.\n{HALF_WRITTEN_REMEDY}")
    except OSError as error:
        return UsageError(f"Cannot read {file}: {error.strerror}.")
    if is_pointer:
        return UsageError(f"{file} is only a Git LFS pointer. Run `git lfs pull` in its repository.")
    return UsageError(
        f"{file.parent} is half-written: {file.name} is cut short or damaged.\n{HALF_WRITTEN_REMEDY}"
    )


def folder_digest(folder: Path, files: Iterable[str], base_digest: str) -> str:
    """Return one SHA-256 for a model's files and its base's digest. Where the base is kept does not count."""
    parts: list[object] = [base_digest]
    paths = [folder / name for name in sorted(files)]
    fetch(paths)
    for file in paths:
        if file.name == ADAPTER_CONFIG:
            parts.append(read_json(file) | {"base_model_name_or_path": None})
        else:
            parts.append(file_digest(file))
    return json_digest(parts)


def weights_digest(folder: Path, files: Iterable[str]) -> str:
    """Return the digest of a model's tensor files and config, which are all that an adapter depends on."""
    relevant = [name for name in files if name.endswith(_TENSOR_SUFFIXES) or name == "config.json"]
    return folder_digest(folder, relevant, "")


def tensors_digest(weights: Iterable[tuple[str, "Tensor"]]) -> str:
    """Return the SHA-256 of tensors' names and bytes, by which a run knows its models."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in weights:
        digest.update(name.encode())
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def json_digest(value: object) -> str:
    """Return the SHA-256 of a value as JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(file: Path) -> str:
    """Return the SHA-256 of the SHA-256s of a file's pieces. It is cached until the file changes."""
    try:
        status = file.stat()
        return _cached_file_digest(file, status.st_size, status.st_ctime_ns)
    except OSError as error:  # a trainer may have rotated it away since it was found
        raise unreadable(file) from error


@cache
def _cached_file_digest(file: Path, size: int, _changed_at: int) -> str:
    """Hash the pieces in parallel, so that one large file keeps several cores busy."""
    with file.open("rb") as opened, ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as threads:
        pieces = threads.map(
            lambda offset: hashlib.sha256(os.pread(opened.fileno(), _PIECE_BYTES, offset)).digest(),
            range(0, size, _PIECE_BYTES),
        )
        return hashlib.sha256(b"".join(pieces)).hexdigest()
