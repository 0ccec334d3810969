"""How numbers and names are written, so that every output writes them alike."""

from collections.abc import Sequence
from typing import Any

from benchmarks.stats.intervals import SIGNIFICANCE

Json = dict[str, Any]

_LISTED = 5


def percent(rate: float) -> str:
    return f"{100 * rate:.1f}%"


def points(difference: float) -> str:
    """Percentage points, with a sign unless they round to nothing."""
    text = f"{100 * difference:+.1f}"
    return "0.0" if float(text) == 0 else text


def amount(reward: float, *, signed: bool = False) -> str:
    """A reward on any scale, to three significant digits or to the nearest whole number."""
    rounded = round(reward) if abs(reward) >= 100 else float(f"{round(reward, 12):.3g}")
    return f"{rounded:{'+' if signed else ''},}".removesuffix(".0") if rounded else "0"


def amount_range(figure: Json, *, signed: bool = False) -> str:
    return f"{amount(figure['low'], signed=signed)} to {amount(figure['high'], signed=signed)}"


def percent_range(figure: Json) -> str:
    return f"{100 * figure['low']:.1f} to {100 * figure['high']:.1f}"


def points_range(figure: Json) -> str:
    return f"{points(figure['low'])} to {points(figure['high'])}"


def p_value(p: float) -> str:
    if p < 0.001:
        return "p < 0.001"
    return f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def p_values(difference: Json) -> str:
    """p, and Holm's beside it where that decides otherwise."""
    if difference["p"] < SIGNIFICANCE and not direction(difference):
        return f"{p_value(difference['p'])}, Holm's {p_value(difference['p_holm'])}"
    return p_value(difference["p"])


def direction(difference: Json | None) -> int:
    """1 for a rise and −1 for a fall that is significant after Holm's correction, and otherwise 0."""
    if not difference or difference["p_holm"] >= SIGNIFICANCE:
        return 0
    return 1 if difference["difference"] > 0 else -1


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more or "none"


def label(checkpoint: Json) -> str:
    if checkpoint["step"] == 0:
        return "the base model"
    return "the model" if checkpoint["name"] == "model" else checkpoint["name"]


def size(benchmark: Json) -> str:
    """How much evidence there is, such as "200 problems in 100 groups"."""
    problems = counted(benchmark["problems"], "problem")
    if benchmark["groups"] == benchmark["problems"]:
        return problems
    return f"{problems} in {counted(benchmark['groups'], 'group')}"


def one_line(text: str) -> str:
    """The text with a space for each line break or control code, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
