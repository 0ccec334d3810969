"""Adapting a model's files and tensor names to what vLLM expects. vLLM itself is not imported."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory, mkdtemp

import torch
from safetensors.torch import save_file
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion

from sampling.checkpoints import scratch
from sampling.models import ModelSource

_PEFT_PREFIX = "base_model.model."


def runs_without_towers(config: PreTrainedConfig) -> bool:
    """Return whether the model has a tower for images or sound, and a language model that can run alone."""
    text_config = config.get_text_config()
    quantised = getattr(config, "quantization_config", None)  # only vLLM's own loader reads such files
    return text_config is not config and type(text_config) in MODEL_FOR_CAUSAL_LM_MAPPING and not quantised


class VllmModel:
    """The `name` and `arguments` that start vLLM on a model, and the renaming of what is sent to it later.

    Of a model with a vision tower (Gemma 3, Qwen3.5), vLLM gets only the language model, which needs no
    image processor. Its files have other names for those tensors, so `needs_weights` is then true: the engine
    starts on random weights, and must be sent the real ones.
    """

    def __init__(self, source: ModelSource, tokenizer: PreTrainedTokenizerBase) -> None:
        self._folder = TemporaryDirectory(dir=scratch.claim(f"engine-{os.getpid()}"))
        self.name, self.skeleton = source.name, source.skeleton()
        text_only = runs_without_towers(source.config())
        self.needs_weights = text_only and source.has_weights
        self.arguments = {
            "hf_overrides": {} if text_only else source.config_overrides(),
            "load_format": "auto" if source.has_weights and not text_only else "dummy",
            "tokenizer": source.tokenizer_name or source.name,
            **{"hf_token" if key == "token" else key: value for key, value in source.hub_args.items()},
        }
        self._decoder_prefix = None
        if text_only:
            decoder = self.skeleton.get_decoder()
            self._decoder_prefix = next(
                f"{name}." for name, module in self.skeleton.named_modules() if module is decoder
            )
            self.skeleton, self.name = _language_model(self.skeleton), self._folder.name
        if text_only or type(tokenizer) is TokenizersBackend:
            # vLLM would load the class that the files name, which `ModelSource` may have found faulty.
            self.arguments["tokenizer"] = self._folder.name
            tokenizer.save_pretrained(self._folder.name)
            self.skeleton.config.save_pretrained(self._folder.name)
        self._needs_conversion = bool(get_model_conversion_mapping(self.skeleton, add_legacy=False))

    def as_saved(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield a `state_dict` in a checkpoint's layout, undoing what `transformers` fused or renamed."""
        for name, tensor in weights:
            if renamed := self._in_language_model(name):
                tensors = {renamed: tensor}
                if self._needs_conversion:
                    tensors = revert_weight_conversion(self.skeleton, tensors)
                yield from tensors.items()

    def adapter(self, folder: str) -> str:
        """Return a folder with this LoRA adapter under vLLM's names, since it ignores any others."""
        if self._decoder_prefix in (None, "model."):
            return folder
        from peft.utils import load_peft_weights

        copy, tensors = Path(mkdtemp(dir=self._folder.name)), {}
        for name, tensor in load_peft_weights(folder, device="cpu").items():
            if renamed := self._in_language_model(name.removeprefix(_PEFT_PREFIX)):
                tensors[_PEFT_PREFIX + renamed] = tensor
        save_file(tensors, copy / "adapter_model.safetensors")
        copyfile(Path(folder, "adapter_config.json"), copy / "adapter_config.json")
        return str(copy)

    def _in_language_model(self, name: str) -> str | None:
        """Return the tensor's name in vLLM's model, or None if it belongs to a tower."""
        if self._decoder_prefix is None or name.startswith("lm_head."):
            return name
        inside = name.startswith(self._decoder_prefix)
        return "model." + name.removeprefix(self._decoder_prefix) if inside else None


def _language_model(whole: PreTrainedModel) -> PreTrainedModel:
    """Return a skeleton of the language model alone, with its head tied as in the whole model."""
    config = deepcopy(whole.config.get_text_config())
    config.tie_word_embeddings = whole.get_output_embeddings().weight is whole.get_input_embeddings().weight
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    model.config.architectures = [type(model).__name__]
    return model
