"""Pools of real-sized checkpoints to time sampling on: one model, slightly moved each time."""

from copy import deepcopy
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POOL = 8
# The model never writes this, so with it as the stop token every completion has the same length.
_NEVER_SAID = "<empty_output>"


def write_pools(folder: Path) -> None:
    """Write `full/checkpoint-N`, and `lora/checkpoint-N` at rank 16 on every linear layer of `base`."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, eos_token=_NEVER_SAID)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    for part in (model, tokenizer):
        part.save_pretrained(folder / "base")
    adapted = get_peft_model(deepcopy(model), LoraConfig(r=16, target_modules="all-linear"))
    adapted.active_peft_config.base_model_name_or_path = str(folder / "base")
    torch.manual_seed(0)
    for step in range(1, POOL + 1):
        for kind, variant in (("full", model), ("lora", adapted)):
            for parameter in variant.parameters():
                if parameter.requires_grad:
                    parameter.data += 1e-4 * torch.randn_like(parameter)
            for part in (variant, tokenizer):
                part.save_pretrained(folder / kind / f"checkpoint-{step}")


def prompts_of(count: int, tokens: int) -> list[str]:
    """Return texts of exactly so many tokens, with no opening in common."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [f"{n} ships left the harbour at dawn, and the storm found them by noon. " for n in range(count)]
    return [tokenizer.decode(tokenizer.encode(text * tokens)[:tokens]) for text in texts]
