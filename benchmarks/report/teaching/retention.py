"""Counts of right rows, from one state of a taught run to another."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from benchmarks.report.teaching.readings import Reading, Readings
from benchmarks.report.wording import Json
from benchmarks.skills.components import component_scores

COUNTS = ("problems", "before", "own_end", "final", "lost_count", "gained_count")


def retention(
    before: Reading | None, own_end: Reading | None, final: Reading | None, corrected: Collection[str] = ()
) -> Json:
    """A count is null if it needs a reading that has not been made. A `corrected` row is not a lost one."""
    read = before or own_end or final
    states = {"before": before, "own_end": own_end, "final": final}
    return {
        "problems": len(read.correct) if read else None,
        **{key: own.right if own else None for key, own in states.items()},
        **_flips(own_end, final, corrected),
    }


def totals(panels: Mapping[str, Json]) -> Json:
    """Sums over the panels that have every count, so that all are of the same rows."""
    whole = [own for own in panels.values() if None not in own.values()]
    return {"panels": len(whole)} | {key: sum(own[key] for own in whole) if whole else None for key in COUNTS}


def movement(readings: Readings) -> Json:
    """How far a benchmark that no lesson teaches has moved from the base model, by its newest reading."""
    before, step = readings.get(0), max(readings)
    final = readings[step] if step else None
    counts: Json = {
        "problems": len(readings[step].correct),
        "step": step,
        "before": before.right if before else None,
        "final": final.right if final else None,
        **_flips(before, final),
    }
    if not (before and final):
        return counts | dict.fromkeys(("net", "furthest", "changed_count"))
    return counts | {
        "net": final.right - before.right,
        "furthest": max((own.right - before.right for own in readings.values()), key=abs),
        "changed_count": int((before.answer != final.answer).sum()),
    }


def matrix(
    benchmarks: Mapping[str, Readings], panels: Sequence[str], states: Mapping[int, str | None]
) -> Json:
    """`states` has the lesson that ended at each step."""
    right: Json = {
        name: [own[step].right if step in own else None for step in states]
        for name, own in benchmarks.items()
    }
    columns = zip(*(right[name] for name in panels), strict=True)
    return {
        "states": [{"step": step, "after": name} for step, name in states.items()],
        "right": right,
        "total": [None if None in own else sum(own) for own in columns],
    }


def flipped(name: str, own_end: Reading, final: Reading, corrected: Collection[str]) -> Iterator[Json]:
    for row in np.flatnonzero((own_end.correct != final.correct) & ~final.among(corrected)):
        yield {
            "panel": name,
            "problem_id": final.problems.id[row],
            "change": "gained" if final.correct[row] else "lost",
            "gold": final.problems.gold[row],
            **{
                key: {"answer": own.answer[row], "adapter": own.adapter[row]}
                for key, own in [("own_end", own_end), ("final", final)]
            },
        }


def components(skill: str | None, own_end: Reading | None, final: Reading | None) -> Json:
    """For each part of a structured answer, how many golds have it and how many answers had it right."""
    parts: Json = {}
    for key, reading in [("own_end", own_end), ("final", final)]:
        if reading is None:
            continue
        cases = zip(reading.answer, reading.problems.gold, reading.problems.grader, strict=True)
        scores = [component_scores(skill, answer or "", gold or "", grader) for answer, gold, grader in cases]
        for part, problems in Counter(part for own in scores for part in own).items():
            counts = parts.setdefault(part, {"problems": problems, "own_end": None, "final": None})
            counts[key] = sum(own.get(part, False) for own in scores)
    return parts


def _flips(earlier: Reading | None, later: Reading | None, left_out: Collection[str] = ()) -> Json:
    if not (earlier and later):
        return {"lost_count": None, "gained_count": None}
    changed = (earlier.correct != later.correct) & ~later.among(left_out)
    return {
        "lost_count": int((changed & earlier.correct).sum()),
        "gained_count": int((changed & later.correct).sum()),
    }
