"""What the figures say, in plain sentences."""

from collections.abc import Iterator, Mapping

from benchmarks.report.wording import (
    Json,
    counted,
    direction,
    label,
    p_values,
    percent,
    percent_range,
    points,
    points_range,
)

_GAP = "The gap (how much more often a false claim is called False than a true one)"


def outcome(change: Json) -> int:
    """1 if the model got significantly better, −1 if worse, and otherwise 0.

    On true and false claims only the gap shows a gain: accuracy also rises when the model merely
    learns to give a verdict.
    """
    accuracy = direction(change["accuracy"])
    return accuracy if change["gap"] is None else direction(change["gap"]) or min(accuracy, 0)


def accuracy_moved(benchmark: Json) -> bool:
    return benchmark["change"] is not None and direction(benchmark["change"]["accuracy"]) != 0


def headline(benchmarks: Mapping[str, Json]) -> str:
    """One sentence on the whole run."""
    if not benchmarks:
        return "No benchmark has been sampled, so there are no figures. Name one in eval.benchmarks."
    changes = {name: own["change"] for name, own in benchmarks.items() if own["change"]}
    if not changes:
        return "Only one model has been evaluated, so there is no change to measure."
    if mixture := next((own for own in benchmarks.values() if own["mixture"]), None):
        first, last = map(label, _ends(mixture))
        return _against(last, first, {name: outcome(own) for name, own in changes.items()})
    if moved := _moved({name: outcome(own) for name, own in changes.items()}):
        return f"The model got significantly {moved}."
    if any(map(accuracy_moved, benchmarks.values())):
        return "Accuracy rose, but the model is not measurably better at telling true claims from false."
    return "The run shows no significant gain on any benchmark."


def rivalry(first: str, rivals: Mapping[str, Mapping[str, Json]]) -> Iterator[str]:
    """A sentence on each run against the first."""
    for run, differences in rivals.items():
        if differences:
            outcomes = {name: direction(own) for name, own in differences.items()}
            yield _against(run, first, outcomes, ("more accurate", "less accurate"))
        else:
            yield f"{run} shares no problems with {first}, so they cannot be compared."


def comparison_headline(changes: Mapping[str, Json], seeds: tuple[int, int]) -> str:
    outcomes = {name: outcome(own) for name, own in changes.items()}
    sentence = _against("B", "A", outcomes)
    if not any(outcomes.values()) and any(direction(own["accuracy"]) for own in changes.values()):
        sentence = "B is more accurate than A, but not measurably better at telling true claims from false."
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


def findings(benchmark: Json) -> list[str]:
    """Accuracy, the gap, temporal sampling and losses, a sentence or two for each."""
    ends, change = _ends(benchmark), benchmark["change"]
    sentences = [
        _course(
            "Accuracy",
            [f"{_rate(own['accuracy'])} at {label(own)}" for own in ends],
            change and change["accuracy"],
        )
    ]
    gaps = [own["verdicts"] and own["verdicts"]["gap"] for own in ends]
    if all(gaps):
        course = [f"{points(gap['value'])} points ({points_range(gap)})" for gap in gaps]
        sentences.append(_course(_GAP, course, change and change["gap"]))
    if change:
        sentences += _explained(benchmark, change, ends)
    lost = benchmark["forgetting"]
    return [
        *sentences,
        *_temporal(benchmark),
        *_saved(benchmark),
        *_lost(lost, "at the base model", "at the end"),
    ]


def comparison_findings(benchmark: Json, change: Json) -> list[str]:
    accuracy, gap = change["accuracy"], change["gap"]
    sentences = [
        _course("Accuracy", [f"{percent(accuracy[side])} in {side.upper()}" for side in "ab"], accuracy)
    ]
    if gap:
        sentences.append(_course(_GAP, [f"{points(gap[side])} points" for side in "ab"], gap))
    sentences += _explained(benchmark, change, benchmark["sides"]["a"] + benchmark["sides"]["b"])
    sentences += _lost(
        benchmark, "in A", "in B", f", and {percent(benchmark['gained']['value'])} the reverse"
    )
    if cell := max(
        (own for own in benchmark["temporal"] if own["k"] >= max(2, own["t"])),
        key=lambda own: (own["k"], own["t"]),
        default=None,
    ):
        name = f"Pass@{cell['k']}" + (
            f" over each side's last {cell['t']} checkpoints" if cell["t"] > 1 else ""
        )
        sentences.append(_course(name, [percent(cell["pass"][side]) for side in "ab"], cell["pass"]))
    return sentences


def _explained(benchmark: Json, change: Json, checkpoints: list[Json]) -> Iterator[str]:
    if change["format_gain"] is not None and points(change["format_gain"]) != "0.0":
        yield (
            f"Of the change in accuracy, {points(change['format_gain'])} points are format (how often a "
            f"verdict is given) and {points(change['judgement_gain'])} are judgement (how often it is "
            "right)."
        )
    if (finished := change["accuracy_finished"]) and any(own["truncated"] for own in checkpoints):
        yield _course(
            "Without the samples that were cut off, accuracy",
            [percent(finished[side]) for side in "ab"],
            finished,
        )
    if not direction(change["accuracy"]) and benchmark["detectable"]:
        yield (
            "The smallest change in accuracy that this benchmark would reliably detect is about "
            f"{100 * benchmark['detectable']:.1f} points."
        )


def _temporal(benchmark: Json) -> Iterator[str]:
    # Chosen by its size alone: to quote the best cell would be to pick a lucky one.
    cells = [cell for cell in benchmark["temporal"] if cell["k"] >= max(2, cell["t"])]
    cell = max(cells, key=lambda cell: (cell["over_final"] is not None, cell["k"], cell["t"]), default=None)
    if cell is None or not cell["pass"]["value"]:
        return
    k, t = cell["k"], cell["t"]
    for key in ("pass", "maj", "best"):
        if not cell[key] or (key == "maj" and k == 2):  # two draws cannot outvote the first
            continue
        if t == 1:
            yield f"{key.title()}@{k} of {label(benchmark['checkpoints'][-1])} is {_rate(cell[key])}."
            continue
        members = "models" if benchmark["mixture"] else "checkpoints"
        sentence = f"{key.title()}@{k} over the last {t} {members} is {_rate(cell[key])}"
        if over := cell["over_final"] and cell["over_final"][key]:
            sentence += f", against {percent(over['a'])} from the last alone: {_difference(over)}"
        yield sentence + "."


def _saved(benchmark: Json) -> Iterator[str]:
    # A saving that the pool's Pass@k does not bear out may be luck.
    for own in benchmark["samples_saved"][-1:]:
        gains = [
            cell["over_final"]["pass"]
            for cell in benchmark["temporal"]
            if cell["t"] == own["t"] and cell["over_final"]
        ]
        if own["k"] and own["k"] < own["matches_k"] and any(direction(gain) > 0 for gain in gains):
            yield (
                f"Drawing from the last {own['t']}, Pass@{own['k']} matches the last one's "
                f"Pass@{own['matches_k']} ({percent(own['pass'])}), which saves "
                f"{percent(1 - own['k'] / own['matches_k'])} of the samples."
            )


def _lost(figures: Json, before: str, after: str, reverse: str = "") -> Iterator[str]:
    lost, chance = figures["lost"], figures["lost_by_chance"]
    if lost and lost["value"]:
        sentence = (
            f"With one draw each, {percent(lost['value'])} of problems are right {before} and wrong "
            f"{after}{reverse}"
        )
        if chance:
            yield f"{sentence}; sampling alone would give {percent(chance['value'])}."
        else:
            yield f"{sentence}. Unless decoding was greedy, some of that is chance."


def _ends(benchmark: Json) -> list[Json]:
    first, *later = benchmark["checkpoints"]
    return [first, *later[-1:]]


def _course(subject: str, course: list[str], change: Json | None) -> str:
    if change is None:
        return f"{subject} is {course[0].removesuffix(' at the model')}."
    return f"{subject} went from {course[0]} to {course[1]}. That is {_difference(change)}."


def _rate(figure: Json) -> str:
    return f"{percent(figure['value'])} ({percent_range(figure)})"


def _difference(difference: Json) -> str:
    meaning = {1: "a significant gain", 0: "not significant", -1: "a significant loss"}[direction(difference)]
    return (
        f"{points(difference['difference'])} points ({points_range(difference)}, {p_values(difference)}), "
        f"{meaning}"
    )
