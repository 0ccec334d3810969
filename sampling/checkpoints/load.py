"""Loading a saved model of any format as the `state_dict` that an engine takes."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from sampling.checkpoints.files import (
    ADAPTER_CONFIG,
    VERL_LORA_SETTINGS,
    WEIGHT_FILES,
    read_json,
    weight_files,
)
from sampling.checkpoints.saved import SavedModel
from sampling.checkpoints.tensors import (
    LazyTensors,
    lora_modules,
    merge_lora,
    tensors_in,
    tensors_in_fsdp_shards,
    without_peft_prefix,
)
from sampling.models import ModelSource
from sampling.records.errors import UsageError

# With any of these, merging a LoRA takes more than one scale and a plain product, and is left to PEFT.
_SETTINGS_FOR_PEFT = ("rank_pattern", "alpha_pattern", "fan_in_fan_out")


def read_weights(
    saved: SavedModel,
    folder: str | Path,
    dtype: torch.dtype,
    model_args: Mapping[str, Any] | None = None,
    base_folder: str | Path | None = None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Return the whole `state_dict`'s items, with an adapter merged in, and a tied head under both its names.

    `folder` is where `saved.files` are on this node, and `base_folder` those of `saved.base`, if they are
    not at its location. Tensors are read one at a time, unless `transformers` or PEFT must convert them.
    """
    if saved.fault:
        raise UsageError(saved.fault)
    folder = Path(folder)
    if saved.base is None:
        model = skeleton(saved, model_args or {}, folder)
        return _state_dict_items(saved, model, whole_model_tensors(saved, folder), dtype)
    base_folder = Path(base_folder or saved.base.location)
    model = skeleton(saved.base, model_args or {}, base_folder)
    base = whole_model_tensors(saved.base, base_folder)
    lora = without_peft_prefix(stored_tensors(saved, folder))
    settings = read_json(folder / (ADAPTER_CONFIG if saved.layout == "adapter" else VERL_LORA_SETTINGS))
    needs_peft = (
        saved.merge_reason
        or any(map(settings.get, _SETTINGS_FOR_PEFT))
        or any(f"{module}.weight" not in base for module in lora_modules(lora))
    )
    if not needs_peft or saved.layout == "fsdp":
        return _state_dict_items(saved, model, merge_lora(base, lora, _lora_scale(settings)), dtype)
    from peft import PeftModel

    base_model = _load_with_transformers(saved, model, base, dtype)
    adapted = PeftModel.from_pretrained(base_model, folder, torch_device="cpu")
    return iter(adapted.merge_and_unload().state_dict().items())


def stored_tensors(saved: SavedModel, folder: Path) -> LazyTensors:
    """Return what the model's own files hold, under the names that they use. A hub model is downloaded."""
    if saved.revision:
        return tensors_in(_download_hub_weights(saved))
    if saved.layout == "fsdp":
        return tensors_in_fsdp_shards([folder / name for name in saved.files if name.endswith(".pt")])
    return tensors_in(folder / name for name in saved.files)


def whole_model_tensors(saved: SavedModel, folder: Path) -> LazyTensors:
    """Return the tensors of a model that needs no base. A LoRA inside verl's shards is merged in."""
    tensors = stored_tensors(saved, folder)
    if not lora_modules(tensors):
        return tensors
    if VERL_LORA_SETTINGS not in saved.files:
        raise UsageError(
            f"{saved.location} has LoRA weights, but not their scale. Write a {VERL_LORA_SETTINGS} there, "
            'with the values used in training, as in {"r": 16, "lora_alpha": 32}.'
        )
    tensors = without_peft_prefix(tensors)
    base = {name: tensor for name, tensor in tensors.items() if ".lora_" not in name}
    return merge_lora(base, tensors, _lora_scale(read_json(folder / VERL_LORA_SETTINGS)))


def skeleton(saved: SavedModel, model_args: Mapping[str, Any], folder: Path) -> PreTrainedModel:
    """Return a non-adapter model's architecture, with no weights. It is cached, so do not change it."""
    args = saved.loading_args(model_args)
    if saved.revision:
        return _cached_skeleton(_SkeletonKey(ModelSource(saved.location, args), f"{saved.location} {args}"))
    config_folder = folder / Path(saved.architecture).relative_to(saved.location)
    settings = f"{read_json(config_folder / 'config.json')} {args}"
    return _cached_skeleton(_SkeletonKey(ModelSource(str(config_folder), args), settings))


@dataclass(frozen=True)
class _SkeletonKey:
    """Equal for models with the same settings, wherever each one is."""

    source: ModelSource = field(compare=False)
    settings: str


@lru_cache(maxsize=8)
def _cached_skeleton(key: _SkeletonKey) -> PreTrainedModel:
    return key.source.skeleton()


def _state_dict_items(
    saved: SavedModel, model: PreTrainedModel, tensors: LazyTensors, dtype: torch.dtype
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the stored tensors under the skeleton's names, converted by `transformers` if need be."""
    wanted = model.state_dict(keep_vars=True)
    # A tied tensor is stored under only one of its names.
    stored_name_by_id = {id(tensor): name for name, tensor in wanted.items() if name in tensors}
    stored_names = {
        name: name if name in tensors else stored_name_by_id.get(id(tensor), "")
        for name, tensor in wanted.items()
    }
    all_fit = all(
        stored and tensors[stored].shape == wanted[name].shape for name, stored in stored_names.items()
    )
    if not all_fit or model._keep_in_fp32_modules_strict or hasattr(model.config, "quantization_config"):
        yield from _load_with_transformers(saved, model, tensors, dtype).state_dict().items()
        return
    for name, stored in stored_names.items():
        tensor = tensors[stored].read()
        yield name, tensor.to(dtype) if tensor.is_floating_point() else tensor


def _load_with_transformers(
    saved: SavedModel, model: PreTrainedModel, tensors: LazyTensors, dtype: torch.dtype
) -> PreTrainedModel:
    """Build the whole model with `from_pretrained`, which renames older files' tensors and fuses experts."""
    loaded, report = type(model).from_pretrained(
        None,
        config=deepcopy(model.config),
        state_dict={name: tensor.read() for name, tensor in tensors.items()},
        dtype=dtype,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(
            f"{saved.location} lacks {len(missing)} of its model's tensors, such as {missing[0]}."
        )
    return loaded


def _lora_scale(settings: Mapping[str, Any]) -> float:
    """Return α / r, or α / √r for rsLoRA."""
    rank = settings["r"]
    return settings["lora_alpha"] / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _download_hub_weights(saved: SavedModel) -> list[Path]:
    source = ModelSource(saved.location, {"revision": saved.revision})
    first = next(filter(None, map(source.find_file, WEIGHT_FILES)), None)
    if first is None:
        raise UsageError(f"The weights of {saved.location} are neither in the Hub's cache nor within reach.")
    snapshot = Path(first).parent
    return [Path(source.find_file(name) or snapshot / name) for name in weight_files(snapshot)]
