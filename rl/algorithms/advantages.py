"""Advantages: how much better than its siblings each completion of one rollout did.

Equal rewards, and so a rollout of one, give exact zeros.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def centred_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """`r − mean`. From Liu et al. (2025), "Understanding R1-Zero-like training", as Dr. GRPO."""
    values = np.asarray(rewards, dtype=np.float64)
    return values - values.mean() if np.ptp(values) else np.zeros_like(values)


def grpo_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """`(r − mean) / (std + 1e-6)`, with the n − 1 deviation. From Shao et al. (2024), "DeepSeekMath"."""
    centred = centred_advantages(rewards)
    return centred / (centred.std(ddof=1) + 1e-6) if centred.any() else centred


def rloo_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """`r −` the mean of the other rewards. From Ahmadian et al. (2024), "Back to basics"."""
    return centred_advantages(rewards) * len(rewards) / max(1, len(rewards) - 1)


def overlong_penalty(length: int, limit: int, buffer: int) -> float:
    """0 up to `limit − buffer` tokens, then falling to −1 at the limit. From Yu et al. (2025), "DAPO"."""
    return min(0.0, (limit - buffer - length) / buffer)
