"""Paired differences in the layout of the JSON files, with Holm's correction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from numpy.typing import ArrayLike

from benchmarks.report.wording import Json
from benchmarks.stats.intervals import Difference, Estimate, Key
from benchmarks.stats.rates import Rates
from benchmarks.stats.seeds import compare_seeds
from benchmarks.stats.significance import holm
from benchmarks.stats.verdicts import split_gain

RATES = ("accuracy", "accuracy_finished", "reward")
VERDICT_RATES = ("balanced_accuracy", "gap", "coverage")
GAINS = ("format_gain", "judgement_gain")


def change(a: Sequence[Rates], b: Sequence[Rates], groups: ArrayLike) -> Json:
    """Every rate's difference from side a to side b, each of which has an entry per seed."""
    figures = [[own.figures() | own.verdict_figures() for own in side] for side in (a, b)]
    names = [
        name for name in (*RATES, *VERDICT_RATES) if all(name in own for side in figures for own in side)
    ]
    sides = {name: ([own[name] for own in figures[0]], [own[name] for own in figures[1]]) for name in names}
    gains: tuple[float | None, float | None] = (None, None)
    if "gap" in names:
        gains = split_gain(*([own.verdicts for own in side if own.verdicts] for side in (a, b)))
    differences = dict.fromkeys((*RATES, *VERDICT_RATES)) | plain(compare_seeds(sides, groups))
    return differences | dict(zip(GAINS, gains, strict=True))


def correct_family(differences: Iterable[Json | None]) -> None:
    """Gives each of a family of differences its `p_holm`."""
    family = [own for own in differences if own]
    for own, p in zip(family, holm([own["p"] for own in family]), strict=True):
        own["p_holm"] = p


def correct_across(changes: Iterable[Json | None]) -> None:
    """One rate's differences on all the benchmarks are a family."""
    present = [own for own in changes if own]
    for name in (*RATES, *VERDICT_RATES):
        correct_family(own[name] for own in present)


def correct_grid(differences: Mapping[tuple[int, int, str], Json | None]) -> None:
    """A benchmark's temporal cells are a family. A cell with t > k is the test of t = k again."""
    tests = {(k, min(k, t), name): own for (k, t, name), own in differences.items() if own}
    correct_family(tests.values())
    for (k, t, name), own in differences.items():
        if own:
            own["p_holm"] = tests[k, min(k, t), name]["p_holm"]


def plain(results: Mapping[Key, Estimate | Difference | None]) -> dict[Key, Json | None]:
    return {key: None if result is None else asdict(result) for key, result in results.items()}
