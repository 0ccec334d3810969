"""CSV and TSV as people and spreadsheets save them. No type is inferred, so `007` and `NA` stay as typed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from benchmarks.data.columns import is_known_name
from sampling.records.errors import UsageError

_SEPARATORS = ",;\t|"
_LINES_SAMPLED = 200
_RECORDS_SAMPLED = 30
_MMLU_NAMES = ["question", "A", "B", "C", "D", "answer"]  # its files have no header
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-](?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")

csv.field_size_limit(2**31 - 1)  # a completion may be megabytes long


@dataclass(frozen=True)
class _Shape:
    """One way to read a table. `skipped` counts the records before the data, blank ones aside."""

    separator: str
    quoted: bool
    spaced: bool
    names: Sequence[str]
    skipped: int
    merit: tuple[float, ...]


def as_cell(text: str) -> str:
    """The text as a cell that a spreadsheet shows and does not run. `read_table` undoes this."""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def read_table(
    lines: Iterator[str], name: str, usual_separator: str
) -> Iterator[tuple[int, dict[str, str | None], str]]:
    """Each row's line number, its values by column and the separator, which is found from the header."""
    sample = list(islice(lines, _LINES_SAMPLED))
    separators = dict.fromkeys(usual_separator + _SEPARATORS)
    shape = max((_shape(sample, separator) for separator in separators), key=lambda shape: shape.merit)
    header = [cell.strip() for cell in shape.names]
    if repeated := [cell for cell, count in Counter(header).items() if cell and count > 1]:
        raise UsageError(f"{name}: two columns are called {repeated[0][:60]!r}. Rename one in the header.")
    named = [(index, _text(cell)) for index, cell in enumerate(header) if cell]
    unnamed = [index for index, cell in enumerate(header) if not cell]
    # Where the line ends of a whole file were converted, so were those inside its cells.
    converted = all(line.endswith("\r\n") for line in sample[:-1]) and len(sample) > 1
    for line, cells in islice(_records(chain(sample, lines), shape, name), shape.skipped, None):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UsageError(
                f"{name}, line {line}: the row has {len(cells)} cells, and the header {len(header)}. "
                f"Put double quotes around any cell that holds {shape.separator!r}."
            )
        # Files joined end to end repeat their header, and one pasted from Markdown ends with a fence.
        if cells == shape.names or (cells == ["```"] and len(header) > 1):
            continue
        cells = [_text(cell.replace("\r\n", "\n") if converted else cell) for cell in cells]
        cells += [""] * (len(header) - len(cells))
        values = {column: cells[index] or None for index, column in named}
        yield line, values | {f"column {i + 1}": cells[i] for i in unnamed if cells[i]}, shape.separator


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _records(lines: Iterator[str], shape: _Shape, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        lines,
        delimiter=shape.separator,
        quotechar='"' if shape.quoted else None,
        skipinitialspace=shape.spaced,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UsageError(
            f"{name}, line {line}: a cell opens a quote and does not end with it. "
            'Put double quotes around the whole cell, and write each quote inside it as "".'
        ) from None


def _shape(sample: Sequence[str], separator: str) -> _Shape:
    """The header is the record with most names that we know, or else the first one as wide as the rest."""
    quoted = separator != "\t" or _quotes_are_balanced(sample)
    reader = csv.reader(sample, delimiter=separator, quotechar='"' if quoted else None)
    records = list(islice(filter(_filled, reader), _RECORDS_SAMPLED)) or [[]]
    if len(sample) == _LINES_SAMPLED and len(records) > 1:
        records.pop()  # the sample may end inside it
    known = [len({cell for cell in cells if is_known_name(cell.strip(' "'))}) for cells in records]
    for at, cells in enumerate(records):  # under a full row, one known word is a value, such as "correct"
        if known[at] == 1 and any(_filled(above) >= len(cells) > 1 for above in records[:at]):
            known[at] = 0
    width = Counter(map(len, records[::-1])).most_common(1)[0][0]
    if max(known) < 2 and all(_is_mmlu(cells) for cells in records):
        return _Shape(separator, quoted, False, _MMLU_NAMES, 0, (2, True, 1, 0))
    at = max(range(len(records)), key=lambda i: (known[i], _filled(records[i]) > 1, len(records[i]) >= width))
    names = records[at]
    spaced = len(names) > 1 and all(cell.startswith(" ") for cell in names[1:])
    if spaced:
        names = [cell.strip(' "') for cell in names]
    regular = sum(len(cells) == len(names) for cells in records[at:]) / len(records[at:])
    return _Shape(separator, quoted, spaced, names, at + 1, (known[at], len(names) > 1, regular, -at))


def _quotes_are_balanced(sample: Sequence[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts do not, and their quotes are part of the text."""
    try:
        list(csv.reader(sample, delimiter="\t", strict=True))
    except csv.Error as error:
        return "end of data" in str(error) and len(sample) == _LINES_SAMPLED
    return True


def _is_mmlu(cells: Sequence[str]) -> bool:
    return len(cells) == len(_MMLU_NAMES) and cells[-1].strip() in _MMLU_NAMES[1:5]


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())
