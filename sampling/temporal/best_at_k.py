"""Best@k|t: the chance that the highest-scored of k draws, spread over t checkpoints, is right."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, roots_legendre

from sampling.temporal.allocation import allocate, require_samples

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

_NEGLIGIBLE = 1e-14
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Ranking:
    """A pool's samples by score. A level is one score of one problem; counts have shape [levels, t]."""

    samples: Counts  # [problems, t]
    problem: Counts  # [levels]
    below: Counts
    tied: Counts
    right: Counts

    @classmethod
    def of(cls, problem: ArrayLike, checkpoint: ArrayLike, score: ArrayLike, correct: ArrayLike) -> "Ranking":
        """From an entry per sample. Problems count from 0, and so do checkpoints, newest first."""
        order = np.lexsort((np.asarray(score), np.asarray(problem)))
        p, c, s, right = (np.asarray(column)[order] for column in (problem, checkpoint, score, correct))
        starts = np.append(True, (p[1:] != p[:-1]) | (s[1:] != s[:-1]))
        t = int(c.max()) + 1

        def count(row: Counts, where: NDArray[np.bool_] | slice = slice(None)) -> Counts:
            return np.bincount((row * t + c)[where], minlength=(row[-1] + 1) * t).reshape(-1, t)

        level = starts.cumsum() - 1
        samples, tied = count(p), count(level)
        earlier_problems = (samples.cumsum(axis=0) - samples)[p[starts]]
        below = tied.cumsum(axis=0) - tied - earlier_problems
        return cls(samples, p[starts], below, tied, count(level, right.astype(bool)))


def best_at_k(ranking: Ranking, k: int, t: int) -> Floats:
    """Best@k|t for each problem, in closed form; a benchmark's figure is their mean.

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
    log_factorial = gammaln(np.arange(ranking.samples.max() + 1) + 1)
    log_ways = log_choose(log_factorial, ranking.samples[:, :t], draws)[problem]
    at_most, under = (
        np.exp((log_choose(log_factorial, n, draws) - log_ways).sum(axis=1)) for n in (below + tied, below)
    )
    share = right.sum(axis=1) / tied.sum(axis=1)
    credit = (at_most - under) * share

    # That share holds unless a level's checkpoints differ in theirs, and so in their weight.
    uneven = (right * tied.sum(axis=1, keepdims=True) != tied * right.sum(axis=1, keepdims=True)).any(axis=1)
    uneven &= credit > _NEGLIGIBLE
    degree = np.minimum(tied, draws).sum(axis=1)
    sizes = 2 ** np.ceil(np.log2(degree)).astype(int)
    for size in np.unique(sizes[uneven]):
        alike = np.flatnonzero(uneven & (sizes == size))
        for part in np.array_split(alike, min(len(alike), 1 + len(alike) * t * size // _CELLS_AT_ONCE)):
            a = np.arange(np.minimum(tied[part], draws).max() + 1)
            log_chance = log_choose(log_factorial, tied[part, :, None], a) - log_ways[part, :, None]
            log_chance += log_choose(log_factorial, below[part, :, None], draws[:, None] - a)
            credit[part] = _tie(np.exp(log_chance), right[part] / np.maximum(tied[part], 1), size)
    return np.minimum(np.bincount(problem, credit, minlength=len(ranking.samples)), 1.0)


def _tie(chance: Floats, share: Floats, degree: int) -> Floats:
    """`E[Σ_j share_j · a_j / Σ a]`, where `chance[level, j, a]` is that of a tied draws and no higher one.

    With G_j the generating function of a_j, `E[a_j / Σ a] = ∫₀¹ G_j′ Π_{i≠j} G_i`. That is a polynomial
    of less than `degree`, which Gauss-Legendre quadrature integrates exactly.
    """
    nodes, weights = roots_legendre(degree // 2 + 1)
    x, a = (nodes + 1) / 2, np.arange(chance.shape[2])[:, None]
    flat, shape = chance.reshape(-1, len(a)), (*share.shape, len(x))
    value, slope = (flat @ x**a).reshape(shape), (flat @ (a * x ** (a - 1))).reshape(shape)
    rate = np.divide(slope, value, out=np.zeros(shape), where=value > 0)
    return (value.prod(axis=1) * (share[:, :, None] * rate).sum(axis=1)) @ weights / 2


def log_choose(log_factorial: Floats, n: Counts, k: Counts) -> Floats:
    """log C(n, k), which is −∞ unless 0 ≤ k ≤ n."""
    within = np.clip(k, 0, n)
    return np.where(
        within == k, log_factorial[n] - log_factorial[within] - log_factorial[n - within], -np.inf
    )
