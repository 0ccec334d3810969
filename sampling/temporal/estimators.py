"""Pass@k|t and Best@k|t in closed form, from samples that were drawn beforehand.

Both are the chance that k draws, spread over the t newest checkpoints, give a right answer: any of them
for Pass, and the one with the highest score for Best. Maj@k|t needs simulation, and has its own module.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, roots_legendre

from sampling.temporal.allocation import allocate, require_samples

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

_NEGLIGIBLE = 1e-14
_CELLS_AT_ONCE = 2**20


def pass_at_k(samples: ArrayLike, correct: ArrayLike, k: int) -> Floats:
    """Return the unbiased estimate of Pass@k|t for each problem. A benchmark's figure is their mean.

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


@dataclass(frozen=True)
class Ranking:
    """A pool's samples, counted by score. A level is one distinct score of one problem."""

    samples: Counts  # [problems, t]
    problem: Counts  # [levels]: the problem that each level belongs to
    below: Counts  # [levels, t]: the samples with a lower score
    tied: Counts  # [levels, t]: the samples with this score
    right: Counts  # [levels, t]: the right samples with this score

    @classmethod
    def of(cls, problem: ArrayLike, checkpoint: ArrayLike, score: ArrayLike, correct: ArrayLike) -> "Ranking":
        """Rank arrays with an entry per sample. Problems and checkpoints (newest first) count from 0."""
        order = np.lexsort((np.asarray(score), np.asarray(problem)))
        problems, checkpoints, scores, right = (
            np.asarray(column)[order] for column in (problem, checkpoint, score, correct)
        )
        starts_level = np.append(True, (problems[1:] != problems[:-1]) | (scores[1:] != scores[:-1]))
        t = int(checkpoints.max()) + 1

        def count(row: Counts, where: NDArray[np.bool_] | slice = slice(None)) -> Counts:
            return np.bincount((row * t + checkpoints)[where], minlength=(row[-1] + 1) * t).reshape(-1, t)

        level = starts_level.cumsum() - 1
        samples, tied = count(problems), count(level)
        earlier_problems = (samples.cumsum(axis=0) - samples)[problems[starts_level]]
        below = tied.cumsum(axis=0) - tied - earlier_problems
        return cls(samples, problems[starts_level], below, tied, count(level, right.astype(bool)))


def best_at_k(ranking: Ranking, k: int, t: int) -> Floats:
    """Return Best@k|t for each problem. A benchmark's figure is their mean.

    With k_j draws without replacement from the N_j samples of each of the t newest checkpoints, of
    which n_j score s or less, the best score is s or less with chance `Π_j C(n_j, k_j) / C(N_j, k_j)`.
    Each level's chance of being the best is a difference of two of these. Draws that tie for the best
    score share the credit.

    Source: "Temporal Sampling for Forgotten Reasoning in LLMs", whose code samples the draws.
    """
    require_samples(ranking.samples[:, :t], k)
    t = min(k, t)
    draws = np.array(allocate(k, t))
    levels = np.flatnonzero(ranking.right[:, :t].any(axis=1))
    problem = ranking.problem[levels]
    below, tied, right = (counts[levels, :t] for counts in (ranking.below, ranking.tied, ranking.right))
    log_factorial = log_factorials(ranking.samples.max())
    log_ways = _log_choose(log_factorial, ranking.samples[:, :t], draws)[problem]
    at_most, under = (
        np.exp((_log_choose(log_factorial, n, draws) - log_ways).sum(axis=1)) for n in (below + tied, below)
    )
    share = right.sum(axis=1) / tied.sum(axis=1)
    credit = (at_most - under) * share

    # Where a level's checkpoints differ in their share of right samples, each needs its own weight.
    uneven = (right * tied.sum(axis=1, keepdims=True) != tied * right.sum(axis=1, keepdims=True)).any(axis=1)
    uneven &= credit > _NEGLIGIBLE
    degree = np.minimum(tied, draws).sum(axis=1)
    sizes = 2 ** np.ceil(np.log2(degree)).astype(int)
    for size in np.unique(sizes[uneven]):
        alike = np.flatnonzero(uneven & (sizes == size))
        for part in np.array_split(alike, min(len(alike), 1 + len(alike) * t * size // _CELLS_AT_ONCE)):
            a = np.arange(np.minimum(tied[part], draws).max() + 1)
            log_chance = _log_choose(log_factorial, tied[part, :, None], a) - log_ways[part, :, None]
            log_chance += _log_choose(log_factorial, below[part, :, None], draws[:, None] - a)
            credit[part] = _tie_credit(np.exp(log_chance), right[part] / np.maximum(tied[part], 1), size)
    return np.minimum(np.bincount(problem, credit, minlength=len(ranking.samples)), 1.0)


def log_factorials(largest: int) -> Floats:
    """Return the table of log n! for n from 0 to `largest`."""
    return gammaln(np.arange(largest + 1) + 1)


def _tie_credit(chance: Floats, share: Floats, degree: int) -> Floats:
    """Return each level's `E[Σ_j share_j · a_j / Σ a]`, where a_j of the best draws are from checkpoint j.

    `chance[level, j, a]` is the chance that checkpoint j gives a draws at the level and none above it.
    With G_j the generating function of a_j, `E[a_j / Σ a] = ∫₀¹ G_j′ Π_{i≠j} G_i`. That is a polynomial
    of less than `degree`, which Gauss-Legendre quadrature integrates exactly.
    """
    nodes, weights = roots_legendre(degree // 2 + 1)
    x, a = (nodes + 1) / 2, np.arange(chance.shape[2])[:, None]
    flat, shape = chance.reshape(-1, len(a)), (*share.shape, len(x))
    value, slope = (flat @ x**a).reshape(shape), (flat @ (a * x ** (a - 1))).reshape(shape)
    rate = np.divide(slope, value, out=np.zeros(shape), where=value > 0)
    return (value.prod(axis=1) * (share[:, :, None] * rate).sum(axis=1)) @ weights / 2


def _log_choose(log_factorial: Floats, n: Counts, k: Counts) -> Floats:
    """Return log C(n, k), which is −∞ unless 0 ≤ k ≤ n."""
    within = np.clip(k, 0, n)
    return np.where(
        within == k, log_factorial[n] - log_factorial[within] - log_factorial[n - within], -np.inf
    )
