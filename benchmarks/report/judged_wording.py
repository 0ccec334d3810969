"""A judged benchmark's findings, warnings and table. Its score is never shown without the balanced split."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.report.cells import UNDEFINED, Cell, Table, rate, share, table
from benchmarks.report.findings import progress, ranged
from benchmarks.report.regressions import regression_findings
from benchmarks.report.wording import Json, counted, direction, label, percent

_CONSTANT = "Every statement here is false, so always saying False would score 100%."


def with_balance(benchmarks: Mapping[str, Json]) -> None:
    """Gives each judged checkpoint the verdict figures of the same model on the same pairs, as `balanced`."""
    for own in filter(lambda own: own["judged"], benchmarks.values()):
        peer = benchmarks.get(own["judged"]["balanced"])
        verdicts = {_model(side, row): row["verdicts"] for side, row in _rows(peer)} if peer else {}
        for side, row in _rows(own):
            row["balanced"] = verdicts.get(_model(side, row))


def judged_findings(benchmark: Json, change: Json | None) -> list[str]:
    ends, judged = _ends(benchmark), benchmark["judged"]
    subject = f"The {'' if judged['official'] else 'unofficial '}BrokenArXiv score"
    if not all(row["reward"] for _, row in ends):
        score = f"{subject} is missing, as the judge marked none of a model's replies."
    elif change and change["reward"]:
        sides = [
            f"{percent(change['reward'][side])} {at}"
            for side, at in zip("ab", _places(benchmark), strict=True)
        ]
        score = progress(subject, sides, change["reward"])
    else:
        score = f"{subject} is {' and '.join(_at(ranged(row['reward']), who) for who, row in ends)}."
    worse = regression_findings(benchmark, change)
    balanced = [(who, own) for who, row in ends if (own := row["balanced"]) and own["gap"]]
    if not balanced:
        return [score, f"{_CONSTANT} No verdicts on the same pairs are here to set beside it.", *worse]
    accuracy, rejected = (
        " and ".join(_at(ranged(own[key]), who) for who, own in balanced)
        for key in ("balanced_accuracy", "true_rejected")
    )
    return [
        score,
        f"{_CONSTANT} On both claims of each pair it would score 50%, and there balanced accuracy is "
        f"{accuracy}. The share of true claims called False is {rejected}.",
        *worse,
    ]


def judged_warnings(benchmark: Json, change: Json | None, balanced_change: Json | None) -> Iterator[str]:
    rows = [row for _, row in _rows(benchmark)]
    if not benchmark["judged"]["official"]:
        yield (
            "Unofficial: the judge had retainrl's own prompt, so do not set the score beside published ones. "
            "Give the official prompt as judge.prompt."
        )
    missing, samples = (sum(row[key] for row in rows) for key in ("missing", "samples"))
    if missing:
        yield (
            f"The judge gave no points to {missing:,} of {counted(samples, 'sample')}. "
            "They are missing from the score, and not counted as 0. The judgement column says why, and the "
            "same command asks again for just those."
        )
    if cut := max(row["truncated"] or 0 for row in rows):
        yield (
            f"Up to {percent(cut)} of a model's replies were cut off at the token limit, and were judged as "
            "they stood. Raise eval.max_new_tokens."
        )
    gap = balanced_change and balanced_change["gap"]
    if change and change["reward"] and direction(change["reward"]) > 0 and gap and direction(gap) <= 0:
        yield (
            "The score rose but the gap on the same pairs did not rise significantly, so the model may have "
            "learned suspicion and not judgement."
        )


def judged_table(benchmark: Json, named: Sequence[tuple[Cell, Json]]) -> list[Table]:
    judged = benchmark["judged"]
    return table(
        "BrokenArXiv score" + " (unofficial)" * (not judged["official"]),
        f"The points from {judged['judge']['name']} over 2, with the same weight for each problem. The next "
        f"four columns count samples, and missing ones are left out of the score. {_CONSTANT} The last two "
        "columns are from verdicts on both claims of each pair.",
        [
            *("Checkpoint", "Score", "0 points", "1 point", "2 points", "Missing", "Cut off"),
            *("Balanced accuracy", "True claims rejected"),
        ],
        [
            [
                *(name, rate(own["reward"])),
                *(Cell(f"{count:,}") for count in (*own["points"], own["missing"])),
                share(own["truncated"]),
                *(
                    rate(own["balanced"][key]) if own["balanced"] else UNDEFINED
                    for key in ("balanced_accuracy", "true_rejected")
                ),
            ]
            for name, own in named
        ],
    )


def _rows(benchmark: Json) -> list[tuple[str, Json]]:
    """Each checkpoint's figures, with its side in a comparison."""
    sides = benchmark.get("sides") or {"": benchmark["checkpoints"]}
    return [(side, row) for side, rows in sides.items() for row in rows]


def _model(side: str, row: Json) -> tuple[str, str | None, int]:
    return side, row.get("run"), row["step"]


def _ends(benchmark: Json) -> list[tuple[str, Json]]:
    """The models to quote, each with the words that place it."""
    if sides := benchmark.get("sides"):
        return [
            (f"in {side.upper()}" + f" ({row['run']})" * (len(sides[side]) > 1), row)
            for side, row in _rows(benchmark)
        ]
    first, *later = benchmark["checkpoints"]
    return [(f"at {label(row)}" * bool(later), row) for row in (first, *later[-1:])]


def _places(benchmark: Json) -> list[str]:
    return ["in A", "in B"] if "sides" in benchmark else [who for who, _ in _ends(benchmark)]


def _at(figure: str, who: str) -> str:
    return f"{figure} {who}".rstrip()
