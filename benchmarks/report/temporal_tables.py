"""The tables of temporal sampling and of forgetting."""

from benchmarks.report.cells import Cell, Table, difference, rate, share, sides, table
from benchmarks.report.wording import Json
from benchmarks.stats.temporal_grid import SELECTIONS

_SELECTIONS = (
    "k draws are spread over the t newest checkpoints. Pass is the chance that any draw is right, Maj that "
    "the commonest answer is, and Best that the draw with the highest score is."
)


def temporal_tables(benchmark: Json) -> list[Table]:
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


def base_pass_table(benchmark: Json) -> list[Table]:
    cells = benchmark["pass_at_k"]
    if not any(cell["k"] > 1 for cell in cells):
        return []
    return table(
        "Pass@k against the base model",
        "The chance that any of k draws from one model is right. Differences are in points, and the "
        "significant ones are bold.",
        ["Draws", "Base model", "Last checkpoint", "Difference"],
        [
            [Cell(f"k = {cell['k']}"), rate(cell["base"]), rate(cell["last"]), difference(cell["change"])]
            for cell in cells
        ],
    )


def compared_pools(benchmark: Json) -> list[Table]:
    cells = [cell for cell in _distinct(benchmark["temporal"]) if cell["k"] > 1]
    return table(
        "Temporal sampling",
        f"{_SELECTIONS} A side's pool ends at the checkpoint that is compared.",
        ["Draws", *(f"{key.title()}, {column}" for key in SELECTIONS for column in ("A", "B", "B − A"))],
        [[_draws(cell), *(own for key in SELECTIONS for own in sides(cell[key]))] for cell in cells],
    )


def _distinct(cells: list[Json]) -> list[Json]:
    """A cell with t > k only repeats the one with t = k."""
    return list({(cell["k"], min(cell["k"], cell["t"])): cell for cell in reversed(cells)}.values())[::-1]


def _draws(cell: Json) -> Cell:
    return Cell(f"k = {cell['k']}, t = {cell['t']}")


def forgetting_tables(benchmark: Json) -> list[Table]:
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
            "Identical checkpoints would disagree through sampling alone, by the chance level. It is no "
            "test: where most problems improve, a share falls below it though others are ruined. The "
            "findings say whether anything got worse."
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
