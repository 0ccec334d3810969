"""Naming a model and loading it with `transformers`, the same way in the learner and the engines."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import sampling.libraries

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

HUB_ARGUMENTS = ("revision", "trust_remote_code")


@dataclass(frozen=True)
class ModelSource:
    """A hub name or a folder, with the user's arguments to `from_pretrained`.

    Another trainer's checkpoint may keep its tokenizer elsewhere, or its weights in a form of its own.
    `copy_of` is what `name` was copied from: a URL, or a folder on another node.
    """

    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    tokenizer_name: str | None = None
    has_weights: bool = True
    copy_of: str | None = None

    @property
    def hub_args(self) -> dict[str, Any]:
        """The arguments that choose the files, which tokenizers and vLLM need too."""
        return {key: self.args[key] for key in HUB_ARGUMENTS if key in self.args}

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        """Rope settings are merged into the model's own, since `transformers` would replace them whole."""
        arguments = dict(self.args)
        rope = {
            **(arguments.pop("rope_scaling", None) or {}),
            **(arguments.pop("rope_parameters", None) or {}),
        }
        if "type" in rope:  # the older name, which many model cards still give
            rope["rope_type"] = rope.pop("type")
        if "rope_theta" in arguments:
            rope["rope_theta"] = arguments.pop("rope_theta")
        if rope:
            own = getattr(AutoConfig.from_pretrained(self.name, **self.hub_args), "rope_parameters", None)
            arguments["rope_parameters"] = {**(own or {}), **rope}
        return arguments

    def skeleton(self) -> PreTrainedModel:
        """The architecture without weights, which costs no memory."""
        with torch.device("meta"):
            return self._untrained()

    def _untrained(self, **arguments: Any) -> PreTrainedModel:
        trusted = self.args.get("trust_remote_code")
        return AutoModelForCausalLM.from_config(self.config(), trust_remote_code=trusted, **arguments)

    def config(self) -> PreTrainedConfig:
        return AutoConfig.from_pretrained(self.name, **self._arguments)

    def config_overrides(self) -> dict[str, Any]:
        """The arguments that change the architecture's settings, such as rope scaling."""
        config = self.config()
        return {key: value for key, value in self._arguments.items() if hasattr(config, key)}

    def load(self, dtype: torch.dtype) -> PreTrainedModel:
        """The model on the CPU, with dropout off."""
        if not self.has_weights:
            return self._untrained(dtype=dtype).eval()
        model = AutoModelForCausalLM.from_pretrained(self.name, **self._arguments, dtype=dtype).eval()
        model.name_or_path = self.copy_of or self.name  # PEFT records this as an adapter's base
        return model

    def tokenizer(self) -> PreTrainedTokenizerBase:
        return AutoTokenizer.from_pretrained(self.tokenizer_name or self.name, **self.hub_args)

    def save(self, model: PreTrainedModel, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Write a folder that is this model in all but its weights."""
        try:
            model.generation_config.validate(strict=True)
        except ValueError:
            # `transformers` loads, but will not save, such defaults as a temperature without sampling.
            stops = model.generation_config.eos_token_id
            model.generation_config = GenerationConfig(eos_token_id=stops)
        model.save_pretrained(folder, state_dict=weights)
        self.tokenizer().save_pretrained(folder)


def compute_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def rounding(dtype: torch.dtype) -> float:
    """How far, on average, two right ways of computing log-probabilities may differ."""
    return 1e-3 if dtype == torch.float32 else 0.25


def obstacle_to_sharing(model: PreTrainedModel) -> str | None:
    """Why this model's sequences cannot share a prefix through a mask and positions, if they cannot."""
    config = model.config.get_text_config()
    if not model.is_backend_compatible():
        return "its attention cannot be replaced"
    layers = set(getattr(config, "layer_types", None) or ())
    if "sliding_attention" in layers or (not layers and getattr(config, "sliding_window", None)):
        return "it has a sliding window"
    if layers - {"full_attention"} or getattr(model, "_is_stateful", False):
        return "some of its layers are not full attention"
    return None
