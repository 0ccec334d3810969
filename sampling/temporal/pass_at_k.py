"""Pass@k|t: the chance that any of k draws, spread over t checkpoints, is right."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampling.temporal.allocation import allocate, require_samples


def pass_at_k(samples: ArrayLike, correct: ArrayLike, k: int) -> NDArray[np.float64]:
    """The unbiased estimate of Pass@k|t for each problem; a benchmark's figure is their mean.

        1 − Π_j C(N_j − c_j, k_j) / C(N_j, k_j)

    `samples` (N) and `correct` (c) are counts of shape [problems, t], newest checkpoint first, and
    k_j is the round-robin allocation. It needs k_j ≤ N_j, so k may exceed N when t > 1. Each ratio is
    taken as `Π_{i < k_j} (1 − c_j / (N_j − i))`, in logarithms, so no binomial is ever formed.

    Source: "Temporal Sampling for Forgotten Reasoning in LLMs". At t = 1 it is the usual Pass@k.
    """
    samples, correct = np.asarray(samples), np.asarray(correct)
    require_samples(samples, k)
    log_all_wrong = np.zeros(len(samples))
    for j, draws in enumerate(allocate(k, samples.shape[1])):
        right_next = correct[:, j, None] / (samples[:, j, None] - np.arange(draws))
        with np.errstate(divide="ignore"):  # log 0: the wrong samples have run out
            log_all_wrong += np.log1p(-np.minimum(right_next, 1)).sum(axis=1)
    return np.abs(np.expm1(log_all_wrong))
