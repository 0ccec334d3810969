"""Choosing which of a teacher's replies to imitate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Reply:
    """One draw. It is `good` if it finished, and is right or has no gold to be judged by."""

    problem: int
    step: int
    text: str
    good: bool


def accepted(replies: Iterable[Reply], keep: int) -> list[Reply]:
    """Rejection sampling: the first `keep` distinct good replies of each problem."""
    kept: dict[int, dict[str, Reply]] = {}
    for reply in replies:
        if reply.good and len(own := kept.setdefault(reply.problem, {})) < keep:
            own.setdefault(reply.text, reply)
    return [reply for problem in sorted(kept) for reply in kept[problem].values()]


def forgotten(
    replies: Sequence[Reply], keep: int, anchors: float, seed: int
) -> tuple[list[Reply], list[Reply]]:
    """Earlier checkpoints' good replies to what the last one forgot, and some of the last one's own.

    A problem is forgotten if the last checkpoint gets fewer than half its draws right, and an earlier one
    got more right. The best such checkpoint teaches it, or the newest of equals. The anchors are problems
    that it still gets at least half right: without them, it may only trade one set of mistakes for another.
    """
    draws: dict[int, dict[int, list[Reply]]] = {}
    for reply in replies:
        draws.setdefault(reply.problem, {}).setdefault(reply.step, []).append(reply)
    lost, kept = [], []
    for _, by_step in sorted(draws.items()):
        rates = {step: np.mean([reply.good for reply in own]) for step, own in sorted(by_step.items())}
        last, best = max(rates), max(reversed(rates), key=rates.__getitem__)
        if rates[last] >= 0.5:
            kept.append(by_step[last])
        elif best != last:
            lost.append(by_step[best])
    chosen = np.random.default_rng(seed).permutation(len(kept))[: round(anchors * len(lost))]
    return (
        accepted((reply for own in lost for reply in own), keep),
        accepted((reply for place in chosen for reply in kept[place]), keep),
    )
