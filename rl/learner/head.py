"""The output head, applied in chunks so that memory does not grow as tokens × vocabulary."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

CHUNK_LOGITS = {"cpu": 1 << 24, "cuda": 1 << 28}
# The logits of so many chunks wait for the backward pass, which computes any others again.
KEPT_CHUNKS = {"cpu": 3, "cuda": 1}
# MKL multiplies by a whole vocabulary at half the rate that it reaches on strips of one.
_CPU_STRIP = 1024


@dataclass(frozen=True)
class _Shaping:
    """What happens to the logits after the linear layer: `scale · cap · tanh(z / cap)`, or only the scale."""

    scale: float
    cap: float | None

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        logits = hidden.new_empty(len(hidden), len(weight))
        strip = _CPU_STRIP if hidden.is_cpu else len(weight)
        for words, out in zip(weight.split(strip), logits.split(strip, dim=1), strict=True):
            torch.mm(hidden, words.T, out=out)
        logits = logits.float() if bias is None else logits.float().add_(bias)
        if self.cap:
            logits.div_(self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == 1 else logits.mul_(self.scale)

    def through(self, gradient: Tensor, logits: Tensor) -> Tensor:
        """From the gradient of the logits to that of the linear layer's output, in place."""
        if self.cap:
            gradient.mul_(1 - (logits / (self.scale * self.cap)) ** 2)
        return gradient if self.scale == 1 else gradient.mul_(self.scale)


class ChunkedHead(torch.nn.Module):
    """Log-probabilities and entropies from hidden states.

    It holds the head's own parameters, so ZeRO-3 gathers them once for each call, and ranks with
    different numbers of chunks stay in step.
    """

    def __init__(self, model: PreTrainedModel, temperature: float) -> None:
        super().__init__()
        linear, config = model.get_output_embeddings(), model.config.get_text_config()
        self.weight, self.bias = linear.weight, linear.bias
        # Cohere multiplies its logits, Granite divides them and Gemma 2 caps them.
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._own = _Shaping(scale, getattr(config, "final_logit_softcapping", None))
        self._tempered = replace(self._own, scale=scale / temperature)

    def forward(
        self, hidden: Tensor, predictors: Tensor, targets: Tensor, tempered: bool = True
    ) -> tuple[Tensor, Tensor]:
        """`log p(targets[i] | hidden[predictors[i]])` and that distribution's entropy, both [T], in fp32."""
        rows, row_of_token = predictors.unique(return_inverse=True)
        shaping = self._tempered if tempered else self._own
        kept = KEPT_CHUNKS[hidden.device.type] if torch.is_grad_enabled() else 0
        logprobs, entropy = _Scores.apply(
            hidden.index_select(0, rows), self.weight, self.bias, row_of_token, targets, shaping, kept
        )
        return logprobs, entropy.index_select(0, row_of_token)


class _Scores(torch.autograd.Function):
    """By hand, because autograd would make a dozen tensors of a chunk's size, and a whole head's gradient.

    With g the gradient of a token's log-probability and h that of its row's entropy H, the row's logits
    get `Σ g·(onehot − p) − h·p·(log p + H)`.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rows: Tensor,
        targets: Tensor,
        shaping: _Shaping,
        kept: int,
    ) -> tuple[Tensor, Tensor]:
        picked = hidden.new_empty(len(targets), dtype=torch.float32)
        entropy = hidden.new_empty(len(hidden), dtype=torch.float32)
        context.logits = deque(maxlen=kept)
        for chunk, tokens, cells in _chunks(hidden, weight, rows, targets):
            context.logits.append(logits := shaping.logits(hidden[chunk], weight, bias))
            logprobs = logits.log_softmax(dim=-1)
            picked[tokens] = logprobs.take(cells)
            entropy[chunk] = -logprobs.mul_(logits.softmax(dim=-1)).sum(dim=-1)  # on a CPU, `exp` is slower
        context.save_for_backward(hidden, weight, bias, rows, targets, entropy)
        context.shaping = shaping
        context.set_materialize_grads(False)
        return picked, entropy

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        (hidden, weight, bias, rows, targets, entropy), (of_picked, of_entropy) = (
            context.saved_tensors,
            gradients,
        )
        if of_picked is None:
            of_picked = entropy.new_zeros(len(targets))
        of_rows = torch.zeros_like(entropy).index_add_(0, rows, of_picked)
        of_hidden = torch.empty_like(hidden)
        of_weight = torch.zeros_like(weight) if context.needs_input_grad[1] else None
        of_bias = torch.zeros_like(bias) if context.needs_input_grad[2] else None
        for chunk, tokens, cells in reversed(list(_chunks(hidden, weight, rows, targets))):
            kept = context.logits
            logits = kept.pop() if kept else context.shaping.logits(hidden[chunk], weight, bias)
            of_logits, factor = logits.softmax(dim=-1), -of_rows[chunk, None]
            if of_entropy is not None:
                surprise = logits.log_softmax(dim=-1).add_(entropy[chunk, None])
                factor = surprise.mul_(-of_entropy[chunk, None]).add_(factor)
            of_logits.mul_(factor).put_(cells, of_picked[tokens], accumulate=True)
            of_logits = context.shaping.through(of_logits, logits).to(hidden.dtype)
            of_hidden[chunk] = of_logits @ weight
            if of_weight is not None:
                of_weight.addmm_(of_logits.T, hidden[chunk])
            if of_bias is not None:
                of_bias += of_logits.sum(dim=0)
        return of_hidden, of_weight, of_bias, None, None, None, None


def _chunks(
    hidden: Tensor, weight: Tensor, rows: Tensor, targets: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """A run of rows, the tokens that they predict, and those tokens' places in the run's flattened logits."""
    size = max(1, CHUNK_LOGITS[hidden.device.type] // len(weight))
    for start in range(0, len(hidden), size):
        tokens = (rows // size == start // size).nonzero().squeeze(1)
        yield slice(start, start + size), tokens, (rows[tokens] - start) * len(weight) + targets[tokens]
