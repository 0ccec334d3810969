"""Attention over a prefix tree, in which each token sees only its ancestors.

A dense mask would cost the square of the packed length. In depth-first order, a run of consecutive
tokens can see only itself and the ancestors of its first token. So the tree is cut into such runs,
and the cost is the packed length times the depth.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "prefix_tree"

# Small runs waste less work on masked pairs; a GPU needs larger ones to stay busy.
_RUN_TOKENS = {"cpu": 192, "cuda": 2048}


@dataclass(frozen=True)
class TreeMask:
    """An additive mask [queries, keys] for each run, and the indices of all the runs' keys, end to end."""

    keys: Tensor
    masks: tuple[Tensor, ...]


def tree_mask(subtree_ends: Tensor, dtype: torch.dtype) -> TreeMask | None:
    """The mask that every layer shares, or None for a tree without branches, which is plainly causal."""
    size = len(subtree_ends)
    if bool((subtree_ends == size).all()):
        return None
    nodes = torch.arange(size, device=subtree_ends.device)
    keys, masks = [], []
    for run in nodes.split(_RUN_TOKENS[nodes.device.type]):
        seen = nodes[(nodes <= run[-1]) & (subtree_ends > run[0])]
        hidden = (seen > run[:, None]) | (subtree_ends[seen] <= run[:, None])
        keys.append(seen)
        masks.append(torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf))
    return TreeMask(torch.cat(keys), tuple(masks))


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree: TreeMask | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, tokens, dim] in and [1, tokens, heads, dim] out, as `transformers` expects."""
    if tree is None:
        output = scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scaling, enable_gqa=True
        )
        return output.transpose(1, 2).contiguous(), None

    # Key heads take the batch axis and are broadcast over their query heads: CUDA's fused kernels
    # refuse `enable_gqa` together with a mask, and repeating the keys would multiply their memory.
    grouped = query[0].unflatten(0, (key.shape[1], -1))

    def runs(states: Tensor) -> list[Tensor]:
        gathered = states[0].index_select(1, tree.keys).split([mask.shape[1] for mask in tree.masks], dim=1)
        return [run[:, None].expand(-1, grouped.shape[1], -1, -1) for run in gathered]

    queries = grouped.split([len(mask) for mask in tree.masks], dim=2)
    outputs = [
        scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scaling).flatten(0, 1).transpose(0, 1)
        for q, k, v, mask in zip(queries, runs(key), runs(value), tree.masks, strict=True)
    ]
    return torch.cat(outputs)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
