"""Prompts and completions, which stay on disk: together they can be far larger than memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.samples.coded import Coded, Indices
from benchmarks.samples.columns import TEXTS, names_by_heading, typed
from sampling.records.errors import UsageError
from sampling.run.samples import SCHEMA

TEXT_SCHEMA = pa.schema([SCHEMA.field(name) for name in TEXTS])


def parquet_batches(path: Path | str, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
    """Those of the named columns that the file has, a few rows at a time."""
    size = 512 if set(names) & set(TEXTS) else 65_536
    try:
        with pq.ParquetFile(
            path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            name_of = names_by_heading(file.schema_arrow.names)
            headings = [heading for heading, name in name_of.items() if name in names]
            for batch in file.iter_batches(size, columns=headings, use_threads=False) if headings else ():
                yield {name_of[heading]: batch[heading] for heading in headings}
    except (OSError, pa.ArrowException) as error:
        raise not_whole(path, error) from None


def not_whole(path: Path | str, error: Exception) -> UsageError:
    return UsageError(f"{path} is not a whole Parquet file. Write it again. ({error})")


def fetch_texts(
    places: pa.Table, rows: Sequence[int], names: Sequence[str] = ("prompt", "completion")
) -> pa.Table:
    """The texts of some rows, in the order asked. `places` has each row's `text_file` and `text_row`."""
    if not len(rows):
        return TEXT_SCHEMA.empty_table().select(names)
    wanted = places.take(pa.array(rows, pa.int64()))
    files, numbers = Coded(wanted["text_file"].cast(pa.string())), wanted["text_row"].to_numpy()
    order = np.lexsort((numbers, files.codes))
    parts: list[pa.Table] = []
    for code, file in enumerate(files.values):
        parts += _read(file, numbers[order[files.codes[order] == code]], names)
    return pa.concat_tables(parts).take(np.argsort(order))


def _read(file: str | None, numbers: Indices, names: Sequence[str]) -> Iterator[pa.Table]:
    start = 0
    for columns in parquet_batches(file, names) if file else ():
        end = start + len(next(iter(columns.values())))
        here, numbers = np.split(numbers, [np.searchsorted(numbers, end)])
        if len(here):
            yield _table({name: own.take(here - start) for name, own in columns.items()}, len(here), names)
        if not len(numbers):
            return
        start = end
    yield _table({}, len(numbers), names)


def _table(columns: dict[str, pa.Array], rows: int, names: Sequence[str]) -> pa.Table:
    return pa.table({name: typed(columns.get(name, [None] * rows), name, str) for name in names})
