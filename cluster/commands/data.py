"""`data` and its subcommands."""

import sys
from pathlib import Path

from cyclopts import App

data = App(name="data", help="Work with files of problems.")


@data.command
def make(name: str, /, *, out: Path, rows: int | None = None, seed: int = 0) -> None:
    """Write a built-in generated set of problems.

    Parameters
    ----------
    name
        claims, or claims-heldout, which shares no pair with it.
    out
        The JSON lines file to write.
    rows
        How many problems, if not as many as a recipe gets.
    seed
        Chooses the problems and their order.
    """
    from benchmarks.data.writing import write_rows
    from benchmarks.generated import as_row, generate

    problems = generate(name, rows, seed)
    write_rows([as_row(problem) for problem in problems], out)
    print(f"Wrote {len(problems):,} problems to {out}", file=sys.stderr)
