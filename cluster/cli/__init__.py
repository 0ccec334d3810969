"""The command line: its commands, its log and its exit statuses."""

import io
import logging
import re
import sys
import traceback
from pathlib import Path
from types import TracebackType

from cyclopts import App, CycloptsError, CycloptsPanel

from cluster.cli.battery import battery
from cluster.cli.data import data
from cluster.cli.export import export
from cluster.cli.grade import grade
from cluster.cli.pairs import pairs
from cluster.cli.plan import plan
from cluster.cli.report import compare, report
from cluster.cli.score import score
from cluster.cli.submit import submit
from cluster.cli.teach import ask, teach
from cluster.cli.temporal import evaluate, infer, serve
from cluster.cli.train import recipes, train
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError

app = App(
    name="retainrl",
    help="RL post-training that keeps what the model knew.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(train)
app.command(teach)
app.command(ask)
app.command(plan)
app.command(recipes)
app.command(evaluate, name="eval")
app.command(battery)
app.command(infer)
app.command(serve)
app.command(export)
app.command(grade)
app.command(score)
app.command(report)
app.command(compare)
app.command(data)
app.command(pairs)
app.command(submit)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, because progress bars replace it to stay below the log."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + hide_secrets(record.getMessage()), file=sys.stderr)


def _print_traceback(_: type[BaseException], error: BaseException, __: TracebackType | None) -> None:
    """Libraries put whole URLs in their errors."""
    print(hide_secrets("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _about_lost_uploads(message: str) -> str:
    """A submitted run's recipe names its files in Ray's copy of the upload."""
    if all(Path(own).exists() for own in re.findall(r"/\S*/working_dir_files/\w+", message)):
        return ""
    return (
        "\nThat file came with a submitted job, and Ray's copy of it is gone. Give your own: the original "
        "recipe for train, or --data for eval."
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for package in ("cluster", "actors", "benchmarks", "sampling", "rewards"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Stderr()], False
        logger.setLevel(logging.INFO)
    sys.excepthook = _print_traceback
    try:
        app(exit_on_error=False, error_formatter=lambda error: CycloptsPanel(hide_secrets(str(error))))
    except CycloptsError:  # it has printed its own message
        sys.exit(2)
    except UsageError as error:
        print(f"Error: {error}{_about_lost_uploads(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from what was saved.", file=sys.stderr)
        sys.exit(130)
