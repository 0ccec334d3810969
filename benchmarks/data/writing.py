"""Writing rows as the type of file that a name's suffix asks for, whole or not at all."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from benchmarks.data.tables import as_cell
from sampling.records.errors import UsageError
from sampling.records.files import whole_file, write_whole

_Rows = Sequence[Mapping[str, Any]]


def write_rows(rows: _Rows, path: Path) -> None:
    """In CSV and TSV a list or an object becomes JSON, as does a column of mixed types in Parquet."""
    with _checked(path):
        write_whole(path, _WRITERS[path.suffix.lower()](rows))


def write_batches(batches: Iterable[_Rows], names: Sequence[str], path: Path) -> None:
    """The same without holding all the rows, where each has these columns, of text or None."""
    with _checked(path), whole_file(path) as file:
        suffix = path.suffix.lower()
        if suffix == ".parquet":
            _parquet_batches(batches, names, file)
        elif suffix == ".json":
            file.write(b"[")
            for number, row in enumerate(row for batch in batches for row in batch):
                file.write((b",\n" if number else b"\n") + _encoded(as_json(dict(row))))
            file.write(b"\n]\n")
        elif suffix == ".jsonl":
            file.writelines(map(_json_lines, batches))
        else:
            line = partial(_line, "," if suffix == ".csv" else "\t")
            file.write(line(names))
            file.writelines(line([row[name] for name in names]) for batch in batches for row in batch)


@contextmanager
def _checked(path: Path) -> Iterator[None]:
    check_writable(path)
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def check_writable(path: Path) -> None:
    """Refuses a name that `write_rows` would refuse, for a command to call before its work."""
    if path.parts and path.parts[0].endswith(":"):  # what a Path leaves of s3://
        raise UsageError(
            f"Cannot write to {path.parts[0]}//. Give --out a local path, and upload from there."
        )
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UsageError(f"Cannot write {path}. Give --out a file whose name ends in {', '.join(_WRITERS)}.")


def as_json(value: Any) -> str:
    """Strict JSON on one line. NaN becomes null, and a date or any other value that JSON lacks, text."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return as_json(_finite(value))
    # Readers that break lines at these would cut a row in two.
    return text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").replace("\x85", r"\u0085")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # half a character becomes its JSON escape


def _names(rows: _Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _as_text(value: Any) -> str:
    return as_json(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def _json_lines(rows: _Rows) -> bytes:
    return b"".join(_encoded(as_json(dict(row)) + "\n") for row in rows)


def _json_array(rows: _Rows) -> bytes:
    return b"[\n" + b",\n".join(_encoded(as_json(dict(row))) for row in rows) + b"\n]\n"


def _line(separator: str, values: Sequence[Any]) -> bytes:
    # Written with CRLF, since the writer quotes only the line breaks that it ends lines with.
    text = io.StringIO()
    cells = ["" if _finite(value) is None else as_cell(_as_text(value)) for value in values]
    csv.writer(text, delimiter=separator).writerow(cells)
    return _encoded(text.getvalue().removesuffix("\r\n") + "\n")


def _table(separator: str, rows: _Rows) -> bytes:
    names, line = _names(rows), partial(_line, separator)
    return b"".join([line(names), *(line([row.get(name) for name in names]) for row in rows)])


def _parquet(rows: _Rows) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: list[Any]) -> Any:
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):
            array = pa.array(values)
            if "struct<>" not in str(array.type):  # Parquet has no object without keys
                return array
        return pa.array([value if value is None else _encoded(_as_text(value)).decode() for value in values])

    file = io.BytesIO()
    pq.write_table(pa.table({name: column([row.get(name) for row in rows]) for name in _names(rows)}), file)
    return file.getvalue()


def _parquet_batches(batches: Iterable[_Rows], names: Sequence[str], file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema([(name, pa.string()) for name in names])
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            columns = [[row[name] and _encoded(row[name]) for row in batch] for name in names]
            writer.write_table(pa.table(columns, schema=schema))


_WRITERS: Mapping[str, Callable[[_Rows], bytes]] = {
    ".jsonl": _json_lines,
    ".json": _json_array,
    ".parquet": _parquet,
    ".csv": partial(_table, ","),
    ".tsv": partial(_table, "\t"),
}
