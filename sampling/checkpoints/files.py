"""The names of a saved model's files, and what can be learned from them without torch."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sampling.checkpoints.downloads import fetch
from sampling.records.errors import UsageError

ADAPTER_CONFIG = "adapter_config.json"
VERL_LORA_SETTINGS = "lora_train_meta.json"
VERL_TRACKER = "latest_checkpointed_iteration.txt"
TENSOR_SUFFIXES = (".safetensors", ".bin", ".pt")
VOCABULARIES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*")
TOKENIZER_FILES = (
    *VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.*",
    "additional_chat_templates/*",
)
SETTINGS_FILES = (*TOKENIZER_FILES, "config.json", "generation_config.json", "*processor_config.json", "*.py")

UNFINISHED = "If training is still saving it, wait. Otherwise copy it again, or move it out of the way."


def matching(folder: Path, patterns: tuple[str, ...]) -> list[str]:
    return sorted({str(file.relative_to(folder)) for pattern in patterns for file in folder.glob(pattern)})


def read_json(file: Path) -> dict[str, Any]:
    try:
        value = json.loads(file.read_text("utf-8"))  # as strictly as the libraries that read it next
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{file} cannot be read as JSON: {error}.\n"
            "If it is half-written, wait or copy it again. If you edited it, mend it as plain UTF-8."
        ) from error
    if not isinstance(value, dict):
        raise UsageError(f"{file} should hold a JSON object.\n{UNFINISHED}")
    return value


def lora_settings(file: Path) -> dict[str, Any]:
    """verl's merger writes an alpha of 0 where it does not know the real one, which mutes the adapter."""
    settings = read_json(file)
    rank, alpha = settings.get("r"), settings.get("lora_alpha")
    if not (isinstance(rank, int) and isinstance(alpha, int | float) and rank > 0 and alpha):
        raise UsageError(
            f"{file} has r={rank!r} and lora_alpha={alpha!r}. Set them as they were in training."
        )
    return settings


def safetensors_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    fetch([file])
    try:
        with safe_open(file, framework="numpy") as opened:
            return {name: tuple(opened.get_slice(name).get_shape()) for name in opened.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise unreadable(file) from error


def unreadable(file: Path) -> UsageError:
    """The error for a file that would not open."""
    try:
        with file.open("rb") as opened:
            pointer = opened.read(64).startswith(b"version https://git-lfs")
    except FileNotFoundError:
        return UsageError(f"{file.parent} is half-written: {file.name} is missing.\n{UNFINISHED}")
    except OSError as error:
        return UsageError(f"Cannot read {file}: {error.strerror}.")
    if pointer:
        return UsageError(f"{file} is only a Git LFS pointer. Run `git lfs pull` in its repository.")
    return UsageError(f"{file.parent} is half-written: {file.name} is cut short or damaged.\n{UNFINISHED}")
