"""What a cohort needs of a KV cache, and the plain one that suits every architecture."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sampling.types import TokenIds

# Calls the model, given token ids, each row's adapter and its other arguments.
Forward = Callable[..., Any]


class Cache(Protocol):
    """It starts with a row for each prompt. Both calls give each row's next logits, [rows, vocabulary]."""

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor: ...

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        """The new rows are these of the old ones, each a token longer."""


class PaddedCache:
    """The model's own, in which each row has a copy of its prompt."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._cache: Any = None

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor:
        token_ids = pad_sequence([torch.tensor(own) for own in prompts], True, -1, padding_side="left")
        self._mask, self._adapters = (token_ids >= 0).long(), adapters
        return self._read(token_ids.clamp(min=0))

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        if parents != list(range(len(self._mask))):
            self._cache.reorder_cache(torch.tensor(parents))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        self._adapters = [self._adapters[parent] for parent in parents]
        return self._read(torch.tensor(tokens)[:, None])

    def _read(self, token_ids: Tensor) -> Tensor:
        output = self._forward(
            token_ids,
            self._adapters,
            **padded(self._mask, token_ids.shape[1]),
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.past_key_values
        return output.logits[:, -1].float()


def padded(mask: Tensor, new: int) -> dict[str, Tensor]:
    """A model's arguments for the `new` last tokens of rows that are padded on the left."""
    return {"attention_mask": mask, "position_ids": (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -new:]}
