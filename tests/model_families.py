"""Tiny models with the configurations, tokenizers and file layouts of the families that people train."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedTokenizerFast

from tests.tiny import CHAT_TEMPLATE, SETTINGS, TOKENS, tiny_model

VOCABULARY = 320
# vLLM's Qwen2 ignores `head_dim`, so the hidden size must be the heads' total.
_TEXT = SETTINGS | {"vocab_size": VOCABULARY, "hidden_size": 128}
_EXPERTS = {"num_experts_per_tok": 2, "tie_word_embeddings": False}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, "rope_theta": 1e6}
_LLAMA_3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}

TEXT_ONLY = {
    "qwen2.5": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen3-moe": ("qwen3_moe", {**_EXPERTS, "num_experts": 4, "moe_intermediate_size": 64}),
    "r1-distill-qwen": ("qwen2", {"tie_word_embeddings": False}),
    "r1-distill-llama": ("llama", {"tie_word_embeddings": False}),
    "r1-0528-qwen3": ("qwen3", {"rope_parameters": _YARN | {"attn_factor": 0.8782488562869419}}),
    "llama3": ("llama", {"rope_parameters": _YARN | _LLAMA_3}),
    "gemma3-1b": ("gemma3_text", _SLIDING),
    "gpt-oss": (
        "gpt_oss",
        {**_EXPERTS, **_SLIDING, "num_local_experts": 4, "intermediate_size": 64}
        | {"rope_parameters": _YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}},
    ),
    "phi4-mini": (
        "phi3",
        {
            "hidden_size": 128,
            "original_max_position_embeddings": 64,
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 1e4,
                "short_factor": [1.0] * 16,
                "long_factor": [4.0] * 16,
            },
        },
    ),
}
WITH_VISION = {
    "gemma3": (
        "gemma3",
        {
            "text_config": _TEXT | _SLIDING,
            "vision_config": {
                "hidden_size": 32,
                "intermediate_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 28,
                "patch_size": 14,
                "vision_use_head": False,
            },
            "mm_tokens_per_image": 4,
        },
    ),
    "qwen3.5": (
        "qwen3_5",
        {
            "text_config": _TEXT
            | {
                "layer_types": ["linear_attention", "full_attention"],
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 4,
                "head_dim": 64,
                "rope_parameters": {
                    "rope_type": "default",
                    "rope_theta": 1e7,
                    "partial_rotary_factor": 0.25,
                    "mrope_section": [3, 3, 2],
                    "mrope_interleaved": True,
                },
            },
            "vision_config": {
                "depth": 1,
                "hidden_size": 32,
                "intermediate_size": 32,
                "num_heads": 1,
                "out_hidden_size": 128,
            },
        },
    ),
}
FAMILIES = [*TEXT_ONLY, *WITH_VISION]


def save_family(folder, family, seed=0):
    """Write the family's tiny model as its makers publish theirs, and return the folder's name."""
    folder.mkdir(exist_ok=True)
    if family in WITH_VISION:
        architecture, settings = WITH_VISION[family]
        torch.manual_seed(seed)
        model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(architecture, **settings))
        model.save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text('{"do_resize": true}')
    else:
        architecture, settings = TEXT_ONLY[family]
        tiny_model(architecture, seed, **_TEXT | settings).save_pretrained(folder)
    _save_byte_tokenizer(folder, "LlamaTokenizerFast" if family.startswith("r1") else "TokenizersBackend")
    return str(folder)


def _save_byte_tokenizer(folder, named_class):
    tokens = [*TOKENS[:3], *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(TOKENS[:3])
    PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(folder)
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tokenizer_class": named_class}))
