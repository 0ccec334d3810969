"""`grade`."""

import sys
from pathlib import Path


def grade(
    file: str, /, *, out: Path, grader: str | None = None, columns: dict[str, str] | None = None
) -> None:
    """Add answer and correct to rows that hold completion and gold, keeping their order and other columns.

    Parameters
    ----------
    file
        JSON lines, JSON, Parquet, CSV or TSV.
    out
        The file to write, of any of those types.
    grader
        For every row: auto, verdict, math, choice, exact, json, word, contains, or a reward function of
        your own as file.py:function. By default, each row's grader column, or else auto.
    columns
        Where the columns have other names, as in --columns.gold=label --columns.completion=output.
    """
    from cluster.jobs.grade import grade_file

    print(grade_file(file, out, grader, columns or {}), file=sys.stderr)
