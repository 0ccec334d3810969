"""Naming a model and loading it with `transformers`, the same way in the learner and the engines."""

import math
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
from transformers.utils import cached_file, has_file

from sampling.checkpoints.files import WEIGHT_FILES
from sampling.records.credentials import hide_secrets

HUB_ARGUMENTS = ("revision", "token", "trust_remote_code")
_ROPE_ARGUMENTS = ("rope_scaling", "rope_parameters", "rope_theta")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_ROUND_TRIP_TEXT = "Let x ∈ ℝ and n ≥ 2.\nThen  x² > 0."


@dataclass(frozen=True)
class ModelSource:
    """A model's hub name or folder, with the user's arguments to `from_pretrained`. It is cheap to send."""

    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    # Another trainer's checkpoint may keep its tokenizer elsewhere, or its weights in a form of its own.
    tokenizer_name: str | None = None
    has_weights: bool = True
    # What `name` was copied from: a URL, or a folder on another node.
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
        """The arguments for `from_pretrained`.

        Rope settings are merged into the model's own, since `transformers` would replace them whole.
        """
        arguments = {key: value for key, value in self.args.items() if key not in _ROPE_ARGUMENTS}
        arguments |= self.hub_args
        config = AutoConfig.from_pretrained(self.name, **self.hub_args)
        rope = _intended_rope(_rope_of(config), self.args)
        if rope == _rope_of(config):
            return arguments
        if config.get_text_config() is config:
            return arguments | {"rope_parameters": rope}
        return arguments | {"text_config": {**arguments.get("text_config", {}), "rope_parameters": rope}}

    def skeleton(self) -> PreTrainedModel:
        """Return the architecture on the meta device, where it has no weights and costs no memory."""
        with torch.device("meta"):
            return self._untrained()

    def _untrained(self, **arguments: Any) -> PreTrainedModel:
        trusted = self.hub_args["trust_remote_code"]
        return AutoModelForCausalLM.from_config(self.config(), trust_remote_code=trusted, **arguments)

    def config(self) -> PreTrainedConfig:
        """Load the model's config, with the user's arguments applied."""
        return AutoConfig.from_pretrained(self.name, **self._arguments)

    def config_overrides(self) -> dict[str, Any]:
        """Return the arguments that change the architecture's settings, such as rope scaling."""
        config = self.config()
        return {key: value for key, value in self._arguments.items() if hasattr(config, key)}

    def load(self, dtype: torch.dtype) -> PreTrainedModel:
        """Load the model on the CPU, with dropout off. Without `has_weights`, its weights are random."""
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
        if _keeps_text(tokenizer) or not self.find_file("tokenizer.json", name):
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
                if file := self.find_file(name):
                    shutil.copyfile(file, folder / name)

    def has_weight_files(self) -> bool:
        """Return whether the folder or hub model has weights in a standard form. None are downloaded."""
        return any(has_file(self.name, name, **self.download_args) for name in WEIGHT_FILES)

    def find_file(self, name: str, repository: str | None = None) -> str | None:
        """Return the local path of a file of this model or of `repository`, or None if it has no such file.

        A hub model's file is downloaded if need be.
        """
        return cached_file(
            repository or self.name,
            name,
            **self.download_args,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )


def _keeps_text(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return whether spaces and symbols survive encoding and decoding."""
    token_ids = tokenizer.encode(_ROUND_TRIP_TEXT, add_special_tokens=False)
    return tokenizer.decode(token_ids, clean_up_tokenization_spaces=False).strip() == _ROUND_TRIP_TEXT


def compute_dtype(device: torch.device) -> torch.dtype:
    """Return the precision that models run in: bf16 on a GPU, and fp32 on a CPU."""
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def logprob_tolerance(dtype: torch.dtype) -> float:
    """Return how far rounding may, on average, set apart two right ways of computing log-probabilities."""
    return 1e-3 if dtype == torch.float32 else 0.25


def obstacle_to_sharing(model: PreTrainedModel) -> str | None:
    """Say why this model's sequences cannot share a prefix through a mask and positions, if they cannot."""
    config = model.config.get_text_config()
    if not model.is_backend_compatible():
        return "its attention cannot be replaced"
    layers = set(getattr(config, "layer_types", None) or ())
    if "sliding_attention" in layers or (not layers and getattr(config, "sliding_window", None)):
        return "it has a sliding window"
    if layers - {"full_attention"} or getattr(model, "_is_stateful", False):
        return "some of its layers are not full attention"
    return None


# Rotary position settings that `transformers` and vLLM would misread, or would each read differently


def _rope_of(config: PreTrainedConfig) -> dict[str, Any]:
    """Return the language model's rotary settings, which are empty if it has none."""
    return dict(getattr(config.get_text_config(), "rope_parameters", None) or {})


def _intended_rope(saved: Mapping[str, Any], model_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `saved` settings with the user's merged in, under the names that both libraries read."""
    given = {**(model_args.get("rope_scaling") or {}), **(model_args.get("rope_parameters") or {})}
    if "type" in given:  # the older name, which many model cards still give
        given["rope_type"] = given.pop("type")
    if "rope_theta" in model_args:
        given["rope_theta"] = model_args["rope_theta"]
    rope = {**saved, **given}
    if rope.get("rope_type") == "yarn" and "attn_factor" in rope:
        # Older vLLM multiplied YaRN's own scale by this. Today both libraries ignore it.
        yarn_scale = 1 + 0.1 * math.log(max(rope["factor"], 1))
        rope.setdefault("attention_factor", round(rope.pop("attn_factor") * yarn_scale, 9))
    return rope


def long_rope_threshold(config: PreTrainedConfig) -> int | None:
    """Return the length past which a LongRoPE model (Phi-3, Phi-4-mini) changes all its frequencies.

    `transformers` changes them for each batch that has a longer sequence, and vLLM for every sequence once
    any may be longer. So beyond it, a token's probability depends on what else is being computed.
    """
    rope = _rope_of(config)
    if rope.get("rope_type") != "longrope" or rope["short_factor"] == rope["long_factor"]:
        return None
    return rope["original_max_position_embeddings"]
