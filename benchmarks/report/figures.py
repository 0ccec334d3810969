"""The figures of one benchmark, in the layout of report.json. The rest of the report only words them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from benchmarks.report.changes import change, correct_family, correct_grid, plain
from benchmarks.report.judged import mark_counts
from benchmarks.report.options import Options
from benchmarks.report.regressions import run_regressions
from benchmarks.report.wording import Json
from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.forgetting import forgetting, lost_at_k, transition
from benchmarks.stats.intervals import Figure, compare, estimate
from benchmarks.stats.rates import Rates, checkpoint_rates
from benchmarks.stats.significance import detectable
from benchmarks.stats.temporal_grid import SELECTIONS, estimable, powers_of_two, samples_saved, temporal_grid
from sampling.temporal.pass_at_k import pass_at_k


def benchmark_figures(sampled: Evaluation, evaluation: Evaluation, options: Options) -> Json:
    """`evaluation` is the part of `sampled` that has no gaps."""
    rates, groups = checkpoint_rates(evaluation), evaluation.problems.group
    checkpoints = checkpoint_rows(evaluation, rates, options.base_rate)
    moved = change(rates[:1], rates[-1:], groups) if len(rates) > 1 else None
    accuracy = (moved or checkpoints[0])["accuracy"]
    kept = {own.step for own in evaluation.checkpoints}
    return {
        # With one model, the other is taken to be as uncertain, and unrelated.
        **extent([evaluation], accuracy, 1 if moved else math.sqrt(2)),
        "metric": evaluation.metric,
        "settings": evaluation.settings,
        "left_out": [own.name for own in sampled.checkpoints if own.step not in kept],
        "left_out_problems": sorted(set(sampled.problems.id) - set(evaluation.problems.id)),
        "mixture": _is_mixture(evaluation),
        "checkpoints": checkpoints,
        "change": moved,
        **run_regressions(evaluation, mixture=_is_mixture(evaluation)),
        **_temporal(evaluation, options),
        **_forgetting(evaluation, options),
    }


def extent(evaluations: Sequence[Evaluation], accuracy: Json | None, widening: float = 1) -> Json:
    """How much evidence there is. Widened, the interval of `accuracy` is that of a difference."""
    problems, samples = evaluations[0].problems, max(int(own.samples[:, -1].sum()) for own in evaluations)
    groups = len(set(problems.group))
    least = detectable((accuracy["high"] - accuracy["low"]) * widening, groups, samples) if accuracy else None
    return {"problems": len(problems.id), "groups": groups, "detectable": least}


def checkpoint_rows(evaluation: Evaluation, rates: Sequence[Rates], base_rate: float) -> list[Json]:
    figures = [own.figures() | own.verdict_figures() for own in rates]
    draws, samples = evaluation.draws, evaluation.samples
    # A reward function may read the whole reply, so a reply with no box is no fault.
    answered = draws.answered if evaluation.has_accuracy else np.full(len(draws.row), np.nan)
    totals = {
        "samples": samples.sum(axis=0),
        "fewest_samples": samples.min(axis=0),
        "most_samples": samples.max(axis=0),
        "truncated": evaluation.mean(draws.truncated).mean(axis=0),
        "answered": evaluation.mean(answered).mean(axis=0),
        "timeouts": evaluation.count(draws.status == "timeout").sum(axis=0),
        "errors": evaluation.count(draws.status == "error").sum(axis=0),
    }
    rows = []
    for j, (estimates, own) in enumerate(zip(_estimates(figures, evaluation), rates, strict=True)):
        row = asdict(evaluation.checkpoints[j]) | {name: estimates.pop(name) for name in own.figures()}
        row |= {name: _known(values[j].item()) for name, values in totals.items()} | {"verdicts": None}
        if verdicts := own.verdicts:
            decided, pair_accuracy = verdicts.pair_figures()
            row["verdicts"] = estimates | {
                "z": verdicts.z(),
                "pairs_decided": decided,
                "pair_accuracy": pair_accuracy,
                "precision_at_1pct": verdicts.precision(0.01),
                "base_rate": base_rate,
                "precision": verdicts.precision(base_rate),
                "says_false": _known(float(verdicts.says_false.mean())),
                "true_claims": int(verdicts.is_true.sum()),
                "confusion": verdicts.confusion(),
            }
        rows.append(row)
    if evaluation.is_judged:
        return [row | marks for row, marks in zip(rows, mark_counts(evaluation), strict=True)]
    return rows


def _is_mixture(evaluation: Evaluation) -> bool:
    """Unrelated models are numbered from 1, under names of their own."""
    pool = evaluation.checkpoints[evaluation.has_base :]
    numbered = [own.step for own in pool] == list(range(1, len(pool) + 1))
    return len(pool) > 1 and numbered and not all(own.name.endswith(str(own.step)) for own in pool)


def _temporal(evaluation: Evaluation, options: Options) -> Json:
    """The temporal cells, and Pass@k against the base model. They share their resamples, which are slow."""
    cells, groups = options.cells([evaluation]), evaluation.problems.group
    alone = estimable(evaluation, [k for k, _ in cells], [1]) if cells else []
    grid = temporal_grid(evaluation, sorted({*cells, *alone}))
    paired = [(k, t) for k, t in cells if t > 1 and (k, 1) in alone]
    sides = {(k, t, name): (grid[k, 1, name], grid[k, t, name]) for k, t in paired for name in SELECTIONS}
    ks, samples, right = _ks_against_base(evaluation, options), evaluation.samples, evaluation.right
    ends = {
        (k, 1, end): Figure.mean(pass_at_k(samples[:, [j]], right[:, [j]], k))
        for k in ks
        for end, j in [("base", 0), ("last", -1)]
    }
    sides |= {(k, 1, "change"): (ends[k, 1, "base"], ends[k, 1, "last"]) for k in ks}
    estimates, differences = plain(estimate(grid | ends, groups)), plain(compare(sides, groups))
    changes = {k: differences.pop((k, 1, "change")) for k in ks}
    correct_family(changes.values())
    correct_grid(differences)

    def cell_of(results: Mapping[tuple[int, int, str], Json | None], k: int, t: int) -> Json:
        return {name: results[k, t, name] for name in SELECTIONS}

    savings = [samples_saved(evaluation, t) for t in sorted({t for _, t in cells} - {1})]
    return {
        "pass_at_k": [
            {"k": k, "base": estimates[k, 1, "base"], "last": estimates[k, 1, "last"], "change": changes[k]}
            for k in ks
        ],
        "temporal": [
            {"k": k, "t": t, **cell_of(estimates, k, t)}
            | {"over_final": cell_of(differences, k, t) if (k, t) in paired else None}
            for k, t in cells
        ],
        "samples_saved": [
            {"t": own.t, "k": own.k, "matches_k": own.matches_k, "pass": own.rate}
            for own in savings
            if own.rate and own.matches_k > 1
        ],
    }


def _ks_against_base(evaluation: Evaluation, options: Options) -> list[int]:
    """The numbers of draws that both the base model and the last checkpoint have samples for."""
    if not (evaluation.has_accuracy and evaluation.has_base and len(evaluation.checkpoints) > 1):
        return []
    fewest = int(evaluation.samples[:, [0, -1]].min())
    return [k for k in sorted({*options.ks}) or powers_of_two(fewest) if k <= fewest]


def _forgetting(evaluation: Evaluation, options: Options) -> Json:
    samples, right = evaluation.samples, evaluation.right
    names = [own.name for own in evaluation.checkpoints]
    ks = _ks_against_base(evaluation, options)
    blocks = [forgetting(samples, right, has_base=evaluation.has_base)]
    blocks += [lost_at_k(samples, right, k) for k in ks]
    blocks += [transition(samples[:, j : j + 2], right[:, j : j + 2]) for j in range(len(names) - 1)]
    if not evaluation.has_accuracy:
        return {"forgetting": dict.fromkeys(blocks[0]), "lost_at_k": [], "transitions": []}
    scores, *rest = _estimates(blocks, evaluation)
    return {
        "forgetting": scores,
        "lost_at_k": [{"k": k} | own for k, own in zip(ks, rest, strict=False)],
        "transitions": [
            {"from": names[j], "to": names[j + 1]} | own for j, own in enumerate(rest[len(ks) :])
        ],
    }


def _estimates(blocks: Sequence[Mapping[str, Figure]], evaluation: Evaluation) -> list[Json]:
    figures = {(j, name): figure for j, block in enumerate(blocks) for name, figure in block.items()}
    estimates = plain(estimate(figures, evaluation.problems.group))
    return [{name: estimates[j, name] for name in block} for j, block in enumerate(blocks)]


def _known(value: float) -> float | None:
    return None if np.isnan(value) else value
