"""How numbers and names are written, so that every output writes them alike."""

from benchmarks.report.figures import Json
from benchmarks.stats.intervals import SIGNIFICANCE


def percent(rate: float) -> str:
    return f"{100 * rate:.1f}%"


def points(difference: float) -> str:
    """Percentage points, with a sign unless they round to nothing."""
    text = f"{100 * difference:+.1f}"
    return "0.0" if float(text) == 0 else text


def percent_range(figure: Json) -> str:
    return f"{100 * figure['low']:.1f} to {100 * figure['high']:.1f}"


def points_range(figure: Json) -> str:
    return f"{points(figure['low'])} to {points(figure['high'])}"


def p_value(p: float) -> str:
    if p < 0.001:
        return "p < 0.001"
    return f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def direction(difference: Json) -> int:
    """1 for a significant rise, −1 for a significant fall, and otherwise 0."""
    if difference["p"] >= SIGNIFICANCE:
        return 0
    return 1 if difference["difference"] > 0 else -1


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def label(checkpoint: Json) -> str:
    return "the base model" if checkpoint["step"] == 0 else checkpoint["name"]


def one_line(text: str) -> str:
    """The text with a space for each line break or control code, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
