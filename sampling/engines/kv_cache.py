"""The two KV caches of the `transformers` engine.

`PaddedCache` is the model's own, and suits every architecture. `SharedCache` computes, stores and reads a
prompt once for all its samples, and is used where the model's attention can be replaced.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from sampling.tree_attention import (
    IMPLEMENTATION,
    Attend,
    attend_to_ancestors,
    dictionary_order,
    prefix_tree,
    tree_mask,
)
from sampling.types import TokenIds, shared_length

# Calls the model, given token ids, each row's adapter and the model's other arguments.
Forward = Callable[..., Any]

# The prompt tokens of one forward pass, which bounds its activations.
_TREE_TOKENS = {"cpu": 768, "cuda": 8192}
# When rows fill their buffers, they get room for so many more tokens, or for a quarter more.
_GROWTH_TOKENS = 32


class KVCache(Protocol):
    """Runs the model for a decode batch, whose rows may split or end at every step."""

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor:
        """Prefill a row for each prompt, and return the next token's logits, [rows, vocabulary]."""

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        """Make row i the old row `parents[i]` followed by `tokens[i]`, and return the next logits."""


class PaddedCache:
    """The model's own cache, in which rows are padded on the left and each has a copy of its prompt."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._cache: Any = None

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor:
        """Prefill the prompts as one padded batch, and return each row's next logits."""
        token_ids, self._mask = left_padded(prompts)
        self._adapters = adapters
        return self._next_logits(token_ids)

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        """Copy each parent's keys and values to its children, append a token, and return the next logits."""
        if parents != list(range(len(self._mask))):
            self._cache.reorder_cache(torch.tensor(parents))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        self._adapters = [self._adapters[parent] for parent in parents]
        return self._next_logits(torch.tensor(tokens)[:, None])

    def _next_logits(self, token_ids: Tensor) -> Tensor:
        output = self._forward(
            token_ids,
            self._adapters,
            **padding_arguments(self._mask, token_ids.shape[1]),
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.past_key_values
        return output.logits[:, -1].float()


def left_padded(sequences: Sequence[TokenIds | Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Return the token ids, padded on the left with 0, and the attention mask. Both are [rows, longest]."""
    token_ids = pad_sequence([torch.tensor(tokens) for tokens in sequences], True, -1, padding_side="left")
    return token_ids.clamp(min=0), (token_ids >= 0).long()


def padding_arguments(mask: Tensor, new_tokens: int) -> dict[str, Tensor]:
    """Return the model's mask and positions for the last `new_tokens` of rows that are padded on the left."""
    return {"attention_mask": mask, "position_ids": (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -new_tokens:]}


@dataclass
class _LayerCache:
    """One layer's keys and values. Each list holds the keys, and then the values."""

    prompts: list[Tensor]  # [prompts, key heads, tokens, dim]
    generated: list[Tensor]  # [slots, key heads, tokens, dim]


class SharedCache:
    """A cache that holds each prompt once, however many rows continue it.

    Prompts are prefilled as prefix trees. After that, a row attends to two parts under one softmax: its
    prompt's keys, which its siblings read in the same matrix product, and the keys that it has generated.
    A row's generated part lies in a *slot* of a buffer. Rows fill the first slots with no gaps, but not in
    the caller's order, so that few ever have to move.
    """

    def __init__(self, forward: Forward, model: PreTrainedModel) -> None:
        self._forward, self._model = forward, model
        self._layers: list[_LayerCache] = []
        self._length = 0  # of the generated part, which is the same in every row

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor:
        """Prefill the prompts, a prefix tree at a time, and return each one's next logits."""
        self._adapters, self._prompt_lengths = adapters, np.array([len(prompt) for prompt in prompts])
        self._slot_of_row = self._prompt_of_slot = np.arange(len(prompts))
        trees = list(_split_into_trees(prompts, adapters, _TREE_TOKENS[self._model.device.type]))
        logits = torch.cat([self._prefill([prompts[index] for index in tree], tree) for tree in trees])
        self._index_grid()
        return logits[np.concatenate(trees).argsort()]

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        """Give each new row a slot, append its token, and return the next logits in the order of the rows."""
        if parents != list(range(len(self._slot_of_row))):
            self._assign_slots(self._slot_of_row[parents])
        self._reserve(len(tokens), self._length + 1)
        positions, layers = self._prompt_lengths[self._prompt_of_slot] + self._length, iter(self._layers)
        self._length += 1
        logits = self._forward_with(
            lambda *states: self._attend(next(layers), *states),
            torch.tensor(tokens)[self._slot_of_row.argsort(), None],
            [self._adapters[prompt] for prompt in self._prompt_of_slot],
            position_ids=torch.tensor(positions)[:, None],
        )
        return logits[self._slot_of_row, 0]

    def _forward_with(self, attend: Attend, *inputs: Any, **arguments: Any) -> Tensor:
        """Return the model's logits with `attend` in place of its attention."""
        config = self._model.config.get_text_config()
        with patch.object(config, "_attn_implementation_internal", IMPLEMENTATION):
            return self._forward(*inputs, attend=attend, use_cache=False, **arguments).logits.float()

    def _prefill(self, prompts: list[TokenIds], indices: list[int]) -> Tensor:
        """Run one tree of prompts, store their keys and values at `indices`, and return their logits."""
        tree, longest = prefix_tree(prompts), self._prompt_lengths.max()
        on_device = partial(torch.tensor, device=self._model.device)
        mask = tree_mask(on_device(tree.subtree_ends), self._model.dtype)
        paths = on_device(np.stack([np.pad(path, (0, longest - len(path))) for path in tree.paths]))
        existing_layers, rows = iter(self._layers.copy()), on_device(indices)

        def attend(query: Tensor, key: Tensor, value: Tensor, scaling: float | None) -> Tensor:
            layer = next(existing_layers, None)
            if layer is None:
                layer = _empty_layer(key, value, len(self._prompt_lengths), longest)
                self._layers.append(layer)
            for buffer, states in zip(layer.prompts, (key, value), strict=True):
                buffer[rows] = states[0][:, paths].transpose(0, 1)
            return attend_to_ancestors(mask, query, key, value, scaling)

        return self._forward_with(
            attend,
            torch.tensor(tree.tokens)[None],
            [self._adapters[indices[0]]],
            position_ids=torch.tensor(tree.positions)[None],
            logits_to_keep=torch.tensor([path[-1] for path in tree.paths]),
        )[0]

    def _assign_slots(self, parent_slots: np.ndarray) -> None:
        """Give each new row a slot that holds what its parent generated.

        A parent's first child stays in the parent's slot, unless that would leave a gap before it.
        """
        rows = len(parent_slots)
        slots = np.full(rows, -1)
        used_slots, first_children = np.unique(parent_slots, return_index=True)
        slots[first_children[used_slots < rows]] = used_slots[used_slots < rows]
        moved = slots < 0
        slots[moved] = np.setdiff1d(np.arange(rows), slots)
        self._reserve(rows, self._length)
        if self._length and moved.any():
            targets = torch.tensor(slots[moved], device=self._model.device)
            sources = torch.tensor(parent_slots[moved], device=self._model.device)
            for layer in self._layers:
                for buffer in layer.generated:
                    buffer[targets, :, : self._length] = buffer[sources, :, : self._length]
        self._slot_of_row = slots
        self._prompt_of_slot = self._prompt_of_slot[parent_slots[slots.argsort()]]
        self._drop_finished_prompts()
        self._index_grid()

    def _drop_finished_prompts(self) -> None:
        """Free the prompts that no row continues, once they are a quarter of all."""
        live, renumbered = np.unique(self._prompt_of_slot, return_inverse=True)
        if len(live) <= 0.75 * len(self._prompt_lengths):
            self._prompt_of_slot, self._prompt_lengths = renumbered, self._prompt_lengths[live]
            self._adapters = [self._adapters[prompt] for prompt in live]
            for layer in self._layers:
                layer.prompts = [buffer[live, :, : self._prompt_lengths.max()] for buffer in layer.prompts]

    def _reserve(self, rows: int, length: int) -> None:
        """Grow the buffers of generated keys and values to hold at least so many rows and tokens."""
        old_rows, _, old_length, _ = self._layers[0].generated[0].shape
        if rows <= old_rows and length <= old_length:
            return
        used_rows = min(len(self._slot_of_row), old_rows)
        new_rows = max(rows, used_rows)
        new_length = old_length if length <= old_length else length + max(_GROWTH_TOKENS, length // 4)
        for layer in self._layers:
            for index, old in enumerate(layer.generated):
                layer.generated[index] = old.new_empty(new_rows, old.shape[1], new_length, old.shape[3])
                layer.generated[index][:used_rows, :, : self._length] = old[:used_rows, :, : self._length]

    def _index_grid(self) -> None:
        """Compute the indices that rearrange slots into a grid, [prompts, key heads, siblings], and back.

        In the grid, all the rows of a prompt meet its keys in one batched matrix product.
        """
        prompts, heads, longest, _ = self._layers[0].prompts[0].shape
        prompt_of_slot, device = self._prompt_of_slot, self._model.device
        sibling = np.tril(prompt_of_slot[:, None] == prompt_of_slot, -1).sum(axis=1)
        siblings = sibling.max() + 1
        cells = ((prompt_of_slot[:, None] * heads + np.arange(heads)) * siblings + sibling[:, None]).ravel()
        sources = np.zeros(prompts * heads * siblings, dtype=np.int64)
        sources[cells] = np.arange(len(cells))
        is_token = np.arange(longest) < self._prompt_lengths.repeat(heads)[:, None, None]
        self._to_grid = torch.tensor(sources, device=device)
        self._to_slots = torch.tensor(cells, device=device)
        self._padding = torch.tensor(np.where(is_token, 0, -np.inf), device=device, dtype=torch.float32)

    def _attend(
        self, layer: _LayerCache, query: Tensor, key: Tensor, value: Tensor, scaling: float | None
    ) -> Tensor:
        """Store a new token's key and value, and attend: [rows, heads, 1, dim] to [rows, 1, heads, dim]."""
        rows, heads, _, dim = query.shape
        for buffer, states in zip(layer.generated, (key, value), strict=True):
            buffer[:rows, :, self._length - 1 : self._length] = states
        keys, values = (buffer[:rows, :, : self._length].flatten(0, 1) for buffer in layer.generated)
        prompt_keys, prompt_values = (buffer.flatten(0, 1) for buffer in layer.prompts)

        def to_grid(states: Tensor) -> Tensor:
            return states.index_select(0, self._to_grid).view(len(prompt_keys), -1, states.shape[2])

        def to_slots(states: Tensor) -> Tensor:
            return states.view(len(self._to_grid), -1, states.shape[2]).index_select(0, self._to_slots)

        query = query.reshape(len(keys), -1, dim)
        prompt_scores = to_slots(_scores(to_grid(query), prompt_keys).add_(self._padding))
        scores = torch.cat([prompt_scores, _scores(query, keys)], dim=2).mul_(scaling or dim**-0.5)
        weights = scores.softmax(dim=2).to(values.dtype)
        prompt_weights, generated_weights = weights.split([prompt_scores.shape[2], self._length], dim=2)
        output = to_slots(to_grid(prompt_weights) @ prompt_values).baddbmm_(generated_weights, values)
        return output.view(rows, 1, heads, -1)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the unscaled attention scores in fp32, since bf16 rounds a score of 100 to the nearest half."""
    if queries.is_cuda and queries.dtype != torch.float32:
        return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
    return torch.bmm(queries.float(), keys.mT.float())


def _empty_layer(key: Tensor, value: Tensor, prompts: int, longest: int) -> _LayerCache:
    def buffers(rows: int, tokens: int) -> list[Tensor]:
        return [states.new_empty(rows, states.shape[1], tokens, states.shape[3]) for states in (key, value)]

    return _LayerCache(buffers(prompts, longest), buffers(0, 0))


def _split_into_trees(
    prompts: Sequence[TokenIds], adapters: list[str | None], max_tokens: int
) -> Iterator[list[int]]:
    """Yield the indices of the prompts that make each prefix tree. A tree has one adapter."""
    order = sorted(range(len(prompts)), key=lambda n: (adapters[n] or "", dictionary_order(prompts[n])))
    tree, size = [order[0]], len(prompts[order[0]])
    for index in order[1:]:
        shared = shared_length(prompts[tree[-1]], prompts[index])
        size += len(prompts[index]) - shared
        # A long common prefix is worth a larger tree.
        if adapters[index] != adapters[tree[0]] or size > max_tokens + 2 * shared:
            yield tree
            tree, size = [], len(prompts[index])
        tree.append(index)
    yield tree
