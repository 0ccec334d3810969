"""The built-in sets of problems, which a recipe can name in place of a file."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.claims.arithmetic import make_claims
from sampling.records.errors import UsageError
from sampling.records.files import write_whole
from sampling.records.problem import Problem


@dataclass(frozen=True)
class _Generator:
    make: Callable[[int, int], list[Problem]]
    rows: int


GENERATED: Mapping[str, _Generator] = {
    "claims": _Generator(make_claims, 4000),
    "claims-heldout": _Generator(partial(make_claims, held_out=True), 200),
}


def generate(name: str, rows: int | None = None, seed: int = 0) -> list[Problem]:
    """With the defaults, exactly what the name stands for in a recipe."""
    if name not in GENERATED:
        raise UsageError(f"There is no built-in set {name!r}. Choose from {', '.join(GENERATED)}.")
    return GENERATED[name].make(GENERATED[name].rows if rows is None else rows, seed)


def write_problems(problems: Sequence[Problem], path: Path) -> None:
    if path.suffix != ".jsonl":
        raise UsageError("Problems are written as JSON lines. Give --out a name such as claims.jsonl.")
    fields = ("id", "prompt", "gold", "grader", "group", "pair")
    lines = (json.dumps({field: getattr(problem, field) for field in fields}) + "\n" for problem in problems)
    try:
        write_whole(path, "".join(lines).encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
