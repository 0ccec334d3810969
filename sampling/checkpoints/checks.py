"""Refusing a checkpoint that cannot be sampled, before anything is generated."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedModel

from sampling.checkpoints.files import (
    ADAPTER_CONFIG,
    UNFINISHED,
    VERL_LORA_SETTINGS,
    lora_settings,
    read_json,
    unreadable,
)
from sampling.checkpoints.remote import fetch_verified
from sampling.checkpoints.run_base import difference_from_run
from sampling.checkpoints.saved import SavedModel
from sampling.checkpoints.tensors import Stored, lora_modules, without_peft_prefix
from sampling.checkpoints.weights import own_tensors, skeleton, whole_tensors
from sampling.records.errors import UsageError

_OTHER_HEADS = re.compile(r"Classification|MaskedLM|QuestionAnswering|RewardModel|PreTraining")
_SOME_LAYERS = ("layers_to_transform", "exclude_modules")


def check_models(models: Sequence[SavedModel], model_args: Mapping[str, Any]) -> None:
    """Raise one `UsageError` that names every model at fault. Give it only those that will be used."""
    faults = []
    for saved in dict.fromkeys(
        each for model in models for each in (model.base, model, *model.adapters) if each
    ):
        try:
            _check(saved, model_args)
        except UsageError as error:
            faults.append(str(error))
    if faults:
        raise UsageError("\n".join(dict.fromkeys(faults)))


def _check(saved: SavedModel, model_args: Mapping[str, Any]) -> None:
    if saved.fault:
        raise UsageError(saved.fault)
    fetch_verified(saved)
    if saved.router:  # read here, so that it travels with its bank to nodes that lack the file
        return
    folder = Path(saved.location)
    for file in (folder / name for name in saved.files):
        if file.suffix == ".pt" and not is_zipfile(file):
            raise unreadable(file)
        if file.suffix == ".json" and not _ends_like_json(file):
            raise unreadable(file)
    if saved.merge_because:
        _check_peft_settings(folder)
    if VERL_LORA_SETTINGS in saved.files:
        lora_settings(folder / VERL_LORA_SETTINGS)
    model = _causal_skeleton(saved.base or saved, model_args)
    if saved.base:
        _check_adapter(saved, model, without_peft_prefix(own_tensors(saved, folder)))
    elif not saved.revision:
        _check_whole(saved, model, whole_tensors(saved, folder))
    if difference := difference_from_run(saved, model_args):
        raise UsageError(difference)
    if not saved.tokenizer:
        raise UsageError(f"{folder} has no tokenizer. Give the model that it came from with --base.")


def _check_peft_settings(folder: Path) -> None:
    from peft import PeftConfig

    try:
        PeftConfig.from_pretrained(str(folder))
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"PEFT does not accept {folder / ADAPTER_CONFIG}: {error}. Mend it.") from error


def _ends_like_json(file: Path) -> bool:
    """A tokenizer is written last, and is too large to parse for every step."""
    return file.is_file() and file.read_bytes().rstrip().endswith(b"}")


def _causal_skeleton(saved: SavedModel, model_args: Mapping[str, Any]) -> PreTrainedModel:
    try:
        model = skeleton(saved, model_args, Path(saved.location))
    except (OSError, ImportError, KeyError, StrictDataclassError, TypeError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"{saved.location} runs code of its own. If you trust it, add "
                "model_args.trust_remote_code=true."
            ) from error
        reason = str(error).splitlines()[0]
        raise UsageError(f"{saved.location} cannot be built as a causal language model: {reason}") from error
    # A reward model or an encoder can be built as a causal model, but was not saved as one.
    saved_as = (model.config.architectures or [type(model).__name__])[0]
    encoder = not getattr(model.config, "is_decoder", True) and not saved_as.endswith("ForCausalLM")
    if encoder or _OTHER_HEADS.search(saved_as):
        raise UsageError(f"{saved.location} is a {saved_as}, not a causal language model.")
    return model


def _check_whole(saved: SavedModel, model: PreTrainedModel, stored: dict[str, Stored]) -> None:
    """Files may name tensors in other ways than memory does, so what is missing is found by its size."""
    if hasattr(model.config, "quantization_config"):
        return
    wanted = dict(model.named_parameters())
    for name in sorted(wanted.keys() & stored.keys()):
        if sorted(stored[name].shape) != sorted(wanted[name].shape):
            raise UsageError(
                f"{saved.location} does not match its config.json: {name} has the shape "
                f"{stored[name].shape}, not {tuple(wanted[name].shape)}.\n{UNFINISHED}"
            )
    lacking = sum(wanted[name].numel() for name in wanted.keys() - stored.keys())
    if lacking > sum(math.prod(stored[name].shape) for name in stored.keys() - wanted.keys()):
        missing = min(wanted.keys() - stored.keys())
        raise UsageError(
            f"{saved.location} lacks some of its model's tensors, such as {missing}.\n{UNFINISHED}"
        )


def _check_adapter(saved: SavedModel, model: PreTrainedModel, stored: dict[str, Stored]) -> None:
    if not stored or any(0 in each.shape for each in stored.values()):
        raise UsageError(
            f"{saved.location} has empty tensors, as when an adapter is saved without gathering its shards."
        )
    config = read_json(Path(saved.location, ADAPTER_CONFIG)) if saved.layout == "adapter" else {}
    if misfit := _misfit(model, stored, config):
        assert saved.base
        raise UsageError(
            f"{saved.location} is an adapter for another base model than {saved.base.location}: {misfit}. "
            "Give its own with --base."
        )
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    if ends[0].weight is ends[1].weight and not config.get("ensure_weight_tying"):
        copied = tuple(config.get("modules_to_save") or ())
        for name in (name for name, module in model.named_modules() if module in ends):
            if name in lora_modules(stored) or name.endswith(copied):
                raise UsageError(
                    f"{saved.location} trains {name} apart, but its base ties the head to the embeddings. "
                    "Merge it with PEFT into a model with tie_word_embeddings=False, and give that."
                )


def _misfit(model: PreTrainedModel, stored: dict[str, Stored], config: Mapping[str, Any]) -> str | None:
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    for name, each in stored.items():
        module, _, part = name.partition(".lora_")
        if name in shapes and each.shape != shapes[name]:
            return f"its {name} has the shape {each.shape}, and the model's has {shapes[name]}"
        # Experts are fused in memory, and PEFT converts their adapters as it loads them.
        if part not in ("A.weight", "B.weight") or ".experts" in module:
            continue
        if (weight := shapes.get(f"{module}.weight")) is None:
            return f"it adapts {module}, which the model lacks"
        outputs, inputs = weight[::-1] if _is_transposed(model, module) else weight[:2]
        size, own = (each.shape[1], inputs) if part == "A.weight" else (each.shape[0], outputs)
        if size != own:
            return f"its {name} is for a width of {size}, and the model's is {own}"
    return _missing_layers(shapes, lora_modules(stored), config)


def _is_transposed(model: PreTrainedModel, module: str) -> bool:
    return type(model.get_submodule(module)).__name__ == "Conv1D"


def _missing_layers(shapes: Mapping[str, object], adapted: set[str], config: Mapping[str, Any]) -> str | None:
    """An adapter for a shallower model of the same width fits, but leaves some of its targets bare."""
    targets = config.get("target_modules")
    if not adapted or not isinstance(targets, list) or any(map(config.get, _SOME_LAYERS)):
        return None
    endings = tuple(f".{target}.weight" for target in targets)
    bare = [name for name in shapes if name.endswith(endings) and name.removesuffix(".weight") not in adapted]
    return f"it has nothing for {bare[0]}" if bare else None
