"""Comparing sides that are each one or more seeds of a recipe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from benchmarks.stats.intervals import Difference, Figure, Key, compare, widest_range
from benchmarks.stats.resampling import RESAMPLES

Seeds = Sequence[Figure]

_LEVELS = np.geomspace(1 / (RESAMPLES + 1), 1, 2000)


def compare_seeds(
    sides: Mapping[Key, tuple[Seeds, Seeds]], groups: ArrayLike
) -> dict[Key, Difference | None]:
    """`compare` on each side's mean over its seeds, allowing for other seeds as well as other problems.

    Resampling a handful of seeds would understate their spread. So each arm of the interval is the
    bootstrap's, added in quadrature to Welch's t interval for the difference of the seeds' means. p is
    the level at which that interval reaches 0, and never less than the sign-flip test's. Sampling noise
    enters both parts, which errs towards caution. A side of one seed adds no spread.
    """
    differences = compare({key: (_mean(a), _mean(b)) for key, (a, b) in sides.items()}, groups)
    return {key: own and _widen(own, *sides[key]) for key, own in differences.items()}


def _mean(seeds: Seeds) -> Figure:
    return Figure(np.mean([seed.terms for seed in seeds], axis=0), seeds[0].weights, widest_range(seeds))


def _widen(change: Difference, a: Seeds, b: Seeds) -> Difference:
    both = _mean([*a, *b])
    unshared = np.isnan(both.terms)
    variances = [
        (np.var([seed.without(unshared).value for seed in side], ddof=1) / len(side), len(side) - 1)
        for side in (a, b)
        if len(side) > 1
    ]
    variance = sum(own for own, _ in variances)
    if variance < 1e-24 * both.scale**2:
        return change
    freedom = variance**2 / sum(own**2 / df for own, df in variances)
    d, error = change.difference, math.sqrt(variance)
    below, above, spread = d - change.low, change.high - d, stdtrit(freedom, 0.975) * error

    towards_zero = (below if d > 0 else above) / ndtri(0.975)
    arms = np.hypot(towards_zero * ndtri(1 - _LEVELS / 2), error * stdtrit(freedom, 1 - _LEVELS / 2))
    p = float(_LEVELS[arms <= abs(d)].min(initial=1))
    span = float(np.abs(both.weights).sum()) * both.scale
    low, high = max(d - math.hypot(below, spread), -span), min(d + math.hypot(above, spread), span)
    return replace(change, low=low, high=high, p=max(p, change.p))
