"""Reading one file as rows of the samples table, a batch at a time."""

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

from benchmarks.data.cells import CellError
from benchmarks.data.columns import find_sample_columns, snake_case
from benchmarks.data.formats import broken_parquet
from benchmarks.data.layouts import Fields
from benchmarks.data.rows import Row, iter_rows
from benchmarks.data.samples.grades import SUMMARY_LABEL, GradingOptions, with_grades
from benchmarks.data.samples.questions import question_digests
from benchmarks.data.samples.table import COLUMNS, TEXT_COLUMNS, SampleBatch, typed_batch, with_columns
from benchmarks.data.samples.texts import TEXT_SCHEMA, parquet_batches
from benchmarks.data.samples.tools import SAMPLES_TABLE, SampleLayout, find_tool_layout
from sampling.records.errors import UsageError
from sampling.run.samples import JUDGED

_FILE = pa.dictionary(pa.int32(), pa.string())
_ADDED = [
    ("answered", pa.bool_()),  # null where the answers are unknown, which a null `answer` cannot say
    ("file", _FILE),  # the one that the user named
    ("text_file", _FILE),  # the Parquet file that holds the row's texts
    ("text_row", pa.int64()),  # and the row's number in it
    ("question_digest", pa.int64()),  # a hash of what was asked
]
READ_SCHEMA = pa.schema([*(field for field in COLUMNS if field.name not in TEXT_COLUMNS), *_ADDED])

_ROWS_AT_ONCE = 8192
_CHARACTERS_AT_ONCE = 2**24


@dataclass(frozen=True)
class SamplesFile:
    """One file's samples, with `READ_SCHEMA`.

    `by_folder` means that the tool which wrote it gives each model a folder.
    """

    path: Path
    table: pa.Table
    by_folder: bool
    notes: list[str]


def read_samples_file(path: Path, grading: GradingOptions, scratch: Path) -> SamplesFile:
    """Return a file's samples, graded. Their texts are copied into `scratch`, unless they are in Parquet."""
    with ExitStack() as stack:
        if _is_parquet_table(path):
            layout, batches, text_file, writer = SAMPLES_TABLE, _read_parquet(path, grading), str(path), None
        else:
            layout, batches = _read_rows(path, grading)
            spill = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch, delete=False))
            text_file = spill.name
            writer = stack.enter_context(pq.ParquetWriter(spill, TEXT_SCHEMA, write_statistics=False))
        parts, present, changed, unreadable = [], frozenset[str](), 0, 0
        for batch in batches:
            if batch.table["problem_id"].null_count:
                row = batch.table["problem_id"].to_pylist().index(None)
                raise UsageError(f"{batch.place(row)}: there is no problem_id. Write one, or remove the row.")
            part = with_grades(batch, grading)
            changed += pc.sum(pc.not_equal(part["correct"], batch.table["correct"])).as_py() or 0
            unreadable += pc.sum(pc.and_(batch.table["correct"], part["answer"].is_null())).as_py() or 0
            present |= batch.present
            if writer:
                writer.write_table(part.select(TEXT_COLUMNS))
            parts.append(part.drop_columns(list(TEXT_COLUMNS)))
    if not parts:
        raise UsageError(f"{path} has no samples. Give it at least one.")
    table = _with_integer_ids(pa.concat_tables(parts))
    notes = [layout.note] if layout.note else []
    if changed:
        notes.append(f"Regrading changed {changed:,} of its {len(table):,} grades.")
    if grading.regrade and unreadable:
        notes.append(
            f"The grader found no answer in {unreadable:,} of the samples that were right before. If the "
            "model was not asked for \\boxed{}, drop --regrade, or give --grader exact or word."
        )
    table = _completed(table, present, path, text_file, notes)
    return SamplesFile(path, table, layout.by_folder, notes)


def _with_integer_ids(table: pa.Table) -> pa.Table:
    """Return the table with `7.0` as problem 7, if every id is whole. pandas writes them so after a gap."""
    if not pc.all(pc.match_substring_regex(table["problem_id"], r"^\d+(\.0)?$")).as_py():
        return table
    return with_columns(table, problem_id=pc.replace_substring(table["problem_id"], ".0", ""))


def _completed(
    table: pa.Table, present: frozenset[str], path: Path, text_file: str, notes: list[str]
) -> pa.Table:
    """Return the graded samples with `READ_SCHEMA`, and add to `notes` what had to be left out."""
    rows = len(table)
    is_reward = pc.and_(pc.is_finite(table["reward"]), np.arange(rows) < rows - _summary_rows(table))
    table = with_columns(table, reward=pc.if_else(is_reward, table["reward"], None))
    answered = table["answer"].is_valid()
    # Where right samples have no answer, whoever graded them read answers that the file does not give.
    right_answered = answered.filter(pc.coalesce(table["correct"], pc.equal(table["reward"], 1)))
    enough = pc.any if "answer" in present else pc.all
    if not present & {"answer", "completion"} or enough(right_answered).as_py() is False:
        answered, table = pa.nulls(rows, pa.bool_()), with_columns(table, answer=pa.nulls(rows, pa.string()))
        if "completion" in present and "answer" not in present and not table["correct"].null_count:
            notes.append("Some right samples have no boxed answer, so Maj is left out. Add an answer column.")
    files = [
        pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [name])
        for name in (printable(path), text_file)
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
    """Return how many rows at the end are a spreadsheet's totals or means, whose rewards are no sample's."""
    ids, found = table["problem_id"], 0
    for row in reversed(range(len(table))):
        is_label = SUMMARY_LABEL.fullmatch(ids[row].as_py()) and not table["answer"][row].is_valid
        if not is_label or pc.sum(pc.equal(ids, ids[row])).as_py() > 1:
            break
        found += 1
    return found


def printable(path: Path | str) -> str:
    """Return a path as valid text. A file's name may hold bytes that are not UTF-8."""
    return str(path).encode(errors="replace").decode()


def _is_parquet_table(path: Path) -> bool:
    """Whether this is a Parquet file with the samples table's own columns."""
    try:
        return path.suffix.lower() == ".parquet" and "problem_id" in map(
            snake_case, pq.read_schema(path).names
        )
    except (OSError, pa.ArrowException):  # the reader of rows says what is wrong
        return False


def _read_parquet(path: Path, grading: GradingOptions) -> Iterator[SampleBatch]:
    """Yield the samples of a Parquet table, with their texts only if those are needed for grading."""
    start = 0
    try:
        headings = set(find_sample_columns(pq.read_schema(path).names, COLUMNS.names))
        grades = [columns["correct"] for columns in parquet_batches(path, ["correct"])]
        complete = {"correct", "answer"} <= headings and not any(part.null_count for part in grades)
        unread = TEXT_COLUMNS if complete and not grading.regrade else ("question",)
        for columns in parquet_batches(path, [name for name in COLUMNS.names if name not in unread]):
            rows = len(columns["problem_id"])
            yield typed_batch(columns, rows, lambda row, start=start: f"{path}, row {start + row + 1}")  # type: ignore[misc]
            start += rows
    except (OSError, pa.ArrowException) as error:
        raise broken_parquet(path, error) from None


def _read_rows(path: Path, grading: GradingOptions) -> tuple[SampleLayout, Iterator[SampleBatch]]:
    """Return the layout of a file of any type, which its first row shows, and the file's samples."""
    rows = iter_rows(path)
    first = next(rows)
    headings = list(map(snake_case, first.values))
    layout = None
    if "problem_id" not in headings:
        layout = find_tool_layout(first.values, path, metric=grading.metric, regrade=grading.regrade)
    if layout is None and not find_sample_columns(first.values, ["problem_id"]):
        near = difflib.get_close_matches("problem_id", headings, n=1) or sorted({"id", "idx"} & {*headings})
        raise UsageError(
            f"{path} has no problem_id column, and is not laid out as lm-evaluation-harness, verl or the "
            f"Qwen maths harness write. Its columns are {', '.join(headings)[:200]}. "
            + (f"Rename {near[0]} to problem_id if it names the problem." if near else "Add problem_id.")
        )
    layout = layout or SAMPLES_TABLE
    return layout, _batches(path, chain([first], rows), layout)


def _batches(path: Path, rows: Iterable[Row], layout: SampleLayout) -> Iterator[SampleBatch]:
    samples: list[Fields] = []
    places: list[str] = []
    characters = 0
    for row in rows:
        try:
            in_row = layout.samples(row.values)
        except CellError as error:
            raise UsageError(f"{path}, {row.place}: {error}") from None
        samples += in_row
        places += [row.place] * len(in_row)
        characters += sum(len(str(sample.get(name))) for sample in in_row for name in TEXT_COLUMNS)
        if len(samples) >= _ROWS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield _batch(path, samples, places)
            samples, places, characters = [], [], 0
    if samples:
        yield _batch(path, samples, places)


def _batch(path: Path, samples: list[Fields], places: list[str]) -> SampleBatch:
    columns = {}
    for name, (heading, *rivals) in find_sample_columns(sorted(set().union(*samples)), COLUMNS.names).items():
        if rivals:
            raise UsageError(f"{path} has the columns {heading!r} and {rivals[0]!r}. Keep one of them.")
        columns[name] = [sample.get(heading) for sample in samples]
    return typed_batch(columns, len(samples), lambda row: f"{path}, {places[row]}")
