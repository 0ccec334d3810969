"""The built-in sets of problems, which a recipe can name in place of a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from benchmarks.basics import make_basics
from benchmarks.claims.arithmetic import make_comparisons
from sampling.records.errors import UsageError
from sampling.records.problem import Problem


@dataclass(frozen=True)
class _Generator:
    make: Callable[[int, int], list[Problem]]
    rows: int


def _claims(rows: int, seed: int, held_out: bool = False) -> list[Problem]:
    from benchmarks.claims.families.mix import make_claims  # with NumPy, which the other sets do without

    return make_claims(rows, seed, held_out).problems


MIXED = {"claims": False, "claims-heldout": True}  # the sets of every family, and whether each is held out
GENERATED: Mapping[str, _Generator] = {
    "claims": _Generator(_claims, 4000),
    "claims-heldout": _Generator(partial(_claims, held_out=True), 200),
    "comparisons": _Generator(make_comparisons, 4000),
    "comparisons-heldout": _Generator(partial(make_comparisons, held_out=True), 200),
    "basics": _Generator(partial(make_basics, part="replay"), 200),
    "basics-guard": _Generator(partial(make_basics, part="guard"), 100),
    "basics-heldout": _Generator(partial(make_basics, part="heldout"), 200),
}


def generate(name: str, rows: int | None = None, seed: int = 0) -> list[Problem]:
    """With the defaults, exactly what the name stands for in a recipe."""
    if name not in GENERATED:
        raise UsageError(f"There is no built-in set {name!r}. Choose from {', '.join(GENERATED)}.")
    return GENERATED[name].make(GENERATED[name].rows if rows is None else rows, seed)


def as_row(problem: Problem) -> dict[str, object]:
    fields = ("id", "prompt", "gold", "grader", "group", "pair")
    return {**{field: getattr(problem, field) for field in fields}, **problem.meta}
