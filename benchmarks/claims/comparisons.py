"""The `comparisons` sets: generated claims such as "75 is greater than 31", each with a false twin.

A twin has the same words and numbers in another order, so only the arithmetic tells the two apart.
"""

import math
import random
from collections.abc import Iterator
from itertools import count, islice

from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

MAX_ROWS = 1_000_000
_HELD_OUT_ONE_IN = 8


def make_comparisons(rows: int, seed: int, held_out: bool = False) -> list[Problem]:
    """Generate `rows / 2` distinct pairs. Whatever the seeds, no pair is both held out and not.

    Two-digit numbers at least 20 apart come first, and longer ones once those pairs are used up.
    """
    check_row_count(rows, MAX_ROWS)
    generator = random.Random(seed)
    pairs = (
        pair for digits in count(2) for pair in _pairs(digits, generator) if _is_held_out(*pair) == held_out
    )
    return [claim for larger, smaller in islice(pairs, rows // 2) for claim in _twins(larger, smaller)]


def check_row_count(rows: int, most: int) -> None:
    """Raise `UsageError` unless `rows` is an even number from 2 to `most`."""
    if rows % 2 or not 2 <= rows <= most:
        raise UsageError(
            f"Claims come in pairs: ask for an even number of rows from 2 to {most:,}, not {rows}."
        )


def _pairs(digits: int, generator: random.Random) -> Iterator[tuple[int, int]]:
    """Yield each pair of numbers with this many digits that are far enough apart, once, in random order."""
    numbers = range(10 ** (digits - 1), 10**digits)
    margin = 2 * numbers.start  # a small model learns such claims in minutes
    seen: set[tuple[int, int]] = set()
    while len(seen) < math.comb(len(numbers) - margin + 1, 2):
        smaller, larger = sorted(generator.sample(numbers, 2))
        if larger - smaller >= margin and (larger, smaller) not in seen:
            seen.add((larger, smaller))
            yield larger, smaller


def _is_held_out(larger: int, smaller: int) -> bool:
    return derive_seed("claims", larger, smaller) % _HELD_OUT_ONE_IN == 0


def _twins(larger: int, smaller: int) -> list[Problem]:
    pair = f"compare-{smaller}-{larger}"
    return [
        Problem(f"{a}-greater-{b}", f"{a} is greater than {b}.", str(a > b), "verdict", group=pair, pair=pair)
        for a, b in ((larger, smaller), (smaller, larger))
    ]
