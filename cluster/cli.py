"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

from sampling.records.errors import UsageError

app = App(
    name="retainrl",
    help="RL post-training that keeps what the model knew.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
data = App(name="data", help="Work with files of problems.")
app.command(data)


@app.command
def train(recipe: str, /, *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Train, evaluate the base model and each checkpoint, and write the report. Run it again to resume.

    Parameters
    ----------
    recipe
        A YAML file, or the name of a shipped recipe such as demo.
    overrides
        Recipe keys with YAML values, such as out=runs/first or train.steps=10.
    """
    from cluster import job, recipe_files

    print(job.train(recipe_files.load_recipe(recipe, overrides)))


@app.command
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


@app.command
def recipes(name: str | None = None, /) -> None:
    """List the shipped recipes, or print one to edit.

    Parameters
    ----------
    name
        The recipe to print.
    """
    from cluster.recipe_files import SHIPPED

    if name is None:
        for shipped, file in SHIPPED.items():
            print(f"{shipped}  {file.read_text().splitlines()[0].removeprefix('# ')}")
    elif name in SHIPPED:
        print(SHIPPED[name].read_text(), end="")
    else:
        raise UsageError(f"There is no shipped recipe {name!r}. Choose from {', '.join(SHIPPED)}.")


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
    from benchmarks.generated import generate, write_problems

    problems = generate(name, rows, seed)
    write_problems(problems, out)
    print(f"Wrote {len(problems):,} problems to {out}", file=sys.stderr)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, because progress bars replace it to stay below the log."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr
        )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for package in ("cluster", "benchmarks"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Stderr()], False
        logger.setLevel(logging.INFO)
    try:
        app(exit_on_error=False)
    except CycloptsError:  # it has printed its own message
        sys.exit(2)
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes a run from its last checkpoint.", file=sys.stderr)
        sys.exit(130)
