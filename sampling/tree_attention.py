"""Packing sequences as a prefix tree, and attention over it, in which each token sees only its ancestors.

The samples of a prompt share its tokens, so the learner and the `transformers` engine compute them once.

A dense mask would cost the square of the packed length. In depth-first order, a *segment* of consecutive
tokens can see only itself and the ancestors of its first token. So the tree is cut into such segments. A long
branch is a segment of its own, which is causal and needs no mask. Short branches share a segment and a mask.
Time is then the packed length times the depth, and memory never more than a padded batch's.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from sampling.types import TokenIds, shared_length

# A model with this attention takes the argument `attend`, and calls that with each layer's states and scale.
IMPLEMENTATION = "prefix_tree"
Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]

# A branch of so many tokens is a segment of its own.
_LONG_BRANCH = 96
# The most tokens under one mask. Few waste less work on masked pairs; a GPU needs more to stay busy.
_MASKED_TOKENS = {"cpu": 96, "cuda": 2048}
# A CPU's kernel cannot be causal from the last key back, and skips hidden keys only 512 at a time.
# So there a branch goes in pieces, under views of one mask.
_IN_PIECES = {"cpu": True, "cuda": False}
# Each segment copies its ancestors' keys. Past so many for each token, the backward pass makes them again.
_KEPT_KEYS = {"cpu": 4, "cuda": 2}


class CustomMaskError(Exception):
    """The model passes an attention mask of its own, so it hides more from a token than what follows it."""


@dataclass(frozen=True)
class PrefixTree:
    """Sequences packed into one row, in depth-first order, that holds each distinct prefix once.

    Token j is an ancestor of token i, or i itself, when `j <= i < subtree_ends[j]`. `positions` has each
    token's position in its sequences, and `paths` has, for each sequence, the indices of its tokens.
    """

    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]
    subtree_ends: NDArray[np.int64]
    paths: list[NDArray[np.int64]]


def dictionary_order(sequence: TokenIds) -> bytes:
    """Return a key for sorting, which puts next to each other the sequences that share the most."""
    return sequence.astype(">u4").tobytes()


def prefix_tree(sequences: Sequence[TokenIds]) -> PrefixTree:
    """Pack the sequences. Each shares only with the one before it, so give them in `dictionary_order`."""
    tokens, positions, ends = np.empty((3, sum(map(len, sequences))), dtype=np.int64)
    paths = []
    path, size = np.empty(0, dtype=np.int64), 0
    for sequence in sequences:
        shared = shared_length(tokens[path], sequence)
        added = np.arange(size, size + len(sequence) - shared)
        path, size = np.concatenate([path[:shared], added]), size + len(added)
        tokens[path], positions[path] = sequence, np.arange(len(path))
        ends[path] = size
        paths.append(path)
    return PrefixTree(tokens[:size], positions[:size], ends[:size], paths)


@dataclass(frozen=True)
class _Segment:
    """Consecutive tokens of a tree that are attended in one call."""

    queries: int  # how many tokens it has
    keys: int  # how many they see: their ancestors, then themselves
    mask: Tensor | None  # additive; None means causal


@dataclass(frozen=True)
class TreeMask:
    """How attention over one tree is computed. It is built once, and used by every layer."""

    segments: tuple[_Segment, ...]
    keys: Tensor  # the indices of all the segments' keys, end to end
    triangle: (
        Tensor | None
    )  # on a CPU, the one causal mask that the pieces of every long branch take views of


def tree_mask(subtree_ends: Tensor, dtype: torch.dtype) -> TreeMask:
    """Cut a tree into segments, and build their masks in `dtype`, on the device of `subtree_ends`."""
    device = subtree_ends.device
    nodes = torch.arange(len(subtree_ends), device=device)
    leaves = nodes[subtree_ends == nodes + 1]
    keys, segments = [], []
    for start, end, branched in _cuts([0, *(leaves + 1).tolist()], _MASKED_TOKENS[device.type]):
        queries, seen = nodes[start:end, None], nodes[:end][subtree_ends[:end] > start]
        mask = _additive((seen > queries) | (subtree_ends[seen] <= queries), dtype) if branched else None
        keys.append(seen)
        segments.append(_Segment(end - start, len(seen), mask))
    triangle = None
    if _IN_PIECES[device.type]:
        deepest = max((segment.keys for segment in segments if segment.mask is None), default=0)
        depths = nodes[:deepest]
        triangle = _additive(depths > depths[-_MASKED_TOKENS[device.type] :, None], dtype)
    return TreeMask(tuple(segments), torch.cat(keys), triangle)


def _cuts(boundaries: list[int], max_masked: int) -> Iterator[tuple[int, int, bool]]:
    """From the boundaries of the branches, give each segment's start and end, and whether it has several."""
    groups: list[list[int]] = []
    is_closed = True
    for start, end in pairwise(boundaries):
        is_long = end - start >= _LONG_BRANCH
        if is_closed or is_long or end - groups[-1][0] > max_masked:
            groups.append([start])
        groups[-1].append(end)
        is_closed = is_long
    return ((group[0], group[-1], len(group) > 2) for group in groups)


def _additive(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def attend_to_ancestors(
    tree: TreeMask, query: Tensor, key: Tensor, value: Tensor, scaling: float | None
) -> Tensor:
    """Attend over the tree, in `transformers`' shapes: [1, heads, tokens, dim] to [1, tokens, heads, dim]."""
    if torch.is_grad_enabled() and len(tree.keys) > _KEPT_KEYS[key.device.type] * key.shape[2]:
        return checkpoint(_attend_by_segment, tree, query, key, value, scaling, use_reentrant=False)
    return _attend_by_segment(tree, query, key, value, scaling)


def _attend_by_segment(
    tree: TreeMask, query: Tensor, key: Tensor, value: Tensor, scaling: float | None
) -> Tensor:
    def by_segment(states: Tensor, sizes: list[int], gather: bool) -> list[Tensor]:
        """Split states by segment. Tokens lie first in memory, so that gathering them copies whole rows."""
        rows = states[0].transpose(0, 1)
        rows = rows.index_select(0, tree.keys) if gather and len(sizes) > 1 else rows
        return [segment.transpose(0, 1)[None] for segment in rows.split(sizes)]

    queries = by_segment(query, [segment.queries for segment in tree.segments], gather=False)
    keys, values = (
        by_segment(states, [segment.keys for segment in tree.segments], gather=True)
        for states in (key, value)
    )
    outputs = [
        piece.transpose(1, 2)
        for segment, *states in zip(tree.segments, queries, keys, values, strict=True)
        for piece in _attend_in_segment(*states, mask=segment.mask, triangle=tree.triangle, scaling=scaling)
    ]
    return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0].contiguous()


def _attend_in_segment(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None,
    triangle: Tensor | None,
    scaling: float | None,
) -> Iterator[Tensor]:
    """Yield one segment's outputs, in order, by the quickest kernel that fits it."""
    attend = partial(scaled_dot_product_attention, scale=scaling, enable_gqa=True)
    seen = key.shape[2] - query.shape[2]
    if mask is not None:
        yield _attend_masked(query, key, value, mask, scaling)
    elif triangle is not None:
        for piece in query.split(len(triangle), dim=2):
            seen += piece.shape[2]
            corner = triangle[-piece.shape[2] :, -seen:]
            yield _attend_masked(piece, key[:, :, :seen], value[:, :, :seen], corner, scaling)
    elif seen:
        bias = _CausalBias(CausalVariant.LOWER_RIGHT, query.shape[2], key.shape[2])
        yield attend(query, key, value, attn_mask=bias)
    else:
        yield attend(query, key, value, is_causal=True)


class _CausalBias(CausalBias):
    """A `CausalBias` that takes no memory. torch's own allocates 8 bytes for each query-key pair."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls)


def _attend_masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float | None) -> Tensor:
    """Attend under a mask, with key heads on the batch axis, broadcast over their query heads.

    CUDA's fused kernels refuse `enable_gqa` with a mask, and repeating the keys would multiply their memory.
    With it, a CPU's backward pass divides only the key heads among its threads.
    """
    grouped = query[0].unflatten(0, (key.shape[1], -1))
    key, value = (states[0, :, None].expand(-1, grouped.shape[1], -1, -1) for states in (key, value))
    return scaled_dot_product_attention(grouped, key, value, mask, scale=scaling).flatten(0, 1)[None]


def _attention_interface(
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
    """Hand a layer's states to the `attend` that the model was called with. `transformers` calls this."""
    if attention_mask is not None:
        raise CustomMaskError
    return attend(query, key, value, scaling), None


AttentionInterface.register(IMPLEMENTATION, _attention_interface)
