"""What `eval` has generated, kept so that nothing is generated twice.

Every file here holds rows of the samples table: `samples/` what was last asked for, `pending/` the draws of
unfinished evaluations, and `earlier/` whatever a later command displaced. Replies that are for a judge to
mark are kept unmarked in `proofs/`.
"""

import hashlib
import json
import logging
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sampling.run.samples import JUDGED, SCHEMA, read_samples, write_samples

_log = logging.getLogger(__name__)

Row = dict[str, Any]

# All that a draw depends on. The step is there because the draws of equal weights must still be independent.
_EVALUATION = ("digest", "step", "benchmark", "settings", "sampling_seed")
_DRAW = ("problem_id", "prompt", "sample")


class SampleCache:
    def __init__(self, out: Path, lenders: Iterable[Path] = ()) -> None:
        """`lenders` are other run directories, whose samples are reused and never changed."""
        self._out = out
        self.published: list[Path] = []
        self._files: dict[tuple[Any, ...], list[Path]] = {}
        lent = [lender / "samples" for lender in lenders]
        folders = [out / "samples", out / "proofs", *lent, out / "earlier"]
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
        """Make these the run's whole evaluation in `samples/`, or in `proofs/`."""
        first = rows[0]
        label = _hash([first["run"], first["settings"]])[:8]
        shelf = "proofs" if first.get("grader") == JUDGED else "samples"
        file = self._out / shelf / f"{first['benchmark']}-step-{first['step']}-{label}.parquet"
        old = [*filter(Path.exists, [file]), *self._pending(first).glob("*.parquet")]
        wanted = {(_evaluation(row), draw_key(row)) for row in rows}
        self._set_aside([r for own in old for r in _rows(own) if (_evaluation(r), draw_key(r)) not in wanted])
        write_samples(file, _table(rows))
        self._index(file)
        self.published.append(file)
        shutil.rmtree(self._pending(first), ignore_errors=True)

    def retire(self, runs: Mapping[str, Mapping[int, str]], moved: Collection[str] = ()) -> list[str]:
        """Set aside what cannot share a table with these runs, which have a digest for each step.

        That is a run whose every model is now under another name, as when a pool has grown, and whatever
        was another model under one of their names. `moved` are the names that were last given to another
        folder. Gives the names of the runs that stay.
        """
        files: dict[str, dict[Path, tuple[int, str]]] = {}
        for file in sorted(self._out.glob("samples/*.parquet")):
            for row in read_samples(file, ["run", "step", "digest"]).slice(0, 1).to_pylist():
                files.setdefault(row["run"], {})[file] = row["step"], row["digest"]
        digests, staying = {digest for own in runs.values() for digest in own.values()}, []
        for run, own in files.items():
            old = set(own.values())
            if run not in runs:
                stale = old if {digest for _, digest in old} <= digests else set()
            elif stale := _other_models(old, runs[run], run in moved):
                _log.warning(
                    f"{self._out} has samples of other weights under the name {run}, which leave the report. "
                    "To compare two SOURCEs of one name, give both in one command: nothing is drawn twice."
                )
            for file in (file for file, model in own.items() if model in stale):
                self._set_aside(list(_rows(file)))
                file.unlink()
            staying += [run] * (stale != old)
        return staying

    def _set_aside(self, rows: Sequence[Row]) -> None:
        if rows:
            file = self._out / "earlier" / f"{_hash(rows)}.parquet"
            write_samples(file, _table(rows))
            self._index(file)

    def _index(self, file: Path) -> None:
        table = read_samples(file, _EVALUATION)
        for row in (
            table.filter(pc.is_valid(table["sampling_seed"])).group_by(_EVALUATION).aggregate([]).to_pylist()
        ):
            if file not in (files := self._files.setdefault(_evaluation(row), [])):
                files.append(file)

    def _pending(self, like: Row) -> Path:
        return self._out / "pending" / _hash(_evaluation(like))


def draw_key(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in _DRAW)


def _other_models(old: set[tuple[int, str]], now: Mapping[int, str], moved: bool) -> set[tuple[int, str]]:
    """A step that a run no longer has stays, since trainers delete old ones, unless it is another run."""
    replaced = {(step, digest) for step, digest in old if now.get(step, digest) != digest}
    shared = old & set(now.items())
    another_run = any(step for step, _ in replaced) or (moved and not any(step for step, _ in shared))
    return old - shared if another_run else replaced


def _evaluation(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in _EVALUATION)


def _rows(file: Path) -> Iterator[Row]:
    return iter(read_samples(file).to_pylist())


def _table(rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=SCHEMA)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
