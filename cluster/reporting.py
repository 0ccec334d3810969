"""The report of a run directory."""

from pathlib import Path

from sampling.records.errors import UsageError
from sampling.records.run import RunDirectory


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
    summary = write_report(
        run.samples(texts=False), out, title=run.name(), metrics=run.metrics(), notes=notes
    )
    return f"{summary.rstrip()}\n\nReport: {out / 'report.html'}"
