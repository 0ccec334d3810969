"""Reading a saved model's weights, as an engine wants them."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.utils import cached_file

from sampling.checkpoints.files import ADAPTER_CONFIG, VERL_LORA_SETTINGS, read_json
from sampling.checkpoints.folders import WEIGHTS, weight_files
from sampling.checkpoints.fsdp import stored_in_shards
from sampling.checkpoints.saved import SavedModel
from sampling.checkpoints.tensors import Stored, lora_modules, stored_in, with_lora, without_peft_prefix
from sampling.models import ModelSource
from sampling.records.errors import UsageError

Weights = Iterator[tuple[str, torch.Tensor]]


def read_weights(
    saved: SavedModel,
    folder: str | Path,
    dtype: torch.dtype,
    model_args: Mapping[str, Any] | None = None,
    base_folder: str | Path | None = None,
) -> Weights:
    """The whole `state_dict` under its in-memory names, a tied head under both, an adapter merged in.

    `folder` is where `saved.files` are on this node, and `base_folder` those of `saved.base`, if they are
    not at its location. Tensors are read one at a time, unless `transformers` or PEFT must convert them.
    """
    if saved.fault:
        raise UsageError(saved.fault)
    folder = Path(folder)
    if saved.base is None:
        model = skeleton(saved, model_args or {}, folder)
        return _in_memory(saved, model, whole_tensors(saved, folder), dtype)
    base_folder = Path(base_folder or saved.base.location)
    model = skeleton(saved.base, model_args or {}, base_folder)
    base = whole_tensors(saved.base, base_folder)
    lora = without_peft_prefix(own_tensors(saved, folder))
    settings = read_json(folder / (ADAPTER_CONFIG if saved.layout == "adapter" else VERL_LORA_SETTINGS))
    special = saved.merge_because or any(
        map(settings.get, ("rank_pattern", "alpha_pattern", "fan_in_fan_out"))
    )
    plain = not special and all(f"{module}.weight" in base for module in lora_modules(lora))
    if plain or saved.layout == "fsdp":
        return _in_memory(saved, model, with_lora(base, lora, _scale(settings)), dtype)
    from peft import PeftModel

    adapted = PeftModel.from_pretrained(_converted(saved, model, base, dtype), folder, torch_device="cpu")
    return iter(adapted.merge_and_unload().state_dict().items())


def own_tensors(saved: SavedModel, folder: Path) -> dict[str, Stored]:
    """What the files hold, under the names that they use. A hub model is downloaded if need be."""
    if saved.revision:
        return stored_in(_downloaded(saved))
    if saved.layout == "fsdp":
        return stored_in_shards([folder / name for name in saved.files if name.endswith(".pt")])
    return stored_in(folder / name for name in saved.files)


def whole_tensors(saved: SavedModel, folder: Path) -> dict[str, Stored]:
    """The shards of a LoRA run hold the base with the adapter beside it, and the two are merged here."""
    stored = own_tensors(saved, folder)
    if not lora_modules(stored):
        return stored
    if VERL_LORA_SETTINGS not in saved.files:
        raise UsageError(
            f"{saved.location} has LoRA weights, but not their scale. Write a {VERL_LORA_SETTINGS} there, "
            'with the values used in training, as in {"r": 16, "lora_alpha": 32}.'
        )
    stored = without_peft_prefix(stored)
    base = {name: each for name, each in stored.items() if ".lora_" not in name}
    return with_lora(base, stored, _scale(read_json(folder / VERL_LORA_SETTINGS)))


def skeleton(saved: SavedModel, model_args: Mapping[str, Any], folder: Path) -> PreTrainedModel:
    """The architecture of a whole model, with no weights. The steps of a run share one."""
    args = saved.loading_args(model_args)
    if saved.revision:
        return _skeleton(_Architecture(ModelSource(saved.location, args), f"{saved.location} {args}"))
    home = folder / Path(saved.architecture).relative_to(saved.location)
    settings = f"{read_json(home / 'config.json')} {args}"
    return _skeleton(_Architecture(ModelSource(str(home), args), settings))


@dataclass(frozen=True)
class _Architecture:
    source: ModelSource = field(compare=False)
    settings: str


@lru_cache(maxsize=8)
def _skeleton(architecture: _Architecture) -> PreTrainedModel:
    return architecture.source.skeleton()


def _in_memory(
    saved: SavedModel, model: PreTrainedModel, stored: dict[str, Stored], dtype: torch.dtype
) -> Weights:
    wanted = model.state_dict(keep_vars=True)
    present = {id(tensor): name for name, tensor in wanted.items() if name in stored}
    places = {
        name: name if name in stored else present.get(id(tensor), "") for name, tensor in wanted.items()
    }
    as_they_are = all(place and stored[place].shape == wanted[name].shape for name, place in places.items())
    if not as_they_are or model._keep_in_fp32_modules_strict or hasattr(model.config, "quantization_config"):
        yield from _converted(saved, model, stored, dtype).state_dict().items()
        return
    for name, place in places.items():
        tensor = stored[place].read()
        yield name, tensor.to(dtype) if tensor.is_floating_point() else tensor


def _converted(
    saved: SavedModel, model: PreTrainedModel, stored: dict[str, Stored], dtype: torch.dtype
) -> PreTrainedModel:
    """`transformers` renames the tensors of older files, and fuses those of experts."""
    loaded, report = type(model).from_pretrained(
        None,
        config=deepcopy(model.config),
        state_dict={name: each.read() for name, each in stored.items()},
        dtype=dtype,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(
            f"{saved.location} lacks {len(missing)} of its model's tensors, such as {missing[0]}."
        )
    return loaded


def _scale(settings: Mapping[str, Any]) -> float:
    return settings["lora_alpha"] / (
        math.sqrt(settings["r"]) if settings.get("use_rslora") else settings["r"]
    )


def _downloaded(saved: SavedModel) -> list[Path]:
    def fetch(name: str) -> str | None:
        return cached_file(
            saved.location,
            name,
            revision=saved.revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )

    first = next(filter(None, map(fetch, WEIGHTS)), None)
    if first is None:
        raise UsageError(f"The weights of {saved.location} are neither in the Hub's cache nor within reach.")
    snapshot = Path(first).parent
    return [Path(fetch(name) or snapshot / name) for name in weight_files(snapshot)]
