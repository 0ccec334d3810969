"""Writing rows as the type of file that a name's suffix asks for, whole or not at all."""

import csv
import io
import json
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from benchmarks.data.tables import as_cell
from sampling.records.errors import UsageError
from sampling.run.files import whole_file

_Rows = Iterable[Mapping[str, Any]]

_BATCH_BYTES = 2**23  # of rows in memory at once, and so of a Parquet row group


def write_rows(rows: _Rows, path: Path, columns: Sequence[str] = ()) -> None:
    """Write the rows to `path`, holding only a few of them in memory at a time.

    In CSV and TSV a list or an object becomes JSON, as does a column of mixed types in Parquet. A table
    starts with `columns`, even if no row fills them; in Parquet such an empty column is one of text.
    """
    check_writable(path)
    try:
        with whole_file(path) as file:
            _WRITERS[path.suffix.lower()](rows, file, columns)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def check_writable(path: Path) -> None:
    """Raise `UsageError` for a path that `write_rows` would refuse, before a command does its work."""
    if path.parts and path.parts[0].endswith(":"):  # what a Path leaves of s3://
        raise UsageError(
            f"Cannot write to {path.parts[0]}//. Give --out a local path, and upload from there."
        )
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UsageError(f"Cannot write {path}. Give --out a file whose name ends in {', '.join(_WRITERS)}.")


def as_json(value: Any) -> str:
    """Return strict JSON on one line.

    NaN becomes null, and a date or any other value that JSON lacks, text.
    """
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return as_json(_without_nan(value))
    # Readers that break lines at these would cut a row in two.
    return text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").replace("\x85", r"\u0085")


def _without_nan(value: Any) -> Any:
    """Return the value with None for NaN and the infinities, at any depth."""
    if isinstance(value, dict):
        return {key: _without_nan(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # half a character becomes its JSON escape


def _as_text(value: Any) -> str:
    return as_json(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def _write_json_lines(rows: _Rows, file: IO[bytes], columns: Sequence[str]) -> None:
    file.writelines(_encoded(as_json(dict(row)) + "\n") for row in rows)


def _write_json_array(rows: _Rows, file: IO[bytes], columns: Sequence[str]) -> None:
    file.write(b"[")
    for number, row in enumerate(rows):
        file.write((b",\n" if number else b"\n") + _encoded(as_json(dict(row))))
    file.write(b"\n]\n")


@contextmanager
def _spooled(
    rows: _Rows, beside: IO[bytes], columns: Sequence[str]
) -> Iterator[tuple[list[str], Callable[[], Iterator[list[dict[str, Any]]]]]]:
    """Keep the rows on disk, since a table's header is known only after its last row.

    Yields the names of all columns, and a function that reads the rows back in batches.
    """
    names = dict.fromkeys(columns)
    with TemporaryFile(dir=Path(beside.name).parent) as spool:  # TMPDIR may be small, or in memory
        for row in rows:
            names.update(dict.fromkeys(row))
            pickle.dump(dict(row), spool)
        size = spool.tell()

        def batches() -> Iterator[list[dict[str, Any]]]:
            spool.seek(0)
            while spool.tell() < size:
                batch, end = [], min(size, spool.tell() + _BATCH_BYTES)
                while spool.tell() < end:
                    batch.append(pickle.load(spool))
                yield batch

        yield list(names), batches


def _table_line(separator: str, values: Sequence[Any]) -> bytes:
    # Written with CRLF, since the writer quotes only the line breaks that it ends lines with.
    text = io.StringIO()
    cells = ["" if _without_nan(value) is None else as_cell(_as_text(value)) for value in values]
    csv.writer(text, delimiter=separator).writerow(cells)
    return _encoded(text.getvalue().removesuffix("\r\n") + "\n")


def _write_table(separator: str, rows: _Rows, file: IO[bytes], columns: Sequence[str]) -> None:
    with _spooled(rows, file, columns) as (names, batches):
        file.write(_table_line(separator, names))
        for batch in batches():
            file.writelines(_table_line(separator, [row.get(name) for name in names]) for row in batch)


def _write_parquet(rows: _Rows, file: IO[bytes], columns: Sequence[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(batch: list[dict[str, Any]], name: str) -> Any:
        values = [row.get(name) for row in batch]
        if name in types:
            return pa.array(values, types[name])
        texts = [None if value is None else _encoded(_as_text(value)).decode() for value in values]
        return pa.array(texts, pa.string())

    with _spooled(rows, file, columns) as (names, batches):
        types = _arrow_types(names, batches)
        types |= {name: pa.string() for name in columns if types.get(name) == pa.null()}
        schema = pa.schema([(name, types.get(name, pa.string())) for name in names])
        with pq.ParquetWriter(file, schema) as writer:
            for batch in batches():
                writer.write_table(pa.table([array(batch, name) for name in names], schema=schema))


def _arrow_types(
    names: Sequence[str], batches: Callable[[], Iterator[list[dict[str, Any]]]]
) -> dict[str, Any]:
    """Return the Arrow type of each column whose values all fit one type that Parquet has."""
    import pyarrow as pa

    types = dict.fromkeys(names, pa.null())
    # The second pass tries the widened types on every batch: a large integer fits no float.
    for is_trial in (False, True):
        for batch in batches():
            for name, known in list(types.items()):
                try:
                    found = pa.array([row.get(name) for row in batch], known if is_trial else None).type
                    both = [pa.schema([("column", kind)]) for kind in (known, found)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive").field(0).type
                except (pa.ArrowException, OverflowError, UnicodeEncodeError):
                    del types[name]
    # Parquet has no object without keys.
    return {name: known for name, known in types.items() if "struct<>" not in str(known)}


_WRITERS: Mapping[str, Callable[[_Rows, IO[bytes], Sequence[str]], None]] = {
    ".jsonl": _write_json_lines,
    ".json": _write_json_array,
    ".parquet": _write_parquet,
    ".csv": partial(_write_table, ","),
    ".tsv": partial(_write_table, "\t"),
}
