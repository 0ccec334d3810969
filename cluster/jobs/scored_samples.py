"""Streaming the rows of samples, and writing them again with nothing changed but their scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data.cells import CellError
from benchmarks.data.columns import snake_case
from benchmarks.data.rows import Row, is_saved_set, iter_rows
from benchmarks.data.samples.runs import local_copy
from benchmarks.data.samples.tools import find_tool_layout
from benchmarks.data.writers import write_rows
from sampling.records.errors import UsageError
from sampling.run.files import whole_file

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class SampleRows:
    files: list[str]

    @classmethod
    def open(cls, source: str, out: Path) -> "SampleRows":
        if source.startswith(("http://", "https://")):  # a web server lists no folders
            return cls([source])
        folder = local_copy(source)
        if not folder.is_dir() or is_saved_set(folder):
            return cls([str(folder)])
        files = sorted(folder.glob("samples/*.parquet")) or sorted(folder.glob("*.parquet"))
        if not files:
            raise UsageError(f"{source} holds no samples. Give a run or eval directory, or a samples file.")
        if out.resolve().parent == files[0].resolve().parent:
            raise UsageError(
                f"In {out.parent}, every sample would then be there twice. Choose another --out."
            )
        return cls(list(map(str, files)))

    def rows(self) -> Iterator[Row]:
        """Another tool's rows, which may each hold several samples, become rows of the samples table."""
        for file in self.files:
            rows = iter_rows(file)
            first, layout = next(rows), None
            if "completion" not in map(snake_case, first.values):
                layout = find_tool_layout(first.values, Path(file), metric=None, regrade=False)
            for row in chain([first], rows):
                place = f"{file}, {row.place}"
                try:
                    samples = list(layout.samples(row.values)) if layout else [row.values]
                except (CellError, LookupError, TypeError, AttributeError) as error:
                    raise UsageError(f"{place}: not laid out as its tool writes: {error}") from error
                yield from (Row(place, values, row.separator) for values in samples)

    def write(self, scores: Iterator[float], out: Path) -> None:
        """Write every row to `out`, each with the next of `scores`."""
        if out.suffix.lower() != ".parquet" or not all(map(_is_our_parquet, self.files)):
            write_rows(({**row.values, _score_heading(row.values): next(scores)} for row in self.rows()), out)
            return
        try:
            with whole_file(out) as file:
                self._copy_parquet(scores, file)
        except OSError as error:
            raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error

    def _copy_parquet(self, scores: Iterator[float], file: IO[bytes]) -> None:
        """Through Arrow, which keeps each column's type even where it holds only nulls."""
        fields = {field.name: field for name in self.files for field in pq.read_schema(name)}
        score = _score_heading(fields)
        schema = pa.schema((fields | {score: pa.field(score, pa.float64())}).values())
        with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
            for name in self.files:
                for batch in pq.ParquetFile(name, buffer_size=2**20, pre_buffer=False).iter_batches(
                    _ROWS_AT_ONCE
                ):
                    columns = dict(zip(batch.column_names, batch.columns, strict=True))
                    columns[score] = pa.array(list(islice(scores, len(batch))), pa.float64())
                    filled = [columns.get(field.name, pa.nulls(len(batch), field.type)) for field in schema]
                    writer.write_table(pa.table(filled, schema=schema))


def _score_heading(headings: Iterable[str]) -> str:
    return next((heading for heading in headings if snake_case(heading) == "score"), "score")


def _is_our_parquet(file: str) -> bool:
    local = file.endswith(".parquet") and Path(file).is_file()
    return local and "completion" in map(snake_case, pq.read_schema(file).names)
