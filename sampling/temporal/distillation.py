"""Choosing which replies of a teacher, or of a run's earlier checkpoints, a student should imitate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TeacherReply:
    """One draw from the checkpoint at `step`.

    It is `good` if it finished, and is right or has no gold to be judged by.
    """

    problem: int
    step: int
    text: str
    good: bool


def accepted(replies: Iterable[TeacherReply], keep: int) -> list[TeacherReply]:
    """Return the first `keep` distinct good replies to each problem. This is rejection sampling."""
    kept: dict[int, dict[str, TeacherReply]] = {}
    for reply in replies:
        by_text = kept.setdefault(reply.problem, {})
        if reply.good and len(by_text) < keep:
            by_text.setdefault(reply.text, reply)
    return [reply for problem in sorted(kept) for reply in kept[problem].values()]


def forgotten(
    replies: Sequence[TeacherReply], keep: int, anchors: float, seed: int
) -> tuple[list[TeacherReply], list[TeacherReply]]:
    """Return earlier checkpoints' good replies to the problems that the last one forgot, and anchor replies.

    A problem is forgotten if the last checkpoint gets fewer than half its draws right, and an earlier one
    got more right. The best such checkpoint teaches it, or the newest of equals.

    The anchors are the last checkpoint's replies to problems that it still gets at least half right, and
    there are `anchors` such problems for each forgotten one. Without them, the student may only trade one
    set of mistakes for another.
    """
    draws: dict[int, dict[int, list[TeacherReply]]] = {}
    for reply in replies:
        draws.setdefault(reply.problem, {}).setdefault(reply.step, []).append(reply)
    lost, kept = [], []
    for _, by_step in sorted(draws.items()):
        rates = {step: np.mean([reply.good for reply in group]) for step, group in sorted(by_step.items())}
        last, best = max(rates), max(reversed(rates), key=rates.__getitem__)
        if rates[last] >= 0.5:
            kept.append(by_step[last])
        elif best != last:
            lost.append(by_step[best])
    chosen = np.random.default_rng(seed).permutation(len(kept))[: round(anchors * len(lost))]
    return (
        accepted((reply for group in lost for reply in group), keep),
        accepted((reply for place in chosen for reply in kept[place]), keep),
    )
