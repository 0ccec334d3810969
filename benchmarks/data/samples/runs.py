"""Loading the runs, folders and files that a user names, as one samples table."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data.samples.files import READ_SCHEMA, SamplesFile, printable, read_samples_file
from benchmarks.data.samples.grades import GradingOptions, with_metric_chosen
from benchmarks.data.samples.keys import with_whole_keys
from benchmarks.data.samples.run_records import RecipeValues, TaughtRun, read_recipe_values
from benchmarks.data.samples.table import with_columns
from sampling.checkpoints import downloads
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.guard_log import GuardCheck, GuardLog
from sampling.run.remote.folder import is_url

_SAMPLES_FILE = re.compile(r"samples_.*\.jsonl|\d+\.jsonl|.*\.parquet")
_BY_RUN = ("training", "guard", "steered", "taught", "reached", "recipes")

_RUN_FILES = ("run.json", "recipe.yaml", "metrics.jsonl", "guard.jsonl", "panel-losses.jsonl")


@dataclass(frozen=True)
class LoadedSamples:
    """The samples of some runs, with what else the runs recorded. `table` has `READ_SCHEMA`.

    `runs` are their names, in the order given. By run, `training` has the lines of metrics, `guard` the guard
    checks, and `steered` the benchmarks that had a say in training. `taught` has the runs of `teach`, whose
    lines in `training` are averaged. `reached` has the step to which a run was trained, sampled or not, and
    `recipes` its settings by dotted key.
    """

    table: pa.Table
    runs: list[str]
    notes: list[str] = field(default_factory=list)
    training: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    guard: dict[str, list[GuardCheck]] = field(default_factory=dict)
    steered: dict[str, list[str]] = field(default_factory=dict)
    taught: dict[str, TaughtRun] = field(default_factory=dict)
    reached: dict[str, int] = field(default_factory=dict)
    recipes: dict[str, RecipeValues] = field(default_factory=dict)


def load_samples(paths: Sequence[Path], grading: GradingOptions, scratch: Path) -> LoadedSamples:
    """Return the samples of run directories, files, and folders of files, as one table.

    Prompts and completions may be copied into `scratch`.
    """
    paths = list({path.resolve(): path for path in paths}.values())
    runs: dict[Path, list[LoadedSamples]] = {}  # every run directory and folder, in the order given
    files: dict[Path, list[SamplesFile]] = {}
    notes: list[str] = []
    for path in paths:
        if path.is_dir() and RunDirectory(path).info() is not None:
            runs[path.resolve()] = [_read_run(RunDirectory(path), grading, scratch)]
            continue
        for file in _files_in(path, notes) if path.is_dir() else [path]:
            folder = file.absolute().parent
            files.setdefault(folder, []).append(read_samples_file(file, grading, scratch))
            runs.setdefault(folder, [])
    parts: list[tuple[Path | None, LoadedSamples]] = []
    for folder, folder_runs in runs.items():
        parts += [(folder, run) for run in folder_runs]
        parts += _file_runs(folder, files.get(folder, []))
    samples = _joined(parts)
    return replace(samples, notes=[*samples.notes, *notes])


def _files_in(folder: Path, notes: list[str]) -> list[Path]:
    """Return the samples files in a folder that is not a run, and note the tables that are skipped."""
    found = [file for file in folder.glob("*") if _SAMPLES_FILE.fullmatch(file.name)]
    found += [*folder.glob("*/samples_*.jsonl"), *folder.glob("samples/*.parquet")]
    if not found:
        raise UsageError(
            f"{folder} is not a run directory: it has no run.json. Give the `out` of a run, or name the "
            "samples files themselves."
        )
    tables = [file for file in folder.glob("*") if file.suffix in (".jsonl", ".csv", ".tsv")]
    if others := sorted(file.name for file in set(tables) - set(found) if file.name != "metrics.jsonl"):
        notes.append(
            printable(f"{folder}: Not read: {', '.join(others)[:300]}. Name any of them that hold samples.")
        )
    return sorted(found)


def _read_run(run: RunDirectory, grading: GradingOptions, scratch: Path) -> LoadedSamples:
    info, name = run.info() or {}, printable(run.name() or run.path.resolve().name)
    files = [read_samples_file(file, grading, scratch) for file in run.sample_files()]
    table = _joined_table(files, name)
    notes = [*info.get("notes", []), *_file_notes(files)]
    if (status := info.get("status", "finished")) != "finished":
        notes.append(f"{name} has not finished: its status is {status}. The same command resumes it.")
    sampled = table["run"].unique().to_pylist()
    runs = list(
        dict.fromkeys([*(listed for listed in info.get("runs", []) if listed in sampled), *sampled])
    ) or [name]
    taught = TaughtRun.of(run) if info.get("kind") == "teach" else None
    training = taught.curve() if taught else run.metrics()
    records = {
        "training": training,
        "reached": max(info.get("step") or 0, run.last_step(), *(line["step"] for line in training[-1:])),
        "recipes": read_recipe_values(run, notes),
        "guard": GuardLog(run).checks(),
        "steered": info.get("steered"),
        "taught": taught,
    }
    by_run: dict[str, Any] = {key: {runs[0]: record} for key, record in records.items() if record}
    return LoadedSamples(table, runs, notes, digests=dict(info.get("data", {})), **by_run)


def _file_runs(folder: Path, files: list[SamplesFile]) -> Iterator[tuple[Path | None, LoadedSamples]]:
    """Yield the runs in one folder's files, each with the path that it is named after, if any.

    Files that name no run are one run together, unless two hold the same benchmark and checkpoint.
    """
    unnamed = [file for file in files if file.table["run"].null_count]
    key = ["benchmark", "settings", "checkpoint", "step"]
    held = [
        tuple(row.values()) for file in unnamed for row in file.table.group_by(key).aggregate([]).to_pylist()
    ]
    together = len(held) == len(set(held))
    for file in files:
        if not file.table["run"].null_count:
            yield None, _samples_of_files([file], "")
        elif not together:
            yield folder / file.path.name, _samples_of_files([file], file.path.stem)
        elif file is unnamed[0]:
            by_folder = len(unnamed) > 1 or file.by_folder
            place = folder if by_folder else folder / file.path.name
            yield place, _samples_of_files(unnamed, folder.resolve().name if by_folder else file.path.stem)


def _samples_of_files(files: list[SamplesFile], name: str) -> LoadedSamples:
    table = _joined_table(files, printable(name))
    digests = {}
    for file in files:
        if file.path.is_file():
            with file.path.open("rb") as opened:
                digests[printable(file.path.name)] = hashlib.file_digest(opened, "sha256").hexdigest()
    return LoadedSamples(table, table["run"].unique().to_pylist(), _file_notes(files), digests=digests)


def _file_notes(files: list[SamplesFile]) -> list[str]:
    """Return the files' notes, each after the name of its file. One that many files share is given once."""
    names: dict[str, list[str]] = {}
    for file in files:
        for note in file.notes:
            names.setdefault(note, []).append(file.path.name)
    return [
        f"{first} and {len(others)} more: {note}" if others else f"{first}: {note}"
        for note, (first, *others) in names.items()
    ]


def _joined_table(files: list[SamplesFile], run: str) -> pa.Table:
    table = pa.concat_tables([READ_SCHEMA.empty_table(), *(file.table for file in files)])
    return with_columns(table, run=table["run"].fill_null(run))


def _joined(parts: list[tuple[Path | None, LoadedSamples]]) -> LoadedSamples:
    """Return the parts as one table.

    Runs of one name from different paths stay apart, and files that name their run have no path.
    """
    places = {(place, run) for place, part in parts for run in part.runs}
    shared = Counter(run for _, run in places)

    def unique_name(place: Path | None, run: str) -> str:
        if not place or shared[run] == 1:
            return run
        rivals = [other for other, name in places if other and name == run]
        return f"{run} ({_distinct_suffix(place, rivals)})"

    tables, runs, notes = [], [], []
    by_run: dict[str, dict[str, Any]] = {key: {} for key in _BY_RUN}
    digests: dict[str, str] = {}
    for place, part in parts:
        names = [unique_name(place, run) for run in part.runs]
        renamed = pa.array(names, pa.string()).take(
            pc.index_in(part.table["run"], pa.array(part.runs, pa.string()))
        )
        tables.append(with_columns(part.table, run=renamed))
        runs += names
        notes += part.notes
        for key, joined in by_run.items():
            joined |= {names[part.runs.index(run)]: value for run, value in getattr(part, key).items()}
        digests |= {
            key if len(parts) == 1 else f"{', '.join(names)}: {key}": value
            for key, value in part.digests.items()
        }
    table, key_notes = with_whole_keys(pa.concat_tables(tables), keep_ids=by_run["taught"])
    table = with_metric_chosen(table)
    return LoadedSamples(table, list(dict.fromkeys(runs)), [*notes, *key_notes], digests=digests, **by_run)


def _distinct_suffix(place: Path, places: list[Path]) -> str:
    """Return the shortest end of the path that tells it from the others."""
    depths = range(1, len(place.parts) + 1)
    depth = next(
        (n for n in depths if len({other.parts[-n:] for other in places}) == len(places)), len(place.parts)
    )
    return printable(Path(*place.parts[-depth:]))


def local_copy(place: Path | str) -> Path:
    """Return a local path for a run, folder or file. From a URL, only what its samples need is downloaded."""
    if not is_url(place):
        return Path(place)
    path = downloads.local(str(place))
    downloads.fetch([path, *(path / name for name in _RUN_FILES)])
    is_run = (path / "run.json").exists()

    def holds_samples(file: Path) -> bool:
        if file.parent == path / "samples" and file.suffix == ".parquet":
            return True
        if file.parent == path:
            return not is_run and bool(_SAMPLES_FILE.fullmatch(file.name))
        return not is_run and file.parent.parent == path and file.match("samples_*.jsonl")

    downloads.fetch(filter(holds_samples, downloads.awaited(path)))
    for unread in downloads.awaited(path):  # the report says which tables it has left out
        if unread.parent == path and not is_run:
            unread.touch()
    return path
