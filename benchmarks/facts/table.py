"""Reading a table of facts."""

from collections.abc import Iterator, Sequence

from benchmarks.data.cells import CellError, read_label
from benchmarks.data.columns import first_named
from benchmarks.data.rows import Row, iter_rows
from benchmarks.facts.fact import Fact, distinct
from rewards.graders import gold_fault
from rewards.text import collapsed
from sampling.records.errors import UsageError
from sampling.routing.terms import words_of

FIELDS = ("subject", "attribute", "value")
LONGEST = 200  # characters in each of them


def read_facts(source: str) -> list[Fact]:
    """From any file of rows that has `subject`, `attribute` and `value`, and perhaps `passage`."""
    return distinct(_facts(source), source)


def cell(row: Row, source: str, *names: str) -> str:
    """The text in the first of these columns that the row has, on one line."""
    value = row.values.get(first_named(list(row.values), *names) or "")
    if isinstance(value, list | dict):
        raise UsageError(f"{source}, {row.place}: the {names[0]} is {str(value)[:60]}. Write it as one text.")
    try:
        return collapsed(read_label(value, names[0]) or "")
    except CellError as fault:
        raise UsageError(f"{source}, {row.place}: {fault}") from None


def _facts(source: str) -> Iterator[Fact]:
    for row in iter_rows(source):
        cells = [cell(row, source, name) for name in FIELDS]
        if fault := next(_faults(cells, list(row.values)), None):
            raise UsageError(f"{source}, {row.place}: {fault}")
        subject, attribute, value = cells
        yield Fact(subject, attribute, value, cell(row, source, "passage"), row.place)


def _faults(cells: Sequence[str], columns: Sequence[str]) -> Iterator[str]:
    for name, text in zip(FIELDS, cells, strict=True):
        if not first_named(columns, name):
            yield (
                f"there is no column {name}. A table of facts has {', '.join(FIELDS)} in its header, and "
                f"this has: {', '.join(own[:40] for own in columns[:20])}."
            )
        if not text or (name != "value" and not words_of(text)):
            yield f"the {name} is empty. Write it, or remove the row."
        if len(text) > LONGEST:
            yield f"the {name} has over {LONGEST} characters. Shorten it, or make several facts of it."
    yield from filter(None, [gold_fault(cells[-1], "word")])
