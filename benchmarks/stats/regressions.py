"""A test of whether any problem got worse, which gains on other problems cannot hide.

The null hypothesis is that no problem's expected score fell. A problem's drop d is its mean score before,
less its mean after. Only the problems with d > 0 are kept, and the statistic is the sum of their drops.
If nothing changed, every way of dealing a problem's scores to the two sides is equally likely; for
right-or-wrong scores that is the hypergeometric law. Each problem's law is conditioned on d > 0, which
can only overstate the drop of a problem that improved, and p is the upper tail of their convolution.
Conditioning on the direction is the idea of Zhao, Small and Su (2019).

Given their expected scores, problems are sampled independently, so groups play no part.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from benchmarks.stats.intervals import SEED, Counts, Floats

SMALLEST_P = 1e-20
_NEGLIGIBLE = 1e-30  # tails are cut here while convolving, far below SMALLEST_P
_PERMUTATIONS = 2000
_ROUNDING = 1e-9
# Drops that lie on no coarse lattice are rounded to a grid. It is this fine, at most, against the
# statistic's standard deviation and against the widest problem's range.
_STEPS_PER_DEVIATION, _STEPS_PER_RANGE = 400, 4096


@dataclass(frozen=True)
class SampleScores:
    """One model's score on each sample. `problem` numbers each sample's problem, of `problems` in all."""

    values: Floats
    problem: Counts
    problems: int

    @classmethod
    def of(cls, rows: ArrayLike) -> "SampleScores":
        """Build the scores from an array of shape [problems, samples]."""
        values = np.asarray(rows, dtype=np.float64)
        return cls(values.ravel(), np.repeat(np.arange(len(values)), values.shape[1]), len(values))

    @classmethod
    def pooled(cls, models: Sequence["SampleScores"]) -> "SampleScores":
        """Join several models' samples of the same problems, as if they were from one model."""
        values, problem = zip(*((model.values, model.problem) for model in models), strict=True)
        return cls(np.concatenate(values), np.concatenate(problem), models[0].problems)

    @cached_property
    def counts(self) -> Counts:
        """The number of scores of each problem."""
        return np.bincount(self.problem, minlength=self.problems)

    @cached_property
    def means(self) -> Floats:
        """Each problem's mean score, or NaN where it has none."""
        with np.errstate(invalid="ignore"):
            return np.bincount(self.problem, self.values, self.problems) / self.counts

    @cached_property
    def is_binary(self) -> bool:
        """Whether every score is 0 or 1."""
        return bool(((self.values == 0) | (self.values == 1)).all())


@dataclass(frozen=True)
class DropTest:
    """The result of testing whether any problem got worse.

    `p` is from the sum of the drops, and `z` is that sum in standard deviations above its null mean, which
    orders results of equal p. A sum over thousands of problems can drown one that collapsed. So `p_worst`
    tests the same null with the least likely single drop: its conditional p, times the number of problems
    that fell (Bonferroni).
    """

    p: float
    z: float
    p_worst: float


@dataclass(frozen=True)
class _NullDistribution:
    """The drops that a problem could show if nothing changed, given that it shows one, and their chances."""

    drops: Floats
    chances: Floats

    @cached_property
    def mean(self) -> float:
        return float(self.drops @ self.chances)

    @cached_property
    def variance(self) -> float:
        return float(np.square(self.drops - self.mean) @ self.chances)

    @cached_property
    def range(self) -> float:
        return float(self.drops.max() - self.drops.min())


def drop_test(before: SampleScores, after: SampleScores) -> DropTest:
    """Test the null hypothesis that no problem's expected score is lower `after` than `before`.

    For scores of 0 and 1, p is exact down to `SMALLEST_P`. Other scores are dealt in every way, or in
    2,000 seeded ways where there are more. The order of the samples plays no part.
    """
    fell = np.flatnonzero(drops(before, after))
    binary = before.is_binary and after.is_binary
    laws = _hypergeometric_laws(before, after, fell) if binary else _permutation_laws(before, after, fell)
    # A problem that could show only one drop adds the same to the statistic and to every rearrangement.
    kept = [(observed, law) for observed, law in laws if law.range > _ROUNDING * observed]
    if not kept:
        return DropTest(1.0, 0.0, 1.0)
    deviation = math.sqrt(sum(law.variance for _, law in kept))
    step = max(deviation / _STEPS_PER_DEVIATION, max(law.range for _, law in kept) / _STEPS_PER_RANGE)
    if binary:
        lattice = 1 / math.lcm(*np.union1d(before.counts[fell], after.counts[fell]).tolist())
        step = max(step, lattice)
    z = float(sum(observed - law.mean for observed, law in kept)) / deviation
    worst = min(float(law.chances[law.drops >= observed * (1 - _ROUNDING)].sum()) for observed, law in kept)
    p, p_worst = np.clip([_upper_tail(kept, step), worst * len(kept)], SMALLEST_P, 1).tolist()
    return DropTest(p, z, p_worst)


def drops(before: SampleScores, after: SampleScores) -> Floats:
    """Return how far each problem's mean score fell, and 0 where it did not."""
    drop = before.means - after.means
    return np.where(drop > _ROUNDING * np.maximum(np.abs(before.means), np.abs(after.means)), drop, 0)


def suspects(before: SampleScores, after: SampleScores) -> Counts:
    """Return the problems that are worth reading, the largest drop first. This is a screen, not a test.

    A suspect fell by at least √2 standard errors, taken from the spread of its scores on both sides
    together. With four right-or-wrong samples a side that is two fewer right, and with one it is a flip.
    """
    both, drop = SampleScores.pooled([before, after]), drops(before, after)
    fell = np.flatnonzero(drop)
    variance = replace(both, values=np.square(both.values - both.means[both.problem])).means[fell]
    error = np.sqrt(variance * (1 / before.counts[fell] + 1 / after.counts[fell]))
    chosen = fell[drop[fell] >= math.sqrt(2) * error * (1 - _ROUNDING)]
    # Single precision, so that the order in which scores were summed cannot break a tie.
    return chosen[np.argsort(-drop[chosen].astype(np.float32), kind="stable")]


def _hypergeometric_laws(
    before: SampleScores, after: SampleScores, problems: Counts
) -> Iterator[tuple[float, _NullDistribution]]:
    """Yield each problem's drop and its null distribution, for x right of n before and y of m after."""
    sides = [
        column[problems].tolist()
        for side in (before, after)
        for column in (np.bincount(side.problem[side.values == 1], minlength=side.problems), side.counts)
    ]
    laws: dict[tuple[int, int, int], _NullDistribution] = {}
    for x, n, y, m in zip(*sides, strict=True):
        right = x + y
        if (right, n, m) not in laws:
            ys = np.arange(max(0, right - n), min(m, right) + 1)
            ys = ys[(right - ys) * m > ys * n]
            log_ways = _log_choose(n, right - ys) + _log_choose(m, ys)
            ways = np.exp(log_ways - log_ways.max())
            laws[right, n, m] = _NullDistribution((right - ys) / n - ys / m, ways / ways.sum())
        yield x / n - y / m, laws[right, n, m]


def _permutation_laws(
    before: SampleScores, after: SampleScores, problems: Counts
) -> Iterator[tuple[float, _NullDistribution]]:
    """Yield each problem's drop and its null distribution, from dealing its scores to the sides again."""
    rng = np.random.default_rng(SEED)
    both, observed = SampleScores.pooled([before, after]), drops(before, after)
    scores = np.split(both.values[np.lexsort((both.values, both.problem))], both.counts.cumsum()[:-1])
    deals: dict[tuple[int, int], Floats] = {}
    for problem in problems.tolist():
        n, m = int(before.counts[problem]), int(after.counts[problem])
        if (n, m) not in deals:
            deals[n, m] = _deals(n, m, rng)
        # Problems share their deals, so each is shuffled first: otherwise their errors would add up.
        dealt = deals[n, m] @ rng.permutation(scores[problem])
        dealt = dealt[dealt > _ROUNDING * np.abs(scores[problem]).max()]
        if len(deals[n, m]) == _PERMUTATIONS or not len(dealt):  # a sample of deals must hold the real one
            dealt = np.append(dealt, observed[problem])
        yield observed[problem], _NullDistribution(dealt, np.full(len(dealt), 1 / len(dealt)))


def _deals(n: int, m: int, rng: np.random.Generator) -> Floats:
    """Return a row of weights for each way to deal n + m scores, or for a sample of the ways.

    A score that is dealt to the earlier side weighs 1/n, and one that is dealt to the later weighs −1/m.
    """
    if math.comb(n + m, n) >= _PERMUTATIONS:
        return rng.permuted(np.tile(np.repeat([1 / n, -1 / m], [n, m]), (_PERMUTATIONS, 1)), axis=1)
    earlier = np.array(list(combinations(range(n + m), n)))
    weights = np.full((len(earlier), n + m), -1 / m)
    np.put_along_axis(weights, earlier, 1 / n, axis=1)
    return weights


def _upper_tail(problems: Sequence[tuple[float, _NullDistribution]], step: float) -> float:
    """Return the chance that draws from the null distributions sum to at least the observed drops.

    Drops are rounded to whole steps. The convolutions are direct, since an FFT's rounding would swamp a
    small tail.
    """

    def steps(drop: ArrayLike) -> Counts:
        # The nudge keeps equal drops that were computed in different ways on one side of a half.
        return np.floor(np.divide(drop, step) + 0.5 + 1e-6).astype(np.int64)

    threshold = int(steps([observed for observed, _ in problems]).sum())
    parts = []
    for _, law in problems:
        values = steps(law.drops)
        threshold -= int(values.min())
        parts.append(np.bincount(values - values.min(), law.chances))
    while len(parts) > 1:
        merged = parts[-1:] if len(parts) % 2 else []
        for left, right in zip(parts[::2], parts[1::2], strict=False):
            chances = np.convolve(left, right)
            first, last = np.flatnonzero(chances > _NEGLIGIBLE)[[0, -1]]
            threshold -= int(first)
            merged.append(chances[first : last + 1])
        parts = merged
    return float(parts[0][max(threshold, 0) :].sum())


def _log_choose(n: int, k: Counts) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
