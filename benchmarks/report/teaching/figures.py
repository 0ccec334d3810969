"""`retention` and `teaching` in report.json. Its sentences and tables only word them."""

from collections.abc import Sequence

import pyarrow as pa

from benchmarks.data.sources import SENTINEL
from benchmarks.report.teaching.facts import cross_figures, facts_figures
from benchmarks.report.teaching.lessons import heldout_curves, lesson_figures, lineage, owners
from benchmarks.report.teaching.readings import Readings, readings_of
from benchmarks.report.teaching.retention import components, flipped, matrix, movement, retention, totals
from benchmarks.report.teaching.routing import router_accuracy
from benchmarks.report.wording import Json
from benchmarks.samples.taught import Taught
from benchmarks.stats.evaluations import Evaluation


def teaching_figures(taught: Taught, evaluations: Sequence[Evaluation], samples: pa.Table) -> Json:
    """In an unfinished run, `final` is at the newest end of a lesson at which anything was read."""
    panels = taught.panels
    benchmarks: dict[str, Readings] = {name: {} for name in panels}
    benchmarks |= {own.name: readings_of(own, samples) for own in evaluations}
    read = {step for own in benchmarks.values() for step in own}
    ended = {own.end: own.name for own in taught.lessons if own.end in read}
    last = max(ended, default=-1)

    counts, flips, parts = {}, list[Json](), {}
    for name, lesson in panels.items():
        before, own_end, final = map(benchmarks[name].get, (0, lesson.end, last))
        counts[name] = retention(before, own_end, final, corrected := taught.corrected(name, last))
        flips += flipped(name, own_end, final, corrected) if own_end and final else ()
        parts[name] = components(lesson.skill, own_end, final)
    controls = {name: movement(own) for name, own in benchmarks.items() if name not in panels}
    kept = owners(taught.updates)
    teaching = {
        "method": taught.method,
        "trainable": taught.trainable,
        "adapters": taught.adapters,
        "adapters_used": len({line["adapter"] for line in taught.updates} - {None}),
        "totals": totals(counts),
        "sentinel": controls.pop(SENTINEL, None),
        "controls": controls,
        "lessons": list(lesson_figures(taught, kept)),
        "matrix": matrix(benchmarks, list(panels), {0: None, **ended}),
        "flipped": flips,
        "components": {name: own for name, own in parts.items() if own},
        "facts": {
            name: facts_figures(lesson.facts, benchmarks[name], [0, *ended], taught.corrected(name, last))
            for name, lesson in panels.items()
            if lesson.facts
        },
        "cross_lesson": cross_figures(taught.cross, last),
        "router": router_accuracy(benchmarks, taught, kept, last) if taught.adapters else None,
        "lineage": list(lineage(taught)),
        "heldout": heldout_curves(taught),
    }
    return {"retention": counts, "teaching": teaching}


def own_ends(teaching: Json) -> dict[str, int]:
    """The step at which each panel's first lesson ends, in the lessons' order."""
    ends: dict[str, int] = {}
    for lesson in teaching["lessons"]:
        ends.setdefault(lesson["name"], lesson["end"])
    return ends


def controls_of(teaching: Json) -> dict[str, Json]:
    """With the sentinel."""
    return ({SENTINEL: teaching["sentinel"]} if teaching["sentinel"] else {}) | teaching["controls"]


def as_worded(benchmark: Json, *, is_panel: bool) -> Json:
    """A benchmark without the figures that would mislead in a taught run, so that nothing words them.

    Checkpoints of different lessons are no pool, forgetting counts from a lesson's own end, and a panel's
    replies are cut off on purpose once they are far longer than their golds.
    """
    worded: Json = benchmark | {
        key: [] for key in ("temporal", "samples_saved", "transitions", "lost_at_k", "pass_at_k")
    }
    if "forgetting" in benchmark:
        worded["forgetting"] = dict.fromkeys(benchmark["forgetting"])
    if not is_panel:
        return worded

    def uncut(checkpoints: list[Json]) -> list[Json]:
        return [own | {"truncated": None} for own in checkpoints]

    if "sides" in benchmark:
        return worded | {"sides": {side: uncut(own) for side, own in benchmark["sides"].items()}}
    change = benchmark["change"] and benchmark["change"] | {"accuracy_finished": None}
    return worded | {"checkpoints": uncut(benchmark["checkpoints"]), "change": change}
