"""Attention over a prefix tree, in which each token sees only its ancestors.

A dense mask would cost the square of the packed length. In depth-first order, a run of consecutive
tokens can see only itself and the ancestors of its first token. So the tree is cut into such runs.
A long branch is a run of its own, which is causal and needs no mask. Short branches share a run and a mask.
Time is then the packed length times the depth, and memory never more than a padded batch's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

# A model with this attention takes the argument `attend`, and calls that with each layer's states and scale.
IMPLEMENTATION = "prefix_tree"
Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]

_LONG_BRANCH = 96
# The most tokens under one mask. Few waste less work on masked pairs; a GPU needs more to stay busy.
_MASKED_TOKENS = {"cpu": 96, "cuda": 2048}
# A CPU's kernel cannot be causal from the last key back, and skips hidden keys only 512 at a time.
# So there a branch goes in pieces, under views of one mask.
_IN_PIECES = {"cpu": True, "cuda": False}
# Each run has a copy of its ancestors' keys. Past so many for each token, the backward pass makes them again.
_KEPT_KEYS = {"cpu": 4, "cuda": 2}


class OwnMaskError(Exception):
    """The model hides more from a token than what follows it."""


@dataclass(frozen=True)
class Run:
    """So many tokens, which see so many keys: their ancestors, then themselves. No `mask` means causal."""

    queries: int
    keys: int
    mask: Tensor | None


@dataclass(frozen=True)
class TreeMask:
    """What every layer shares. `keys` has the indices of all the runs' keys, end to end."""

    runs: tuple[Run, ...]
    keys: Tensor
    triangle: Tensor | None


def tree_mask(subtree_ends: Tensor, dtype: torch.dtype) -> TreeMask:
    device = subtree_ends.device
    nodes = torch.arange(len(subtree_ends), device=device)
    leaves = nodes[subtree_ends == nodes + 1]
    keys, runs = [], []
    for start, end, branched in _cuts([0, *(leaves + 1).tolist()], _MASKED_TOKENS[device.type]):
        own, seen = nodes[start:end, None], nodes[:end][subtree_ends[:end] > start]
        mask = _additive((seen > own) | (subtree_ends[seen] <= own), dtype) if branched else None
        keys.append(seen)
        runs.append(Run(end - start, len(seen), mask))
    triangle = None
    if _IN_PIECES[device.type]:
        depths = nodes[: max((r.keys for r in runs if r.mask is None), default=0)]
        triangle = _additive(depths > depths[-_MASKED_TOKENS[device.type] :, None], dtype)
    return TreeMask(tuple(runs), torch.cat(keys), triangle)


def _cuts(branches: list[int], most: int) -> Iterator[tuple[int, int, bool]]:
    """From the places between branches, each run's start and end, and whether it has several branches."""
    groups: list[list[int]] = []
    closed = True
    for start, end in pairwise(branches):
        long = end - start >= _LONG_BRANCH
        if closed or long or end - groups[-1][0] > most:
            groups.append([start])
        groups[-1].append(end)
        closed = long
    return ((group[0], group[-1], len(group) > 2) for group in groups)


def _additive(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def attend_to_ancestors(
    tree: TreeMask, query: Tensor, key: Tensor, value: Tensor, scaling: float | None
) -> Tensor:
    """[1, heads, tokens, dim] in and [1, tokens, heads, dim] out, as `transformers` has them."""
    if torch.is_grad_enabled() and len(tree.keys) > _KEPT_KEYS[key.device.type] * key.shape[2]:
        return checkpoint(_in_runs, tree, query, key, value, scaling, use_reentrant=False)
    return _in_runs(tree, query, key, value, scaling)


def _in_runs(tree: TreeMask, query: Tensor, key: Tensor, value: Tensor, scaling: float | None) -> Tensor:
    def by_run(states: Tensor, sizes: list[int], gather: bool) -> list[Tensor]:
        """Tokens lie first in memory, so that gathering and joining them copies whole rows."""
        rows = states[0].transpose(0, 1)
        rows = rows.index_select(0, tree.keys) if gather and len(sizes) > 1 else rows
        return [run.transpose(0, 1)[None] for run in rows.split(sizes)]

    queries = by_run(query, [run.queries for run in tree.runs], gather=False)
    keys, values = (by_run(own, [run.keys for run in tree.runs], gather=True) for own in (key, value))
    outputs = [
        piece.transpose(1, 2)
        for run, *states in zip(tree.runs, queries, keys, values, strict=True)
        for piece in _pieces(*states, mask=run.mask, triangle=tree.triangle, scaling=scaling)
    ]
    return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0].contiguous()


def _pieces(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None,
    triangle: Tensor | None,
    scaling: float | None,
) -> Iterator[Tensor]:
    attend = partial(scaled_dot_product_attention, scale=scaling, enable_gqa=True)
    seen = key.shape[2] - query.shape[2]
    if mask is not None:
        yield _masked(query, key, value, mask, scaling)
    elif triangle is not None:
        for piece in query.split(len(triangle), dim=2):
            seen += piece.shape[2]
            corner = triangle[-piece.shape[2] :, -seen:]
            yield _masked(piece, key[:, :, :seen], value[:, :, :seen], corner, scaling)
    elif seen:
        bias = _CausalBias(CausalVariant.LOWER_RIGHT, query.shape[2], key.shape[2])
        yield attend(query, key, value, attn_mask=bias)
    else:
        yield attend(query, key, value, is_causal=True)


class _CausalBias(CausalBias):
    """torch's own takes its arguments for a shape too, and allocates 8 bytes for each query and key."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls)


def _masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float | None) -> Tensor:
    """Key heads take the batch axis and are broadcast over their query heads.

    CUDA's fused kernels refuse `enable_gqa` with a mask, and repeating the keys would multiply their memory.
    With it, a CPU's backward pass divides only the key heads among its threads.
    """
    grouped = query[0].unflatten(0, (key.shape[1], -1))
    key, value = (own[0, :, None].expand(-1, grouped.shape[1], -1, -1) for own in (key, value))
    return scaled_dot_product_attention(grouped, key, value, mask, scale=scaling).flatten(0, 1)[None]


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attend: Attend,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise OwnMaskError
    return attend(query, key, value, scaling), None


AttentionInterface.register(IMPLEMENTATION, _attend)
