"""What counts as a gain or a loss, and the sentence that opens a report."""

from collections.abc import Iterator, Mapping

from benchmarks.report.regressions import regression_headline
from benchmarks.report.wording import (
    Json,
    counted,
    direction,
    label,
    listed,
)


def outcome(change: Json) -> int:
    """1 if the model got significantly better, −1 if worse, and otherwise 0.

    On true and false claims only the gap shows a gain: accuracy also rises when the model merely
    learns to give a verdict. A benchmark with no accuracy has only its reward.
    """
    if change["accuracy"] is None:
        return direction(change["reward"])
    accuracy = direction(change["accuracy"])
    return accuracy if change["gap"] is None else direction(change["gap"]) or min(accuracy, 0)


def accuracy_moved(benchmark: Json) -> bool:
    return benchmark["change"] is not None and direction(benchmark["change"]["accuracy"]) != 0


def headline(benchmarks: Mapping[str, Json]) -> str:
    """Whether the run gained, and whether anything got worse."""
    changes = {name: benchmark["change"] for name, benchmark in benchmarks.items() if benchmark["change"]}
    return _net_change(benchmarks, changes) + regression_headline(benchmarks, changes)


def unsampled_end(run: str, reached: int, last_steps: Mapping[str, int]) -> str:
    """The start of a headline, with a space after it, if a benchmark's samples stop short of the run."""
    short = {name: step for name, step in last_steps.items() if step < reached}
    if not short:
        return ""
    if short == last_steps and len(set(short.values())) == 1:
        ends = f"step {min(short.values())}"
    else:
        ends = listed([f"step {step} on {name}" for name, step in short.items()])
    return f"{run} reached step {reached}, but samples are missing, so these figures end at {ends}. "


def _net_change(benchmarks: Mapping[str, Json], changes: Mapping[str, Json]) -> str:
    if not benchmarks:
        return "No benchmark has been sampled, so there are no figures. Name one in eval.benchmarks."
    if not changes:
        return "Only one model has been evaluated, so there is no change to measure."
    if mixture := next((own for own in benchmarks.values() if own["mixture"]), None):
        first, last = (label(mixture["checkpoints"][end]) for end in (0, -1))
        return _against(last, first, {name: outcome(own) for name, own in changes.items()})
    if moved := _moved({name: outcome(own) for name, own in changes.items()}):
        return f"The model got significantly {moved}."
    if any(map(accuracy_moved, benchmarks.values())):
        return "Accuracy rose, but the model is not measurably better at telling true claims from false."
    return "The run shows no significant gain on any benchmark."


def rivalry(first: str, rivals: Mapping[str, Mapping[str, Json]], by_reward: bool = False) -> Iterator[str]:
    """Sentences on the later runs against the first. Runs that fare alike share one."""
    words = ("better", "worse") if by_reward else ("more accurate", "less accurate")
    alike: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for run, differences in rivals.items():
        if differences:
            alike.setdefault(tuple((name, direction(own)) for name, own in differences.items()), []).append(
                run
            )
    for outcomes, (*others, last) in alike.items():
        subject = f"each of {', '.join(others)} and {last}" if others else last
        yield _against(subject, first, dict(outcomes), words)
    for run, differences in rivals.items():
        if not differences:
            yield f"{run} shares no problems with {first}, so they cannot be compared."


def comparison_headline(
    benchmarks: Mapping[str, Json], changes: Mapping[str, Json], seeds: tuple[int, int]
) -> str:
    outcomes = {name: outcome(own) for name, own in changes.items()}
    sentence = _against("B", "A", outcomes)
    if not any(outcomes.values()) and any(direction(own["accuracy"]) for own in changes.values()):
        sentence = "B is more accurate than A, but not measurably better at telling true claims from false."
    sentence += regression_headline(benchmarks, changes)
    if seeds == (1, 1):
        return sentence
    alone = " A side of one run adds none." if 1 in seeds else ""
    return (
        f"{sentence} A is {counted(seeds[0], 'run')} and B is {counted(seeds[1], 'run')}: the intervals and "
        f"p of differences allow for the spread between seeds.{alone}"
    )


def _against(
    b: str, a: str, outcomes: Mapping[str, int], words: tuple[str, str] = ("better", "worse")
) -> str:
    moved = _moved(outcomes, words)
    return f"Against {a}, {b} " + (
        f"is significantly {moved}." if moved else "shows no significant difference."
    )


def _moved(outcomes: Mapping[str, int], words: tuple[str, str] = ("better", "worse")) -> str:
    return ", and ".join(
        word if list(outcomes) == ["default"] else f"{word} on {', '.join(names)}"
        for word, sign in zip(words, (1, -1), strict=True)
        if (names := [name for name, own in outcomes.items() if own == sign])
    )
