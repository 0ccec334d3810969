"""Recognising what one folder or hub name holds, from the names and headers of its files.

The formats are those of `transformers`, TRL and PEFT, our own bank of adapters, and every layout that verl's
releases have used. A folder that cannot be used gives a `SavedModel` with a `fault`.
"""

import re
import shlex
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, is_offline_mode, resolve_revision, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, RevisionResolutionError
from huggingface_hub.utils import validate_repo_id

from sampling.checkpoints.downloads import fetch
from sampling.checkpoints.files import (
    ADAPTER_CONFIG,
    HALF_WRITTEN_REMEDY,
    SETTINGS_FILES,
    TOKENIZER_FILES,
    VERL_LORA_SETTINGS,
    VERL_TRACKER,
    VOCABULARY_FILES,
    has_weights,
    matching,
    read_json,
    read_lora_settings,
    safetensors_shapes,
    unreadable,
    weight_files,
)
from sampling.checkpoints.remote import fetch_settings
from sampling.checkpoints.saved import ADAPTER_LAYOUTS, SavedModel, broken_model
from sampling.records.errors import UsageError
from sampling.routing.router import ROUTER_FILE, adapter_folder
from sampling.run.manifest import MANIFEST, is_checkpoint_manifest

_STEP_FOLDER = re.compile(r"(?:checkpoint|global_step|step)[-_](\d+)")

_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# PEFT settings that vLLM's `PEFTHelper` refuses, or that vLLM would ignore or serve for only some models.
_UNSUPPORTED_BY_VLLM = (
    "use_dora",
    "modules_to_save",
    "lora_bias",
    "use_bdlora",
    "use_qalora",
    "trainable_token_indices",
    "target_parameters",
)
# The values of `init_lora_weights` that leave the base's weights as they are.
_PLAIN_INITS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "lora_ga")
_UNMERGEABLE = ("num_virtual_tokens", "adapter_len", "alora_invocation_tokens", "layer_replication")

_FSDP_SHARD = re.compile(r"model_world_size_(\d+)_rank_\d+\.pt")
_MEGATRON_SHARDS = ("dist_ckpt", "model/dist_ckpt", "model/mp_rank_*")
_MEGATRON_CONTENTS = "ckpt_contents.json"
_VERL_MARKS = ("model_world_size_*.pt", "huggingface", "model/huggingface", "lora_adapter", *_MEGATRON_SHARDS)
_VERL_ADAPTERS = ("lora_adapter", "huggingface/adapter", "model/huggingface/adapter")


# Any trainer's folders


def step_of(folder: Path) -> int | None:
    """Return the N of a folder named `checkpoint-N`, `global_step_N` or `step-N`, and otherwise None."""
    match = _STEP_FOLDER.fullmatch(folder.name)
    return int(match[1]) if match else None


def steps_in(folder: Path) -> dict[int, Path]:
    """Return the folder of each step in a trainer's output folder, oldest first."""
    steps: dict[int, Path] = {}
    # verl's first releases kept their steps inside `actor`.
    for child in (*folder.iterdir(), *folder.glob("actor/global_step_*")):
        # DeepSpeed keeps its optimiser in a `global_stepN` of its own, which is not matched.
        step = step_of(child)
        if step is None or not child.is_dir() or _was_pruned_by_verl(child, step):
            continue
        if step in steps:
            raise UsageError(f"{steps[step]} and {child} are both step {step}. Give each as its own SOURCE.")
        steps[step] = child
    return dict(sorted(steps.items()))


def is_model(folder: Path) -> bool:
    """Return whether saving a model or an adapter, in any format, has at least begun in the folder."""
    if has_weights(folder) or matching(
        folder, ("config.json", ROUTER_FILE, ADAPTER_CONFIG, *_ADAPTER_WEIGHTS)
    ):
        return True
    return _is_verl(folder) or _is_verl(folder / "actor")


def has_any_weights(folder: Path) -> bool:
    """Return whether the folder has weights of a model or of an adapter, even if only some of the shards."""
    return has_weights(folder) or bool(matching(folder, (*_ADAPTER_WEIGHTS, "model-*.safetensors")))


def tokenizer_in(folder: Path) -> str:
    """Return the folder's path if it holds a tokenizer, and otherwise an empty string."""
    return str(folder) if matching(folder, VOCABULARY_FILES) else ""


def model_in(folder: Path, in_run: bool = False) -> SavedModel:
    """Return the model in a folder of any format. What is wrong with it is kept as its `fault`, not raised.

    It is at step 1 unless the folder's name or manifest gives a step. `in_run` says that the folder is a
    checkpoint inside a run of ours, and so must have a manifest.
    """
    step = step_of(folder)
    fetch_settings(folder)
    try:
        manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
        saved = _model_of_any_format(folder, step or 0)
        if is_checkpoint_manifest(manifest):
            step = manifest["step"] if step is None else step
            # An adapter's digest covers its base, which only its run can vouch for.
            if in_run or saved.layout not in ADAPTER_LAYOUTS:
                saved = replace(saved, known_digest=manifest["digest"])
        elif in_run:
            saved = _half_written(folder, f"{MANIFEST} is missing")
    except UsageError as error:
        saved = SavedModel(folder.name, 1, str(folder), fault=str(error))
    return replace(saved, name=folder.name) if step is None else saved.at_step(step)


def _model_of_any_format(folder: Path, step: int) -> SavedModel:
    last_step = _last_step_of_verl(folder.parent)
    if last_step is not None and step > last_step:
        return _half_written(folder, f"{VERL_TRACKER} is only at step {last_step}")
    if (folder / "actor").is_dir():
        folder = folder / "actor"
    return _verl_model(folder) if _is_verl(folder) else transformers_model(folder)


def _half_written(folder: Path, evidence: str) -> SavedModel:
    return broken_model(folder, f"is half-written: {evidence}.\n{HALF_WRITTEN_REMEDY}")


# transformers, TRL, PEFT and banks


def transformers_model(folder: Path) -> SavedModel:
    """Return the whole model, adapter or bank that `save_pretrained` or `teach` wrote in the folder.

    An adapter has no `base` yet, and its `architecture` is the base's name as the adapter records it.
    """
    if (folder / ROUTER_FILE).exists():
        return _bank(folder)
    if matching(folder, (ADAPTER_CONFIG, *_ADAPTER_WEIGHTS)):
        if has_weights(folder):
            fault = "holds both a whole model and an adapter. Move one to a folder of its own."
            return broken_model(folder, fault)
        return _adapter(folder)
    if not has_weights(folder):
        return _without_weights(folder)
    if not (folder / "config.json").exists():
        return _half_written(folder, "config.json is missing")
    files = (*weight_files(folder), *matching(folder, SETTINGS_FILES))
    return SavedModel(folder.name, 1, str(folder), "transformers", str(folder), tokenizer_in(folder), files)


def _without_weights(folder: Path) -> SavedModel:
    """Return a broken model whose fault says why the folder has no weights that can be loaded."""
    if (folder / "zero_to_fp32.py").exists():
        command = "python zero_to_fp32.py . ."
        return broken_model(
            folder, f"holds only DeepSpeed's shards. Run `{command}` in {folder} to join them."
        )
    if shards := matching(folder, ("pytorch_model_fsdp_0",)):
        command = f"accelerate merge-weights {folder / shards[0]} {folder}"
        return broken_model(folder, f"holds only Accelerate's shards. Run `{command}`.")
    if matching(folder, ("model-*.safetensors",)):
        return _half_written(folder, "model.safetensors.index.json is missing")
    return _half_written(folder, "it has no weights yet")


def _bank(folder: Path) -> SavedModel:
    subfolders = [adapter_folder(name) for name in read_json(folder / ROUTER_FILE).get("adapters", ())]
    adapters = tuple(_adapter(folder / subfolder) for subfolder in subfolders)
    if not adapters:
        return broken_model(folder, f"has a {ROUTER_FILE} that names no adapters.")
    files = [ROUTER_FILE]
    for subfolder, adapter in zip(subfolders, adapters, strict=True):
        files += [f"{subfolder}/{name}" for name in adapter.files]
    return SavedModel(
        folder.name,
        1,
        str(folder),
        "bank",
        architecture=adapters[0].architecture,
        files=tuple(files),
        adapters=adapters,
        fault=next((adapter.fault for adapter in adapters if adapter.fault), None),
    )


def _adapter(folder: Path) -> SavedModel:
    weights = next((name for name in _ADAPTER_WEIGHTS if (folder / name).exists()), None)
    if weights is None or not (folder / ADAPTER_CONFIG).exists():
        return _half_written(folder, f"{ADAPTER_CONFIG if weights else _ADAPTER_WEIGHTS[0]} is missing")
    config = read_json(folder / ADAPTER_CONFIG)
    if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
        return broken_model(folder, f"is an adapter for {task}, not for a causal language model.")
    if setting := next(filter(config.get, _UNMERGEABLE), None):
        fault = f"sets {setting}. Only adapters that merge into their base can be sampled."
        return broken_model(folder, fault)
    base = config.get("base_model_name_or_path") or ""
    if config.get("revision") and not Path(base).exists():
        base += f"@{config['revision']}"
    adapter = SavedModel(
        folder.name,
        1,
        str(folder),
        "adapter",
        architecture=base,
        tokenizer=tokenizer_in(folder),
        files=(weights, ADAPTER_CONFIG, *matching(folder, TOKENIZER_FILES)),
    )
    if config.get("peft_type", "LORA") != "LORA":
        return replace(adapter, merge_reason=f"it is of type {config['peft_type']}")
    tensors = list(safetensors_shapes(folder / weights)) if weights.endswith(".safetensors") else []
    default_rank = read_lora_settings(folder / ADAPTER_CONFIG)["r"]
    rank = max([default_rank, *(config.get("rank_pattern") or {}).values()])
    return replace(adapter, rank=rank, merge_reason=_obstacle_to_vllm(config, tensors, rank))


def _obstacle_to_vllm(config: dict[str, Any], tensors: list[str], rank: int) -> str | None:
    """Say why vLLM cannot serve this LoRA beside its base, so that it must be merged, if that is so."""
    if setting := next(filter(config.get, _UNSUPPORTED_BY_VLLM), None):
        return f"it sets {setting}"
    if config.get("bias", "none") != "none":
        return "it trains biases"
    if (init := str(config.get("init_lora_weights", True)).lower()) not in _PLAIN_INITS:
        return f"its initialisation, {init}, changes the base"
    if others := [name for name in tensors if not name.endswith(("lora_A.weight", "lora_B.weight"))]:
        return f"it holds {others[0]}"
    if any(".lm_head." in name for name in tensors):
        return "it adapts the output head"
    return "its rank is over 512" if rank > 512 else None


# verl


def has_only_lora_shards(saved: SavedModel) -> bool:
    """Return whether verl saved these shards with `save_lora_only`, so that they need a base model."""
    if saved.layout != "fsdp" or VERL_LORA_SETTINGS not in saved.files:
        return False
    file = Path(saved.location, saved.files[0])
    fetch([file])
    try:
        with zipfile.ZipFile(file) as archive:  # in which the tensors' names are plain text
            index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            return b".base_layer." not in archive.read(index)
    except (OSError, StopIteration, zipfile.BadZipFile) as error:
        raise unreadable(file) from error


def _is_verl(folder: Path) -> bool:
    """Return whether this is verl's `actor` folder, or a step of its SFT trainer, which has none."""
    return bool(matching(folder, _VERL_MARKS))


def _last_step_of_verl(run: Path) -> int | None:
    """Return the step in verl's tracker file, which it writes once all of that step's files are saved."""
    text = (run / VERL_TRACKER).read_bytes().strip() if (run / VERL_TRACKER).is_file() else b""
    return int(text) if text.isdigit() else None


def _was_pruned_by_verl(step_folder: Path, step: int) -> bool:
    """Return whether `max_actor_ckpt_to_keep` removed this step's actor, leaving its data loader's state."""
    last_step = _last_step_of_verl(step_folder.parent)
    return last_step is not None and step < last_step and matching(step_folder, ("*",)) in ([], ["data.pt"])


def _verl_model(folder: Path) -> SavedModel:
    """Return the easiest to load of the forms that verl saved: an adapter, a whole model, or else shards."""
    exports = [folder / "huggingface", folder / "model" / "huggingface", folder]
    if adapters := matching(folder, _VERL_ADAPTERS):
        adapter = transformers_model(folder / adapters[0])
        # verl's merger leaves a LoRA run as its base, with the adapter inside.
        base = str(folder) if has_weights(folder) else adapter.architecture
        tokenizer = adapter.tokenizer or next(filter(None, map(tokenizer_in, exports)), "")
        return replace(adapter, architecture=base, tokenizer=tokenizer)
    contents = read_json(folder / _MEGATRON_CONTENTS) if (folder / _MEGATRON_CONTENTS).exists() else {}
    if contents.get("backend", {}).get("peft"):
        return broken_model(
            folder, "has its adapter only in Megatron shards. Export it with Megatron-Bridge."
        )
    # What a LoRA run exports has the adapter unmerged, under names that `transformers` would pass over.
    if not (folder / VERL_LORA_SETTINGS).exists() and (whole := next(filter(has_weights, exports), None)):
        return transformers_model(whole)
    if matching(folder, _MEGATRON_SHARDS):
        command = _megatron_merge_command(folder)
        return broken_model(folder, f"holds Megatron shards. Merge them with verl:\n  {command}")
    return _fsdp_shards(folder)


def _fsdp_shards(folder: Path) -> SavedModel:
    matches = map(_FSDP_SHARD.fullmatch, matching(folder, ("*.pt",)))
    world_sizes = {int(match[1]) for match in matches if match}
    if len(world_sizes) > 1 and (folder / "fsdp_config.json").exists():
        world_sizes &= {read_json(folder / "fsdp_config.json").get("world_size")}
    if not world_sizes:
        return _half_written(folder, "it has no model_world_size_*.pt")
    if len(world_sizes) > 1:
        return broken_model(
            folder, f"has shards for world sizes {sorted(world_sizes)}. Remove the stale ones."
        )
    (world_size,) = world_sizes
    shards = [f"model_world_size_{world_size}_rank_{rank}.pt" for rank in range(world_size)]
    config_folder = folder / "huggingface" if (folder / "huggingface/config.json").exists() else folder
    if not (config_folder / "config.json").exists():
        return _half_written(folder, "huggingface/config.json is missing")
    prefix = config_folder.relative_to(folder)
    settings = [str(prefix / name) for name in matching(config_folder, SETTINGS_FILES)]
    files = (*shards, *settings, *matching(folder, (VERL_LORA_SETTINGS,)))
    tokenizer = tokenizer_in(config_folder)
    return SavedModel(folder.name, 1, str(folder), "fsdp", str(config_folder), tokenizer, files)


def _megatron_merge_command(folder: Path) -> str:
    """Return verl's command that merges the shards to where `_verl_model` looks, so the same SOURCE works."""
    configs = matching(folder, ("huggingface/config.json", "model/huggingface/config.json"))
    options = ["--local_dir", str(folder), "--target_dir", str(folder / "huggingface")]
    if configs and read_json(folder / configs[0]).get("tie_word_embeddings"):
        options.insert(0, "--tie-word-embedding")
    return f"python -m verl.model_merger merge --backend megatron {shlex.join(options)}"


# The Hugging Face Hub


def is_hub_name(name: str) -> bool:
    """Return whether the name, less any `@REVISION`, has the form of a repository. The Hub is not asked."""
    try:
        validate_repo_id(name.partition("@")[0])
    except HFValidationError:
        return False
    return True


def hub_model(name: str, revision: str | None = None) -> SavedModel:
    """Find a model on the Hub, or in its cache when the Hub is out of reach, and pin it to a commit.

    `@REVISION` at the end of `name` wins over `revision`. An adapter is small, so it is downloaded now.
    """
    repository, _, named_revision = name.partition("@")
    try:
        wanted = named_revision or revision
        commit = resolve_revision(repository, revision=wanted, local_files_only=is_offline_mode()).resolved
        with suppress(EntryNotFoundError):
            folder = Path(hf_hub_download(repository, ADAPTER_CONFIG, revision=commit)).parent
            with suppress(EntryNotFoundError):  # offline, the cache may hold enough without holding it all
                patterns = ["adapter_model.*", *TOKENIZER_FILES]
                snapshot_download(repository, revision=commit, allow_patterns=patterns)
            return replace(transformers_model(folder), name=name)
    except RevisionResolutionError as error:
        raise UsageError(
            f"{name} is neither a folder nor a model in the Hub's cache, and the Hub is out of reach."
        ) from error
    except OSError as error:
        raise UsageError(
            f"{name} is neither a folder nor a model on the Hub. A gated or private model needs HF_TOKEN."
        ) from error
    return SavedModel(name, 1, repository, "transformers", repository, repository, revision=commit)
