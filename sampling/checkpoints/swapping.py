"""Which models can take turns in one live engine."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from transformers import GenerationConfig

from sampling.checkpoints.digests import file_digest
from sampling.checkpoints.files import TOKENIZER_FILES, matching
from sampling.checkpoints.saved import SavedModel
from sampling.models import ModelSource

# Trainers change these, and none changes what a model generates. The stop tokens are compared as a set.
_HARMLESS = {
    "_name_or_path",
    "architectures",
    "attention_dropout",
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "gradient_checkpointing",
    "output_router_logits",
    "pad_token_id",
    "router_aux_loss_coef",
    "torch_dtype",
    "transformers_version",
    "use_cache",
}

# Loading a tokenizer takes up to a second, and the steps of a run all have the same files.
_tokenizers: dict[Hashable, tuple[str, int | None]] = {}


def engine_key(saved: SavedModel, model_args: Mapping[str, Any] | None = None) -> Hashable:
    """Equal for models with one architecture, tokenizer, chat template and set of stop tokens.

    Adapters that are to share a batch need the same `base.digest` too.
    """
    args = saved.loading_args(model_args or {})
    source = ModelSource(saved.architecture, args)
    config = source.config()
    tokenizer, eos = _tokenizer(ModelSource(saved.tokenizer, args), config.model_type)
    stops = [eos, getattr(config.get_text_config(), "eos_token_id", None)]
    with suppress(OSError):  # a model need not have a generation_config.json
        stops.append(GenerationConfig.from_pretrained(source.name, **source.download_args).eos_token_id)
    stop_ids = sorted({int(id_) for ids in stops if ids is not None for id_ in np.ravel(ids)})
    return _hash([_essentials(config.to_dict()), tokenizer, stop_ids])


def _essentials(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        str(key): _essentials(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _HARMLESS
    }


def _tokenizer(source: ModelSource, model_type: str) -> tuple[str, int | None]:
    folder = Path(source.name)
    files = matching(folder, TOKENIZER_FILES) if folder.is_absolute() else []
    contents = tuple(file_digest(folder / name) for name in files) or (
        source.name,
        source.args.get("revision"),
    )
    key = (contents, model_type)
    if key not in _tokenizers:
        tokenizer = source.tokenizer()
        backend = getattr(tokenizer, "backend_tokenizer", None)
        rules = json.loads(backend.to_str()) if backend else {}
        # A tokenizer saves the padding and truncation of its last call, and `encode` shows what it adds.
        splitting = [rules.get(part) for part in ("normalizer", "pre_tokenizer", "model", "decoder")]
        parts = [splitting, tokenizer.get_vocab(), tokenizer.encode("a"), tokenizer.chat_template]
        _tokenizers[key] = _hash([*parts, tokenizer.bos_token, tokenizer.eos_token]), tokenizer.eos_token_id
    return _tokenizers[key]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
