"""Recording a run's base model, and noticing when the folder or hub name has come to hold another."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from sampling.checkpoints.digests import digest_of, file_digest
from sampling.checkpoints.downloads import fetch
from sampling.checkpoints.files import SETTINGS_FILES, read_json
from sampling.checkpoints.remote import fetch_verified
from sampling.checkpoints.saved import RunBase, SavedModel
from sampling.run.directory import RunDirectory
from sampling.run.manifest import MANIFEST, read_manifest

_PROVENANCE_KEYS = ("transformers_version", "_name_or_path", "name_or_path", "_commit_hash")


def describe_base(base: SavedModel | None) -> dict[str, Any]:
    """Return the keys of run.json that identify the model with which a run begins."""
    files = _weight_digests(base) | _settings_digests(base) if base else {}
    return {"base_files": files, "base_commit": base and base.revision}


def recorded_base(place: Path, record: Mapping[str, Any], adapter: SavedModel | None) -> RunBase | None:
    """Read what a run or a checkpoint knows of its base model. None if it has no SHA-256 of the weights.

    `record` has the keys of run.json, and `adapter` is one of the run's checkpoints, if those are adapters.
    """
    if not re.fullmatch(r"[0-9a-f]{64}", str(record.get("base_digest"))):
        return None
    files = record.get("base_files", {}).items()
    return RunBase(
        run=str(place),
        digest=record["base_digest"],
        device=record.get("device", "cpu"),
        merged_adapter=adapter if record.get("kind") != "teach" else None,
        weight_files=tuple(file for file in files if not _is_setting(file[0])),
        settings_files=tuple(file for file in files if _is_setting(file[0])),
        commit=record.get("base_commit"),
    )


def base_of_adapter(adapter: SavedModel) -> RunBase | None:
    """The same for an adapter of ours that is opened alone: a copy of a checkpoint, or a part of a bank."""
    folder = Path(adapter.location)
    checkpoint = folder.parent.parent if folder.parent.name == "adapters" else folder
    if isinstance(record := read_manifest(checkpoint).get("base"), dict):
        return recorded_base(checkpoint, record, adapter)
    if checkpoint.parent.name == "checkpoints" and (checkpoint / MANIFEST).exists():
        run = RunDirectory(checkpoint.parent.parent)
        return recorded_base(run.path, run.info() or {}, adapter)
    return None


def in_place_of(given: SavedModel, expected: RunBase | None) -> SavedModel:
    """Make `--base` stand for a run's base. It must have the same weights, and may have other settings."""
    return replace(given, expected=expected and replace(expected, settings_files=()))


def changed_settings(base: SavedModel, recorded: Mapping[str, str]) -> list[str]:
    """Name the configs and tokenizer files that are new, gone or other than `recorded`."""
    now = _settings_digests(base)
    return sorted(
        name for name in filter(_is_setting, {*recorded, *now}) if now.get(name) != recorded.get(name)
    )


def difference_from_run(base: SavedModel, model_args: Mapping[str, Any]) -> str | None:
    """Say how the model differs from the base that it is `expected` to be, if it does.

    Files that are as recorded settle it. Otherwise the tensors are read, since they may only have been saved
    in another way, or the run may have recorded no files.
    """
    if (expected := base.expected) is None or (base.revision and base.revision == expected.commit):
        return None
    fetch_verified(base)
    weight_files = _weight_digests(base) if expected.weight_files else None
    if expected.settings_files and (changed := changed_settings(base, dict(expected.settings_files))):
        how = f"its {changed[0]} has changed"
    elif weight_files != dict(expected.weight_files) and not _has_weights(base, expected, model_args):
        how = "it has other weights"
    else:
        return None
    return (
        f"{base.location} is not the base model that {expected.run} was trained from: {how}. Restore that "
        "model, or give a copy of it with --base."
    )


def _is_setting(name: str) -> bool:
    return any(map(Path(name).match, SETTINGS_FILES))


def _weight_digests(model: SavedModel) -> dict[str, str]:
    return _digests(model, filterfalse(_is_setting, model.files))


def _settings_digests(model: SavedModel) -> dict[str, str]:
    """Digest the configs and the tokenizer, leaving out what has no effect on the model's outputs."""
    digests = _digests(model, filter(_is_setting, model.files))
    has_code = False
    for name in [name for name in digests if name.endswith("config.json")]:
        config = read_json(Path(model.location, name))
        has_code |= "auto_map" in config
        if name == "generation_config.json":  # the recipe sets everything else about sampling
            config = {"eos_token_id": config.get("eos_token_id")}
        settings = {key: value for key, value in config.items() if key not in _PROVENANCE_KEYS}
        digests[name] = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    return {name: digest for name, digest in digests.items() if has_code or not name.endswith(".py")}


def _digests(model: SavedModel, names: Iterable[str]) -> dict[str, str]:
    files = {name: Path(model.location, name) for name in names}
    fetch(files.values())
    return {name: file_digest(file) for name, file in files.items()}


def _has_weights(base: SavedModel, expected: RunBase, model_args: Mapping[str, Any]) -> bool:
    """Whether the tensors have the digest that the learner took, in a precision that it may have used."""
    import torch

    from sampling.checkpoints.tensors import lora_modules, without_peft_prefix
    from sampling.checkpoints.weights import own_tensors, read_weights

    # Merging in a new adapter adds zeros, which turns each -0.0 of its layers into 0.0.
    adapted = set()
    if adapter := expected.merged_adapter:
        fetch_verified(adapter)
        tensors = without_peft_prefix(own_tensors(adapter, Path(adapter.location)))
        adapted = {f"{module}.weight" for module in lora_modules(tensors)}

    def digest(dtype: torch.dtype) -> str:
        weights = read_weights(base, base.location, dtype, model_args)
        return digest_of((name, tensor + 0 if name in adapted else tensor) for name, tensor in weights)

    dtypes = (torch.bfloat16, torch.float32) if expected.device == "cuda" else (torch.float32,)
    return any(digest(dtype) == expected.digest for dtype in dtypes)
