"""What a test can show: among many others, and with the evidence that there is."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, ndtri

FEWEST_GROUPS = 6  # with n groups the least possible p is 2 / 2^n
POWER = 0.8


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) adjusted p-values, in the order given.

    The i-th smallest of m, from 0, is multiplied by m − i, and none is left below a smaller one's.
    Calling those under 0.05 significant gives at most a 5% chance of any false call.
    """
    p = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def detectable(width: float, groups: int, samples: int) -> float | None:
    """The least true difference that gives p < 0.05 four times in five, or None if none does.

    It is `z(0.975) + z(0.8)` standard errors, taken from the `width` of the difference's 95% interval.
    Models that hardly differ give a narrow interval, so it is also at least what changes six of one
    side's `samples` four times in five: the sign-flip test needs six changes in one direction.
    """
    if groups < FEWEST_GROUPS:
        return None
    normal = (ndtri(0.975) + ndtri(POWER)) * width / (2 * ndtri(0.975))
    return min(1.0, float(max(normal, betaincinv(FEWEST_GROUPS, samples - FEWEST_GROUPS + 1, POWER))))
