"""Tables of text, which the Markdown and the HTML report both print."""

from dataclasses import dataclass

from benchmarks.report.wording import (
    Json,
    amount,
    amount_range,
    direction,
    p_values,
    percent,
    percent_range,
    points,
    points_range,
)


@dataclass(frozen=True)
class Cell:
    """`detail` qualifies the text, as an interval does. `strong` marks a significant difference.

    `link` leads to a place on the page.
    """

    text: str
    detail: str = ""
    strong: bool = False
    link: str = ""


@dataclass(frozen=True)
class Table:
    """The first cell of each row names it. With `quotes`, the others hold a model's text."""

    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    quotes: bool = False


UNDEFINED = Cell("–")


def table(title: str, note: str, header: list[str], rows: list[list[Cell]]) -> list[Table]:
    """The table without the columns and rows that hold no figure, or nothing if that leaves none."""
    rows = [row for row in rows if any(cell != UNDEFINED for cell in row[1:])]
    kept = [j for j in range(len(header)) if any(row[j] != UNDEFINED for row in rows)]
    return (
        [Table(title, note, [header[j] for j in kept], [[row[j] for j in kept] for row in rows])]
        if rows
        else []
    )


def share(rate: float | None) -> Cell:
    return UNDEFINED if rate is None else Cell(percent(rate))


def signed(difference: float | None) -> Cell:
    return UNDEFINED if difference is None else Cell(points(difference))


def rate(figure: Json | None) -> Cell:
    return Cell(percent(figure["value"]), percent_range(figure)) if figure else UNDEFINED


def difference(figure: Json | None) -> Cell:
    if not figure:
        return UNDEFINED
    detail = f"{points_range(figure)}, {p_values(figure)}"
    return Cell(points(figure["difference"]), detail, strong=bool(direction(figure)))


def reward(figure: Json | None) -> Cell:
    return Cell(amount(figure["value"]), amount_range(figure)) if figure else UNDEFINED


def reward_difference(figure: Json | None) -> Cell:
    if not figure:
        return UNDEFINED
    detail = f"{amount_range(figure, signed=True)}, {p_values(figure)}"
    return Cell(amount(figure["difference"], signed=True), detail, strong=bool(direction(figure)))


def reward_sides(change: Json | None) -> list[Cell]:
    if not change:
        return [UNDEFINED] * 3
    return [Cell(amount(change["a"])), Cell(amount(change["b"])), reward_difference(change)]


def sides(change: Json | None, *, in_points: bool = False) -> list[Cell]:
    """Side a, side b and their difference."""
    show = signed if in_points else share
    return [show(change["a"]), show(change["b"]), difference(change)] if change else [UNDEFINED] * 3
