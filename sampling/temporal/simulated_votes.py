"""Simulated votes, for the chances that have no closed form.

Few draws are dealt one by one. Many draws among few answers are quicker to take as a count of each
answer. Both ways are unbiased.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sampling.temporal.allocation import allocate
from sampling.temporal.counted_votes import POINTS, counted_rounds
from sampling.temporal.dealt_votes import Floats, Urns, dealt_rounds, padded

_FIRST_VOTES = 2000


def simulate_votes(pools: Sequence[Urns], k: int, error: float, seed: int) -> Floats:
    """Each problem's chance of a right vote, with a standard error of at most `error` in their sum."""
    rng, chances = np.random.default_rng(seed), np.empty(len(pools))
    sizes = np.array([list(map(len, urns)) for urns in pools])
    # Problems are dealt together where their sample counts are alike, so that padding stays small.
    kinds = 1 + np.unique(np.ceil(np.log2(sizes)), axis=0, return_inverse=True)[1].ravel()
    kinds[[_counting_is_quicker(urns, k, len(pools)) for urns in pools]] = 0
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        some = [pools[problem] for problem in alike]
        if kind:
            votes = int((sizes[alike] // allocate(k, sizes.shape[1])).min())
            play = partial(dealt_rounds, padded(some, sizes[alike]), k, votes, rng)
        else:
            votes, play = POINTS, partial(counted_rounds, some, k, rng)
        chances[alike] = _settle(play, len(alike), votes, error**2 * len(alike) / len(pools))
    return chances


def _counting_is_quicker(urns: Urns, k: int, problems: int) -> bool:
    """A measured rule. Counting has a cost for each problem, while more problems need fewer votes each."""
    room = 8 * k / (len(urns) * (problems + 8))
    if room < 2:
        return False
    tally = np.bincount(np.concatenate(urns) >> 1)
    likely_lead = tally[1:].max() * k / tally.sum()
    return bool(np.count_nonzero(tally[1:] >= likely_lead / 2) <= room)


def _settle(play: Callable[[int], Floats], problems: int, votes: int, variance: float) -> Floats:
    """Each problem's share of votes won, after enough rounds for their sum to have at most `variance`.

    `play(rounds)` gives the shares of shape [rounds, problems], each among `votes` votes.
    """
    total, squares = np.zeros(problems), np.zeros(problems)
    rounds, wanted = 0, max(1 + math.ceil(100 / problems), math.ceil(_FIRST_VOTES / (problems * votes)))
    while rounds < wanted:
        won = play(wanted - rounds)
        total, squares, rounds = total + won.sum(axis=0), squares + (won**2).sum(axis=0), wanted
        # The added term stands for outcomes too rare to have been met so far.
        spread = (squares - total**2 / rounds).sum() / (rounds - 1) + 3 / (rounds * votes**2)
        wanted = min(math.ceil(spread / variance), 4 * rounds)
    return total / rounds
