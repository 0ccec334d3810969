"""What the commands share: the types of their parameters, and printing a result."""

import io
import os
import sys
from collections.abc import Iterable
from typing import Annotated

from cyclopts import Parameter

from sampling.records.errors import UsageError

# A flag with no value, and no --no-NAME form.
Switch = Annotated[bool, Parameter(negative=())]
# A `key=value` word. One with leading dashes is let through, so that the recipe loader can explain it.
Override = Annotated[str, Parameter(allow_leading_hyphen=True)]


def check_positive(flag: str, value: int | None) -> None:
    """Raise `UsageError` if a flag was given a number below 1."""
    if value is not None and value < 1:
        raise UsageError(f"{flag} cannot be {value}. Give 1 or more.")


def print_result(result: str | Iterable[str], end: str = "\n", utf8: bool = False) -> None:
    """Print a text, or each of several, to stdout. JSON needs `utf8`, which overrides the locale.

    If the reader has closed the pipe, as `head` does, the rest is dropped and the command goes on to its
    usual exit status.
    """
    if utf8 and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        for text in [result] if isinstance(result, str) else result:
            print(text, end=end)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would otherwise try to write what is left, and complain, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
