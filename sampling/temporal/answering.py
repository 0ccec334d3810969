"""Answering one question by temporal sampling: k draws over a pool, and a choice among them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sampling.temporal.allocation import draw_order, pool_indices
from sampling.temporal.early_stop import fewest_more
from sampling.temporal.selection import Choice, Selection, choose


@dataclass(frozen=True)
class Drawn:
    """A finished draw. `logprob` is the mean over its tokens, and `reply_format` is for `stored_reply`."""

    text: str
    answer: str | None
    truncated: bool
    tokens: int
    logprob: float
    reply_format: str | None = None


@dataclass(frozen=True)
class Strategy:
    """`weights` share the draws out among the t checkpoints, newest first. None is round-robin."""

    k: int
    t: int
    select: Selection = "maj"
    spacing: Literal["newest", "even"] = "newest"
    weights: tuple[float, ...] | None = None
    early_stop: bool = False

    def members(self, count: int) -> list[int]:
        """For each draw, its checkpoint's place among `count`, which are oldest first."""
        pool = pool_indices(count, self.t, self.spacing)
        return [pool[member] for member in draw_order(self.k, self.weights or [1] * self.t)]


@dataclass(frozen=True)
class Answer:
    """`chosen` is one of the places in `draws`: the first, where no draw held an answer."""

    choice: Choice
    chosen: int
    draws: Mapping[int, Drawn]
    score: float | None

    @property
    def tokens(self) -> int:
        return sum(drawn.tokens for drawn in self.draws.values())


Drawer = Callable[[Sequence[int]], Awaitable[Mapping[int, Drawn]]]
Scoring = Callable[[Sequence[Drawn]], Awaitable[Sequence[float]]]


async def answer(
    strategy: Strategy, grader: str, draw: Drawer, score: Scoring | None, known: Mapping[int, Drawn]
) -> Answer:
    """`draw` makes the draws at some places from 0 to k − 1, and `known` are those made earlier.

    A vote that stops early draws in waves, each no larger than could settle it.
    """
    draws = dict(known)
    while wanted := [place for place in range(strategy.k) if place not in draws]:
        if strategy.early_stop:
            votes = {place: drawn.answer for place, drawn in draws.items()}
            if not (wanted := wanted[: fewest_more(votes, strategy.k, grader)]):
                break
        draws |= await draw(wanted)
    places = sorted(draws)
    ordered = [draws[place] for place in places]
    scores = await score(ordered) if score else None
    choice = await asyncio.to_thread(choose, [own.answer for own in ordered], scores, strategy.select, grader)
    index = choice.index or 0
    return Answer(choice, places[index], draws, scores[index] if scores else None)


async def mean_logprobs(draws: Sequence[Drawn]) -> list[float]:
    return [drawn.logprob for drawn in draws]
