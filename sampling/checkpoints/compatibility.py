"""Which models one running engine can serve, by loading one's weights in place of another's."""

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from transformers import GenerationConfig

from sampling.checkpoints.files import TOKENIZER_FILES, file_digest, json_digest, matching
from sampling.checkpoints.saved import SavedModel
from sampling.models import ModelSource

# Trainers change these, and none changes what a model generates. The stop tokens are compared as a set.
_IGNORED_CONFIG_KEYS = {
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
_tokenizer_cache: dict[Hashable, tuple[str, int | None]] = {}


def engine_key(saved: SavedModel, model_args: Mapping[str, Any] | None = None) -> Hashable:
    """Return a key that is equal for models with one architecture, tokenizer, chat template and stop tokens.

    Adapters that are to share a batch need the same `base.digest` too.
    """
    args = saved.loading_args(model_args or {})
    source = ModelSource(saved.architecture, args)
    config = source.config()
    tokenizer_digest, eos_id = _describe_tokenizer(ModelSource(saved.tokenizer, args), config.model_type)
    stops = [eos_id, getattr(config.get_text_config(), "eos_token_id", None)]
    with suppress(OSError):  # a model need not have a generation_config.json
        stops.append(GenerationConfig.from_pretrained(source.name, **source.download_args).eos_token_id)
    stop_ids = sorted({int(token) for tokens in stops if tokens is not None for token in np.ravel(tokens)})
    return json_digest([_without_ignored_keys(config.to_dict()), tokenizer_digest, stop_ids])


def _without_ignored_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        str(key): _without_ignored_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _IGNORED_CONFIG_KEYS
    }


def _describe_tokenizer(source: ModelSource, model_type: str) -> tuple[str, int | None]:
    """Return a digest of how the tokenizer behaves, however its files were saved, and its EOS token."""
    folder = Path(source.name)
    files = matching(folder, TOKENIZER_FILES) if folder.is_absolute() else []
    contents = tuple(file_digest(folder / name) for name in files)
    key = contents or (source.name, source.args.get("revision")), model_type
    if key not in _tokenizer_cache:
        tokenizer = source.tokenizer()
        backend = getattr(tokenizer, "backend_tokenizer", None)
        rules = json.loads(backend.to_str()) if backend else {}
        # A tokenizer saves the padding and truncation of its last call, and `encode` shows what it adds.
        splitting = [rules.get(part) for part in ("normalizer", "pre_tokenizer", "model", "decoder")]
        parts = [splitting, tokenizer.get_vocab(), tokenizer.encode("a"), tokenizer.chat_template]
        digest = json_digest([*parts, tokenizer.bos_token, tokenizer.eos_token])
        _tokenizer_cache[key] = digest, tokenizer.eos_token_id
    return _tokenizer_cache[key]
