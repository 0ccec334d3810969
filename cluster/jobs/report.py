"""The `report` and `compare` jobs: find and read the inputs that a user names, and write the files.

The heavy imports are inside the functions, so that the command line starts quickly.
"""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from sampling.checkpoints.downloads import shown
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.outputs import FileInTheWayError
from sampling.run.remote.folder import is_url
from sampling.run.remote.working_copy import WorkingCopy, working_copy

if TYPE_CHECKING:
    from benchmarks.data.samples.grades import GradingOptions
    from benchmarks.data.samples.runs import LoadedSamples
    from benchmarks.report.options import Options

_log = logging.getLogger(__name__)


def report_run(run: RunDirectory, out: Path) -> str:
    """Write a finished job's report into `out`, and return its summary, or why it could not be written."""
    from benchmarks.data.samples.grades import GradingOptions
    from benchmarks.report.options import Options

    try:
        return report_inputs([run.path], out, Options(), GradingOptions())
    except FileInTheWayError as error:
        return f"The job's results are saved, but its report was not written. {error}"


def report_inputs(
    places: Sequence[Path | str], out: Path | str | None, options: "Options", grading: "GradingOptions"
) -> str:
    """Write the report of runs or samples files into `out`, and return its summary.

    With no `out`, `places` must be one run directory, and the report goes into it.
    """
    from benchmarks.data.samples.runs import local_copy
    from benchmarks.report.files import write_report

    paths = list(map(local_copy, places))
    if out is None and len(paths) == 1 and paths[0].is_dir() and RunDirectory(paths[0]).info():
        out = places[0]
    with _writing("report", out or Path()) as (copy, scratch):
        samples = _read(paths, grading, scratch)
        if out is None:
            raise UsageError("Only a single run can hold its own report. Give --out a folder.")
        _log.info("Writing the report of %s samples…", f"{len(samples.table):,}")
        title = ", ".join(samples.runs) if len(samples.runs) < 4 else f"{len(samples.runs)} runs"
        summary = write_report(samples, copy.path, title, options)
    return copy.shown(f"{summary}\n\nReport: {copy.path / 'report.html'}")


def compare_inputs(a: str, b: str, out: Path | str, options: "Options", grading: "GradingOptions") -> str:
    """Write the comparison of side B against side A into `out`, and return its summary."""
    from benchmarks.data.samples.sides import read_side
    from benchmarks.report.files import write_comparison

    with _writing("compare", out) as (copy, scratch):
        read = cache(lambda path: _read([path], grading, scratch))
        summary = write_comparison(read_side(a, read), read_side(b, read), copy.path, options)
    return copy.shown(f"{summary}\n\nComparison: {copy.path / 'compare.html'}")


def file_names(kind: str) -> list[str]:
    """Return the names of the three files that a "report" or a "compare" writes."""
    return [f"{kind}.{suffix}" for suffix in ("json", "md", "html")]


def _read(paths: Sequence[Path], grading: "GradingOptions", scratch: Path) -> "LoadedSamples":
    """Read samples, with no secret left in the notes about them."""
    from benchmarks.data.samples.runs import load_samples

    samples = load_samples(list(map(_located, paths)), grading, scratch)
    return replace(samples, notes=[hide_secrets(shown(note)) for note in samples.notes])


def _located(path: Path) -> Path:
    """Return the shipped run for the name `example`, unless the user has samples of that name."""
    if str(path) == "example" and all(file.stem in ("report", "compare") for file in path.glob("*")):
        return Path(str(files("benchmarks.report") / "example"))
    return path


@contextmanager
def _writing(kind: str, out: Path | str) -> Iterator[tuple[WorkingCopy, Path]]:
    """Lock `out`, and yield the folder to write the files into and a temporary one for the texts."""
    existing = (path for path in (Path(out), *Path(out).parents) if path.exists())
    if not is_url(out) and not next(existing).is_dir():
        raise UsageError(f"Cannot write into {out}, as a file is in the way. Give --out a folder.")
    try:
        with (
            working_copy(out, file_names(kind), f".{kind}.lock") as copy,
            tempfile.TemporaryDirectory(prefix="retainrl-") as folder,
        ):
            yield copy, Path(folder)
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or out}: {error.strerror or error}. Give --out a folder that can be "
            "written to, and check the space there and in TMPDIR."
        ) from error
