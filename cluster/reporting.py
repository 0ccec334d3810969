"""The report of a run directory."""

import logging
from pathlib import Path

from sampling.records.errors import UsageError
from sampling.records.run import RunDirectory

_log = logging.getLogger(__name__)


def report_run(run: RunDirectory, out: Path) -> str:
    """Write the report's files into `out`, and give its summary."""
    from benchmarks.report.writing import write_report

    info = run.info()
    if info is None:
        raise UsageError(f"{run.path} is not a run directory: it has no run.json. Give the `out` of a run.")
    notes = list(info["notes"])
    if info["status"] != "finished":
        notes.append(
            f"The run has not finished: its status is {info['status']}. The same command resumes it."
        )
    samples, metrics = run.samples(texts=False), run.metrics()
    _log.info("Writing the report of %s samples…", f"{len(samples):,}")
    try:
        summary = write_report(samples, out, title=run.name(), metrics=metrics, notes=notes)
    except OSError as error:
        raise UsageError(
            f"Cannot write the report into {out}: {error.strerror}. Give --out a folder."
        ) from error
    return f"{summary.rstrip()}\n\nReport: {out / 'report.html'}"
