"""Maj@k|t: the chance that the vote among k draws, spread over t checkpoints, is right."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sampling.temporal.allocation import allocate, require_samples
from sampling.temporal.pass_at_k import pass_at_k

STANDARD_ERROR = 0.0005  # the promised 0.002 is four of these
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Ballots:
    """One checkpoint's samples of one problem, sorted into piles of equal class and grade.

    The three arrays have an entry per pile. Samples with no answer are in no pile.
    """

    samples: int
    classes: NDArray[np.int64]
    correct: NDArray[np.bool_]
    sizes: NDArray[np.int64]

    @classmethod
    def count(
        cls, answers: Sequence[str | None], correct: Sequence[bool], classes: Mapping[str, int]
    ) -> "Ballots":
        """`classes` comes from `answer_classes`, over the answers of the whole pool."""
        piles = Counter(
            (classes[answer], right)
            for answer, right in zip(answers, correct, strict=True)
            if answer is not None
        )
        rows = np.array(sorted((*pile, size) for pile, size in piles.items()), dtype=np.int64).reshape(-1, 3)
        return cls(len(answers), rows[:, 0], rows[:, 1].astype(bool), rows[:, 2])


def maj_at_k(pools: Sequence[Sequence[Ballots]], k: int, seed: int = 0) -> NDArray[np.float64]:
    """Maj@k|t for each problem; a benchmark's figure is their mean.

    `pools[problem]` holds t checkpoints' ballots, newest first. The figure is the chance that `vote`
    picks a right sample from k_j draws without replacement from each checkpoint. A sample with no
    answer uses up its draw, and no votes at all is wrong.

    It is exact for k ≤ 2, when every sample is drawn, and for a problem whose votes are all right or
    all wrong. Otherwise vote counts are simulated, without bias, until the *mean over the problems
    given* has a standard error of 0.0005.

    Source: "Temporal Sampling for Forgotten Reasoning in LLMs", whose code differs in comparing
    strings and letting missing answers vote.
    """
    samples = np.array([[ballots.samples for ballots in pool] for pool in pools])
    require_samples(samples, k)
    t = min(k, samples.shape[1])
    samples = samples[:, :t]
    votes = np.array([[ballots.sizes.sum() for ballots in pool[:t]] for pool in pools])
    right = np.array([[ballots.sizes[ballots.correct].sum() for ballots in pool[:t]] for pool in pools])
    if k <= 2:  # a second vote can agree or tie, but never overturn the first
        return _first_is_right(right, votes, samples, k)

    chances = pass_at_k(samples, right, k)
    variance_allowed = STANDARD_ERROR**2 * len(pools)
    pilot = max(16, math.ceil(variance_allowed**-0.5))
    for problem in np.flatnonzero(right.any(axis=1) & (right < votes).any(axis=1)):
        rng = np.random.default_rng([seed, problem])
        pool = pools[problem][:t]
        # The pilot only sizes the run: averaging it in would bias the estimate. The added term
        # stands for outcomes too rare for the pilot to have met.
        variance = _simulate(pool, k, pilot, rng).var() + 1 / pilot
        chances[problem] = _simulate(pool, k, math.ceil(variance / variance_allowed), rng).mean()
    return chances


def _simulate(pool: Sequence[Ballots], k: int, trials: int, rng: np.random.Generator) -> NDArray[np.float64]:
    classes = 1 + max(int(ballots.classes.max(initial=0)) for ballots in pool)
    batch = max(1, _CELLS_AT_ONCE // (k + classes * len(pool)))
    return np.concatenate(
        [_hold_votes(pool, k, classes, min(batch, trials - done), rng) for done in range(0, trials, batch)]
    )


def _hold_votes(
    pool: Sequence[Ballots], k: int, classes: int, trials: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw vote counts `trials` times, and give each one's exact chance over the orders of its draws."""
    draws = allocate(k, len(pool))
    drawn = []
    totals = np.zeros((classes, trials), dtype=np.int64)
    for ballots, k_j in zip(pool, draws, strict=True):
        urn = np.append(ballots.sizes, ballots.samples - ballots.sizes.sum())
        counts = rng.multivariate_hypergeometric(urn, k_j, size=trials, method="count").T[:-1]
        # Indexed addition needs distinct classes, and one class may have a pile of each grade.
        for piles in (ballots.correct, ~ballots.correct):
            totals[ballots.classes[piles]] += counts[piles]
        drawn.append(counts)

    leads = totals == totals.max(axis=0)
    leading = np.empty((trials, len(pool)), dtype=np.int64)
    right = np.empty_like(leading)
    for j, (ballots, counts) in enumerate(zip(pool, drawn, strict=True)):
        for_leaders = counts * leads[ballots.classes]
        leading[:, j] = for_leaders.sum(axis=0)
        right[:, j] = for_leaders[ballots.correct].sum(axis=0)

    chances = np.where(right.any(axis=1), 1.0, 0.0)
    tied = right.any(axis=1) & (right < leading).any(axis=1)
    chances[tied] = _first_is_right(right[tied], leading[tied], np.array([draws]), k)
    return chances


def _first_is_right(
    right: NDArray[np.int64], marked: NDArray[np.int64], sizes: NDArray[np.int64], k: int
) -> NDArray[np.float64]:
    """The chance that the first marked ballot among k round-robin draws is a right one.

    Urn j holds `sizes[:, j]` ballots, of which `marked[:, j]` are marked and `right[:, j]` are both
    marked and right. All three have shape [cases, t], or broadcast to it.
    """
    turn, urn = np.divmod(np.arange(k), right.shape[1])
    left = sizes[:, urn] - turn
    none_yet = np.cumprod(np.maximum(1 - marked[:, urn] / left, 0), axis=1)
    right_now = right[:, urn] / left
    return right_now[:, 0] + (none_yet[:, :-1] * right_now[:, 1:]).sum(axis=1)
