"""A KV cache in which a prompt is computed, kept and read once for all its samples.

Prompts go through the model as prefix trees. After that, a row attends to two parts under one softmax:
its prompt's keys, which its siblings read in the same product, and its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from sampling.engines.caches import Forward
from sampling.prefix_tree import dictionary_order, prefix_tree
from sampling.tree_attention import IMPLEMENTATION, Attend, attend_to_ancestors, tree_mask
from sampling.types import TokenIds, shared_length

# Tokens of prompts in one pass, which bounds its activations.
_TREE_TOKENS = {"cpu": 768, "cuda": 8192}
# Rows get room for so many more tokens at a time, or for a quarter more.
_ROOM = 32


@dataclass
class _Layer:
    """Keys and values: the prompts' are [prompts, key heads, tokens, dim], and the rows' own likewise."""

    prompts: list[Tensor]
    own: list[Tensor]


class SharedCache:
    """Rows lie in the first slots with no gaps, in an order of their own, so that few ever move."""

    def __init__(self, forward: Forward, model: PreTrainedModel) -> None:
        self._forward, self._model = forward, model
        self._layers: list[_Layer] = []
        self._length = 0

    def start(self, prompts: Sequence[TokenIds], adapters: list[str | None]) -> Tensor:
        self._adapters, self._lengths = adapters, np.array([len(prompt) for prompt in prompts])
        self._slots = self._prompt_of = np.arange(len(prompts))  # of each row, and of each slot
        groups = list(_groups(prompts, adapters, _TREE_TOKENS[self._model.device.type]))
        logits = torch.cat([self._read_prompts([prompts[place] for place in own], own) for own in groups])
        self._arrange()
        return logits[np.concatenate(groups).argsort()]

    def extend(self, parents: list[int], tokens: list[int]) -> Tensor:
        if parents != list(range(len(self._slots))):
            self._regroup(self._slots[parents])
        self._make_room(len(tokens), self._length + 1)
        positions, layers = self._lengths[self._prompt_of] + self._length, iter(self._layers)
        self._length += 1
        logits = self._run(
            lambda *states: self._attend(next(layers), *states),
            torch.tensor(tokens)[self._slots.argsort(), None],
            [self._adapters[prompt] for prompt in self._prompt_of],
            position_ids=torch.tensor(positions)[:, None],
        )
        return logits[self._slots, 0]

    def _run(self, attend: Attend, *inputs: Any, **arguments: Any) -> Tensor:
        with patch.object(
            self._model.config.get_text_config(), "_attn_implementation_internal", IMPLEMENTATION
        ):
            return self._forward(*inputs, attend=attend, use_cache=False, **arguments).logits.float()

    def _read_prompts(self, prompts: list[TokenIds], places: list[int]) -> Tensor:
        tree, longest = prefix_tree(prompts), self._lengths.max()
        on_device = partial(torch.tensor, device=self._model.device)
        mask = tree_mask(on_device(tree.subtree_ends), self._model.dtype)
        paths = on_device(np.stack([np.pad(path, (0, longest - len(path))) for path in tree.paths]))
        known, rows = iter(self._layers.copy()), on_device(places)

        def attend(query: Tensor, key: Tensor, value: Tensor, scaling: float | None) -> Tensor:
            if (layer := next(known, None)) is None:
                self._layers.append(layer := _new_layer(key, value, len(self._lengths), longest))
            for kept, states in zip(layer.prompts, (key, value), strict=True):
                kept[rows] = states[0][:, paths].transpose(0, 1)
            return attend_to_ancestors(mask, query, key, value, scaling)

        return self._run(
            attend,
            torch.tensor(tree.tokens)[None],
            [self._adapters[places[0]]],
            position_ids=torch.tensor(tree.positions)[None],
            logits_to_keep=torch.tensor([path[-1] for path in tree.paths]),
        )[0]

    def _regroup(self, sources: np.ndarray) -> None:
        """Given each new row's parent's slot. A first child stays there, if that is still among the first."""
        rows, slots = len(sources), np.full(len(sources), -1)
        taken, first = np.unique(sources, return_index=True)
        slots[first[taken < rows]] = taken[taken < rows]
        moved = slots < 0
        slots[moved] = np.setdiff1d(np.arange(rows), slots)
        self._make_room(rows, self._length)
        if self._length and moved.any():
            to, of = (torch.tensor(own[moved], device=self._model.device) for own in (slots, sources))
            for states in (states for layer in self._layers for states in layer.own):
                states[to, :, : self._length] = states[of, :, : self._length]
        self._slots, self._prompt_of = slots, self._prompt_of[sources[slots.argsort()]]

        live, renumbered = np.unique(self._prompt_of, return_inverse=True)
        if len(live) <= 0.75 * len(self._lengths):
            self._prompt_of, self._lengths = renumbered, self._lengths[live]
            self._adapters = [self._adapters[prompt] for prompt in live]
            for layer in self._layers:
                layer.prompts = [states[live, :, : self._lengths.max()] for states in layer.prompts]
        self._arrange()

    def _make_room(self, rows: int, length: int) -> None:
        had_rows, _, had_length, _ = self._layers[0].own[0].shape
        if rows <= had_rows and length <= had_length:
            return
        used = min(len(self._slots), had_rows)
        rows, length = (
            max(rows, used),
            had_length if length <= had_length else length + max(_ROOM, length // 4),
        )
        for layer in self._layers:
            for kind, old in enumerate(layer.own):
                layer.own[kind] = old.new_empty(rows, old.shape[1], length, old.shape[3])
                layer.own[kind][:used, :, : self._length] = old[:used, :, : self._length]

    def _arrange(self) -> None:
        """Rows meet their prompts in a grid, [prompts, key heads, siblings]. Work out the ways in and out."""
        prompts, heads, longest, _ = self._layers[0].prompts[0].shape
        sibling = np.tril(self._prompt_of[:, None] == self._prompt_of, -1).sum(axis=1)
        siblings = sibling.max() + 1
        cells = ((self._prompt_of[:, None] * heads + np.arange(heads)) * siblings + sibling[:, None]).ravel()
        sources = np.zeros(prompts * heads * siblings, dtype=np.int64)
        sources[cells] = np.arange(len(cells))
        padding = np.where(np.arange(longest) < self._lengths.repeat(heads)[:, None, None], 0, -np.inf)
        self._to_grid, self._to_rows = (
            torch.tensor(own, device=self._model.device) for own in (sources, cells)
        )
        self._padding = torch.tensor(padding, device=self._model.device, dtype=torch.float32)

    def _attend(
        self, layer: _Layer, query: Tensor, key: Tensor, value: Tensor, scaling: float | None
    ) -> Tensor:
        """[rows, heads, 1, dim] in and [rows, 1, heads, dim] out."""
        rows, heads, _, size = query.shape
        for kept, states in zip(layer.own, (key, value), strict=True):
            kept[:rows, :, self._length - 1 : self._length] = states
        keys, values = (states[:rows, :, : self._length].flatten(0, 1) for states in layer.own)
        prompt_keys, prompt_values = (states.flatten(0, 1) for states in layer.prompts)

        def in_grid(states: Tensor) -> Tensor:
            return states.index_select(0, self._to_grid).view(len(prompt_keys), -1, states.shape[2])

        def in_rows(states: Tensor) -> Tensor:
            return states.view(len(self._to_grid), -1, states.shape[2]).index_select(0, self._to_rows)

        query = query.reshape(len(keys), -1, size)
        on_prompt = in_rows(_scores(in_grid(query), prompt_keys).add_(self._padding))
        scores = torch.cat([on_prompt, _scores(query, keys)], dim=2).mul_(scaling or size**-0.5)
        weights = scores.softmax(dim=2).to(values.dtype)
        of_prompt, of_own = weights.split([on_prompt.shape[2], self._length], dim=2)
        return in_rows(in_grid(of_prompt) @ prompt_values).baddbmm_(of_own, values).view(rows, 1, heads, -1)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    """In fp32, since bf16 rounds a score of 100 to the nearest half."""
    if queries.is_cuda and queries.dtype != torch.float32:
        return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
    return torch.bmm(queries.float(), keys.mT.float())


def _new_layer(key: Tensor, value: Tensor, prompts: int, longest: int) -> _Layer:
    def blank(rows: int, tokens: int) -> list[Tensor]:
        return [states.new_empty(rows, states.shape[1], tokens, states.shape[3]) for states in (key, value)]

    return _Layer(blank(prompts, longest), blank(0, 0))


def _groups(prompts: Sequence[TokenIds], adapters: list[str | None], most: int) -> Iterator[list[int]]:
    """The places of the prompts that make each tree. A tree has one adapter."""
    order = sorted(range(len(prompts)), key=lambda n: (adapters[n] or "", dictionary_order(prompts[n])))
    group, size = [order[0]], len(prompts[order[0]])
    for place in order[1:]:
        shared = shared_length(prompts[group[-1]], prompts[place])
        size += len(prompts[place]) - shared
        # A long opening is worth a larger tree.
        if adapters[place] != adapters[group[0]] or size > most + 2 * shared:
            yield group
            group, size = [], len(prompts[place])
        group.append(place)
    yield group
