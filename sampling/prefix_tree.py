"""Sequences laid out in one row that holds each distinct prefix once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sampling.types import TokenIds, shared_length


@dataclass(frozen=True)
class PrefixTree:
    """In depth-first order: token j is an ancestor of token i, or i itself, when `j <= i < subtree_ends[j]`.

    `paths` has, for each sequence, where its tokens lie.
    """

    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]
    subtree_ends: NDArray[np.int64]
    paths: list[NDArray[np.int64]]


def dictionary_order(sequence: TokenIds) -> bytes:
    """A key for sorting, which puts next to each other the sequences that share the most."""
    return sequence.astype(">u4").tobytes()


def prefix_tree(sequences: Sequence[TokenIds]) -> PrefixTree:
    """A sequence shares only with the one before it, so they should be in `dictionary_order`."""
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
