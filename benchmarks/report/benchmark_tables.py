"""The tables of one benchmark."""

from collections.abc import Sequence

from benchmarks.report.cells import UNDEFINED, Cell, Table, difference, rate, share, signed, table
from benchmarks.report.wording import Json, points, points_range
from benchmarks.stats.temporal_grid import SELECTIONS

Named = Sequence[tuple[Cell, Json]]

_SELECTIONS = (
    "k draws are spread over the t newest checkpoints. Pass is the chance that any draw is right, Maj that "
    "the commonest answer is, and Best that the draw with the highest score is."
)
_CHANGES = {
    "accuracy": "Accuracy",
    "accuracy_finished": "Accuracy when finished",
    "reward": "Reward",
    "balanced_accuracy": "Balanced accuracy",
    "gap": "Gap, points",
    "coverage": "Gave a verdict",
}


def report_tables(benchmark: Json) -> list[Table]:
    named = [
        (Cell(own["name"], "" if own["step"] else "base model"), own) for own in benchmark["checkpoints"]
    ]
    ends = named[:1] + named[1:][-1:]
    return [
        *_accuracy(named),
        *(_change(benchmark["change"], [name.text for name, _ in ends]) if benchmark["change"] else []),
        *_verdicts(named),
        *_confusion(ends),
        *_temporal(benchmark),
        *(_forgetting(benchmark) if len(named) > 1 else []),
    ]


def comparison_tables(benchmark: Json) -> list[Table]:
    named = [
        (Cell(side.upper(), f"{own['run']}, {own['name']}".removesuffix(", model")), own)
        for side, seeds in benchmark["sides"].items()
        for own in seeds
    ]
    swaps = {
        "lost": "Right in A, wrong in B",
        "gained": "Wrong in A, right in B",
        "lost_by_chance": "Either, by chance alone",
    }
    cells = [cell for cell in _distinct(benchmark["temporal"]) if cell["k"] > 1]
    return [
        *_change(benchmark | (benchmark["verdicts"] or {}), ["A", "B"]),
        *table(
            "Lost and gained",
            "Shares of problems, with one draw from each side. The chance level compares A with itself.",
            ["Problems that are", "Share"],
            [[Cell(name), rate(benchmark[key])] for key, name in swaps.items()],
        ),
        *_accuracy(named),
        *_verdicts(named),
        *_confusion(named),
        *table(
            "Temporal sampling",
            f"{_SELECTIONS} A side's pool ends at the checkpoint that is compared.",
            ["Draws", *(f"{key.title()}, {column}" for key in SELECTIONS for column in ("A", "B", "B − A"))],
            [[_draws(cell), *(own for key in SELECTIONS for own in _sides(cell[key]))] for cell in cells],
        ),
    ]


def _accuracy(named: Named) -> list[Table]:
    graded = any(own["reward"] != own["accuracy"] for _, own in named)
    return table(
        "Accuracy",
        "A sample that was cut off at the token limit is graded as it stands, and is usually wrong. "
        "Accuracy when finished leaves those samples out.",
        ["Checkpoint", "Accuracy", "Accuracy when finished", "Reward", "Answered", "Cut off", "Samples"],
        [
            [
                name,
                *map(rate, [own["accuracy"], own["accuracy_finished"], own["reward"] if graded else None]),
                *map(share, [own["answered"], own["truncated"]]),
                Cell(f"{own['samples']:,}"),
            ]
            for name, own in named
        ],
    )


def _change(change: Json, names: list[str]) -> list[Table]:
    rows = [
        [Cell(title), *_sides(change.get(key), in_points=key == "gap")]
        for key, title in _CHANGES.items()
        if key not in ("accuracy_finished", "reward") or _figures(change[key]) != _figures(change["accuracy"])
    ]
    for key in ("format", "judgement"):
        rows.append([Cell(f"Accuracy from {key}"), UNDEFINED, UNDEFINED, signed(change.get(f"{key}_gain"))])
    note = "Differences are in points and paired by problem, and the significant ones are bold."
    return table("Change", note, ["Figure", *names, "Difference"], rows)


def _figures(change: Json | None) -> tuple[float, float] | None:
    return (round(change["a"], 9), round(change["b"], 9)) if change else None


def _sides(change: Json | None, *, in_points: bool = False) -> list[Cell]:
    show = signed if in_points else share
    return [show(change["a"]), show(change["b"]), difference(change)] if change else [UNDEFINED] * 3


def _verdicts(named: Named) -> list[Table]:
    claims = [(name, own["verdicts"]) for name, own in named if own["verdicts"]]
    base_rate = f"{100 * claims[0][1]['base_rate']:g}%" if claims else ""
    return table(
        "Verdicts",
        "The gap is how much more often the model says False to a false claim than to a true one; a "
        "constant verdict scores 0. A pair is decided when its two claims get opposite verdicts, and pair "
        "accuracy is how often those are the right way round. Precision is the share of False verdicts "
        f"that would be right if {base_rate} of claims were false.",
        [
            *(
                "Checkpoint",
                "Balanced accuracy",
                "Gap, points",
                "z",
                "Gave a verdict",
                "True claims rejected",
            ),
            *("Pairs decided", "Pair accuracy", f"Precision at {base_rate}"),
        ],
        [
            [
                name,
                rate(own["balanced_accuracy"]),
                Cell(points(own["gap"]["value"]), points_range(own["gap"])) if own["gap"] else UNDEFINED,
                UNDEFINED if own["z"] is None else Cell(f"{own['z']:z.1f}"),
                *(rate(own[key]) for key in ("coverage", "true_rejected")),
                *(share(own[key]) for key in ("pairs_decided", "pair_accuracy", "precision")),
            ]
            for name, own in claims
        ],
    )


def _confusion(named: Named) -> list[Table]:
    return table(
        "Confusion",
        "What the samples of true and of false claims said.",
        ["Claims", "Said True", "Said False", "No verdict"],
        [
            [Cell(f"{name.text}, {kind} claims", name.detail), *map(share, said.values())]
            for name, own in named
            if own["verdicts"]
            for kind, said in own["verdicts"]["confusion"].items()
            if said
        ],
    )


def _temporal(benchmark: Json) -> list[Table]:
    cells = _distinct(benchmark["temporal"])
    if not any(cell["k"] > 1 for cell in cells):
        return []
    return table(
        "Temporal sampling",
        f"{_SELECTIONS} A gain is in points, over k draws from the last checkpoint alone, where it has that "
        "many samples; significant differences are bold.",
        ["Draws", *(own for key in SELECTIONS for own in (f"{key.title()}@k|t", f"{key.title()} gain"))],
        [
            [
                _draws(cell),
                *(
                    own
                    for key in SELECTIONS
                    for own in (rate(cell[key]), difference((cell["over_final"] or {}).get(key)))
                ),
            ]
            for cell in cells
        ],
    ) + table(
        "Samples saved",
        "The fewest draws over t checkpoints that pass as often as all the last checkpoint's samples. It is "
        "a point estimate: go by the gains above for whether it is real.",
        ["Pool", "Pass rate", "Draws from the last alone", "Draws from the pool", "Saved"],
        [
            [Cell(f"t = {own['t']}"), share(own["pass"]), Cell(str(own["matches_k"]))]
            + (
                [Cell(str(own["k"])), share(1 - own["k"] / own["matches_k"])]
                if own["k"]
                else [Cell("more"), Cell("none")]
            )
            for own in benchmark["samples_saved"]
        ],
    )


def _distinct(cells: list[Json]) -> list[Json]:
    """A cell with t > k only repeats the one with t = k."""
    return list({(cell["k"], min(cell["k"], cell["t"])): cell for cell in reversed(cells)}.values())[::-1]


def _draws(cell: Json) -> Cell:
    return Cell(f"k = {cell['k']}, t = {cell['t']}")


def _forgetting(benchmark: Json) -> list[Table]:
    figures = benchmark["forgetting"]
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
    moves = ("forgotten", "improved", "by_chance", "both_right", "both_wrong")
    return [
        *table(
            "Forgetting or chance",
            note,
            ["Problems that are", "Observed", "By chance alone"],
            [
                [Cell(name), rate(figures[key]), rate(figures.get(f"{key}_by_chance"))]
                for key, name in names.items()
            ],
        ),
        *table(
            "Transitions",
            "Shares of problems, with one draw from each of two neighbouring checkpoints.",
            ["Checkpoints", "Forgotten", "Improved", "Either, by chance alone", "Both right", "Both wrong"],
            [
                [Cell(f"{own['from']} to {own['to']}"), *(rate(own[key]) for key in moves)]
                for own in benchmark["transitions"]
            ],
        ),
        *table(
            "Lost at Pass@k",
            "Shares of problems that k draws from the base model pass, and k from the last checkpoint do "
            "not. The chance level needs 2k samples of the base model.",
            ["Draws", "Lost", "By chance alone"],
            [
                [Cell(f"k = {own['k']}"), rate(own["lost"]), rate(own["by_chance"])]
                for own in benchmark["lost_at_k"]
            ]
            * any(own["k"] > 1 for own in benchmark["lost_at_k"]),
        ),
    ]
