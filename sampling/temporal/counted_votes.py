"""Votes simulated as a count of each answer, at a cost that hardly grows with the number of draws."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy.special import gammaln

from sampling.temporal.allocation import allocate
from sampling.temporal.best_at_k import log_choose
from sampling.temporal.dealt_votes import Codes, Floats, Urns

POINTS = 512

_DIMENSIONS = 64
_ROUNDS_AT_ONCE = 64


def counted_rounds(pools: Sequence[Urns], k: int, rng: np.random.Generator, rounds: int) -> Floats:
    """The share of votes won, of shape [rounds, problems]. A round is `POINTS` votes."""
    batches = [min(_ROUNDS_AT_ONCE, rounds - done) for done in range(0, rounds, _ROUNDS_AT_ONCE)]
    return np.stack([np.concatenate([_play(urns, k, rng, own) for own in batches]) for urns in pools], axis=1)


def _play(urns: Urns, k: int, rng: np.random.Generator, rounds: int) -> Floats:
    """Classes are counted from the largest down, until the rest are too small to lead in any vote."""
    draws, width = np.array(allocate(k, len(urns))), (max(urn[-1] for urn in urns) | 1) + 1
    held = np.array([np.bincount(urn, minlength=width) for urn in urns]).reshape(len(urns), -1, 2)
    sizes, uniforms = held.sum(axis=(0, 2)), _uniforms(rounds, rng)
    unseen, left = held.sum(axis=(1, 2)), np.repeat(draws[:, None], rounds * POINTS, axis=1)
    lead = np.zeros(rounds * POINTS, dtype=np.int64)
    # Of the draws from each urn, the wrong and the right ones that belong to a leading class.
    leading = np.zeros((2, *left.shape), dtype=np.int64)
    for own in 1 + np.argsort(-sizes[1:], kind="stable"):
        if sizes[own] < max(1, lead.min()):
            break
        drawn = np.zeros_like(leading)
        for j, right in np.argwhere(held[:, own]):
            unseen[j] -= held[j, own, right]
            drawn[right, j] = _hypergeometric(held[j, own, right], unseen[j], left[j], next(uniforms))
            left[j] -= drawn[right, j]
        tally = drawn.sum(axis=(0, 1))
        leading = leading * (tally <= lead) + drawn * (tally >= lead)
        lead = np.maximum(lead, tally)
    return _first_is_right(leading, draws, rng).reshape(rounds, POINTS).mean(axis=1)


def _first_is_right(leading: Codes, draws: Codes, rng: np.random.Generator) -> Floats:
    """Whether the first draw of a leading class is right, averaged over the order within its urn."""
    any_wrong, any_right = leading.sum(axis=1) > 0
    won, mixed = any_right.astype(np.float64), np.flatnonzero(any_wrong & any_right)
    right, marked = leading[1][:, mixed], leading[:, :, mixed].sum(axis=0)
    # The draws that come before an urn's first marked one are beta-binomial in number.
    before = rng.binomial(draws[:, None] - marked, rng.beta(1, np.maximum(marked, 1)))
    first = np.where(marked > 0, before, np.inf).argmin(axis=0), np.arange(len(mixed))
    won[mixed] = right[first] / marked[first]
    return won


def _hypergeometric(good: int, bad: int, draws: Codes, quantiles: Floats) -> Codes:
    """The number of good items among each number of draws, at these quantiles."""
    if not bad:
        return draws
    n = np.arange(draws.min(), draws.max() + 1)[:, None]
    # By Hoeffding's bound, the counts beyond these have a chance under 1e-13.
    reach, share = 4 * np.sqrt(min(good, n.max())), good / (good + bad)
    counts = np.arange(max(0, int(n.min() * share - reach)), min(good, int(n.max() * share + reach) + 1) + 1)
    log_factorial = gammaln(np.arange(good + bad + 1) + 1)
    log_ways = log_choose(log_factorial, np.array(good), counts)
    log_ways = log_ways + log_choose(log_factorial, np.array(bad), n - counts)
    below = np.exp(log_ways - log_ways.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Each row's distribution function is raised by its number of draws, so that one search serves all.
    ladder = (below / below[:, -1:] + n).ravel()
    return counts[np.searchsorted(ladder, draws + quantiles.clip(1e-9, 1 - 1e-9)) % len(counts)]


def _uniforms(rounds: int, rng: np.random.Generator) -> Iterator[Floats]:
    """A uniform number for each vote, again and again.

    A round's are Sobol's points under a random shift, whose mean varies less than independent ones'.
    """
    for points in _sobol():
        yield (((points ^ rng.integers(2**52, size=(rounds, 1))) + 0.5) / 2**52).ravel()
    while True:
        yield rng.random(rounds * POINTS)


@cache
def _sobol() -> Codes:
    from scipy.stats.qmc import Sobol  # slow to import, and most reports never come here

    return (Sobol(_DIMENSIONS, scramble=False).random(POINTS).T * 2**52).astype(np.int64)
