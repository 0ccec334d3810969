"""What the evidence explorer holds: counts for each problem, and as many of its samples as fit."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.report.page.embedding import embed, size
from benchmarks.report.page.evidence import Evidence
from benchmarks.report.page.excerpts import excerpts
from benchmarks.report.page.frames import Frame
from benchmarks.report.page.grids import MOVE, Grid
from benchmarks.report.page.maths import typeset, typeset_answer
from benchmarks.report.page.priority import problems_by_priority, samples_by_priority
from benchmarks.report.wording import Json, amount
from sampling.run.samples import JUDGED

PROBLEMS = 5000
SAMPLES = 20_000

# The index of a grid, and of a problem in it.
Problem = tuple[int, int]


def explorer_data(grids: Sequence[Grid], evidence: Evidence, room: int) -> tuple[list[Json], list[str]]:
    """An entry for each grid, in at most `room` bytes, and phrases that say what is left out."""
    chosen = problems_by_priority(grids, PROBLEMS)
    wanted, bare = samples_by_priority(grids, chosen, SAMPLES)
    places, columns, rows = wanted.T.tolist()
    samples: defaultdict[Problem, list[Json]] = defaultdict(list)
    for place, column, sample in zip(places, columns, excerpts(evidence, rows, places, bare), strict=False):
        samples[chosen[place]].append(sample | {"column": column})
    prompts: list[list[str]] = [[] for _ in grids]
    for (index, _), own in samples.items():
        prompts[index].append(own[0]["prompt"] or "")
    frames = [Frame.of(own) for own in prompts]

    heads = [_head(grid) for grid in grids]
    listed: defaultdict[int, dict[int, Json]] = defaultdict(dict)
    shown: list[Json] = []
    for index, problem in chosen:
        own = samples[index, problem]
        entry = _counts(grids[index], problem) | {"preview": "", "packed": None}
        if own:
            frame = frames[index]
            entry |= {
                "preview": frame.preview(own[0]["prompt"] or ""),
                "packed": _pack(own, frame, grids[index]),
            }
        needed = size(embed([entry] if index in listed else [entry, heads[index]]))
        if needed <= room:
            room -= needed
            listed[index][problem] = entry
            shown += own
    data = [
        heads[index] | {"problems": [own[problem] for problem in sorted(own)]}
        for index, own in sorted(listed.items())
    ]
    return data, _left_out(grids, sum(map(len, listed.values())), shown)


def _head(grid: Grid) -> Json:
    totals = {kind: int(np.count_nonzero(strength)) for kind, strength in grid.kinds.items()}
    return {
        "benchmark": grid.benchmark,
        "run": grid.run,
        "columns": grid.columns,
        **({"ownEnd": grid.own_end} if grid.own_end else {}),
        **({"suspectsFrom": grid.suspects_from} if grid.suspects else {}),
        **({"rewardMove": amount(MOVE * float(np.ptp(grid.reward_range)))} if grid.reward_range else {}),
        "totals": totals | {"all": len(grid.problems)},
        "problems": [],
    }


def _counts(grid: Grid, problem: int) -> Json:
    means = ("–" if np.isnan(mean) else amount(mean) for mean in grid.mean_rewards[problem])
    return {
        "id": grid.problems[problem],
        "kinds": {kind: round(own[problem], 6) for kind, own in grid.kinds.items() if own[problem]},
        "samples": grid.samples[problem].tolist(),
        "right": grid.right[problem].round(3).tolist(),
        **({"means": list(means)} if grid.reward_range else {}),
        "cut": grid.cut[problem].tolist(),
    }


def _pack(samples: list[Json], frame: Frame, grid: Grid) -> str:
    """A problem's texts, compressed. The browser unpacks one problem at a time."""
    prompts = list(dict.fromkeys(sample["prompt"] or "" for sample in samples))
    gold = samples[0]["gold"]
    contents = {
        "prompts": [[typeset(part) for part in frame.fold(prompt)] for prompt in prompts],
        "gold": None if gold is None else typeset_answer(gold),
        "samples": [
            {key: own[key] for key in ("column", "sample", "run", "correct", "truncated", "status", "tokens")}
            | {
                "score": None if own["score"] is None else f"{own['score']:.3g}",
                "reward": amount(own["reward"]) if grid.reward_range else None,
                "judged": own["grader"] == JUDGED,
                "prompt": prompts.index(own["prompt"] or ""),
                "answer": None if own["answer"] is None else typeset_answer(own["answer"]),
                "completion": None if own["completion"] is None else typeset(own["completion"]),
            }
            for own in samples
        ],
    }
    return base64.b64encode(zlib.compress(embed(contents).encode(), 3)).decode()


def _left_out(grids: Sequence[Grid], listed: int, shown: Sequence[Json]) -> list[str]:
    problems, samples = sum(len(grid.problems) for grid in grids), sum(len(grid.rows) for grid in grids)
    shortened = sum(sample["shortened"] for sample in shown)
    phrases = [
        (problems - listed, f"{problems - listed:,} of {problems:,} problems"),
        (samples - len(shown), f"{samples - len(shown):,} of {samples:,} samples"),
        (shortened, f"the middle of the text in {shortened:,} of the samples shown"),
    ]
    return [phrase for number, phrase in phrases if number]
