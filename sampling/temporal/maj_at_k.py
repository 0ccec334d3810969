"""Maj@k|t: the chance that the vote among k draws, spread over t checkpoints, is right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sampling.temporal.allocation import allocate, require_samples
from sampling.temporal.dealt_votes import Codes
from sampling.temporal.pass_at_k import pass_at_k
from sampling.temporal.simulated_votes import simulate_votes

STANDARD_ERROR = 0.0005  # the promised 0.002 is four of these


@dataclass(frozen=True)
class Ballots:
    """One checkpoint's samples of one problem: `votes` have an answer, and `right` of those are right.

    `codes` is sorted, with `2 × (class + 1) + correct` for each sample, or 0 if it has no answer.
    """

    codes: Codes
    votes: int
    right: int

    @classmethod
    def count(
        cls, answers: Sequence[str | None], correct: Sequence[bool], classes: Mapping[str, int]
    ) -> "Ballots":
        """`classes` comes from `answer_classes`, over the answers of the whole pool."""
        graded = zip(answers, correct, strict=True)
        codes = np.sort(
            [0 if answer is None else 2 * classes[answer] + 2 + right for answer, right in graded]
        )
        return cls(codes, int(np.count_nonzero(codes)), int(np.count_nonzero(codes & 1)))


def maj_at_k(pools: Sequence[Sequence[Ballots]], k: int, seed: int = 0) -> NDArray[np.float64]:
    """Maj@k|t for each problem; a benchmark's figure is their mean.

    `pools[problem]` holds t checkpoints' ballots, newest first. The figure is the chance that `vote`
    picks a right sample from k_j draws without replacement from each checkpoint. A sample with no
    answer uses up its draw, and no votes at all is wrong.

    It is exact for k ≤ 2, when every sample is drawn, and for a problem whose votes are all right or
    all wrong. Otherwise votes are simulated until the *mean over the problems given* has a standard
    error of 0.0005.

    Source: "Temporal Sampling for Forgotten Reasoning in LLMs", whose code differs in comparing
    strings and letting missing answers vote.
    """
    counts = np.array([[(len(own.codes), own.votes, own.right) for own in pool] for pool in pools])
    require_samples(counts[:, :, 0], k)
    t = min(k, counts.shape[1])
    samples, votes, right = counts[:, :t].transpose(2, 0, 1)
    if k <= 2:  # a second vote can agree or tie, but never overturn the first
        return _first_is_right(right, votes, samples, k)

    chances = pass_at_k(samples, right, k)
    contested = right.any(axis=1) & (right < votes).any(axis=1)
    all_drawn = samples.sum(axis=1) == k
    for problem in np.flatnonzero(contested & all_drawn):
        chances[problem] = _whole_vote(pools[problem][:t], k)

    if (open_ := np.flatnonzero(contested & ~all_drawn)).size:
        urns = [[own.codes for own in pools[problem][:t]] for problem in open_]
        chances[open_] = simulate_votes(urns, k, STANDARD_ERROR * len(pools), seed)
    return chances


def _whole_vote(pool: Sequence[Ballots], k: int) -> float:
    """With every sample drawn the counts are fixed, and only a tie depends on the order of the draws."""
    tally = np.bincount(np.concatenate([own.codes for own in pool]) >> 1)
    tally[0] = 0
    leading = [own.codes[tally[own.codes >> 1] == tally.max()] for own in pool]
    marked, right = np.array([[(len(own), (own & 1).sum()) for own in leading]]).transpose(2, 0, 1)
    if not right.any() or (right == marked).all():
        return float(right.any())
    return float(_first_is_right(right, marked, np.array([allocate(k, len(pool))]), k)[0])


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
