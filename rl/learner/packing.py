"""Dividing a step's trajectories into micro-batches, and those among the ranks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rl.learner.batching import TrainingSample, depth_first
from sampling.types import shared_length

MicroBatch = list[TrainingSample]


@dataclass(frozen=True)
class Costs:
    """What a pass costs beyond its tokens, in tokens.

    Each costs `overhead`, and half of what it has beyond `roomy`. Attending to `context` tokens costs 1.
    """

    overhead: float
    roomy: float = math.inf
    context: float = math.inf

    @classmethod
    def on(cls, device: str, hidden_size: int) -> "Costs":
        """A GPU wants its passes full. A CPU gains nothing from large ones, and needs memory for them."""
        return cls(32, 768, 5 * hidden_size) if device == "cpu" else cls(1024, context=5 * hidden_size)


def pack(
    trajectories: Sequence[TrainingSample], ranks: int, budget: int, tree: bool, costs: Costs
) -> list[list[MicroBatch]]:
    """For each rank, micro-batches of at most `budget` model tokens; a longer trajectory goes alone.

    Ranks get exactly as many, some perhaps empty, because ZeRO's collectives hang unless every rank runs
    them equally often. Those collectives also make each round last as long as its slowest micro-batch.
    """
    ordered = depth_first(trajectories) if tree else sorted(trajectories, key=lambda t: len(t.inputs))
    lengths = np.array([len(trajectory.inputs) for trajectory in ordered], dtype=np.int64)
    shared = np.zeros_like(lengths)
    if tree:
        shared[1:] = [shared_length(a.inputs, b.inputs) for a, b in pairwise(ordered)]
    whole, repeated = (tokens + tokens**2 / (2 * costs.context) for tokens in (lengths, shared))
    work = whole - repeated

    owners = np.minimum((work.cumsum() - work / 2) * ranks // work.sum(), ranks - 1)
    spans = [
        (first + start, first + end)
        for first, last in pairwise(np.searchsorted(owners, range(ranks + 1)))
        for start, end in pairwise(_cuts(lengths[first:last], shared[first:last], budget, tree, costs))
    ]
    sized = [(repeated[start] + work[start:end].sum(), ordered[start:end]) for start, end in spans]
    return _deal(sized, ranks)


def _cuts(lengths: np.ndarray, shared: np.ndarray, budget: int, tree: bool, costs: Costs) -> list[int]:
    """The cheapest places to cut, with both ends. A cut inside a rollout computes its prompt twice."""
    before = np.append(0, (lengths - shared).cumsum())
    least, starts, first = np.zeros(len(before)), [0], 0
    for end in range(1, len(before)):
        if tree:
            sizes = before[end] - before[first:end] + shared[first:end]
        else:
            sizes = np.arange(end - first, 0, -1) * lengths[end - 1]
        sizes = sizes[min(np.count_nonzero(sizes > budget), len(sizes) - 1) :]  # they only fall
        first = end - len(sizes)
        totals = least[first:end] + costs.overhead + sizes + np.maximum(sizes - costs.roomy, 0) / 2
        totals += 1e-9 * sizes**2  # of equal costs, the most even
        least[end] = totals.min()
        starts.append(first + int(totals.argmin()))
    cuts = [len(lengths)]
    while cuts[-1]:
        cuts.append(starts[cuts[-1]])
    return cuts[::-1]


def _deal(sized: list[tuple[float, MicroBatch]], ranks: int) -> list[list[MicroBatch]]:
    """Like sizes meet in a round, whose largest goes to the rank that has had the least."""
    sized = sorted(sized, key=lambda own: -own[0])
    shards: list[list[MicroBatch]] = [[] for _ in range(ranks)]
    loads = np.zeros(ranks)
    for start in range(0, len(sized), ranks):
        for place, rank in enumerate(loads.argsort(kind="stable"), start):
            work, micro_batch = sized[place] if place < len(sized) else (0, [])
            shards[rank].append(micro_batch)
            loads[rank] += work
    return shards
