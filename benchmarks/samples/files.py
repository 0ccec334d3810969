"""One file as rows of the samples table, read a batch at a time."""

import difflib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.data.rows import Row, iter_rows
from benchmarks.samples.coded import with_columns
from benchmarks.samples.columns import COLUMNS, TEXTS, Batch, column_name, names_by_heading, typed_batch
from benchmarks.samples.grading import SUMMARY_LABEL, Grading, graded
from benchmarks.samples.layouts import Layout, LayoutError, Values, foreign_layout
from benchmarks.samples.questions import question_digests
from benchmarks.samples.texts import TEXT_SCHEMA, not_whole, parquet_batches
from sampling.records.errors import UsageError
from sampling.run.samples import JUDGED

# `answered` is null where the answers are unknown, which a null `answer` cannot say. The next three
# lead back to the file that the user named, and to the row's texts. The last is a hash of what was asked.
_FILE = pa.dictionary(pa.int32(), pa.string())
_ADDED = [
    ("answered", pa.bool_()),
    ("file", _FILE),
    ("text_file", _FILE),
    ("text_row", pa.int64()),
    ("question_digest", pa.int64()),
]
READ_SCHEMA = pa.schema([*(field for field in COLUMNS if field.name not in TEXTS), *_ADDED])

_OURS = Layout(lambda row: iter([row]))
_ROWS_AT_ONCE = 8192
_CHARACTERS_AT_ONCE = 2**24


@dataclass(frozen=True)
class SamplesFile:
    path: Path
    table: pa.Table
    by_folder: bool
    notes: list[str]


def read_file(path: Path, grading: Grading, scratch: Path) -> SamplesFile:
    """The file's samples. Their texts are copied into `scratch`, unless they are in Parquet already."""
    with ExitStack() as stack:
        if _is_our_parquet(path):
            layout, batches, text_file, writer = _OURS, _parquet(path, grading), str(path), None
        else:
            layout, batches = _rows(path, grading)
            spill = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch, delete=False))
            text_file = spill.name
            writer = stack.enter_context(pq.ParquetWriter(spill, TEXT_SCHEMA, write_statistics=False))
        parts, present, changed, unread = [], frozenset[str](), 0, 0
        for batch in batches:
            if batch.table["problem_id"].null_count:
                row = batch.table["problem_id"].to_pylist().index(None)
                raise UsageError(f"{batch.place(row)}: there is no problem_id. Write one, or remove the row.")
            part = graded(batch, grading)
            changed += pc.sum(pc.not_equal(part["correct"], batch.table["correct"])).as_py() or 0
            unread += pc.sum(pc.and_(batch.table["correct"], part["answer"].is_null())).as_py() or 0
            present |= batch.present
            if writer:
                writer.write_table(part.select(TEXTS))
            parts.append(part.drop_columns(list(TEXTS)))
    if not parts:
        raise UsageError(f"{path} has no samples. Give it at least one.")
    table = _with_whole_ids(pa.concat_tables(parts))
    notes = [layout.note] if layout.note else []
    if changed:
        notes.append(f"Regrading changed {changed:,} of its {len(table):,} grades.")
    if grading.regrade and unread:
        notes.append(
            f"The grader found no answer in {unread:,} of the samples that were right before. If the model "
            "was not asked for \\boxed{}, drop --regrade, or give --grader exact or word."
        )
    table = _finished(table, present, path, text_file, notes)
    return SamplesFile(path, table, layout.by_folder, notes)


def _with_whole_ids(table: pa.Table) -> pa.Table:
    """If every id is a whole number, `7.0` is problem 7: pandas writes them so once a column has a gap."""
    if not pc.all(pc.match_substring_regex(table["problem_id"], r"^\d+(\.0)?$")).as_py():
        return table
    return with_columns(table, problem_id=pc.replace_substring(table["problem_id"], ".0", ""))


def _finished(
    table: pa.Table, present: frozenset[str], path: Path, text_file: str, notes: list[str]
) -> pa.Table:
    rows = len(table)
    counts = pc.and_(pc.is_finite(table["reward"]), np.arange(rows) < rows - _summary_rows(table))
    table = with_columns(table, reward=pc.if_else(counts, table["reward"], None))
    answered = table["answer"].is_valid()
    # Where right samples have no answer, whoever graded them read answers that the file does not give.
    of_right = answered.filter(pc.coalesce(table["correct"], pc.equal(table["reward"], 1)))
    enough = pc.any if "answer" in present else pc.all
    if not present & {"answer", "completion"} or enough(of_right).as_py() is False:
        answered, table = pa.nulls(rows, pa.bool_()), with_columns(table, answer=pa.nulls(rows, pa.string()))
        if "completion" in present and "answer" not in present and not table["correct"].null_count:
            notes.append("Some right samples have no boxed answer, so Maj is left out. Add an answer column.")
    files = [
        pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [own])
        for own in (printable(path), text_file)
    ]
    added = [answered, *files, np.arange(rows), question_digests(text_file, rows)]
    table = pa.table([*table.columns, *added], schema=READ_SCHEMA)

    # What a judge failed to mark stays, to be counted as missing.
    judged = pc.and_(pc.equal(table["grader"], JUDGED).fill_null(False), table["status"].is_valid())
    kept = pc.or_(pc.or_(table["correct"].is_valid(), table["reward"].is_valid()), judged)
    if ungraded := rows - (pc.sum(kept).as_py() or 0):
        if ungraded == rows and pc.all(table["status"].is_null()).as_py():
            raise UsageError(
                f"{path} has no grades. Give it correct, reward, or gold with completion or answer."
            )
        first = table["problem_id"].filter(pc.invert(kept))[0]
        notes.append(
            f"{ungraded:,} of its {rows:,} samples have no grade and are left out (problem {first} has the "
            "first)."
        )
    return table.filter(kept) if ungraded else table


def _summary_rows(table: pa.Table) -> int:
    """How many rows at the end are a spreadsheet's totals or means, whose rewards are no sample's."""
    ids, found = table["problem_id"], 0
    for row in reversed(range(len(table))):
        is_label = SUMMARY_LABEL.fullmatch(ids[row].as_py()) and not table["answer"][row].is_valid
        if not is_label or pc.sum(pc.equal(ids, ids[row])).as_py() > 1:
            break
        found += 1
    return found


def printable(path: Path | str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return str(path).encode(errors="replace").decode()


def _is_our_parquet(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".parquet" and "problem_id" in map(
            column_name, pq.read_schema(path).names
        )
    except (OSError, pa.ArrowException):  # the reader of rows says what is wrong
        return False


def _parquet(path: Path, grading: Grading) -> Iterator[Batch]:
    start = 0
    try:
        headings = set(map(column_name, pq.read_schema(path).names))
        grades = [own["correct"] for own in parquet_batches(path, ["correct"])]
        complete = {"correct", "answer"} <= headings and not any(own.null_count for own in grades)
        unread = TEXTS if complete and not grading.regrade else ("question",)
        for columns in parquet_batches(path, [name for name in COLUMNS.names if name not in unread]):
            rows = len(columns["problem_id"])
            yield typed_batch(columns, rows, lambda row, start=start: f"{path}, row {start + row + 1}")  # type: ignore[misc]
            start += rows
    except (OSError, pa.ArrowException) as error:
        raise not_whole(path, error) from None


def _rows(path: Path, grading: Grading) -> tuple[Layout, Iterator[Batch]]:
    rows = iter_rows(path)
    first = next(rows)
    headings = list(map(column_name, first.values))
    layout: Layout | None = _OURS
    if "problem_id" not in headings:
        layout = foreign_layout(first.values, path, metric=grading.metric, regrade=grading.regrade)
    if layout is None:
        near = difflib.get_close_matches("problem_id", headings, n=1) or sorted({"id", "idx"} & {*headings})
        raise UsageError(
            f"{path} has no problem_id column, and is not laid out as lm-evaluation-harness, verl or the "
            f"Qwen maths harness write. Its columns are {', '.join(headings)[:200]}. "
            + (f"Rename {near[0]} to problem_id if it names the problem." if near else "Add problem_id.")
        )
    return layout, _batches(path, chain([first], rows), layout)


def _batches(path: Path, rows: Iterable[Row], layout: Layout) -> Iterator[Batch]:
    samples: list[Values] = []
    places: list[str] = []
    characters = 0
    for row in rows:
        try:
            own = list(layout.samples(row.values))
        except (LayoutError, LookupError, TypeError, AttributeError) as error:
            unlike = f"it is not laid out as its tool writes ({error!r}). Mend or remove the row."
            raise UsageError(
                f"{path}, {row.place}: {error if isinstance(error, LayoutError) else unlike}"
            ) from None
        samples += own
        places += [row.place] * len(own)
        characters += sum(len(str(sample.get(name))) for sample in own for name in TEXTS)
        if len(samples) >= _ROWS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield _batch(path, samples, places)
            samples, places, characters = [], [], 0
    if samples:
        yield _batch(path, samples, places)


def _batch(path: Path, samples: list[Values], places: list[str]) -> Batch:
    headings: dict[str, str] = {}
    for heading, name in names_by_heading(sorted(set().union(*samples))).items():
        if name in COLUMNS.names and headings.setdefault(name, heading) != heading:
            raise UsageError(f"{path} has the columns {headings[name]!r} and {heading!r}. Keep one of them.")
    columns = {name: [sample.get(heading) for sample in samples] for name, heading in headings.items()}
    return typed_batch(columns, len(samples), lambda row: f"{path}, {places[row]}")
