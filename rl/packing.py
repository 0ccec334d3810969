"""Dividing a step's trajectories among ranks, and each rank's into micro-batches."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rl.batches import Trajectory, depth_first
from sampling.records.rollout import shared_length

MicroBatch = list[Trajectory]


def pack(trajectories: Sequence[Trajectory], ranks: int, budget: int, tree: bool) -> list[list[MicroBatch]]:
    """For each rank, micro-batches of at most `budget` model tokens; a longer trajectory goes alone.

    Ranks get about equal work and exactly as many micro-batches, some perhaps empty, because ZeRO's
    collectives hang unless every rank runs them equally often.
    """
    ordered = depth_first(trajectories) if tree else sorted(trajectories, key=lambda t: len(t.inputs))
    costs = np.array([len(trajectory.inputs) for trajectory in ordered])
    if tree:
        costs -= [0, *(shared_length(a.inputs, b.inputs) for a, b in pairwise(ordered))]
    owners = np.minimum((costs.cumsum() - costs / 2) * ranks // costs.sum(), ranks - 1)

    shards: list[list[MicroBatch]] = [[] for _ in range(ranks)]
    size = 0
    for trajectory, cost, owner in zip(ordered, costs, owners, strict=True):
        shard = shards[int(owner)]
        if shard:
            size = size + cost if tree else (len(shard[-1]) + 1) * cost
        if not shard or size > budget:
            shard.append([])
            size = len(trajectory.inputs)
        shard[-1].append(trajectory)
    longest = max(map(len, shards))
    return [shard + [[] for _ in range(longest - len(shard))] for shard in shards]
