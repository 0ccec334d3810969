"""Rotary position settings that `transformers` and vLLM would misread, or would each read differently."""

import math
from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedConfig

ROPE_ARGUMENTS = ("rope_scaling", "rope_parameters", "rope_theta")


def rope_of(config: PreTrainedConfig) -> dict[str, Any]:
    """Return the language model's rotary settings, which are empty if it has none."""
    return dict(getattr(config.get_text_config(), "rope_parameters", None) or {})


def intended_rope(saved: Mapping[str, Any], model_args: Mapping[str, Any]) -> dict[str, Any]:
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
    rope = rope_of(config)
    if rope.get("rope_type") != "longrope" or rope["short_factor"] == rope["long_factor"]:
        return None
    return rope["original_max_position_embeddings"]
