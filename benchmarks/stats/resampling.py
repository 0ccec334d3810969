"""The seeded random draws behind every interval and test, a few at a time so that memory stays small."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 20_000
SEED = 20260726

_CELLS_AT_ONCE = 2**19
_MANY_GROUPS = 2000

Floats = NDArray[np.float64]


def resampled_sums(values: Floats) -> Iterator[Floats]:
    """Batches of shape [figures, resamples]: the sums of `values[groups, figures]` over each resample."""
    rng, groups = np.random.default_rng(SEED), len(values)
    kinds, sizes = _kinds(values)
    for rows in _batches(len(kinds)):
        if sizes is None:
            picks = rng.integers(groups, size=(rows, groups)) + groups * np.arange(rows)[:, None]
            times = np.bincount(picks.ravel(), minlength=rows * groups).reshape(rows, groups)
        else:
            times = rng.multinomial(groups, sizes / groups, size=rows)
        yield kinds.T @ times.T.astype(np.float64)


def flipped_sums(values: Floats) -> Iterator[Floats]:
    """The same for the sums in which each group has a random sign."""
    rng = np.random.default_rng(SEED)
    kinds, sizes = _kinds(values)
    for rows in _batches(len(kinds)):
        shape = rows, len(kinds)
        signs = (
            2.0 * rng.integers(2, size=shape) - 1
            if sizes is None
            else 2.0 * rng.binomial(sizes, 0.5, shape) - sizes
        )
        yield kinds.T @ signs.T


def _kinds(values: Floats) -> tuple[Floats, NDArray[np.int64] | None]:
    """Many groups of a few kinds, as when each is just right or wrong, are far quicker to draw by kind."""
    if len(values) > _MANY_GROUPS:
        kinds, sizes = np.unique(values, axis=0, return_counts=True)
        if 16 * len(kinds) < len(values):
            return kinds, sizes
    return values, None


def _batches(width: int) -> Iterator[int]:
    batch = max(1, _CELLS_AT_ONCE // width)
    return (min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch))
