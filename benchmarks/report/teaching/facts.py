"""What the report adds for lessons of facts."""

from collections.abc import Callable, Collection, Mapping, Sequence

from benchmarks.report.teaching.readings import Readings
from benchmarks.report.wording import Json
from benchmarks.samples.taught import Line
from rewards.replies import holds_text, holds_words


def facts_figures(
    facts: Line, readings: Readings, steps: Sequence[int], corrected: Mapping[str, str]
) -> Json:
    """Each of a panel's `parts` has its right rows at each of the `steps`, under both graders."""

    def right(step: int, ids: Collection[str], holds: Callable[[str, str], bool]) -> int | None:
        if (own := readings.get(step)) is None:
            return None
        rows = own.among(ids)
        cases = zip(own.answer[rows], own.problems.gold[rows], strict=True)
        return sum(holds(answer or "", gold or "") for answer, gold in cases)

    everything = [str(own) for own in readings[min(readings)].problems.id] if readings else []
    parts = [("all", everything), *facts["kinds"].items()]
    if trained := facts["in_training"]:
        parts += [("in training", trained), ("not in training", sorted({*everything} - {*trained}))]
    figures = {key: facts[key] for key in ("facts", "questions", "in_training", "tokens")}
    figures["parts"] = [
        {"name": name, "problems": len(ids)}
        | {"word": [right(step, ids, holds_words) for step in steps]}
        | {"lenient": [right(step, ids, holds_text) for step in steps]}
        for name, ids in parts
    ]
    figures["corrected"] = None
    if corrected and (final := readings.get(steps[-1])):
        answers = dict(zip(final.problems.id, final.answer, strict=True))
        won = sum(holds_words(answers.get(row) or "", value) for row, value in corrected.items())
        figures["corrected"] = {"problems": len(corrected), "ids": list(corrected), "new_value": won}
    return figures


def cross_figures(lines: Sequence[Line], step: int) -> Json:
    """By the way of answering."""
    ways: dict[str, list[Line]] = {}
    for line in lines:
        if line["step"] == step:
            ways.setdefault(line["way"], []).append(line)
    return {
        way: {
            "problems": len(own),
            **{key: sum(line[key] for line in own) for key in ("correct", "values", "values_right")},
            "decisions": sum(line["decision_right"] is not None for line in own),
            "decisions_right": sum(bool(line["decision_right"]) for line in own),
            "most_calls": max(sum(step["role"] != "calculator" for step in line["steps"]) for line in own),
        }
        for way, own in ways.items()
    }
