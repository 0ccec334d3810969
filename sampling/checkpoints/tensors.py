"""The tensors in a model's files, each read only when it is asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import safe_open

from sampling.checkpoints.files import safetensors_shapes, unreadable
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    read: Callable[[], torch.Tensor]


def stored_in(files: Iterable[Path]) -> dict[str, Stored]:
    """Files are mapped into memory, not copied. Those that hold no tensors are passed over."""
    stored: dict[str, Stored] = {}
    for file in files:
        if file.suffix == ".safetensors":
            shapes = safetensors_shapes(file)
            opened = safe_open(file, framework="pt")
            stored |= {
                name: Stored(shape, partial(opened.get_tensor, name)) for name, shape in shapes.items()
            }
        elif file.suffix == ".bin":
            stored |= {name: Stored(tuple(each.shape), each.detach) for name, each in unpickle(file).items()}
    return stored


def unpickle(file: Path) -> dict[str, Any]:
    """What `torch.save` wrote, with no code run."""
    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=is_zipfile(file))
    except (OSError, EOFError, RuntimeError, UnpicklingError) as error:
        if isinstance(error, UnpicklingError) and is_zipfile(file):
            raise UsageError(f"{file} holds more than tensors, and loading it could run code.") from error
        raise unreadable(file) from error


def with_lora(base: dict[str, Stored], lora: dict[str, Stored], scale: float) -> dict[str, Stored]:
    """W + scale·BA for each `MODULE.lora_A.weight` (rank × in) and `MODULE.lora_B.weight` (out × rank)."""

    def merged(module: str) -> torch.Tensor:
        down, up = (lora[f"{module}.lora_{half}.weight"].read().float() for half in "AB")
        return torch.addmm(base[f"{module}.weight"].read().float(), up, down, alpha=scale)

    return base | {
        f"{module}.weight": Stored(base[f"{module}.weight"].shape, partial(merged, module))
        for module in lora_modules(lora)
    }


def lora_modules(lora: Iterable[str]) -> set[str]:
    return {name.partition(".lora_")[0] for name in lora if ".lora_" in name}


def without_peft_prefix(stored: dict[str, Stored]) -> dict[str, Stored]:
    """Names as the base model has them. A PEFT model's own `state_dict` also names the adapter, `default`."""
    return {
        name.removeprefix("base_model.model.").replace(".base_layer.", ".").replace(".default.", "."): each
        for name, each in stored.items()
    }
