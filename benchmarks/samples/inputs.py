"""What a user names on the command line, as one samples table."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.samples.coded import with_columns
from benchmarks.samples.files import READ_SCHEMA, SamplesFile, printable, read_file
from benchmarks.samples.grading import Grading
from benchmarks.samples.keys import keyed
from benchmarks.samples.metric import with_metric_settled
from benchmarks.samples.recipes import RecipeValues, recipe_values
from benchmarks.samples.taught import Taught
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.looks import GuardCheck, GuardLog

IN_A_FOLDER = re.compile(r"samples_.*\.jsonl|\d+\.jsonl|.*\.parquet")
_BY_RUN = ("training", "guard", "steered", "taught", "reached", "recipes")


@dataclass(frozen=True)
class Samples:
    """`table` has `READ_SCHEMA`. `runs` is in the order given, and `training` has their metrics lines.

    `guard` has each run's looks, and `steered` its benchmarks that had a say in its training.
    `taught` has the runs of `teach`, whose lines in `training` are averaged. `reached` has the step
    to which each run was trained, sampled or not, and `recipes` its settings by dotted key.
    """

    table: pa.Table
    runs: list[str]
    notes: list[str] = field(default_factory=list)
    training: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    guard: dict[str, list[GuardCheck]] = field(default_factory=dict)
    steered: dict[str, list[str]] = field(default_factory=dict)
    taught: dict[str, Taught] = field(default_factory=dict)
    reached: dict[str, int] = field(default_factory=dict)
    recipes: dict[str, RecipeValues] = field(default_factory=dict)


def read_samples(paths: Sequence[Path], grading: Grading, scratch: Path) -> Samples:
    """The samples of run directories, files, and folders of files. Texts may be copied into `scratch`."""
    paths = list({path.resolve(): path for path in paths}.values())
    parts: dict[Path, list[Samples]] = {}
    files: dict[Path, list[SamplesFile]] = {}
    notes: list[str] = []
    for path in paths:
        if path.is_dir() and RunDirectory(path).info() is not None:
            parts[path.resolve()] = [_run(RunDirectory(path), grading, scratch)]
            continue
        for file in _files_in(path, notes) if path.is_dir() else [path]:
            files.setdefault(file.absolute().parent, []).append(read_file(file, grading, scratch))
            parts.setdefault(file.absolute().parent, [])
    found = {folder: list(_file_runs(folder, own)) for folder, own in files.items()}
    named = [
        entry
        for place, own in parts.items()
        for entry in [*((place, run) for run in own), *found.get(place, [])]
    ]
    samples = _joined(named)
    return replace(samples, notes=[*samples.notes, *notes])


def _files_in(folder: Path, notes: list[str]) -> list[Path]:
    found = [file for file in folder.glob("*") if IN_A_FOLDER.fullmatch(file.name)]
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


def _run(run: RunDirectory, grading: Grading, scratch: Path) -> Samples:
    info, name = run.info() or {}, printable(run.name() or run.path.resolve().name)
    files = [read_file(file, grading, scratch) for file in run.sample_files()]
    table = _table(files, name)
    notes = [*info.get("notes", []), *_notes(files)]
    if (status := info.get("status", "finished")) != "finished":
        notes.append(f"{name} has not finished: its status is {status}. The same command resumes it.")
    sampled = table["run"].unique().to_pylist()
    runs = list(dict.fromkeys([*(own for own in info.get("runs", []) if own in sampled), *sampled])) or [name]
    taught = Taught.of(run) if info.get("kind") == "teach" else None
    training = taught.curve() if taught else run.metrics()
    records = {
        "training": training,
        "reached": max(info.get("step") or 0, run.last_step(), *(line["step"] for line in training[-1:])),
        "recipes": recipe_values(run, notes),
        "guard": GuardLog(run).looks(),
        "steered": info.get("steered"),
        "taught": taught,
    }
    by_run: dict[str, Any] = {key: {runs[0]: own} for key, own in records.items() if own}
    return Samples(table, runs, notes, digests=dict(info.get("data", {})), **by_run)


def _file_runs(folder: Path, files: list[SamplesFile]) -> Iterator[tuple[Path | None, Samples]]:
    """One folder's files that name no run are one run, unless two hold the same benchmark and checkpoint."""
    unnamed = [file for file in files if file.table["run"].null_count]
    key = ["benchmark", "settings", "checkpoint", "step"]
    held = [
        tuple(row.values()) for file in unnamed for row in file.table.group_by(key).aggregate([]).to_pylist()
    ]
    together = len(held) == len(set(held))
    for file in files:
        if not file.table["run"].null_count:
            yield None, _of_files([file], "")
        elif not together:
            yield folder / file.path.name, _of_files([file], file.path.stem)
        elif file is unnamed[0]:
            by_folder = len(unnamed) > 1 or file.by_folder
            place = folder if by_folder else folder / file.path.name
            yield place, _of_files(unnamed, folder.resolve().name if by_folder else file.path.stem)


def _of_files(files: list[SamplesFile], name: str) -> Samples:
    table = _table(files, printable(name))
    digests = {}
    for file in files:
        if file.path.is_file():
            with file.path.open("rb") as opened:
                digests[printable(file.path.name)] = hashlib.file_digest(opened, "sha256").hexdigest()
    return Samples(table, table["run"].unique().to_pylist(), _notes(files), digests=digests)


def _notes(files: list[SamplesFile]) -> list[str]:
    """A note that many files share is given once."""
    names: dict[str, list[str]] = {}
    for file in files:
        for note in file.notes:
            names.setdefault(note, []).append(file.path.name)
    return [f"{own[0]}{f' and {len(own) - 1} more' * (len(own) > 1)}: {note}" for note, own in names.items()]


def _table(files: list[SamplesFile], run: str) -> pa.Table:
    table = pa.concat_tables([READ_SCHEMA.empty_table(), *(file.table for file in files)])
    return with_columns(table, run=table["run"].fill_null(run))


def _joined(parts: list[tuple[Path | None, Samples]]) -> Samples:
    """Runs of one name from different places stay apart. Files that name their run have no place."""
    places = {(place, run) for place, own in parts for run in own.runs}
    shared = Counter(run for _, run in places)
    tables, runs, notes = [], [], []
    by_run: dict[str, dict[str, Any]] = {key: {} for key in _BY_RUN}
    digests: dict[str, str] = {}
    for place, own in parts:
        names = [
            f"{run} ({_label(place, [p for p, r in places if p and r == run])})"
            if place and shared[run] > 1
            else run
            for run in own.runs
        ]
        renamed = pa.array(names, pa.string()).take(
            pc.index_in(own.table["run"], pa.array(own.runs, pa.string()))
        )
        tables.append(with_columns(own.table, run=renamed))
        runs += names
        notes += own.notes
        for key, joined in by_run.items():
            joined |= {names[own.runs.index(run)]: value for run, value in getattr(own, key).items()}
        digests |= {
            key if len(parts) == 1 else f"{', '.join(names)}: {key}": value
            for key, value in own.digests.items()
        }
    table, more = keyed(pa.concat_tables(tables), keep_ids=by_run["taught"])
    table = with_metric_settled(table)
    return Samples(table, list(dict.fromkeys(runs)), [*notes, *more], digests=digests, **by_run)


def _label(place: Path, places: list[Path]) -> str:
    """The shortest end of the path that tells it from the others."""
    depths = range(1, len(place.parts) + 1)
    depth = next(
        (n for n in depths if len({own.parts[-n:] for own in places}) == len(places)), len(place.parts)
    )
    return printable(Path(*place.parts[-depth:]))
