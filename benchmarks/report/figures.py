"""The figures of one benchmark, in the layout of report.json. The rest of the report only words them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.forgetting import forgetting
from benchmarks.stats.intervals import Difference, Estimate, Figure, Key, compare, estimate
from benchmarks.stats.temporal_grid import temporal_grid
from benchmarks.stats.verdicts import Verdicts
from rewards.verdict import read_verdict

Json = dict[str, Any]


def benchmark_figures(evaluation: Evaluation) -> Json:
    verdicts = _verdicts(evaluation)
    samples, correct = evaluation.count(), evaluation.count(evaluation.correct)
    return {
        "problems": len(evaluation.groups),
        "groups": len(set(evaluation.groups)),
        "settings": evaluation.settings,
        "left_out": evaluation.left_out,
        "checkpoints": _checkpoints(evaluation, verdicts),
        "change": _change(evaluation, verdicts),
        "temporal": _temporal(evaluation),
        "forgetting": _plain(
            estimate(forgetting(samples, correct, has_base=evaluation.has_base), evaluation.groups)
        ),
    }


def _verdicts(evaluation: Evaluation) -> list[Verdicts]:
    """One for each checkpoint, or none unless every gold is True or False."""
    truths = [read_verdict(gold) for gold in evaluation.golds]
    if None in truths:
        return []
    read = {answer: read_verdict(answer) for answer in set(evaluation.answer)}
    says_true, says_false = (
        evaluation.mean(np.array([read[answer] is verdict for answer in evaluation.answer]))
        for verdict in (True, False)
    )
    return [
        Verdicts(np.array(truths), evaluation.pairs, *own)
        for own in zip(says_true.T, says_false.T, strict=True)
    ]


def _checkpoints(evaluation: Evaluation, verdicts: list[Verdicts]) -> list[Json]:
    rates = {
        "accuracy": evaluation.mean(evaluation.correct),
        "accuracy_finished": evaluation.mean(evaluation.correct, among=~evaluation.truncated),
        "reward": evaluation.mean(evaluation.reward, among=np.isfinite(evaluation.reward)),
    }
    figures = {(j, name): Figure.mean(own) for name, grid in rates.items() for j, own in enumerate(grid.T)}
    for j, own in enumerate(verdicts):
        figures |= {(j, name): figure for name, figure in _verdict_figures(own).items()}
    estimates = _plain(estimate(figures, evaluation.groups))
    plain = {
        "samples": evaluation.count().sum(axis=0),
        "truncated": evaluation.mean(evaluation.truncated).mean(axis=0),
        "answered": evaluation.mean(np.array([a is not None for a in evaluation.answer])).mean(axis=0),
        "timeouts": evaluation.count(evaluation.status == "timeout").sum(axis=0),
        "errors": evaluation.count(evaluation.status == "error").sum(axis=0),
    }

    rows = []
    for j, checkpoint in enumerate(evaluation.checkpoints):
        row = asdict(checkpoint) | {name: estimates[j, name] for name in rates}
        row |= {name: values[j].item() for name, values in plain.items()} | {"verdicts": None}
        if verdicts:
            decided, pair_accuracy = verdicts[j].pair_figures()
            row["verdicts"] = {name: estimates[j, name] for name in _verdict_figures(verdicts[j])} | {
                "z": verdicts[j].z(),
                "pairs_decided": decided,
                "pair_accuracy": pair_accuracy,
                "precision_at_1pct": verdicts[j].precision(0.01),
                "says_false": float(verdicts[j].says_false.mean()),
            }
        rows.append(row)
    return rows


def _verdict_figures(verdicts: Verdicts) -> dict[str, Figure]:
    return {
        "balanced_accuracy": verdicts.balanced_accuracy(),
        "gap": verdicts.gap(),
        "coverage": verdicts.coverage(),
        "true_rejected": verdicts.true_rejected(),
    }


def _change(evaluation: Evaluation, verdicts: list[Verdicts]) -> Json | None:
    """From the oldest checkpoint, which is the base model where that was sampled, to the newest."""
    if len(evaluation.checkpoints) < 2:
        return None
    accuracy = evaluation.mean(evaluation.correct)
    sides = {"accuracy": (Figure.mean(accuracy[:, 0]), Figure.mean(accuracy[:, -1]))}
    if verdicts:
        sides["gap"] = (verdicts[0].gap(), verdicts[-1].gap())
    return {"gap": None} | _plain(compare(sides, evaluation.groups))


def _temporal(evaluation: Evaluation) -> list[Json]:
    grid = temporal_grid(evaluation)
    figures = {(k, t, name): figure for (k, t), cell in grid.items() for name, figure in cell.items()}
    sides = {
        (k, t, name): (figures[k, 1, name], figure)
        for (k, t, name), figure in figures.items()
        if t > 1 and (k, 1, name) in figures
    }
    estimates = _plain(estimate(figures, evaluation.groups))
    differences = _plain(compare(sides, evaluation.groups))

    def cell_of(results: Mapping[tuple[int, int, str], Json | None], k: int, t: int) -> Json:
        return {"pass": results[k, t, "pass"], "maj": results[k, t, "maj"], "best": None}

    rows = []
    for k, t in grid:
        over_final = cell_of(differences, k, t) if (k, t, "pass") in differences else None
        rows.append({"k": k, "t": t, **cell_of(estimates, k, t), "over_final": over_final})
    return rows


def _plain(results: Mapping[Key, Estimate | Difference | None]) -> dict[Key, Json | None]:
    return {key: None if result is None else asdict(result) for key, result in results.items()}
