"""The arithmetic that a pass needs, and the rate at which this machine can multiply matrices."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from rl.learner.batching import MicroBatch


def useful_flops(model: "PreTrainedModel", batch: "MicroBatch", backward: bool) -> float:
    """Return the floating-point operations that a dense model needs for a micro-batch.

    Nothing counts that is masked or computed again, and a token that a tree shares counts once.
    """
    config, head = model.config, model.get_output_embeddings().weight.numel()
    linear = [module for module in model.base_model.modules() if isinstance(module, torch.nn.Linear)]
    layers = sum(module.weight.numel() for module in linear)
    per_pair = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    pairs, scored = int((batch.position_ids + 1).sum()), len(batch.logit_indices.unique())
    return (6 if backward else 2) * (layers * batch.input_ids.numel() + head * scored + per_pair * pairs)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """Return how long `work` takes, including what it queues on the device."""
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Return the operations a second in the best of five products of large square matrices."""
    size = 8192 if device.type == "cuda" else 2048
    a, b, product = torch.randn(3, size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(seconds_of(lambda: torch.mm(a, b, out=product), device) for _ in range(5))
