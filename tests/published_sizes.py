"""The sizes of published models, as configurations with no weights and no tokenizer."""

from transformers import AutoConfig

# Hidden size, MLP width, layers, attention heads, and whether the head is tied.
QWEN3 = {
    "0.6B": (1024, 3072, 28, 16, True),
    "1.7B": (2048, 6144, 28, 16, True),
    "4B": (2560, 9728, 36, 32, True),
    "8B": (4096, 12288, 36, 32, False),
    "14B": (5120, 17408, 40, 40, False),
    "32B": (5120, 25600, 64, 64, False),
}


def save_qwen3_config(folder, size, **changes):
    hidden, inner, layers, heads, tied = QWEN3[size]
    settings = {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "vocab_size": 151_936,
        "max_position_embeddings": 40_960,
        "tie_word_embeddings": tied,
        "dtype": "bfloat16",
    }
    AutoConfig.for_model("qwen3", **settings | changes).save_pretrained(folder)
    return folder
