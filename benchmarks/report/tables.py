"""A benchmark's figures as tables of text, which the Markdown and the HTML report both print."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.report.figures import Json
from benchmarks.report.wording import direction, p_value, percent, percent_range, points, points_range
from benchmarks.stats.intervals import RESAMPLES, SEED, SIGNIFICANCE

METHOD = (
    f"Ranges are 95% intervals, from {RESAMPLES:,} resamples of whole groups of problems (seed {SEED}), or "
    "Wilson's where fewer than ten problems' worth are right or wrong. p is from a paired sign-flip test "
    f"over groups, and p < {SIGNIFICANCE} is called significant, with no correction for the number of "
    "comparisons. A dash marks a figure that the samples do not define."
)


@dataclass(frozen=True)
class Cell:
    """`detail` qualifies the text, as an interval does. `strong` marks a significant difference."""

    text: str
    detail: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """The first cell of each row names it."""

    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]


_UNDEFINED = Cell("–")


def tables(benchmark: Json) -> Iterator[Table]:
    yield _accuracy(benchmark["checkpoints"])
    if benchmark["checkpoints"][0]["verdicts"]:
        yield _verdicts(benchmark["checkpoints"])
    # A cell with t > k only repeats the one with t = k.
    cells = [cell for cell in benchmark["temporal"] if cell["t"] <= cell["k"]]
    if len(cells) > 1:
        yield _temporal(cells)
    if benchmark["forgetting"]["final"]:
        yield _forgetting(benchmark["forgetting"])


def _accuracy(checkpoints: list[Json]) -> Table:
    return Table(
        "Accuracy",
        "A sample that was cut off at the token limit is graded as it stands, and is usually wrong. "
        "Accuracy when finished leaves those samples out.",
        ["Checkpoint", "Accuracy", "Accuracy when finished", "Answered", "Cut off", "Samples"],
        [
            [
                _name(own),
                _rate(own["accuracy"]),
                _rate(own["accuracy_finished"]),
                _plain(own["answered"]),
                _plain(own["truncated"]),
                Cell(f"{own['samples']:,}"),
            ]
            for own in checkpoints
        ],
    )


def _verdicts(checkpoints: list[Json]) -> Table:
    columns: list[tuple[str, str, Callable[..., Cell]]] = [
        ("Balanced accuracy", "balanced_accuracy", _rate),
        ("Gap, points", "gap", lambda gap: Cell(points(gap["value"]), points_range(gap))),
        ("z", "z", lambda z: Cell(f"{z:z.1f}")),
        ("Gave a verdict", "coverage", _rate),
        ("True claims rejected", "true_rejected", _rate),
        ("Pairs decided", "pairs_decided", _plain),
        ("Pair accuracy", "pair_accuracy", _plain),
        ("Precision at 1%", "precision_at_1pct", _plain),
    ]
    return Table(
        "Verdicts",
        "The gap is how much more often the model says False to a false claim than to a true one; a "
        "constant verdict scores 0. A pair is decided when its two claims get opposite verdicts, and pair "
        "accuracy is how often those are the right way round. Precision is the share of False verdicts "
        "that would be right if 1% of claims were false.",
        ["Checkpoint", *(title for title, _, _ in columns)],
        [
            [_name(own)]
            + [
                _UNDEFINED if own["verdicts"][key] is None else show(own["verdicts"][key])
                for _, key, show in columns
            ]
            for own in checkpoints
        ],
    )


def _temporal(cells: list[Json]) -> Table:
    def row(cell: Json) -> Iterator[Cell]:
        yield Cell(f"k = {cell['k']}, t = {cell['t']}")
        for key in ("pass", "maj"):
            yield _rate(cell[key])
            yield _difference(cell["over_final"][key]) if cell["over_final"] else _UNDEFINED

    return Table(
        "Temporal sampling",
        "k draws are spread over the t newest checkpoints. Pass is the chance that any draw is right, and "
        "Maj the chance that the commonest answer is. A gain is in points, over k draws from the "
        "last checkpoint alone, where it has that many samples; significant differences are bold.",
        ["Draws", "Pass@k|t", "Pass gain", "Maj@k|t", "Maj gain"],
        [list(row(cell)) for cell in cells],
    )


def _forgetting(figures: Json) -> Table:
    names = {
        "final": "Right at the last checkpoint",
        "ever_correct": "Right at some trained checkpoint",
        "temporal_forgetting": "Right at some trained checkpoint, wrong at the last",
        "ever_forgotten": "Right at a trained checkpoint, wrong at the next",
        "lost": "Right at the base model, wrong at the last",
    }
    note = "Shares of problems, with one draw from each checkpoint. "
    if figures["temporal_forgetting_by_chance"]:
        note += (
            "Identical checkpoints would disagree through sampling alone, so only an excess over the "
            "chance level suggests forgetting."
        )
    else:
        note += (
            "With one sample of a problem the chance level is unknown, so these show forgetting only if "
            "decoding was greedy. Otherwise raise eval.samples."
        )
    return Table(
        "Forgetting or chance",
        note,
        ["Problems that are", "Observed", "By chance alone"],
        [
            [Cell(name), _rate(figures[key]), _rate(figures.get(f"{key}_by_chance"))]
            for key, name in names.items()
        ],
    )


def _name(checkpoint: Json) -> Cell:
    return Cell(checkpoint["name"], "" if checkpoint["step"] else "base model")


def _plain(rate: float) -> Cell:
    return Cell(percent(rate))


def _rate(figure: Json | None) -> Cell:
    return Cell(percent(figure["value"]), percent_range(figure)) if figure else _UNDEFINED


def _difference(difference: Json) -> Cell:
    detail = f"{points_range(difference)}, {p_value(difference['p'])}"
    return Cell(points(difference["difference"]), detail, strong=bool(direction(difference)))
