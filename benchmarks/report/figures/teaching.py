"""A taught run's `retention` and `teaching` in report.json: what each lesson cost, learned and kept."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import pyarrow as pa

from benchmarks.data.samples.run_records import TaughtRun
from benchmarks.data.sources import SENTINEL
from benchmarks.report.figures.retention import (
    ResultsByStep,
    component_counts,
    drift_from_base,
    facts_figures,
    flipped_rows,
    results_by_step,
    retention,
    retention_matrix,
    retention_totals,
)
from benchmarks.report.wording import Json
from benchmarks.stats.evaluations import EvaluationSamples

_CURVE_POINTS = 500
_ROW_KINDS = ("taught", "untaught", "controls")


def teaching_figures(taught: TaughtRun, evaluations: Sequence[EvaluationSamples], samples: pa.Table) -> Json:
    """Return `{"retention": …, "teaching": …}`, from a run's logs and the evaluations split from `samples`.

    In an unfinished run, `final` is at the newest end of a lesson at which anything was evaluated.
    """
    panels = taught.panels
    benchmarks: dict[str, ResultsByStep] = {name: {} for name in panels}
    benchmarks |= {evaluation.name: results_by_step(evaluation, samples) for evaluation in evaluations}
    evaluated = {step for results in benchmarks.values() for step in results}
    ended = {lesson.end: lesson.name for lesson in taught.lessons if lesson.end in evaluated}
    final_step = max(ended, default=-1)

    counts, components, facts = {}, {}, {}
    flipped: list[Json] = []
    for name, lesson in panels.items():
        before, own_end, final = map(benchmarks[name].get, (0, lesson.end, final_step))
        corrected = taught.corrected(name, final_step)
        counts[name] = retention(before, own_end, final, corrected)
        if own_end and final:
            flipped += flipped_rows(name, own_end, final, corrected)
        if parts := component_counts(lesson.skill, own_end, final):
            components[name] = parts
        if lesson.facts:
            facts[name] = facts_figures(lesson.facts, benchmarks[name], [0, *ended], corrected)
    controls = {name: drift_from_base(results) for name, results in benchmarks.items() if name not in panels}
    adapter_of_step = _adapter_of_each_step(taught.updates)
    teaching = {
        "method": taught.method,
        "trainable": taught.trainable,
        "adapters": taught.adapters,
        "adapters_used": len({update["adapter"] for update in taught.updates} - {None}),
        "totals": retention_totals(counts),
        "sentinel": controls.pop(SENTINEL, None),
        "controls": controls,
        "lessons": list(_lesson_figures(taught, adapter_of_step)),
        "matrix": retention_matrix(benchmarks, list(panels), {0: None, **ended}),
        "flipped": flipped,
        "components": components,
        "facts": facts,
        "cross_lesson": _cross_lesson_figures(taught.cross, final_step),
        "router": _router_accuracy(benchmarks, taught, adapter_of_step, final_step)
        if taught.adapters
        else None,
        "lineage": list(_lineage(taught)),
        "heldout": _heldout_curves(taught),
    }
    return {"retention": counts, "teaching": teaching}


def _adapter_of_each_step(updates: Sequence[Json]) -> dict[int, str | None]:
    """Return the adapter that kept each step's update.

    An update that was undone passes to the adapter that the router turned to, if that is a new one.
    Otherwise no adapter keeps it.
    """
    adapters: dict[int, str | None] = {}
    opened = set()
    for update in updates:
        step, adapter = update["step"], update["adapter"]
        adapters |= dict.fromkeys(
            range(step - update["undone"], step), None if adapter in opened else adapter
        )
        adapters[step] = adapter
        opened.add(adapter)
    return adapters


def _lesson_figures(taught: TaughtRun, adapter_of_step: Mapping[int, str | None]) -> Iterator[Json]:
    """Yield each lesson's updates, tokens, adapters and held-out losses."""
    all_losses = _heldout_losses(taught)
    undone = {update["step"] - back for update in taught.updates for back in range(1, update["undone"] + 1)}
    by_step = {update["step"]: update for update in taught.updates}
    for lesson in taught.lessons:
        steps = [step for step in range(lesson.start + 1, lesson.end + 1) if step in by_step]
        updates, losses = [by_step[step] for step in steps], all_losses.get(lesson.name, {})
        yield {key: getattr(lesson, key) for key in ("name", "skill", "start", "end")} | {
            "updates": len(updates),
            "tokens": sum(update["tokens"] for update in updates),
            "model_tokens": sum(update["model_tokens"] for update in updates),
            "undone": len(undone.intersection(steps)),
            "not_finite": sum(update["grad_norm"] is None for update in updates),
            "median_seconds": median(update["seconds"] for update in updates) if updates else None,
            "adapters": list(dict.fromkeys(filter(None, map(adapter_of_step.get, steps)))),
            "first_loss": losses[min(losses)] if losses else None,
            "end_loss": losses.get(lesson.end),
        }


def _heldout_losses(taught: TaughtRun) -> dict[str, dict[int, float | None]]:
    """Return each panel's held-out loss by step."""
    losses: dict[str, dict[int, float | None]] = {}
    for line in taught.heldout:
        losses.setdefault(line["lesson"], {})[line["step"]] = line["loss"]
    return losses


def _heldout_curves(taught: TaughtRun) -> Json:
    """Return each panel's held-out curve. A long one keeps its checkpoints and evenly spaced steps."""
    checkpoints = {checkpoint["step"] for checkpoint in taught.lineage}
    curves = {}
    for name, losses in _heldout_losses(taught).items():
        spaced = sorted(losses)[:: math.ceil(len(losses) / _CURVE_POINTS)]
        steps = sorted({*spaced, *(checkpoints & losses.keys())})
        curves[name] = {"steps": steps, "losses": [losses[step] for step in steps]}
    return curves


def _lineage(taught: TaughtRun) -> Iterator[Json]:
    """Yield each checkpoint with its lesson, and the adapters that changed since the one before."""
    previous: Json = {}
    for checkpoint in taught.lineage:
        during = (lesson.name for lesson in taught.lessons if lesson.start < checkpoint["step"] <= lesson.end)
        yield {key: checkpoint[key] for key in ("step", "digest", "parent", "trainable")} | {
            "lesson": next(during, None),
            "changed": [
                name for name, digest in checkpoint["adapters"].items() if previous.get(name) != digest
            ],
        }
        previous = checkpoint["adapters"]


def _cross_lesson_figures(lines: Sequence[Json], step: int) -> Json:
    """Return the scores at one step on the questions that span lessons, for each way of answering them."""
    ways: dict[str, list[Json]] = {}
    for line in lines:
        if line["step"] == step:
            ways.setdefault(line["way"], []).append(line)
    return {
        way: {
            "problems": len(answers),
            **{key: sum(answer[key] for answer in answers) for key in ("correct", "values", "values_right")},
            "decisions": sum(answer["decision_right"] is not None for answer in answers),
            "decisions_right": sum(bool(answer["decision_right"]) for answer in answers),
            "most_calls": max(
                sum(call["role"] != "calculator" for call in answer["steps"]) for answer in answers
            ),
        }
        for way, answers in ways.items()
    }


def _router_accuracy(
    benchmarks: Mapping[str, ResultsByStep],
    taught: TaughtRun,
    adapter_of_step: Mapping[int, str | None],
    final_step: int,
) -> Json:
    """Return how often a bank's router was right, over `all` steps after 0 and at the `final` one.

    A taught panel's row belongs to an adapter that a lesson of its name had trained by then. A row of a
    panel that is still untaught, or of a control, belongs to the base model. A corrected row is left out.
    """
    first_trained: dict[str, dict[str, int]] = {name: {} for name in taught.panels}
    for lesson in taught.lessons:
        for step in range(lesson.start + 1, lesson.end + 1):
            if adapter := adapter_of_step.get(step):
                first_trained[lesson.name].setdefault(adapter, step)

    counts: Json = {when: {kind: {"rows": 0, "right": 0} for kind in _ROW_KINDS} for when in ("all", "final")}
    for name, results in benchmarks.items():
        first_lesson = taught.panels.get(name)
        for step in results.keys() - {0}:
            belongs_to: set[str | None] = {None}
            if first_lesson is None:
                kind = "controls"
            elif step <= first_lesson.start:
                kind = "untaught"
            else:
                kind = "taught"
                belongs_to = {adapter for adapter, since in first_trained[name].items() if since <= step}
            adapters = results[step].adapter[~results[step].among(taught.corrected(name, step))]
            for when in ("all", "final") if step == final_step else ("all",):
                counts[when][kind]["rows"] += len(adapters)
                counts[when][kind]["right"] += sum(adapter in belongs_to for adapter in adapters)
    for kinds in counts.values():
        for count in kinds.values():
            count["accuracy"] = count["right"] / count["rows"] if count["rows"] else None
    return counts
