"""compare.json: side B against side A, problem by problem."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from benchmarks.report.benchmark_warnings import comparison_warnings
from benchmarks.report.changes import GAINS, RATES, VERDICT_RATES, change, correct_across, correct_grid, plain
from benchmarks.report.figures import checkpoint_rows, extent
from benchmarks.report.findings import comparison_findings
from benchmarks.report.headlines import comparison_headline, unsampled_end
from benchmarks.report.judged import judged_block, other_judges
from benchmarks.report.judged_wording import judged_findings, judged_warnings, with_balance
from benchmarks.report.mismatches import (
    MISMATCH_REMEDY,
    differing_golds,
    mismatch_sentence,
    mismatched_problems,
)
from benchmarks.report.options import Options, unmet_cells
from benchmarks.report.recipes import recipe_differences, same_recipe_sentence, unlike_seeds
from benchmarks.report.regressions import correct_regressions, side_regressions
from benchmarks.report.teaching.figures import as_worded
from benchmarks.report.wording import Json, counted, listed
from benchmarks.samples.sides import Seed, Side
from benchmarks.stats.evaluations import Evaluation, split_evaluations
from benchmarks.stats.forgetting import chance_loss
from benchmarks.stats.intervals import Figure, estimate
from benchmarks.stats.pairing import aligned, counterpart, ending_at, unshared
from benchmarks.stats.rates import checkpoint_rates
from benchmarks.stats.seeds import compare_seeds
from benchmarks.stats.temporal_grid import SELECTIONS, temporal_grid
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Pairing:
    """One benchmark's evaluations, one for each seed, on the same problems and under the same name."""

    a: list[Evaluation]
    b: list[Evaluation]


def compare_document(a: Side, b: Side, options: Options) -> tuple[Json, list[Pairing]]:
    """The comparison, and the evaluations that its figures are of."""
    notes: list[str] = []
    pairings = {own.a[0].name: own for own in _pairings(a, b, options.common, notes)}
    notes += unmet_cells(options, {name: own.a + own.b for name, own in pairings.items()})
    peers = [own.a[0] for own in pairings.values()]
    benchmarks: dict[str, Json] = {
        name: _figures(own, options) | {"judged": judged_block(own.a[0], peers)}
        for name, own in pairings.items()
    }
    with_balance(benchmarks)
    changes = {name: own.pop("change") for name, own in benchmarks.items()}
    correct_across(changes.values())
    correct_regressions(benchmarks.values())

    taught = [seed.samples.taught[seed.run] for seed in a.seeds + b.seeds if seed.run in seed.samples.taught]
    warnings = []
    for name, own in benchmarks.items():
        moved = changes[name]
        verdicts = (
            {key: moved[key] for key in (*VERDICT_RATES, *GAINS)} if moved["balanced_accuracy"] else None
        )
        own |= {key: moved[key] for key in RATES} | {"verdicts": verdicts}
        if judged := own["judged"]:
            said, doubts = (
                judged_findings(own, moved),
                judged_warnings(own, moved, changes.get(judged["balanced"])),
            )
        else:
            worded = as_worded(own, is_panel=any(name in one.panels for one in taught)) if taught else own
            said, doubts = comparison_findings(worded, moved), comparison_warnings(worded, moved)
        benchmarks[name] = {"findings": said, **own}
        warnings += [f"{name}: {sentence}" for sentence in doubts]
    notes += [note for seed in a.seeds + b.seeds for note in seed.samples.notes]
    first = next(iter(pairings.values()))
    recipes = [[seed.samples.recipes.get(seed.run) for seed in side.seeds] for side in (a, b)]
    known = [[recipe for recipe in side if recipe] for side in recipes]
    differences = recipe_differences(*known) if known == recipes else None
    notes += [*unlike_seeds("A", known[0]), *unlike_seeds("B", known[1])]
    return {
        "headline": _headline(a, b, benchmarks, changes, differences),
        "warnings": [*warnings, *dict.fromkeys(notes)],
        "recipe_differences": differences,
        "a": _described(a, first.a),
        "b": _described(b, first.b),
        "benchmarks": benchmarks,
    }, list(pairings.values())


def _headline(a: Side, b: Side, benchmarks: Json, changes: Json, differences: list[Json] | None) -> str:
    """The result, after whatever a reader must know first: missing samples, or that only the seed differs."""
    seeds = len(a.seeds), len(b.seeds)
    text = comparison_headline(benchmarks, changes, seeds)
    steps = {seed.step for seed in a.seeds + b.seeds}
    if differences is not None and 0 not in steps:
        if len(steps) == 1 and (same := same_recipe_sentence(differences, "A", "B")):
            text = f"{same} {text}"
        elif differences and seeds == (1, 1):
            text += " Each side is one run, so the luck of its seed may be part of a difference."
    cut_short = [
        unsampled_end(
            name if len(side.seeds) == 1 else f"{name} ({seed.name})", seed.wanted_step, {"": seed.step}
        )
        for name, side in [("A", a), ("B", b)]
        for seed in side.seeds
    ]
    return "".join([*cut_short, text])


def _described(side: Side, evaluations: list[Evaluation]) -> Json:
    return {
        "label": side.label,
        "checkpoints": [{"run": own.run} | asdict(own.checkpoints[-1]) for own in evaluations],
    }


def _pairings(a: Side, b: Side, common: bool, notes: list[str]) -> Iterator[Pairing]:
    split = {id(seed.samples): seed.samples for seed in a.seeds + b.seeds}
    evaluations = {key: split_evaluations(samples.table) for key, samples in split.items()}
    runs = [_evaluations(seed, evaluations[id(seed.samples)]) for seed in a.seeds + b.seeds]
    matches = [[counterpart(own, runs[0], run) for run in runs] for own in runs[0]]
    matched = [[own for own in match if own] for match in matches if all(match)]
    if not matched:
        held = [listed([own.name for own in run]) for run in (runs[0], runs[-1])]
        raise UsageError(
            f"No benchmark was sampled on both sides: {a.label} has {held[0]}, and {b.label} has {held[1]}. "
            "Give a benchmark the same name, and the same settings if it has several, in every input."
        )
    used = {id(own) for match in matched for own in match}
    if unused := sorted({own.name for run in runs for own in run if id(own) not in used}):
        notes.append(f"Left out, as not sampled at the compared checkpoints of both sides: {listed(unused)}.")
    unlike = [f"{match[0].name}: {why}" for match in matched if (why := other_judges(match))]
    if len(unlike) == len(matched):
        raise UsageError(unlike[0])
    notes += unlike
    for match in (match for match in matched if not other_judges(match)):
        name = next((own.name for own in match if own.name != "default"), "default")
        parts = [replace(own, name=name) for own in aligned(match)]
        mismatched = (
            mismatched_problems(parts, [seed.samples.table for seed in a.seeds + b.seeds]) if parts else []
        )
        if mismatched:
            fault = mismatch_sentence(mismatched, name, "the sides")
            if not (parts := aligned(parts, without=mismatched)):
                raise UsageError(f"{fault} {MISMATCH_REMEDY}")
            if not common:
                raise UsageError(f"{fault} {MISMATCH_REMEDY} --common compares only the rest.")
            notes.append(f"{fault} The figures are of the rest.")
        if lacking := unshared(match):
            fault = (
                f"{counted(len(lacking), 'problem')} of {name} {'is' if len(lacking) == 1 else 'are'} on "
                f"one side only: {listed(lacking)}."
            )
            if not parts:
                raise UsageError(
                    f"{fault} None is on both. Give a problem the same problem_id on both sides."
                )
            if not common:
                raise UsageError(
                    f"{fault} Give --common to compare the {len(parts[0].problems.id):,} that are on both."
                )
            notes.append(f"{fault} The figures are of the rest.")
        if ids := differing_golds(parts):
            notes.append(
                f"{name}: The sides have different golds for {listed(ids)}. Check that an id names the same "
                "problem on both."
            )
        yield Pairing(parts[: len(a.seeds)], parts[len(a.seeds) :])


def _evaluations(seed: Seed, evaluations: list[Evaluation]) -> list[Evaluation]:
    ended = (ending_at(own, seed.step) for own in evaluations if own.run == seed.run)
    return [replace(own, run=seed.name) for own in ended if own]


def _figures(pairing: Pairing, options: Options) -> Json:
    both, groups = pairing.a + pairing.b, pairing.a[0].problems.group
    last = [_last(own) for own in both]
    rates = [checkpoint_rates(own)[0] for own in last]
    rows = [
        {"run": own.run} | checkpoint_rows(own, [one], options.base_rate)[0]
        for own, one in zip(last, rates, strict=True)
    ]
    seeds = len(pairing.a)
    moved = change(rates[:seeds], rates[seeds:], groups)
    before, after = (
        np.mean([own.accuracy for own in side], axis=0) for side in (rates[:seeds], rates[seeds:])
    )
    chance = np.mean([chance_loss(own.samples[:, 0], own.right[:, 0]) for own in last[:seeds]], axis=0)
    chance = np.where(np.isnan(before), np.nan, chance)  # where there is no accuracy
    swaps = {"lost": before * (1 - after), "gained": (1 - before) * after, "lost_by_chance": chance}
    return {
        **extent(last, moved["accuracy"]),
        "metric": last[0].metric,
        "settings": {"a": pairing.a[0].settings, "b": pairing.b[0].settings},
        "change": moved,
        **side_regressions(last[:seeds], last[seeds:]),
        **plain(estimate({name: Figure.mean(own) for name, own in swaps.items()}, groups)),
        "temporal": _temporal(pairing, options),
        "sides": {"a": rows[:seeds], "b": rows[seeds:]},
    }


def _last(evaluation: Evaluation) -> Evaluation:
    size = len(evaluation.checkpoints)
    return evaluation.select(evaluation.samples.any(axis=1), np.arange(size) == size - 1)


def _temporal(pairing: Pairing, options: Options) -> list[Json]:
    cells = options.cells(pairing.a + pairing.b)
    a, b = ([temporal_grid(own, cells) for own in side] for side in (pairing.a, pairing.b))
    sides = {key: ([grid[key] for grid in a], [grid[key] for grid in b]) for key in a[0]}
    differences = plain(compare_seeds(sides, pairing.a[0].problems.group))
    correct_grid(differences)
    return [{"k": k, "t": t} | {name: differences[k, t, name] for name in SELECTIONS} for k, t in cells]
