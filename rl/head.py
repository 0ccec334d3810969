"""The output head, applied in chunks so that memory does not grow as tokens × vocabulary."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

_CHUNK_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 28}


class ChunkedHead(torch.nn.Module):
    """Log-probabilities and entropies from hidden states. The backward pass recomputes each chunk's logits.

    It holds the head's own parameters, so ZeRO-3 gathers them once for each call, and ranks with
    different numbers of chunks stay in step.
    """

    def __init__(self, model: PreTrainedModel, temperature: float) -> None:
        super().__init__()
        linear, config = model.get_output_embeddings(), model.config.get_text_config()
        self.weight, self.bias = linear.weight, linear.bias
        self._vocabulary = linear.out_features
        self._temperature = temperature
        # Cohere multiplies its logits, Granite divides them and Gemma 2 caps them.
        self._scale = (getattr(config, "logit_scale", None) or 1) / (
            getattr(config, "logits_scaling", None) or 1
        )
        self._cap = getattr(config, "final_logit_softcapping", None)

    def forward(self, hidden: Tensor, predictors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """`log p(targets[i] | hidden[predictors[i]])` and that distribution's entropy, both [T], in fp32."""
        rows, row_of_token = predictors.unique(return_inverse=True)
        chunk_rows = max(1, _CHUNK_LOGITS[hidden.device.type] // self._vocabulary)
        logprobs = hidden.new_zeros(len(targets), dtype=torch.float32)
        entropies = []
        for index, chunk in enumerate(hidden.index_select(0, rows).split(chunk_rows)):
            tokens = (row_of_token // chunk_rows == index).nonzero().squeeze(1)
            picked, entropy = checkpoint(
                self._score, chunk, row_of_token[tokens] % chunk_rows, targets[tokens], use_reentrant=False
            )
            logprobs = logprobs.index_copy(0, tokens, picked)
            entropies.append(entropy)
        return logprobs, torch.cat(entropies).index_select(0, row_of_token)

    def _score(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = torch.nn.functional.linear(hidden, self.weight, self.bias).float()
        if self._cap:
            logits = self._cap * torch.tanh(logits / self._cap)
        if self._scale != self._temperature:
            logits = logits * (self._scale / self._temperature)
        logprobs = logits.log_softmax(dim=-1)
        picked = logprobs.flatten().index_select(0, rows * self._vocabulary + targets)
        return picked, -(logprobs.exp() * logprobs).sum(dim=-1)
