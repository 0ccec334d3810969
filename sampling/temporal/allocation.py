"""Choosing a pool of t checkpoints, newest first, and dealing k draws to it."""

import heapq
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sampling.records.errors import UsageError

Spacing = Literal["newest", "even"]


def pool_indices(count: int, t: int, spacing: Spacing = "newest") -> list[int]:
    """Return the indices of a pool of t among `count` checkpoints, newest first. Index 0 is the oldest.

    `even` steps back by `count / t`, which gives what a run that saved only t would have kept.
    """
    if not 1 <= t <= count:
        raise UsageError(f"t = {t} is not possible with {count} checkpoint(s). Give a t from 1 to {count}.")
    stride = {"newest": t, "even": count}[spacing]
    return [count - 1 - j * stride // t for j in range(t)]


def draw_order(k: int, weights: Sequence[float]) -> list[int]:
    """Return the pool member that makes each of k draws, in proportion to the weights.

    A member's n-th draw, counted from 0, falls due at `(n + 1/2) / weight` (Sainte-Laguë's method), and
    the newer member goes first. So equal weights give round-robin order, and every prefix of the order is
    itself the order for a smaller k.
    """
    if k < 1:
        raise UsageError(f"k = {k} draws nothing. Give a k of at least 1.")
    if not any(weights) or not all(0 <= weight < math.inf for weight in weights):
        raise UsageError(
            f"The weights {list(weights)} cannot share out draws. Give numbers of 0 or more, not all 0."
        )
    due = sorted((0.5 / weight, member, 0) for member, weight in enumerate(weights) if weight)
    order = []
    for _ in range(k):
        _, member, drawn = due[0]
        heapq.heapreplace(due, ((drawn + 1.5) / weights[member], member, drawn + 1))
        order.append(member)
    return order


def allocate(k: int, t: int) -> list[int]:
    """Return how many of k round-robin draws each of t checkpoints gets, newest first.

    Checkpoint j, counted from 1, gets `k // t + (1 if j ≤ k % t else 0)`. Draw i, counted from 0,
    comes from checkpoint `i % t`: that is round-robin order.
    """
    if k < 1 or t < 1:
        raise ValueError(f"k and t must be at least 1, not k = {k} and t = {t}")
    return [k // t + (j < k % t) for j in range(t)]


def can_estimate(samples: ArrayLike, k: int) -> bool:
    """Return whether a pool has enough samples for k draws. `samples` has counts of shape [problems, t]."""
    samples = np.asarray(samples)
    return bool((samples >= allocate(k, samples.shape[-1])).all())


def require_samples(samples: ArrayLike, k: int) -> None:
    """Raise a `ValueError` that names k and t, unless `can_estimate` holds."""
    samples = np.asarray(samples)
    if not can_estimate(samples, k):
        t = samples.shape[-1]
        raise ValueError(
            f"k = {k} with t = {t} needs {allocate(k, t)} samples from the checkpoints, newest first, "
            f"but some problems have only {samples.min(axis=0).tolist()}"
        )
