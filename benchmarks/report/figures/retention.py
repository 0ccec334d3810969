"""Counts of the right rows of a taught run's benchmarks, from one state of the run to another.

Such a benchmark has one greedy answer to each problem, at each step at which it was evaluated. A panel is
the benchmark that tests a lesson, and its *own end* is the end of the first lesson of its name.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.data.samples.table import EncodedColumn
from benchmarks.report.wording import Json
from benchmarks.skills.components import component_scores
from benchmarks.stats.evaluations import EvaluationSamples, ProblemColumns, Texts
from rewards.text import contains_text, contains_words

RETENTION_COUNTS = ("problems", "before", "own_end", "final", "lost_count", "gained_count")


@dataclass(frozen=True)
class PanelResult:
    """One benchmark's answers at one step, with an entry per problem.

    An `adapter` of None is the base model, or a model that has no adapters.
    """

    problems: ProblemColumns
    correct: NDArray[np.bool_]
    answer: Texts
    adapter: Texts

    @property
    def right(self) -> int:
        """The number of right answers."""
        return int(self.correct.sum())

    def among(self, ids: Collection[str]) -> NDArray[np.bool_]:
        """Return a mask of the problems that have one of these ids."""
        wanted = set(ids)
        return np.array([problem in wanted for problem in self.problems.id], dtype=bool)


ResultsByStep = dict[int, PanelResult]  # oldest first


def results_by_step(evaluation: EvaluationSamples, samples: pa.Table) -> ResultsByStep:
    """Return a benchmark's answers at each step. `evaluation` has no gaps, and was split from `samples`."""
    draws = evaluation.draws
    adapters = EncodedColumn(samples["adapter"].take(draws.row))
    return {
        checkpoint.step: PanelResult(evaluation.problems, draws.correct[at], draws.answer[at], adapters[at])
        for checkpoint, at in zip(evaluation.checkpoints, evaluation.first_samples.T, strict=True)
    }


def retention(
    before: PanelResult | None,
    own_end: PanelResult | None,
    final: PanelResult | None,
    corrected: Collection[str],
) -> Json:
    """Return a panel's `RETENTION_COUNTS`. A count is null if it needs a result that is missing.

    A row whose fact a later lesson `corrected` is neither lost nor gained.
    """
    any_result = before or own_end or final
    states = {"before": before, "own_end": own_end, "final": final}
    return {
        "problems": len(any_result.correct) if any_result else None,
        **{key: result.right if result else None for key, result in states.items()},
        **_flip_counts(own_end, final, corrected),
    }


def retention_totals(panels: Mapping[str, Json]) -> Json:
    """Sum the counts over the panels that have every one, so that all the sums are of the same rows."""
    complete = [counts for counts in panels.values() if None not in counts.values()]
    sums = {key: sum(counts[key] for counts in complete) if complete else None for key in RETENTION_COUNTS}
    return {"panels": len(complete)} | sums


def drift_from_base(results: ResultsByStep) -> Json:
    """Return how far a benchmark that no lesson teaches has moved from the base model, at its newest step."""
    before, step = results.get(0), max(results)
    final = results[step] if step else None
    counts: Json = {
        "problems": len(results[step].correct),
        "step": step,
        "before": before.right if before else None,
        "final": final.right if final else None,
        **_flip_counts(before, final),
    }
    if not (before and final):
        return counts | dict.fromkeys(("net", "furthest", "changed_count"))
    return counts | {
        "net": final.right - before.right,
        "furthest": max((result.right - before.right for result in results.values()), key=abs),
        "changed_count": int((before.answer != final.answer).sum()),
    }


def retention_matrix(
    benchmarks: Mapping[str, ResultsByStep], panels: Sequence[str], states: Mapping[int, str | None]
) -> Json:
    """Return every benchmark's right rows at each state. `states` has the lesson that ended at each step."""
    right: Json = {
        name: [results[step].right if step in results else None for step in states]
        for name, results in benchmarks.items()
    }
    columns = zip(*(right[name] for name in panels), strict=True)
    return {
        "states": [{"step": step, "after": name} for step, name in states.items()],
        "right": right,
        "total": [None if None in column else sum(column) for column in columns],
    }


def flipped_rows(
    panel: str, own_end: PanelResult, final: PanelResult, corrected: Collection[str]
) -> Iterator[Json]:
    """Yield each row that was lost or gained after the panel's own end, with both of its answers."""
    for row in np.flatnonzero(_flipped(own_end, final, corrected)):
        yield {
            "panel": panel,
            "problem_id": final.problems.id[row],
            "change": "gained" if final.correct[row] else "lost",
            "gold": final.problems.gold[row],
            "own_end": {"answer": own_end.answer[row], "adapter": own_end.adapter[row]},
            "final": {"answer": final.answer[row], "adapter": final.adapter[row]},
        }


def component_counts(skill: str | None, own_end: PanelResult | None, final: PanelResult | None) -> Json:
    """Count the golds that have each part of a structured answer, and the answers that got it right."""
    parts: Json = {}
    for key, result in [("own_end", own_end), ("final", final)]:
        if result is None:
            continue
        cases = zip(result.answer, result.problems.gold, result.problems.grader, strict=True)
        rows = [component_scores(skill, answer or "", gold or "", grader) for answer, gold, grader in cases]
        for part, problems in Counter(part for scores in rows for part in scores).items():
            counts = parts.setdefault(part, {"problems": problems, "own_end": None, "final": None})
            counts[key] = sum(scores.get(part, False) for scores in rows)
    return parts


def facts_figures(
    facts: Json, results: ResultsByStep, steps: Sequence[int], corrected: Mapping[str, str]
) -> Json:
    """Return the figures of a lesson of facts, from its description in run.json and its panel's results.

    Each of the panel's `parts` has its right rows at each of the `steps`, under the whole-word grader and
    the lenient one. `corrected` has the newest value of each row that a later lesson corrects.
    """

    def right(step: int, ids: Collection[str], holds: Callable[[str, str], bool]) -> int | None:
        if step not in results:
            return None
        result = results[step]
        rows = result.among(ids)
        cases = zip(result.answer[rows], result.problems.gold[rows], strict=True)
        return sum(holds(answer or "", gold or "") for answer, gold in cases)

    all_ids = list(map(str, results[min(results)].problems.id)) if results else []
    parts = [("all", all_ids), *facts["kinds"].items()]
    if trained := facts["in_training"]:
        parts += [("in training", trained), ("not in training", sorted({*all_ids} - {*trained}))]
    figures = {key: facts[key] for key in ("facts", "questions", "in_training", "tokens")}
    figures["parts"] = [
        {
            "name": name,
            "problems": len(ids),
            "word": [right(step, ids, contains_words) for step in steps],
            "lenient": [right(step, ids, contains_text) for step in steps],
        }
        for name, ids in parts
    ]
    figures["corrected"] = None
    if corrected and (final := results.get(steps[-1])):
        answers = dict(zip(final.problems.id, final.answer, strict=True))
        updated = sum(contains_words(answers.get(row) or "", value) for row, value in corrected.items())
        figures["corrected"] = {"problems": len(corrected), "ids": list(corrected), "new_value": updated}
    return figures


def _flipped(earlier: PanelResult, later: PanelResult, left_out: Collection[str]) -> NDArray[np.bool_]:
    return (earlier.correct != later.correct) & ~later.among(left_out)


def _flip_counts(
    earlier: PanelResult | None, later: PanelResult | None, left_out: Collection[str] = ()
) -> Json:
    if not (earlier and later):
        return {"lost_count": None, "gained_count": None}
    flipped = _flipped(earlier, later, left_out)
    return {
        "lost_count": int((flipped & earlier.correct).sum()),
        "gained_count": int((flipped & later.correct).sum()),
    }
