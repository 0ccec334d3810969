"""What a run's figures say, in plain sentences."""

from collections.abc import Iterator, Mapping

from benchmarks.report.figures import Json
from benchmarks.report.wording import (
    counted,
    direction,
    label,
    p_value,
    percent,
    percent_range,
    points,
    points_range,
)


def outcome(benchmark: Json) -> int | None:
    """1 if the model got significantly better, −1 if worse, else 0; None with nothing to compare.

    On true and false claims only the gap shows a gain: accuracy also rises when the model merely
    learns to give a verdict.
    """
    if (change := benchmark["change"]) is None:
        return None
    accuracy = direction(change["accuracy"])
    return accuracy if change["gap"] is None else direction(change["gap"]) or min(accuracy, 0)


def accuracy_moved(benchmark: Json) -> bool:
    return benchmark["change"] is not None and direction(benchmark["change"]["accuracy"]) != 0


def headline(benchmarks: Mapping[str, Json]) -> str:
    """One sentence on the whole run."""
    if not benchmarks:
        return "No benchmark has been sampled, so there are no figures. Name one in eval.benchmarks."
    outcomes = {name: outcome(benchmark) for name, benchmark in benchmarks.items()}
    if set(outcomes.values()) == {None}:
        return "Only one model has been evaluated, so there is no change to measure."
    moved = [
        f"{word} on {', '.join(names)}"
        for word, sign in [("better", 1), ("worse", -1)]
        if (names := [name for name, own in outcomes.items() if own == sign])
    ]
    if moved:
        return f"The model got significantly {', and '.join(moved)}."
    if any(map(accuracy_moved, benchmarks.values())):
        return "Accuracy rose, but the model is not measurably better at telling true claims from false."
    return "The run shows no significant gain on any benchmark. The warnings say why."


def findings(benchmark: Json) -> list[str]:
    """Accuracy, the gap, temporal sampling and losses, a sentence or two for each."""
    return [*_accuracy(benchmark), *_gap(benchmark), *_temporal(benchmark), *_lost(benchmark)]


def _accuracy(benchmark: Json) -> Iterator[str]:
    course = [f"{_rate(own['accuracy'])} at {label(own)}" for own in _ends(benchmark)]
    yield _course("Accuracy", course, benchmark["change"] and benchmark["change"]["accuracy"])


def _gap(benchmark: Json) -> Iterator[str]:
    gaps = [own["verdicts"] and own["verdicts"]["gap"] for own in _ends(benchmark)]
    if all(gaps):
        course = [f"{points(gap['value'])} points ({points_range(gap)})" for gap in gaps]
        change = benchmark["change"] and benchmark["change"]["gap"]
        yield _course(
            "The gap (how much more often a false claim is called False than a true one)", course, change
        )


def _temporal(benchmark: Json) -> Iterator[str]:
    # Chosen by its size alone: to quote the best cell would be to pick a lucky one.
    cells = [cell for cell in benchmark["temporal"] if cell["k"] >= max(2, cell["t"])]
    if not cells:
        return
    cell = max(cells, key=lambda cell: (cell["over_final"] is not None, cell["k"], cell["t"]))
    k, t = cell["k"], cell["t"]
    if not cell["pass"]["value"]:
        return
    # Two draws cannot outvote the first.
    for name, key in [("Pass", "pass"), ("Maj", "maj")] if k > 2 else [("Pass", "pass")]:
        if t == 1:
            yield f"{name}@{k} of the last checkpoint is {_rate(cell[key])}."
            continue
        sentence = f"{name}@{k} over the last {t} checkpoints is {_rate(cell[key])}"
        if cell["over_final"]:
            over = cell["over_final"][key]
            sentence += f", against {percent(over['a'])} from the last alone: {_difference(over)}"
        yield sentence + "."


def _lost(benchmark: Json) -> Iterator[str]:
    lost, chance = benchmark["forgetting"]["lost"], benchmark["forgetting"]["lost_by_chance"]
    if lost and chance and lost["value"]:
        yield (
            f"With one draw each, {percent(lost['value'])} of problems are right at the base model and "
            f"wrong at the end; sampling alone would give {percent(chance['value'])}."
        )


def _ends(benchmark: Json) -> list[Json]:
    first, *later = benchmark["checkpoints"]
    return [first, *later[-1:]]


def _course(subject: str, course: list[str], change: Json | None) -> str:
    if change is None:
        return f"{subject} is {course[0]}."
    return f"{subject} went from {course[0]} to {course[1]}. That is {_difference(change)}."


def _rate(figure: Json) -> str:
    return f"{percent(figure['value'])} ({percent_range(figure)})"


def _difference(difference: Json) -> str:
    meaning = {1: "a significant gain", 0: "not significant", -1: "a significant loss"}[direction(difference)]
    return (
        f"{points(difference['difference'])} points "
        f"({points_range(difference)}, {p_value(difference['p'])}), {meaning}"
    )


def size(benchmark: Json) -> str:
    """How much evidence there is, such as "200 problems in 100 groups"."""
    problems = counted(benchmark["problems"], "problem")
    if benchmark["groups"] == benchmark["problems"]:
        return problems
    return f"{problems} in {counted(benchmark['groups'], 'group')}"
