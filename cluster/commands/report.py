"""`report`."""

from pathlib import Path


def report(run: Path, /, *, out: Path | None = None) -> None:
    """Write report.html, report.json and report.md for a run, finished or not.

    Parameters
    ----------
    run
        A run directory.
    out
        The folder to write to, if not the run directory.
    """
    from cluster.reporting import report_run
    from sampling.records.run import RunDirectory

    print(report_run(RunDirectory(run), out or run))
