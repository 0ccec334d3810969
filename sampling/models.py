"""Naming a model and loading it with `transformers`, the same way in the learner and the engines."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)
from transformers.utils import cached_file

from sampling.records.credentials import hide_secrets
from sampling.rope import ROPE_ARGUMENTS, intended_rope, rope_of

HUB_ARGUMENTS = ("revision", "token", "trust_remote_code")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_ROUND_TRIP_TEXT = "Let x ∈ ℝ and n ≥ 2.\nThen  x² > 0."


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
        given = {key: self.args[key] for key in HUB_ARGUMENTS if self.args.get(key) is not None}
        return {"trust_remote_code": False} | given  # left open, `transformers` would ask on stdin

    @property
    def download_args(self) -> dict[str, Any]:
        """The arguments for fetching one of a hub model's files."""
        return {key: self.args.get(key) for key in ("revision", "token")}

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        """Rope settings are merged into the model's own, since `transformers` would replace them whole."""
        arguments = {key: value for key, value in self.args.items() if key not in ROPE_ARGUMENTS}
        arguments |= self.hub_args
        config = AutoConfig.from_pretrained(self.name, **self.hub_args)
        if (rope := intended_rope(rope_of(config), self.args)) == rope_of(config):
            return arguments
        if config.get_text_config() is config:
            return arguments | {"rope_parameters": rope}
        return arguments | {"text_config": {**arguments.get("text_config", {}), "rope_parameters": rope}}

    def skeleton(self) -> PreTrainedModel:
        """The architecture without weights, which costs no memory."""
        with torch.device("meta"):
            return self._untrained()

    def _untrained(self, **arguments: Any) -> PreTrainedModel:
        trusted = self.hub_args["trust_remote_code"]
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
        model.name_or_path = hide_secrets(self.copy_of or self.name)  # PEFT records this as an adapter's base
        return model

    def tokenizer(self) -> PreTrainedTokenizerBase:
        """Load the tokenizer, as its `tokenizer.json` has it if the class that it names would garble text.

        `transformers` rebuilds a named class's rules around the file's vocabulary. DeepSeek-R1-0528-Qwen3-8B
        names Llama's for a byte-level vocabulary, and so would lose every space and symbol.
        """
        name = self.tokenizer_name or self.name
        tokenizer = AutoTokenizer.from_pretrained(name, **self.hub_args)
        if _keeps_text(tokenizer) or not self._file(name, "tokenizer.json"):
            return tokenizer
        as_saved = TokenizersBackend.from_pretrained(name, **self.download_args)
        return as_saved if _keeps_text(as_saved) else tokenizer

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
        if model.config.get_text_config() is not model.config:  # vLLM wants these with a vision tower
            for name in _PROCESSOR_FILES:
                if file := self._file(self.name, name):
                    shutil.copyfile(file, folder / name)

    def _file(self, repository: str, name: str) -> str | None:
        """Return the path of a folder's or a hub model's file, or None if it has no such file."""
        return cached_file(
            repository,
            name,
            **self.download_args,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )


def _keeps_text(tokenizer: PreTrainedTokenizerBase) -> bool:
    token_ids = tokenizer.encode(_ROUND_TRIP_TEXT, add_special_tokens=False)
    return tokenizer.decode(token_ids, clean_up_tokenization_spaces=False).strip() == _ROUND_TRIP_TEXT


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
