"""Reports and comparisons of what a user names."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from sampling.records.errors import UsageError
from sampling.records.run import RunDirectory

if TYPE_CHECKING:
    from benchmarks.report.options import Options
    from benchmarks.samples.grading import Grading

_log = logging.getLogger(__name__)


def report_run(run: RunDirectory, out: Path) -> str:
    """Write the report's files into `out`, and give its summary."""
    from benchmarks.report.options import Options
    from benchmarks.samples.grading import Grading

    return report_inputs([run.path], out, Options(), Grading())


def report_inputs(paths: Sequence[Path], out: Path | None, options: "Options", grading: "Grading") -> str:
    """With no `out`, the report goes into the one run directory that `paths` must then hold."""
    from benchmarks.report.writing import write_report
    from benchmarks.samples.inputs import read_samples

    if out is None and len(paths) == 1 and paths[0].is_dir() and RunDirectory(paths[0]).info():
        out = paths[0]
    with _scratch(out) as scratch:
        samples = read_samples(list(map(_located, paths)), grading, scratch)
        if out is None:
            raise UsageError("Only a single run can hold its own report. Give --out a folder.")
        _log.info("Writing the report of %s samples…", f"{len(samples.table):,}")
        title = ", ".join(samples.runs) if len(samples.runs) < 4 else f"{len(samples.runs)} runs"
        return f"{write_report(samples, out, title, options)}\n\nReport: {out / 'report.html'}"


def compare_inputs(a: str, b: str, out: Path, options: "Options", grading: "Grading") -> str:
    """Write the comparison's files into `out`, and give its summary."""
    from benchmarks.report.writing import write_comparison
    from benchmarks.samples.inputs import read_samples
    from benchmarks.samples.sides import read_side

    with _scratch(out) as scratch:
        read = cache(lambda path: read_samples([_located(path)], grading, scratch))
        summary = write_comparison(read_side(a, read), read_side(b, read), out, options)
    return f"{summary}\n\nComparison: {out / 'compare.html'}"


def _located(path: Path) -> Path:
    """`example` is the shipped run, unless the user has samples of that name."""
    if str(path) == "example" and all(own.stem in ("report", "compare") for own in path.glob("*")):
        return Path(str(files("benchmarks.report") / "example"))
    return path


@contextmanager
def _scratch(out: Path | None) -> Iterator[Path]:
    """A temporary folder for the texts, while the files are being written into `out`."""
    if out and not next(own for own in (out, *out.parents) if own.exists()).is_dir():
        raise UsageError(f"Cannot write into {out}, as a file is in the way. Give --out a folder.")
    try:
        with tempfile.TemporaryDirectory(prefix="retainrl-") as folder:
            yield Path(folder)
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or out}: {error.strerror or error}. Give --out a folder that can be "
            "written to, and check the space there and in TMPDIR."
        ) from error
