"""Votes simulated draw by draw. An urn is one checkpoint's `Ballots.codes` for one problem."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sampling.temporal.allocation import allocate

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]
Urns = Sequence[Codes]

_CELLS_AT_ONCE = 2**18
_PADDING = np.iinfo(np.int64).max


def padded(pools: Sequence[Urns], sizes: Codes) -> list[Codes]:
    """For each checkpoint, an array with a row for each problem's urn."""
    arrays = []
    for j, own in enumerate(sizes.T):
        urn = np.full((len(pools), own.max()), _PADDING)
        urn[np.arange(own.max()) < own[:, None]] = np.concatenate([urns[j] for urns in pools])
        arrays.append(urn)
    return arrays


def dealt_rounds(urns: list[Codes], k: int, votes: int, rng: np.random.Generator, rounds: int) -> Floats:
    """A round shuffles each checkpoint's samples once and deals them out to as many votes as they fill.

    One vote's luck is then the others' lack of it, so their mean varies less than independent votes'.
    """
    problems, step = len(urns[0]), max(1, _CELLS_AT_ONCE // sum(urn.shape[1] for urn in urns))
    won = np.empty(rounds * problems)
    for start in range(0, len(won), step):
        rows = np.arange(start, min(start + step, len(won)))
        dealt = _deal([urn[rows % problems] for urn in urns], k, votes, rng)
        won[rows] = _winners(dealt).reshape(-1, votes).mean(axis=1)
    return won.reshape(rounds, problems)


def _deal(urns: list[Codes], k: int, deals: int, rng: np.random.Generator) -> Codes:
    """`deals` disjoint sets of k draws for each row of the urns, in round-robin order."""
    dealt = np.empty((len(urns[0]) * deals, k), dtype=np.int64)
    for j, (urn, k_j) in enumerate(zip(urns, allocate(k, len(urns)), strict=True)):
        # Sorting by random high bits shuffles a row, and leaves its padding last.
        urn |= rng.integers(2**31, size=urn.shape) << 32
        urn.sort(axis=1)
        dealt[:, j :: len(urns)] = urn[:, : deals * k_j].reshape(-1, k_j)
    return dealt & (2**32 - 1)


def _winners(dealt: Codes) -> Codes:
    """For each row of draws, 1 if the first draw of a largest class is right."""
    classes, k = dealt >> 1, dealt.shape[1]
    width = int(classes.max()) + 1
    if k * k < width // 4:
        tally = sum(classes == classes[:, [i]] for i in range(k))
    else:
        tally = np.empty_like(classes)
        step = max(1, _CELLS_AT_ONCE // width)
        for start in range(0, len(classes), step):
            part = classes[start : start + step]
            slots = part + width * np.arange(len(part))[:, None]
            tally[start : start + step] = np.bincount(slots.ravel())[slots]
    return dealt[np.arange(len(dealt)), (tally * (classes > 0)).argmax(axis=1)] & 1
