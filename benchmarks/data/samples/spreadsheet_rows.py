"""Finding the rows of a spreadsheet that are no samples: units under the header, and totals.

A model's empty reply is a wrong answer, so a missing completion alone never makes a row one of these.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Literal

from benchmarks.data.cells import is_blank
from benchmarks.data.columns import flatten
from benchmarks.data.rows import Row
from benchmarks.data.samples.grades import SUMMARY_LABEL

RowKind = Literal["sample", "units", "totals"]

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+−]?[$€£]?[\d.,' ]+(?:[eE][-+]?\d+)? ?[%€]?|=[A-Z]+\(.*\)")
_DASHES = "-–—"
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_ROWS_COMPARED = 20  # with the first, to see which columns hold numbers
_MIN_ROWS = 3  # fewer may be all numbers, or add up to the next, by chance


def classify_rows(rows: Iterable[Row], completion: str, gold: str | None) -> Iterator[tuple[Row, RowKind]]:
    """Yield each row with its kind. `completion` and `gold` are the names of those columns."""
    rest = iter(rows)
    head = list(islice(rest, _ROWS_COMPARED + 1))
    if head and head[0].separator and _is_units(_cells(head[0]), list(map(_cells, head[1:])), completion):
        yield head.pop(0), "units"
    gold_sum, summands = 0.0, 0
    for row, following in pairwise(chain(head, rest, [None])):
        assert row
        cells = _cells(row)
        value = _number(cells.get(gold or ""))
        # Whatever its label and language, a last row with no completion and the sum of the golds is a total.
        is_sum = following is None and summands >= _MIN_ROWS and math.isclose(value, gold_sum)
        is_totals = _has_summary_label(cells, completion, gold) or (is_sum and completion not in cells)
        yield row, "totals" if is_totals else "sample"
        if value and not is_totals:
            gold_sum, summands = gold_sum + value, summands + 1


def _cells(row: Row) -> dict[str, str]:
    """Return the row's filled cells as text. A dash stands for an empty cell."""
    texts = {name: str(value).strip() for name, value in flatten(row.values).items() if not is_blank(value)}
    return {name: text for name, text in texts.items() if text.strip(_DASHES)}


def _number(text: str | None) -> float:
    """Return a cell's value as a spreadsheet adds it up, which is 0 for text."""
    try:
        value = float((text or "").replace(",", ""))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def _is_units(cells: Mapping[str, str], below: Sequence[Mapping[str, str]], completion: str) -> bool:
    """Whether a first row has only dashes, or no completion and words where the rows below have numbers."""
    if any(character.isdigit() for text in cells.values() for character in text):
        return False
    if completion in cells and not all(map(_BRACKETED.fullmatch, cells.values())):
        return False
    return not cells or (
        len(below) >= _MIN_ROWS
        and any(all(_FIGURE.fullmatch(row.get(name, "")) for row in below) for name in cells)
    )


def _has_summary_label(cells: Mapping[str, str], completion: str, gold: str | None) -> bool:
    """Whether the row has a label such as "Total" or "Mean (n = 50)", and otherwise only figures."""
    words = list(islice((name for name, text in cells.items() if not _FIGURE.fullmatch(text)), 2))
    if len(words) != 1 or words[0] == gold:
        return False
    if words[0] == completion and next(iter(cells)) != completion:  # a reply, after its id
        return False
    label = _BRACKETED.sub("", cells[words[0]]).strip()
    return bool(_TOTAL.fullmatch(label) or (SUMMARY_LABEL.fullmatch(label) and completion not in cells))
