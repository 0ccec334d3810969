"""Bracken: the hours that are open and not closed. Every interval holds its start and not its end."""

from itertools import pairwise
from random import Random
from typing import Any

from benchmarks.skills.procedure import Procedure


def subtract(open: list[list[int]], closed: list[list[int]]) -> list[list[int]]:
    remaining: list[list[int]] = []
    for start, end in pairwise(sorted({edge for interval in (*open, *closed) for edge in interval})):
        if _covers(open, start) and not _covers(closed, start):
            if remaining and remaining[-1][1] == start:
                remaining[-1][1] = end
            else:
                remaining.append([start, end])
    return remaining


def _covers(intervals: list[list[int]], point: int) -> bool:
    return any(start <= point < end for start, end in intervals)


def _draw(generator: Random) -> dict[str, Any]:
    def intervals() -> list[list[int]]:
        starts = generator.choices(range(-10, 41), k=generator.randint(2, 5))
        return [[start, start + generator.randint(1, 10)] for start in starts]

    return {"open": intervals(), "closed": intervals()}


BRACKEN = Procedure("bracken intervals", "list of [start,end] integer pairs", _draw, subtract)
