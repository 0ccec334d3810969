"""Maj@k|t: the chance that the vote among k draws, spread over t checkpoints, is right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sampling.temporal.allocation import allocate, require_samples
from sampling.temporal.pass_at_k import pass_at_k

STANDARD_ERROR = 0.0005  # the promised 0.002 is four of these
_FIRST_VOTES = 2000
_CELLS_AT_ONCE = 2**18
_PADDING = np.iinfo(np.int64).max

Codes = NDArray[np.int64]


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

    # Problems are simulated together where their sample counts are alike, so that padding stays small.
    open_ = np.flatnonzero(contested & ~all_drawn)
    kinds = np.unique(np.ceil(np.log2(samples[open_])), axis=0, return_inverse=True)[1].ravel()
    rng = np.random.default_rng(seed)
    for kind in np.unique(kinds):
        alike = open_[kinds == kind]
        variance = (STANDARD_ERROR * len(pools)) ** 2 * len(alike) / len(open_)
        chances[alike] = _simulate(
            [pools[problem][:t] for problem in alike], samples[alike], k, variance, rng
        )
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


def _simulate(
    pools: Sequence[Sequence[Ballots]], samples: Codes, k: int, variance: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Each problem's share of votes won, after enough rounds for their sum to have at most `variance`.

    A round shuffles each checkpoint's samples once and deals them out to as many votes as they fill.
    One vote's luck is then the others' lack of it, so their mean varies less than independent votes'.
    """
    problems, t = samples.shape
    urns = []
    for j, sizes in enumerate(samples.T):
        urn = np.full((problems, sizes.max()), _PADDING)
        urn[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate([pool[j].codes for pool in pools])
        urns.append(urn)
    deals = int((samples // allocate(k, t)).min())
    step = max(1, _CELLS_AT_ONCE // sum(urn.shape[1] for urn in urns))

    total, squares = np.zeros(problems), np.zeros(problems)
    rounds, wanted = 0, max(1 + math.ceil(100 / problems), math.ceil(_FIRST_VOTES / (problems * deals)))
    while rounds < wanted:
        for start in range(rounds * problems, wanted * problems, step):
            rows = np.arange(start, min(start + step, wanted * problems)) % problems
            won = _winners(_deal([urn[rows] for urn in urns], k, deals, rng)).reshape(-1, deals).mean(axis=1)
            np.add.at(total, rows, won)
            np.add.at(squares, rows, won**2)
        rounds = wanted
        # The added term stands for outcomes too rare to have been met so far.
        spread = (squares - total**2 / rounds).sum() / (rounds - 1) + 3 / (rounds * deals**2)
        wanted = min(math.ceil(spread / variance), 4 * rounds)
    return total / rounds


def _deal(urns: list[Codes], k: int, deals: int, rng: np.random.Generator) -> Codes:
    """`deals` disjoint sets of k draws for each row of the urns, in round-robin order."""
    dealt = np.empty((len(urns[0]) * deals, k), dtype=np.int64)
    for j, (urn, k_j) in enumerate(zip(urns, allocate(k, len(urns)), strict=True)):
        # Sorting by random high bits shuffles a row, and leaves its padding last.
        urn |= rng.integers(2**31, size=urn.shape) << 32
        urn.sort(axis=1)
        dealt[:, j :: len(urns)] = urn[:, : deals * k_j].reshape(-1, k_j)
    return dealt & (2**32 - 1)


def _winners(dealt: Codes) -> Codes:
    """For each row of draws, 1 if the first draw of a largest class is right."""
    classes, k = dealt >> 1, dealt.shape[1]
    width = int(classes.max()) + 1
    if k * k < width // 4:
        tally = sum(classes == classes[:, [i]] for i in range(k))
    else:
        tally = np.empty_like(classes)
        step = max(1, _CELLS_AT_ONCE // width)
        for start in range(0, len(classes), step):
            part = classes[start : start + step]
            slots = part + width * np.arange(len(part))[:, None]
            tally[start : start + step] = np.bincount(slots.ravel())[slots]
    return dealt[np.arange(len(dealt)), (tally * (classes > 0)).argmax(axis=1)] & 1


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
