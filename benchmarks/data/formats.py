"""Turning an open file of each supported type into rows."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from benchmarks.data.columns import is_known_name
from benchmarks.data.tables import read_table
from sampling.records.errors import UsageError

# An array, or an object whose opening brace has a line to itself. Anything else has a row per line.
_ONE_DOCUMENT = re.compile(r"\s*(?:\[|\{\s*\Z)")


@dataclass(frozen=True)
class Row:
    """A row's values, and where a user finds it: `line 7` in a text file of lines, and otherwise `row 7`.

    `separator` is what stood between the cells, in a table whose values are all text.
    """

    place: str
    values: dict[str, Any]
    separator: str | None = field(default=None, compare=False)


def read_lines(file: IO[bytes], name: str, newline: str | None = None) -> Iterator[str]:
    """The lines of UTF-8 text, with their endings."""
    count = 0
    try:
        for line in io.TextIOWrapper(file, encoding="utf-8-sig", newline=newline):
            count += 1
            yield line
    except UnicodeDecodeError as error:
        number = count + error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {number}: the text is not UTF-8. Save the file as UTF-8.") from None


def read_arrow(stream: bytes) -> Iterator[dict[str, Any]]:
    """The rows of one shard that `save_to_disk` wrote."""
    import pyarrow as pa

    for batch in pa.ipc.open_stream(stream):
        yield from batch.to_pylist()


def _read_json(file: IO[bytes], name: str) -> Iterator[Row]:
    """Goes by the content, since published `.jsonl` files hold arrays and `.json` files hold lines."""
    lines = enumerate(read_lines(file, name), start=1)
    number, first = next(((number, line) for number, line in lines if line.strip()), (0, ""))
    if _ONE_DOCUMENT.match(first):
        document = _decode(first + "".join(line for _, line in lines), name, number)
        yield from _numbered(document if isinstance(document, list) else _wrapped(document) or [document])
        return
    rows = (
        Row(f"line {at}", _decode(line.rstrip("\n"), name, at))
        for at, line in chain([(number, first)], lines)
        if line.strip()
    )
    head = list(islice(rows, 2))
    inner = _wrapped(head[0].values) if len(head) == 1 else None
    yield from _numbered(inner) if inner else chain(head, rows)


def _numbered(rows: Iterable[Any]) -> Iterator[Row]:
    return (Row(f"row {number}", row) for number, row in enumerate(rows, start=1))


def _wrapped(document: Any) -> list[Any] | None:
    """The rows of a file such as `{"version": 1, "data": [rows]}`."""

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and sum(map(is_known_name, value)) >= 2

    if not isinstance(document, dict) or is_row(document):
        return None
    lists = [value for value in document.values() if isinstance(value, list) and value and is_row(value[0])]
    return lists[0] if len(lists) == 1 else None


def _decode(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Invalid \\"):
            remedy = r"In JSON, LaTeX needs two backslashes: write \\sqrt for \sqrt."
        else:
            remedy = "The file must hold one JSON object per line, or one array of them."
        near = text[max(error.pos - 25, 0) : error.pos + 25].strip()
        raise UsageError(
            f"{name}, line {first_line + error.lineno - 1}, column {error.colno}: "
            f"not valid JSON ({error.msg}) near {near!r}. {remedy}"
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(
            f"{name}, from line {first_line}: a number is too long or a value too deeply nested. "
            "Write it as a string."
        ) from None


def _read_parquet(file: IO[bytes], name: str) -> Iterator[Row]:
    # Imported here because JSON files, the usual case, should not wait for Arrow to load.
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # With `pre_buffer`, Arrow keeps it all.
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
        yield from _numbered(row for batch in parquet.iter_batches(1024) for row in batch.to_pylist())
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"{name} is not a whole Parquet file. Download or write it again. ({error})"
        ) from None


def _read_table(usual_separator: str, file: IO[bytes], name: str) -> Iterator[Row]:
    for line, values, separator in read_table(read_lines(file, name, newline=""), name, usual_separator):
        yield Row(f"line {line}", values, separator)


def _read_prompts(file: IO[bytes], name: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(file, name), start=1):
        if line.strip():
            yield Row(f"line {number}", {"prompt": line.strip()})


READERS: Mapping[str, Callable[[IO[bytes], str], Iterator[Row]]] = {
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".csv": partial(_read_table, ","),
    ".tsv": partial(_read_table, "\t"),
    ".txt": _read_prompts,
}
