"""The public statistics, on plain arrays with an entry per problem.

`groups` gives each problem a label. Problems that share one come from one source, and are resampled together.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.stats.forgetting import Counts, forgetting
from benchmarks.stats.intervals import Difference, Estimate, Figure, Floats, estimate
from benchmarks.stats.significance import compare_seeds, detectable
from sampling.temporal.estimators import pass_at_k


def mean_interval(rates: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Return the mean of the problems' rates, with its 95% interval. NaN leaves a problem out."""
    values = _checked_rates(rates, dimensions=1)
    result = estimate({0: Figure.mean(values)}, _group_labels(groups, len(values)))[0]
    if result is None:
        raise ValueError("every rate is NaN")
    return result


def paired_difference(a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None) -> Difference:
    """Return b − a, with its 95% interval and p. A side has shape [problems], or [seeds, problems]."""
    first, second = (_checked_rates(np.atleast_2d(np.asarray(side)), dimensions=2) for side in (a, b))
    if first.shape[1] != second.shape[1]:
        raise ValueError(f"a has {first.shape[1]} problems and b has {second.shape[1]}")
    sides = list(map(Figure.mean, first)), list(map(Figure.mean, second))
    result = compare_seeds({0: sides}, _group_labels(groups, first.shape[1]))[0]
    if result is None:
        raise ValueError("no problem has a rate on both sides")
    return result


def detectable_difference(
    a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None, *, samples: int = 1
) -> float | None:
    """Return the least true difference that sides this noisy would show as significant 4 times in 5.

    Each rate is a mean of `samples` samples. With fewer than six groups the answer is None.
    """
    change, problems = paired_difference(a, b, groups), np.shape(a)[-1]
    return detectable(change.high - change.low, len(set(_group_labels(groups, problems))), problems * samples)


def temporal_pass(samples: ArrayLike, correct: ArrayLike, k: int, t: int = 1) -> Floats:
    """Return each problem's Pass@k|t, from counts of shape [problems, checkpoints], oldest first."""
    n, c = _checked_counts(samples, correct)
    if not 1 <= t <= n.shape[1]:
        raise ValueError(f"t must be from 1 to the number of checkpoints, {n.shape[1]}, not {t}")
    return pass_at_k(n[:, ::-1][:, :t], c[:, ::-1][:, :t], k)


def forgetting_scores(
    samples: ArrayLike, correct: ArrayLike, groups: ArrayLike | None = None, *, has_base: bool = True
) -> dict[str, Estimate | None]:
    """Return a report's `forgetting` figures, from counts of shape [problems, checkpoints], oldest first."""
    n, c = _checked_counts(samples, correct)
    return estimate(forgetting(n, c, has_base=has_base), _group_labels(groups, len(n)))


def _checked_rates(rates: ArrayLike, dimensions: int) -> Floats:
    values = np.asarray(rates, dtype=np.float64)
    if values.ndim != dimensions or not values.size:
        raise ValueError(f"expected a rate for each problem, not an array of shape {values.shape}")
    if ((values < 0) | (values > 1)).any():
        raise ValueError("rates must lie between 0 and 1")
    return values


def _checked_counts(samples: ArrayLike, correct: ArrayLike) -> tuple[Counts, Counts]:
    n, c = np.broadcast_arrays(np.asarray(samples), np.asarray(correct))
    if c.ndim != 2 or ((n < 1) | (c < 0) | (c > n) | (n % 1 != 0) | (c % 1 != 0)).any():
        raise ValueError("expected whole counts of shape [problems, checkpoints], with correct ≤ samples")
    return n.astype(np.int64), c.astype(np.int64)


def _group_labels(groups: ArrayLike | None, problems: int) -> NDArray:
    labels = np.arange(problems) if groups is None else np.asarray(groups)
    if labels.shape != (problems,):
        raise ValueError(f"there are {problems} problems, but groups has shape {labels.shape}")
    return labels
