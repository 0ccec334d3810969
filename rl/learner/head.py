"""The model's output head, applied in chunks so that memory does not grow as tokens × vocabulary."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

# The most logits in one chunk, by device.
CHUNK_LOGITS = {"cpu": 1 << 24, "cuda": 1 << 28}
# The logits of so many chunks are kept for the backward pass, which computes any others again.
KEPT_CHUNKS = {"cpu": 3, "cuda": 1}
# MKL multiplies by a whole vocabulary at half the rate that it reaches on strips of so many tokens.
_CPU_STRIP = 1024


@dataclass(frozen=True)
class _LogitTransform:
    """What follows the head's linear layer z: `scale · cap · tanh(z / cap)`, or with no cap `scale · z`."""

    scale: float
    cap: float | None

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the linear layer and then the transform. The result is in fp32."""
        logits = hidden.new_empty(len(hidden), len(weight))
        strip = _CPU_STRIP if hidden.is_cpu else len(weight)
        for weight_strip, logit_strip in zip(weight.split(strip), logits.split(strip, dim=1), strict=True):
            torch.mm(hidden, weight_strip.T, out=logit_strip)
        logits = logits.float() if bias is None else logits.float().add_(bias)
        if self.cap:
            logits.div_(self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == 1 else logits.mul_(self.scale)

    def backward(self, gradient: Tensor, logits: Tensor) -> Tensor:
        """Turn the gradient of the logits into that of the linear layer's output, in place."""
        if self.cap:
            gradient.mul_(1 - (logits / (self.scale * self.cap)) ** 2)
        return gradient if self.scale == 1 else gradient.mul_(self.scale)


class ChunkedHead(torch.nn.Module):
    """Computes log-probabilities and entropies from hidden states, without ever holding all the logits.

    It is a module that holds the head's own parameters, so ZeRO-3 gathers them once for each call, and
    ranks with different numbers of chunks still run the same collectives.
    """

    def __init__(self, model: PreTrainedModel, temperature: float) -> None:
        super().__init__()
        linear, config = model.get_output_embeddings(), model.config.get_text_config()
        self.weight, self.bias = linear.weight, linear.bias
        # Cohere multiplies its logits, Granite divides them and Gemma 2 caps them.
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._untempered = _LogitTransform(scale, getattr(config, "final_logit_softcapping", None))
        self._tempered = replace(self._untempered, scale=scale / temperature)

    def forward(
        self, hidden: Tensor, logit_indices: Tensor, targets: Tensor, tempered: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return `log p(targets[i] | hidden[logit_indices[i]])` and that distribution's entropy.

        Both are [T], in fp32. Where a tree branches, several targets share a row, which is computed once.
        """
        rows, row_of_token = logit_indices.unique(return_inverse=True)
        transform = self._tempered if tempered else self._untempered
        kept_chunks = KEPT_CHUNKS[hidden.device.type] if torch.is_grad_enabled() else 0
        hidden = hidden.index_select(0, rows)
        logprobs, entropy = _LogprobsAndEntropy.apply(
            hidden, self.weight, self.bias, row_of_token, targets, transform, kept_chunks
        )
        return logprobs, entropy.index_select(0, row_of_token)


class _LogprobsAndEntropy(torch.autograd.Function):
    """The log-probability of each target and the entropy of each row, with a backward pass written out.

    Autograd would make a dozen tensors of a chunk's size, and a whole head's gradient for each chunk.
    With g the gradient of a token's log-probability and h that of its row's entropy H, the gradient of
    the row's logits is `Σ g·(onehot − p) − h·p·(log p + H)`.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        row_of_token: Tensor,
        targets: Tensor,
        transform: _LogitTransform,
        kept_chunks: int,
    ) -> tuple[Tensor, Tensor]:
        target_logprobs = hidden.new_empty(len(targets), dtype=torch.float32)
        entropy = hidden.new_empty(len(hidden), dtype=torch.float32)
        context.kept_logits = deque(maxlen=kept_chunks)
        for rows, tokens, cells in _chunks(hidden, weight, row_of_token, targets):
            logits = transform.logits(hidden[rows], weight, bias)
            context.kept_logits.append(logits)
            logprobs = logits.log_softmax(dim=-1)
            target_logprobs[tokens] = logprobs.take(cells)
            entropy[rows] = -logprobs.mul_(logits.softmax(dim=-1)).sum(dim=-1)  # on a CPU, `exp` is slower
        context.save_for_backward(hidden, weight, bias, row_of_token, targets, entropy)
        context.transform = transform
        context.set_materialize_grads(False)
        return target_logprobs, entropy

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, row_of_token, targets, entropy = context.saved_tensors
        grad_logprobs, grad_entropy = gradients
        if grad_logprobs is None:
            grad_logprobs = entropy.new_zeros(len(targets))
        grad_row_sums = torch.zeros_like(entropy).index_add_(0, row_of_token, grad_logprobs)
        grad_hidden = torch.empty_like(hidden)
        grad_weight = torch.zeros_like(weight) if context.needs_input_grad[1] else None
        grad_bias = torch.zeros_like(bias) if context.needs_input_grad[2] else None
        # The last chunks come first, because theirs are the logits that were kept.
        for rows, tokens, cells in reversed(list(_chunks(hidden, weight, row_of_token, targets))):
            kept = context.kept_logits
            logits = kept.pop() if kept else context.transform.logits(hidden[rows], weight, bias)
            grad_logits, factor = logits.softmax(dim=-1), -grad_row_sums[rows, None]
            if grad_entropy is not None:
                centred_logprobs = logits.log_softmax(dim=-1).add_(entropy[rows, None])
                factor = centred_logprobs.mul_(-grad_entropy[rows, None]).add_(factor)
            grad_logits.mul_(factor).put_(cells, grad_logprobs[tokens], accumulate=True)
            grad_logits = context.transform.backward(grad_logits, logits).to(hidden.dtype)
            grad_hidden[rows] = grad_logits @ weight
            if grad_weight is not None:
                grad_weight.addmm_(grad_logits.T, hidden[rows])
            if grad_bias is not None:
                grad_bias += grad_logits.sum(dim=0)
        return grad_hidden, grad_weight, grad_bias, None, None, None, None


def _chunks(
    hidden: Tensor, weight: Tensor, row_of_token: Tensor, targets: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each chunk's rows, the tokens that they predict, and those tokens' cells in its flat logits."""
    vocabulary = len(weight)
    size = max(1, CHUNK_LOGITS[hidden.device.type] // vocabulary)
    for start in range(0, len(hidden), size):
        tokens = (row_of_token // size == start // size).nonzero().squeeze(1)
        cells = (row_of_token[tokens] - start) * vocabulary + targets[tokens]
        yield slice(start, start + size), tokens, cells
