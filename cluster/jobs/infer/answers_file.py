"""The output of `infer`, which grows a line at a time and is also what a job resumes from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.data.writers import as_json, check_writable, write_rows
from sampling.records.errors import UsageError
from sampling.run.outputs import Outputs
from sampling.temporal.answering import Drawn

Row = dict[str, Any]


class AnswersFile:
    """A row's `key` is a hash of all that its answer depends on.

    Only JSON lines can grow, so a file of another type is written at the end from `NAME.jsonl` beside it.
    The draws of unanswered prompts wait in a hidden file.
    """

    def __init__(self, out: Path) -> None:
        check_writable(out)
        self.out = out
        self._lines, self._draws = map(out.with_name, growing_names(out.name))
        self._converted = Outputs("infer", [out], may_repeat=lambda path: self._lines.exists())
        self.lock_file = out.with_name(f".{out.name}.lock")

    def resume(self, keys: set[str]) -> tuple[dict[str, Row], dict[str, dict[int, Drawn]]]:
        """The rows that are there, and the draws made for the other keys."""
        rows = {str(row.get("key")): row for row in self._read(self._lines)}
        if rows.keys() - keys or (self.out.exists() and not self._lines.exists() and self.out.stat().st_size):
            raise self._another_job()
        if self.out != self._lines:
            self._converted.check()
        draws: dict[str, dict[int, Drawn]] = {}
        for line in self._read(self._draws):
            if line["key"] not in rows:
                draws.setdefault(line["key"], {})[line["place"]] = Drawn(**line["drawn"])
        for file in filter(Path.exists, (self._lines, self._draws)):
            _end_with_a_whole_line(file)
        return rows, draws

    def keep_draw(self, key: str, place: int, drawn: Drawn) -> None:
        _append(self._draws, {"key": key, "place": place, "drawn": asdict(drawn)})

    def add(self, row: Row) -> None:
        _append(self._lines, row)

    def finish(self, rows: Sequence[Row]) -> None:
        """Write the rows again, in the prompts' order."""
        write_rows(rows, self._lines)
        if self.out.suffix.lower() == ".parquet":  # as an object, it would get a field for every answer
            rows = [row | {"votes": as_json(row["votes"])} for row in rows]
        if self.out != self._lines:
            with self._converted.writing() as staging:
                write_rows(rows, staging / self.out.name)
        self._draws.unlink(missing_ok=True)

    def _read(self, file: Path) -> Iterator[Row]:
        if not file.exists():
            return
        with file.open("rb") as lines:
            for line in filter(bytes.strip, lines):
                try:
                    row = json.loads(line)
                except ValueError as error:
                    if not line.endswith(b"\n") and b'{"key"'.startswith(line[:6]):
                        return  # a kill cut it short
                    raise self._another_job() from error
                if not isinstance(row, dict):
                    raise self._another_job()
                yield row

    def _another_job(self) -> UsageError:
        return UsageError(
            f"{self.out} holds something else than this job's answers: other prompts, checkpoints or "
            "settings. Choose another --out, or delete it."
        )


def growing_names(name: str) -> tuple[str, str]:
    """Those of the files of rows and of draws."""
    return name if name.lower().endswith(".jsonl") else f"{name}.jsonl", f".{name}.draws"


def _append(file: Path, row: Mapping[str, Any]) -> None:
    with file.open("a", encoding="utf-8", errors="backslashreplace") as lines:
        lines.write(as_json({"key": row["key"]} | dict(row)) + "\n")


def _end_with_a_whole_line(file: Path) -> None:
    with file.open("rb+") as lines:
        last = b"".join(line for line in lines if not line.endswith(b"\n"))
        try:
            json.loads(last)
        except ValueError:
            lines.truncate(lines.tell() - len(last))
        else:
            lines.write(b"\n")
