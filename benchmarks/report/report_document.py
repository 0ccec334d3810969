"""report.json: each run's figures, what they say, and how later runs differ from the first."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from benchmarks.report.benchmark_warnings import benchmark_warnings, unsampled
from benchmarks.report.changes import correct_across, correct_family, plain
from benchmarks.report.figures import benchmark_figures
from benchmarks.report.findings import findings
from benchmarks.report.guard import guard_warnings
from benchmarks.report.headlines import accuracy_moved, headline, outcome, rivalry, unsampled_end
from benchmarks.report.judged import judged_block, other_judges
from benchmarks.report.judged_wording import judged_findings, judged_warnings, with_balance
from benchmarks.report.mismatches import (
    MISMATCH_REMEDY,
    changed_questions,
    mismatch_sentence,
    mismatched_problems,
)
from benchmarks.report.options import Options, unmet_cells
from benchmarks.report.recipes import recipe_differences, same_recipe_sentence
from benchmarks.report.regressions import correct_regressions
from benchmarks.report.teaching.figures import as_worded, teaching_figures
from benchmarks.report.teaching.sentences import (
    side_by_side_headline,
    teaching_findings,
    teaching_headline,
    teaching_warnings,
)
from benchmarks.report.training_warnings import Metrics, reward_trend, training_faults, why_no_gain
from benchmarks.report.wording import Json, counted
from benchmarks.samples.inputs import Samples
from benchmarks.stats.evaluations import Evaluation, split_evaluations
from benchmarks.stats.intervals import compare
from benchmarks.stats.pairing import aligned, counterpart, unshared
from benchmarks.stats.rates import checkpoint_rates
from sampling.records.errors import UsageError


def report_document(samples: Samples, options: Options) -> tuple[Json, list[Evaluation]]:
    """The report, and the evaluations that its figures are of."""
    several = len(samples.runs) > 1
    sampled = split_evaluations(samples.table)
    notes: list[str] = []
    whole = [_comparable(evaluation, samples, options.common, notes) for evaluation in sampled]
    unmet = list(unmet_cells(options, {f"{own.run}, " * several + own.name: [own] for own in whole}))

    reached = {
        run: max(
            [samples.reached.get(run, 0), *(part.checkpoints[-1].step for part in sampled if part.run == run)]
        )
        for run in samples.runs
    }

    runs: dict[str, dict[str, Json]] = {run: {} for run in samples.runs}
    for all_of_it, own in zip(sampled, whole, strict=True):
        steered = own.name in samples.steered.get(own.run, ())
        judged = judged_block(own, [peer for peer in whole if peer.run == own.run])
        runs[own.run][own.name] = benchmark_figures(all_of_it, own, options) | {
            "steered": steered,
            "judged": judged,
        }
    warnings = [
        f"{run}: " * several + own for run, looks in samples.guard.items() for own in guard_warnings(looks)
    ]
    taught = {
        run: teaching_figures(own, [one for one in whole if one.run == run], samples.table)
        for run, own in samples.taught.items()
    }
    for run, benchmarks in runs.items():
        correct_across(own["change"] for own in benchmarks.values())
        correct_regressions(benchmarks.values())
        with_balance(benchmarks)
        if run in taught:
            runs[run] = _word_teaching(taught[run], benchmarks)
            warnings += [f"{run}: " * several + own for own in teaching_warnings(taught[run], benchmarks)]
            continue
        runs[run] = {name: {"findings": _findings(own), **own} for name, own in benchmarks.items()}
        warnings += [
            f"{run}, " * several + own
            for own in _warnings(benchmarks, samples.training.get(run, []), reached[run], several)
        ]

    first = samples.runs[0]
    headlines = {
        run: _headline(benchmarks, taught.get(run), reached[run]) for run, benchmarks in runs.items()
    }
    document: Json = {
        "headline": headlines[first],
        "warnings": warnings,
        "run": first,
        **taught.get(first, {}),
        "benchmarks": runs[first],
        "guard": {run: list(map(asdict, looks)) for run, looks in samples.guard.items()},
    }
    if several:
        rivals = _rivals({run: [own for own in whole if own.run == run] for run in runs}, samples, warnings)
        moved = [
            f"{run}: {headlines[run]}"
            for run, own in runs.items()
            if run in samples.reached or any(one["change"] for one in own.values())
        ]
        against = rivalry(first, rivals, not all(evaluation.has_accuracy for evaluation in whole))
        said = [side_by_side_headline(taught)] if len(taught) == len(runs) else [*against, *moved]
        document["headline"] = " ".join([*_same_recipes(samples, runs), *said])
        each = {run: taught.get(run, {}) | {"benchmarks": own} for run, own in runs.items()}
        document |= {"runs": each, "rivals": rivals}
    return document | {"warnings": [*warnings, *notes, *unmet, *samples.notes]}, whole


def _comparable(sampled: Evaluation, samples: Samples, common: bool, notes: list[str]) -> Evaluation:
    """The part of an evaluation in which every checkpoint was asked the same problems."""
    whole = sampled.whole(common=common)
    if not len(whole.problems.id):
        raise UsageError(
            f"No problem of {whole.name} was sampled at every checkpoint of {whole.run}. Check that a "
            "problem has the same problem_id throughout."
        )
    if not (changed := changed_questions(whole, samples.table)):
        return whole
    fault = mismatch_sentence(changed, whole.name, f"the checkpoints of {whole.run}")
    if not common or not (rest := aligned([whole], without=changed)):
        raise UsageError(f"{fault} {MISMATCH_REMEDY}")
    notes.append(f"{fault} The figures are of the rest.")
    return rest[0]


def _headline(benchmarks: Mapping[str, Json], taught: Json | None, reached: int) -> str:
    last_steps = {name: benchmark["checkpoints"][-1]["step"] for name, benchmark in benchmarks.items()}
    if not taught:
        return unsampled_end("The run", reached, last_steps) + headline(benchmarks)
    # Its panels are not all read at every step, and its headline opens with the lessons that it covers.
    cut_short = unsampled_end("The run", reached, {"": max(last_steps.values(), default=reached)})
    return f"{teaching_headline(taught['teaching'])} {cut_short}".rstrip()


def _last_sampled(benchmarks: Mapping[str, Json]) -> int | None:
    return max((benchmark["checkpoints"][-1]["step"] for benchmark in benchmarks.values()), default=None)


def _same_recipes(samples: Samples, runs: Mapping[str, Mapping[str, Json]]) -> Iterator[str]:
    """Name the later runs that differ from the first in nothing but their seed."""
    first, *later = runs
    for run in later:
        if {first, run} <= samples.recipes.keys() and _last_sampled(runs[run]) == _last_sampled(runs[first]):
            differences = recipe_differences([samples.recipes[first]], [samples.recipes[run]])
            yield from filter(None, [same_recipe_sentence(differences, first, run)])


def _findings(benchmark: Json) -> list[str]:
    return judged_findings(benchmark, benchmark["change"]) if benchmark["judged"] else findings(benchmark)


def _word_teaching(run: Json, benchmarks: Mapping[str, Json]) -> dict[str, Json]:
    """Gives a taught run its findings. Returns its benchmarks with theirs, in the order of the lessons."""
    run["teaching"] = {"findings": list(teaching_findings(run["teaching"])), **run["teaching"]}
    panels = run["retention"]
    return {
        name: {"findings": _findings(as_worded(own, is_panel=name in panels)), **own}
        for name in [*panels, *benchmarks]
        if (own := benchmarks.get(name))
    }


def _rivals(
    runs: Mapping[str, list[Evaluation]], samples: Samples, warnings: list[str]
) -> dict[str, dict[str, Json]]:
    """The accuracy, or else the reward, of each later run's last checkpoint, against the first run's."""
    (first, own), *later = runs.items()
    rivals: dict[str, dict[str, Json]] = {run: {} for run, _ in later}
    for run, theirs in later:
        for a in own:
            if (b := counterpart(a, own, theirs)) is None:
                continue
            if why := other_judges([a, b]):
                warnings.append(f"{run}, {b.name}: {why}")
                continue
            if lacking := unshared([a, b]):
                warnings.append(
                    f"{run}, {b.name}: It is compared with {first} on their common problems only, without "
                    f"{counted(len(lacking), 'problem')} such as {lacking[0]}."
                )
            if a.settings and b.settings and a.settings != b.settings:
                warnings.append(
                    f"{run}, {b.name}: Its settings ({b.settings}) are not those of {first} ({a.settings})."
                )
            pair = aligned([a, b])
            if pair and (mismatched := mismatched_problems(pair, [samples.table] * 2)):
                fault = mismatch_sentence(mismatched, b.name, f"{first} and {run}")
                warnings.append(f"{fault} Those are not compared. {MISMATCH_REMEDY}")
                pair = aligned(pair, without=mismatched)
            if pair:
                metric = pair[0].metric
                left, right = (checkpoint_rates(side)[-1].figures()[metric] for side in pair)
                if difference := plain(compare({0: (left, right)}, pair[0].problems.group))[0]:
                    rivals[run][b.name] = difference | {"metric": metric}
    correct_family(difference for own in rivals.values() for difference in own.values())
    return rivals


def _warnings(
    benchmarks: Mapping[str, Json], metrics: Metrics, last_step: int, several: bool
) -> Iterator[str]:
    if metrics:
        yield from (
            "training: " * several + own for own in _training_warnings(benchmarks, metrics, last_step)
        )
    for name, benchmark in benchmarks.items():
        if judged := benchmark["judged"]:
            balanced = benchmarks.get(judged["balanced"], {}).get("change")
            found = [
                *judged_warnings(benchmark, benchmark["change"], balanced),
                *unsampled(benchmark, last_step, trained=False),
            ]
        else:
            found = list(benchmark_warnings(benchmark, last_step, trained=bool(metrics)))
        yield from (f"{name}: {own}" for own in found)


def _training_warnings(benchmarks: Mapping[str, Json], metrics: Metrics, last_step: int) -> Iterator[str]:
    yield from training_faults(metrics)
    outcomes = {outcome(own["change"]) for own in benchmarks.values() if own["change"]}
    if outcomes and 1 not in outcomes:
        reasons = why_no_gain(metrics, last_step)
        yield from reasons
        # Where accuracy moved, that benchmark's own warning says why it is no gain.
        if not reasons and not any(map(accuracy_moved, benchmarks.values())):
            yield reward_trend(metrics)
