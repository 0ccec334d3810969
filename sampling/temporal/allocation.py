"""Round-robin allocation of k draws to a pool of t checkpoints, newest first."""

import numpy as np
from numpy.typing import ArrayLike


def allocate(k: int, t: int) -> list[int]:
    """How many of k draws each of t checkpoints gets, newest first.

    Checkpoint j, counted from 1, gets `k // t + (1 if j ≤ k % t else 0)`. Draw i, counted from 0,
    comes from checkpoint `i % t`: that is round-robin order.
    """
    if k < 1 or t < 1:
        raise ValueError(f"k and t must be at least 1, not k = {k} and t = {t}")
    return [k // t + (j < k % t) for j in range(t)]


def can_estimate(samples: ArrayLike, k: int) -> bool:
    """Whether `samples[problems, t]`, the sample counts of a pool, suffice for k draws."""
    samples = np.asarray(samples)
    return bool((samples >= allocate(k, samples.shape[-1])).all())


def require_samples(samples: ArrayLike, k: int) -> None:
    """Refuse, by name, a cell that `can_estimate` rejects."""
    samples = np.asarray(samples)
    if not can_estimate(samples, k):
        t = samples.shape[-1]
        raise ValueError(
            f"k = {k} with t = {t} needs {allocate(k, t)} samples from the checkpoints, newest first, "
            f"but some problems have only {samples.min(axis=0).tolist()}"
        )
