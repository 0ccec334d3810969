"""Maj@k|t: the chance that the majority vote among k draws, spread over t checkpoints, is right.

Where the chance has no closed form, votes are simulated. A simulated vote never lists its draws. It
takes a problem's classes of equivalent answers one at a time, draws the number of votes that each gets,
and stops once the result is known. Its cost therefore hardly grows with k.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sampling.temporal.allocation import allocate, require_samples
from sampling.temporal.estimators import Counts, Floats, log_factorials, pass_at_k

STANDARD_ERROR = 0.0005  # the manual promises 0.002, which is four of these

_CELLS_AT_ONCE = 2**19
# In dimension d, point i of a Korobov lattice of n points lies at (i × _LATTICE_BASE^d mod n) / n.
_LATTICE_BASE = 395

Int32s = NDArray[np.int32]
Quantiles = NDArray[np.uint32]  # fractions of 2³², so that sums wrap around at 1


@dataclass(frozen=True)
class Ballots:
    """One checkpoint's samples of one problem, as votes.

    `codes` is sorted, with `2 × (class + 1) + correct` for each sample, or 0 if it has no answer. `votes`
    counts the samples that have an answer, and `right` those of them that are right.
    """

    codes: Counts
    votes: int
    right: int

    @classmethod
    def count(
        cls, answers: Sequence[str | None], correct: Sequence[bool], classes: Mapping[str, int]
    ) -> "Ballots":
        """Encode graded answers. `classes` comes from `answer_classes`, over the whole pool's answers."""
        graded = zip(answers, correct, strict=True)
        codes = np.sort(
            [0 if answer is None else 2 * classes[answer] + 2 + right for answer, right in graded]
        )
        return cls(codes, int(np.count_nonzero(codes)), int(np.count_nonzero(codes & 1)))


def maj_at_k(pools: Sequence[Sequence[Ballots]], k: int, seed: int = 0) -> Floats:
    """Return Maj@k|t for each problem. A benchmark's figure is their mean.

    `pools[problem]` holds t checkpoints' ballots, newest first. The figure is the chance that `vote`
    picks a right sample from k_j draws without replacement from each checkpoint. A sample with no
    answer uses up its draw, and no votes at all is wrong.

    It is exact for k ≤ 2, when every sample is drawn, and for a problem whose votes are all right or
    all wrong. Otherwise votes are simulated, without bias, until the *mean over the problems given* has a
    standard error of 0.0005.

    Source: "Temporal Sampling for Forgotten Reasoning in LLMs", whose code differs in comparing
    strings and letting missing answers vote.
    """
    counts = np.array([[(len(cast.codes), cast.votes, cast.right) for cast in pool] for pool in pools])
    require_samples(counts[:, :, 0], k)
    t = min(k, counts.shape[1])
    samples, votes, right = counts[:, :t].transpose(2, 0, 1)
    if k <= 2:  # a second vote can agree or tie, but never overturn the first
        return _first_is_right(right, votes, samples, k)

    chances = pass_at_k(samples, right, k)
    contested = np.flatnonzero(right.any(axis=1) & (right < votes).any(axis=1))
    if not contested.size:
        return chances
    classes = _AnswerClasses.of([pools[problem][:t] for problem in contested], samples[contested])
    rng = np.random.default_rng(seed)
    all_drawn = samples[contested].sum(axis=1) == k
    if all_drawn.any():  # the counts are then fixed, so one vote is exact
        chances[contested[all_drawn]] = _simulate(classes, np.flatnonzero(all_drawn), k, 1, rng)
    if not all_drawn.all():
        error = STANDARD_ERROR * len(pools)
        chances[contested[~all_drawn]] = _estimate(classes, np.flatnonzero(~all_drawn), k, error, rng)
    return chances


@dataclass(frozen=True)
class _AnswerClasses:
    """A row for each class of equivalent answers of each problem, in the order in which a vote counts them.

    Classes with a right sample come first, and then the others from the largest down, since that decides
    most votes in a few steps. Wrong answers that were given only once share a row, in which no answer can
    get more than one vote.
    """

    first_row: Counts  # [problems]
    held: Counts  # [wrong or right, rows, t]: the samples of the class at each checkpoint
    later: Counts  # [rows, t]: the samples that come after the class, with those that have no answer
    most_votes: Counts  # [rows]: the most votes that one answer of the row can get
    most_votes_later: Counts  # [rows]: the most that any later row of the problem can get
    right_later: NDArray[np.bool_]  # [rows]: whether a later row of the problem has a right sample

    @classmethod
    def of(cls, pools: Sequence[Sequence[Ballots]], samples: Counts) -> "_AnswerClasses":
        """Tabulate the pools' ballots. `samples` has their numbers, with shape [problems, t]."""
        t = samples.shape[1]
        codes = np.concatenate([cast.codes for pool in pools for cast in pool])
        problem, checkpoint = np.divmod(np.repeat(np.arange(samples.size), samples.ravel())[codes > 0], t)
        answer, right = codes[codes > 0] >> 1, codes[codes > 0] & 1

        width = int(answer.max()) + 1
        keys, row, times = np.unique(problem * width + answer, return_inverse=True, return_counts=True)
        is_lone = (times == 1) & (np.bincount(row, right) == 0)
        keys, merged = np.unique(np.where(is_lone, keys - keys % width, keys), return_inverse=True)  # class 0
        row = merged[row]
        held = np.bincount((right * len(keys) + row) * t + checkpoint, minlength=2 * len(keys) * t)
        held = held.reshape(2, -1, t)
        owner, most_votes = keys // width, np.where(keys % width, np.bincount(row), 1)
        has_right = held[1].any(axis=1)

        order = np.lexsort((-most_votes, ~has_right, owner))
        held, most_votes, has_right = held[:, order], most_votes[order], has_right[order]
        first_row = np.searchsorted(owner, np.arange(len(samples)))
        seen = held.sum(axis=0).cumsum(axis=0)
        seen_in_earlier_problems = (seen - held.sum(axis=0))[first_row]
        later = (samples + seen_in_earlier_problems)[owner] - seen
        # Each problem's values are lifted above those of the next, so one running maximum serves them all.
        lift = -owner * (most_votes.max() + 1)
        most_from_here = np.maximum.accumulate((most_votes + lift)[::-1])[::-1] - lift
        has_next = np.append(owner[1:] == owner[:-1], False)
        most_later, right_later = np.roll(most_from_here, -1) * has_next, np.roll(has_right, -1) & has_next
        return cls(first_row, held, later, most_votes, most_later, right_later)


def _estimate(
    classes: _AnswerClasses, problems: Counts, k: int, error: float, rng: np.random.Generator
) -> Floats:
    """Return each problem's chance of a right vote, with a standard error of at most `error` in their sum.

    Independent rounds of votes are added until the spread between them is small enough.
    """
    size = len(problems)
    # Large rounds are the most efficient, but many problems need only a few votes each.
    votes = 2 ** int(np.clip(np.log2(size / error**2 / 100), 1, 9))
    total, squares = np.zeros(size), np.zeros(size)
    rounds, wanted = 0, 1 + math.ceil(100 / size)
    while rounds < wanted:
        won = _simulate(classes, np.repeat(problems, wanted - rounds), k, votes, rng).reshape(size, -1)
        total, squares, rounds = total + won.sum(axis=1), squares + (won**2).sum(axis=1), wanted
        # The added term stands for outcomes too rare to have been met so far.
        variance = (squares - total**2 / rounds).sum() / (rounds - 1) + 3 / (rounds * votes**2)
        wanted = min(math.ceil(variance / error**2), 4 * rounds)
    return total / rounds


def _simulate(
    classes: _AnswerClasses, problems: Counts, k: int, votes: int, rng: np.random.Generator
) -> Floats:
    """Play a round of `votes` votes on each entry of `problems`, and return the share that each round won."""
    batch = max(1, _CELLS_AT_ONCE // (votes * classes.later.shape[1]))
    batches = (problems[start : start + batch] for start in range(0, len(problems), batch))
    return np.concatenate([_play_rounds(classes, some, k, votes, rng) for some in batches])


def _play_rounds(
    classes: _AnswerClasses, problems: Counts, k: int, votes: int, rng: np.random.Generator
) -> Floats:
    """Play one batch of `_simulate`'s rounds. All the votes advance together, by one class at each step."""
    t = classes.later.shape[1]
    draws = np.array(allocate(k, t))
    first_rows, problem_of_round = np.unique(classes.first_row[problems], return_inverse=True)
    # Of each checkpoint's draws in each vote, the wrong and the right ones that are in a leading class.
    leading = np.zeros((2, t, len(problems) * votes), dtype=np.int32)
    # These four have an entry for each vote that is still open.
    vote = np.arange(len(problems) * votes)
    undrawn = np.repeat(draws[:, None].astype(np.int32), len(vote), axis=1)
    lead = np.zeros(len(vote), dtype=np.int32)
    right_leads = np.zeros(len(vote), dtype=bool)

    step = 0
    while vote.size:
        problem = problem_of_round[vote // votes]
        rows = np.minimum(first_rows + step, len(classes.later) - 1)
        held, later = classes.held[:, rows], classes.later[rows]
        drawn = np.zeros((2, *undrawn.shape), dtype=np.int32)
        for grade, others in enumerate([later + held[1], later]):  # the wrong samples, then the right ones
            if held[grade].any():
                quantiles = _shifted_lattice(vote, votes, range(step * t, (step + 1) * t), rng)
                drawn[grade] = _hypergeometric(held[grade].T, others.T, problem, undrawn, quantiles)
                undrawn -= drawn[grade]

        tally = np.minimum(drawn.sum(axis=(0, 1), dtype=np.int32), classes.most_votes[rows][problem])
        leads = np.flatnonzero(tally >= np.maximum(lead, 1))
        now_leading = drawn.take(leads, axis=2) + leading.take(vote[leads], axis=2) * (tally == lead)[leads]
        leading[:, :, vote[leads]] = now_leading
        lead[leads], right_leads[leads] = tally[leads], now_leading[1].any(axis=0)

        # A vote stays open while a later class could still catch up, and a right answer could still win.
        rival = np.minimum(undrawn.sum(axis=0, dtype=np.int32), classes.most_votes_later[rows][problem])
        can_win = right_leads | classes.right_later[rows][problem]
        still_open = np.flatnonzero((rival >= np.maximum(lead, 1)) & can_win)
        vote, lead, right_leads = vote[still_open], lead[still_open], right_leads[still_open]
        undrawn = undrawn.take(still_open, axis=1)
        step += 1

    any_wrong, any_right = np.any(leading, axis=1)
    won, tied = any_right.astype(np.float64), any_wrong & any_right
    wrong, right = leading[:, :, tied]
    won[tied] = _first_is_right(right.T, (wrong + right).T, draws[None], k)
    return won.reshape(-1, votes).mean(axis=1)


def _shifted_lattice(vote: Counts, votes: int, dimensions: range, rng: np.random.Generator) -> Quantiles:
    """Return a uniform random number for each dimension and vote, where each `votes` in a row are a round.

    A round's numbers are a lattice under one random shift. Each vote alone is fair, but together they
    cover the outcomes more evenly than independent votes would, so their mean varies less.
    """
    strides = np.array([[pow(_LATTICE_BASE, d, votes) * 2**32 // votes] for d in dimensions], dtype=np.uint32)
    shifts = rng.integers(2**32, size=(len(dimensions), vote[-1] // votes + 1), dtype=np.uint32)
    return strides * vote.astype(np.uint32) + shifts.take(vote // votes, axis=1)


def _hypergeometric(
    good: Counts, bad: Counts, problem: Counts, draws: Int32s, quantiles: Quantiles
) -> Int32s:
    """Return the number of good items among draws without replacement, at the given quantiles.

    `good` and `bad` have shape [t, problems], and `problem` has an entry for each vote. `draws`,
    `quantiles` and the result have shape [t, votes]. Each distribution that is needed is tabulated once.
    """
    t, problems = good.shape
    width = int(draws.max()) + 1
    law = draws + problem * width
    law += np.arange(t)[:, None] * (problems * width)
    is_needed = np.zeros(t * problems * width, dtype=bool)
    is_needed[law] = True
    urn, n = np.divmod(np.flatnonzero(is_needed)[:, None], width)
    counts, thresholds = _hypergeometric_tables(good.ravel()[urn], bad.ravel()[urn], n)

    # A binary search of each vote's row of the tables.
    place = ((is_needed.cumsum() - 1) * counts.shape[1]).take(law)
    stride = counts.shape[1] // 2
    while stride:
        place += (quantiles > thresholds.ravel()[stride - 1 :].take(place)) * stride
        stride //= 2
    return counts.take(place)


def _hypergeometric_tables(good: Counts, bad: Counts, draws: Counts) -> tuple[Int32s, Quantiles]:
    """Return the possible numbers of good draws, and their cumulative chances, in rows of length 2ⁿ.

    The arguments have shape [rows, 1].
    """
    # By Hoeffding's bound, the counts beyond this reach of the mean have a chance under 1e-13.
    mean, reach = draws * good / np.maximum(good + bad, 1), 4 * np.sqrt(np.minimum(good, draws)) + 1
    least = np.maximum(np.maximum(draws - bad, 0), (mean - reach).astype(np.int64))
    most = np.minimum(np.minimum(good, draws), (mean + reach).astype(np.int64))
    window = least + np.arange(2 ** int((most - least).max()).bit_length())
    counts, log_factorial = np.minimum(window, most), log_factorials((good + bad).max())
    log_ways = -log_factorial[counts] - log_factorial[good - counts]
    log_ways -= log_factorial[draws - counts] + log_factorial[bad - draws + counts]
    ways = (np.exp(log_ways - log_ways.max(axis=1, keepdims=True)) * (window <= most)).cumsum(axis=1)
    return counts.astype(np.int32), (ways / ways[:, -1:] * (2**32 - 1)).astype(np.uint32)


def _first_is_right(right: Counts, marked: Counts, sizes: Counts, k: int) -> Floats:
    """Return the chance that the first marked ballot among k round-robin draws is a right one.

    Checkpoint j holds `sizes[:, j]` ballots, of which `marked[:, j]` are marked and `right[:, j]` are both
    marked and right. All three have shape [cases, t], or broadcast to it.
    """
    turn, checkpoint = np.divmod(np.arange(k), right.shape[1])
    left = sizes[:, checkpoint] - turn
    none_yet = np.cumprod(np.maximum(1 - marked[:, checkpoint] / left, 0), axis=1)
    right_now = right[:, checkpoint] / left
    return right_now[:, 0] + (none_yet[:, :-1] * right_now[:, 1:]).sum(axis=1)
