"""What `eval` has generated, kept so that nothing is generated twice.

Every file here holds rows of the samples table: `samples/` what was last asked for, `pending/` the draws of
unfinished evaluations, and `earlier/` whatever a later command displaced.
"""

import hashlib
import json
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sampling.records.samples import SCHEMA, write_samples

Row = dict[str, Any]

# All that a draw depends on. The step is there because the draws of equal weights must still be independent.
_EVALUATION = ("digest", "step", "benchmark", "settings", "sampling_seed")
_DRAW = ("problem_id", "prompt", "sample")


class KeptDraws:
    def __init__(self, out: Path, lenders: Iterable[Path] = ()) -> None:
        """`lenders` are other run directories, whose samples are reused and never changed."""
        self._out = out
        self.published: list[Path] = []
        self._files: dict[tuple[Any, ...], list[Path]] = {}
        folders = [out / "samples", *(lender / "samples" for lender in lenders), out / "earlier"]
        for file in (file for folder in folders for file in sorted(folder.glob("*.parquet"))):
            self._index(file)

    def find(self, like: Row) -> dict[tuple[Any, ...], Row]:
        """The draws of the evaluation that `like` is a row of, by `draw_key`."""
        files = [*self._files.get(_evaluation(like), ()), *sorted(self._pending(like).glob("*.parquet"))]
        found: dict[tuple[Any, ...], Row] = {}
        for row in (row for file in files if file.exists() for row in _rows(file)):
            if _evaluation(row) == _evaluation(like):
                found.setdefault(draw_key(row), row)
        return found

    def add(self, rows: Sequence[Row]) -> None:
        """Keep some draws of one evaluation."""
        write_samples(self._pending(rows[0]) / f"{uuid.uuid4().hex}.parquet", _table(rows))

    def publish(self, rows: Sequence[Row]) -> None:
        """Make these the run's whole evaluation in `samples/`."""
        first = rows[0]
        label = _hash([first["run"], first["settings"]])[:8]
        file = self._out / "samples" / f"{first['benchmark']}-step-{first['step']}-{label}.parquet"
        old = [*filter(Path.exists, [file]), *self._pending(first).glob("*.parquet")]
        wanted = {(_evaluation(row), draw_key(row)) for row in rows}
        self._set_aside([r for own in old for r in _rows(own) if (_evaluation(r), draw_key(r)) not in wanted])
        write_samples(file, _table(rows))
        self._index(file)
        self.published.append(file)
        shutil.rmtree(self._pending(first), ignore_errors=True)

    def retire_renamed(self, runs: Collection[str], digests: Collection[str]) -> list[str]:
        """Set aside runs whose every model is now under another name, as when a pool has grown.

        Gives the names of the runs that stay.
        """
        files: dict[str, dict[Path, str]] = {}
        for file in sorted(self._out.glob("samples/*.parquet")):
            for row in pq.read_table(file, columns=["run", "digest"]).slice(0, 1).to_pylist():
                files.setdefault(row["run"], {})[file] = row["digest"]
        renamed = [run for run, own in files.items() if run not in runs and set(own.values()) <= set(digests)]
        for file in (file for run in renamed for file in files[run]):
            self._set_aside(list(_rows(file)))
            file.unlink()
        return [run for run in files if run not in renamed]

    def _set_aside(self, rows: Sequence[Row]) -> None:
        if rows:
            file = self._out / "earlier" / f"{_hash(rows)}.parquet"
            write_samples(file, _table(rows))
            self._index(file)

    def _index(self, file: Path) -> None:
        table = pq.read_table(file, columns=list(_EVALUATION), schema=SCHEMA)
        for row in (
            table.filter(pc.is_valid(table["sampling_seed"])).group_by(_EVALUATION).aggregate([]).to_pylist()
        ):
            if file not in (files := self._files.setdefault(_evaluation(row), [])):
                files.append(file)

    def _pending(self, like: Row) -> Path:
        return self._out / "pending" / _hash(_evaluation(like))


def draw_key(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in _DRAW)


def _evaluation(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in _EVALUATION)


def _rows(file: Path) -> Iterator[Row]:
    return iter(pq.read_table(file, schema=SCHEMA).to_pylist())


def _table(rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=SCHEMA)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
