"""Recognising a folder as `transformers`, TRL or PEFT saves it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sampling.checkpoints.files import (
    ADAPTER_CONFIG,
    SETTINGS_FILES,
    TOKENIZER_FILES,
    UNFINISHED,
    VOCABULARIES,
    lora_settings,
    matching,
    read_json,
    safetensors_shapes,
)
from sampling.checkpoints.saved import SavedModel, broken
from sampling.routing.layout import ROUTER, adapter_folder

# In the order that `from_pretrained` looks for them.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")

# From vLLM's `PEFTHelper`, and settings that it would ignore or serve for only some models.
_BEYOND_VLLM = (
    "use_dora",
    "modules_to_save",
    "lora_bias",
    "use_bdlora",
    "use_qalora",
    "trainable_token_indices",
    "target_parameters",
)
_PLAIN_INITS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "lora_ga")
_BEYOND_MERGING = ("num_virtual_tokens", "adapter_len", "alora_invocation_tokens", "layer_replication")


def has_weights(folder: Path) -> bool:
    return any((folder / name).exists() for name in WEIGHTS)


def has_any_weights(folder: Path) -> bool:
    """Whether the folder has weights of a model or of an adapter, even if only some of the shards."""
    return has_weights(folder) or bool(matching(folder, (*_ADAPTER_WEIGHTS, "model-*.safetensors")))


def holds_model(folder: Path) -> bool:
    """Whether saving a model or an adapter has at least begun here."""
    return has_weights(folder) or bool(
        matching(folder, ("config.json", ROUTER, ADAPTER_CONFIG, *_ADAPTER_WEIGHTS))
    )


def plain_folder(folder: Path) -> SavedModel:
    """A whole model, an adapter or a bank. An adapter's `architecture` is still its recorded base."""
    if (folder / ROUTER).exists():
        return _bank(folder)
    if matching(folder, (ADAPTER_CONFIG, *_ADAPTER_WEIGHTS)):
        if has_weights(folder):
            return broken(folder, "holds both a whole model and an adapter. Move one to a folder of its own.")
        return _adapter(folder)
    if not has_weights(folder):
        return broken(folder, _why_no_weights(folder))
    if not (folder / "config.json").exists():
        return broken(folder, f"is half-written: config.json is missing.\n{UNFINISHED}")
    files = (*weight_files(folder), *matching(folder, SETTINGS_FILES))
    return SavedModel(folder.name, 1, str(folder), "transformers", str(folder), own_tokenizer(folder), files)


def weight_files(folder: Path) -> list[str]:
    """The one file, or an index with the shards that it lists, whether or not they are there."""
    first = next(name for name in WEIGHTS if (folder / name).exists())
    index = read_json(folder / first) if first.endswith(".json") else {}
    return [first, *sorted(set(index.get("weight_map", {}).values()))]


def own_tokenizer(folder: Path) -> str:
    return str(folder) if matching(folder, VOCABULARIES) else ""


def _why_no_weights(folder: Path) -> str:
    if (folder / "zero_to_fp32.py").exists():
        return f"holds only DeepSpeed's shards. Run `python zero_to_fp32.py . .` in {folder} to join them."
    if shards := matching(folder, ("pytorch_model_fsdp_0",)):
        return (
            f"holds only Accelerate's shards. Run `accelerate merge-weights {folder / shards[0]} {folder}`."
        )
    if matching(folder, ("model-*.safetensors",)):
        return f"is half-written: model.safetensors.index.json is missing.\n{UNFINISHED}"
    return f"is half-written: it has no weights yet.\n{UNFINISHED}"


def _bank(folder: Path) -> SavedModel:
    places = list(map(adapter_folder, read_json(folder / ROUTER).get("adapters", ())))
    adapters = tuple(_adapter(folder / place) for place in places)
    if not adapters:
        return broken(folder, f"has a {ROUTER} that names no adapters.")
    files = [f"{place}/{name}" for place, own in zip(places, adapters, strict=True) for name in own.files]
    fault = next(filter(None, (own.fault for own in adapters)), None)
    bank = SavedModel(folder.name, 1, str(folder), "bank", adapters[0].architecture, files=(ROUTER, *files))
    return replace(bank, adapters=adapters, fault=fault)


def _adapter(folder: Path) -> SavedModel:
    weights = next((name for name in _ADAPTER_WEIGHTS if (folder / name).exists()), None)
    if weights is None or not (folder / ADAPTER_CONFIG).exists():
        missing = ADAPTER_CONFIG if weights else _ADAPTER_WEIGHTS[0]
        return broken(folder, f"is half-written: {missing} is missing.\n{UNFINISHED}")
    config = read_json(folder / ADAPTER_CONFIG)
    if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
        return broken(folder, f"is an adapter for {task}, not for a causal language model.")
    if setting := next(filter(config.get, _BEYOND_MERGING), None):
        return broken(folder, f"sets {setting}. Only adapters that merge into their base can be sampled.")
    base = config.get("base_model_name_or_path") or ""
    if config.get("revision") and not Path(base).exists():
        base += f"@{config['revision']}"
    adapter = SavedModel(
        folder.name,
        1,
        str(folder),
        "adapter",
        architecture=base,
        tokenizer=own_tokenizer(folder),
        files=(weights, ADAPTER_CONFIG, *matching(folder, TOKENIZER_FILES)),
    )
    if config.get("peft_type", "LORA") != "LORA":
        return replace(adapter, merge_because=f"it is of type {config['peft_type']}")
    names = safetensors_shapes(folder / weights) if weights.endswith(".safetensors") else {}
    rank = max([lora_settings(folder / ADAPTER_CONFIG)["r"], *(config.get("rank_pattern") or {}).values()])
    return replace(adapter, rank=rank, merge_because=_obstacle_to_vllm(config, list(names), rank))


def _obstacle_to_vllm(config: dict[str, Any], tensors: list[str], rank: int) -> str | None:
    if setting := next(filter(config.get, _BEYOND_VLLM), None):
        return f"it sets {setting}"
    if config.get("bias", "none") != "none":
        return "it trains biases"
    if (init := str(config.get("init_lora_weights", True)).lower()) not in _PLAIN_INITS:
        return f"its initialisation, {init}, changes the base"
    if other := next(
        (name for name in tensors if not name.endswith(("lora_A.weight", "lora_B.weight"))), None
    ):
        return f"it holds {other}"
    if any(".lm_head." in name for name in tensors):
        return "it adapts the output head"
    return "its rank is over 512" if rank > 512 else None
