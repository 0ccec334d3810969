"""The checks that a run makes before it starts, each as a warning of one line."""

from collections.abc import Mapping, Sequence

from benchmarks.data.checks.cues import score_cues
from benchmarks.data.checks.faults import imbalance, repeats, two_labels
from benchmarks.data.checks.golds import two_readings
from benchmarks.data.checks.overlap import find_overlap
from benchmarks.data.checks.report import cue
from sampling.records.problem import Problem

_MOST_CLAIMS = 4000  # enough to see any cue that is worth a warning


def training_notes(train: Sequence[Problem], benchmarks: Mapping[str, Sequence[Problem]]) -> list[str]:
    places = [f"id {problem.id}" for problem in train]
    notes = [
        f"data.train has {finding.message} The first: {finding.details[0][:200]}. `data check` lists them."
        for check in (repeats, two_readings)
        for finding in check(train, places)
    ]
    notes += [finding.message for check in (two_labels, imbalance) for finding in check("data.train", train)]
    for finding in cue("data.train", score_cues(train, _MOST_CLAIMS)):
        notes.append(f"{finding.message} For example, {finding.details[0]}.")
    overlaps = find_overlap(train, list(benchmarks.values()))
    for (name, problems), shared in zip(benchmarks.items(), overlaps, strict=True):
        if shared:
            notes.append(
                f"{name}: {len(shared)} of its {len(problems)} problems are also in data.train (the first "
                f"has id {shared[0].problem.id}), so its figures overstate what was learned. Remove them "
                "from one side. `data check --against` lists them."
            )
    return notes
