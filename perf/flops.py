"""The arithmetic that a pass needs, and the rate at which this machine can multiply matrices."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from rl.learner.batching import Batch


def useful_flops(model: "PreTrainedModel", batch: "Batch", backward: bool) -> float:
    """Of a dense model. Nothing counts that is masked or computed again, and a shared token counts once."""
    config, head = model.config, model.get_output_embeddings().weight.numel()
    layers = sum(own.weight.numel() for own in model.base_model.modules() if isinstance(own, torch.nn.Linear))
    pair = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    pairs, scored = int((batch.position_ids + 1).sum()), len(batch.predictors.unique())
    return (6 if backward else 2) * (layers * batch.input_ids.numel() + head * scored + pair * pairs)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second, in the best of five products of large square matrices."""
    size = 8192 if device.type == "cuda" else 2048
    a, b, product = torch.randn(3, size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(seconds_of(lambda: torch.mm(a, b, out=product), device) for _ in range(5))
