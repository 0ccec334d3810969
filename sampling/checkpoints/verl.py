"""Recognising a step that verl saved, in any of the layouts that its releases have used."""

import re
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path

from sampling.checkpoints.downloads import fetch
from sampling.checkpoints.files import (
    SETTINGS_FILES,
    UNFINISHED,
    VERL_LORA_SETTINGS,
    VERL_TRACKER,
    matching,
    read_json,
    unreadable,
)
from sampling.checkpoints.folders import has_weights, own_tokenizer, plain_folder
from sampling.checkpoints.saved import SavedModel, broken

_SHARD = re.compile(r"model_world_size_(\d+)_rank_\d+\.pt")
_MEGATRON = ("dist_ckpt", "model/dist_ckpt", "model/mp_rank_*")
_MARKS = ("model_world_size_*.pt", "huggingface", "model/huggingface", "lora_adapter", *_MEGATRON)
_MEGATRON_CONTENTS = "ckpt_contents.json"
_ADAPTERS = ("lora_adapter", "huggingface/adapter", "model/huggingface/adapter")


def is_verl(folder: Path) -> bool:
    """Whether this is an `actor` folder, or a step of the SFT trainer, which has none."""
    return bool(matching(folder, _MARKS))


def was_pruned(step_folder: Path, step: int) -> bool:
    """`max_actor_ckpt_to_keep` removes an old step's actor, and leaves its data loader's state."""
    last = last_whole_step(step_folder.parent)
    return last is not None and step < last and matching(step_folder, ("*",)) in ([], ["data.pt"])


def last_whole_step(run: Path) -> int | None:
    """verl writes this number once all of a step's files are saved."""
    text = (run / VERL_TRACKER).read_bytes().strip() if (run / VERL_TRACKER).is_file() else b""
    return int(text) if text.isdigit() else None


def unfinished_step(step_folder: Path, step: int) -> SavedModel | None:
    last = last_whole_step(step_folder.parent)
    if last is None or step <= last:
        return None
    return broken(step_folder, f"is half-written: {VERL_TRACKER} is only at step {last}.\n{UNFINISHED}")


def verl_folder(folder: Path) -> SavedModel:
    """The handiest of the forms in which verl saved this model."""
    exports = [folder / "huggingface", folder / "model" / "huggingface", folder]
    if adapters := matching(folder, _ADAPTERS):
        adapter = plain_folder(folder / adapters[0])
        # verl's merger leaves a LoRA run as its base, with the adapter inside.
        base = str(folder) if has_weights(folder) else adapter.architecture
        tokenizer = adapter.tokenizer or next(filter(None, map(own_tokenizer, exports)), "")
        return replace(adapter, architecture=base, tokenizer=tokenizer)
    contents = read_json(folder / _MEGATRON_CONTENTS) if (folder / _MEGATRON_CONTENTS).exists() else {}
    if contents.get("backend", {}).get("peft"):
        return broken(folder, "has its adapter only in Megatron shards. Export it with Megatron-Bridge.")
    # What a LoRA run exports has the adapter unmerged, under names that `transformers` would pass over.
    if not (folder / VERL_LORA_SETTINGS).exists() and (whole := next(filter(has_weights, exports), None)):
        return plain_folder(whole)
    if matching(folder, _MEGATRON):
        return broken(folder, f"holds Megatron shards. Merge them with verl:\n  {_merge_command(folder)}")
    return _shards(folder)


def _shards(folder: Path) -> SavedModel:
    sizes = {int(match[1]) for name in matching(folder, ("*.pt",)) if (match := _SHARD.fullmatch(name))}
    if len(sizes) > 1 and (folder / "fsdp_config.json").exists():
        sizes &= {read_json(folder / "fsdp_config.json").get("world_size")}
    if not sizes:
        return broken(folder, f"is half-written: it has no model_world_size_*.pt.\n{UNFINISHED}")
    if len(sizes) > 1:
        return broken(folder, f"has shards for world sizes {sorted(sizes)}. Remove the stale ones.")
    (size,) = sizes
    shards = [f"model_world_size_{size}_rank_{rank}.pt" for rank in range(size)]
    homes = [home for home in (folder / "huggingface", folder) if (home / "config.json").exists()]
    if not homes:
        return broken(folder, f"is half-written: huggingface/config.json is missing.\n{UNFINISHED}")
    settings = [str((homes[0] / name).relative_to(folder)) for name in matching(homes[0], SETTINGS_FILES)]
    files = (*shards, *settings, *matching(folder, (VERL_LORA_SETTINGS,)))
    return SavedModel(folder.name, 1, str(folder), "fsdp", str(homes[0]), own_tokenizer(homes[0]), files)


def lacks_base(saved: SavedModel) -> bool:
    """Whether shards were saved with `save_lora_only`. The tensors' names are plain text in the archive."""
    if saved.layout != "fsdp" or VERL_LORA_SETTINGS not in saved.files:
        return False
    file = Path(saved.location, saved.files[0])
    fetch([file])
    try:
        with zipfile.ZipFile(file) as archive:
            index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            return b".base_layer." not in archive.read(index)
    except (OSError, StopIteration, zipfile.BadZipFile) as error:
        raise unreadable(file) from error


def _merge_command(folder: Path) -> str:
    """It writes where `verl_folder` looks, so the same SOURCE then works."""
    configs = matching(folder, ("huggingface/config.json", "model/huggingface/config.json"))
    tied = configs and read_json(folder / configs[0]).get("tie_word_embeddings")
    options = ["--tie-word-embedding"] * bool(tied) + ["--local_dir", str(folder)]
    options += ["--target_dir", str(folder / "huggingface")]
    return f"python -m verl.model_merger merge --backend megatron {shlex.join(options)}"
