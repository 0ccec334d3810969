"""The schedules of a run: its learning rate, its KL weight and the order of its data.

The rate and the order follow from the step's number alone, so a resumed run cannot drift.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from sampling.seeds import derive_seed

Decay = Literal["constant", "cosine", "linear"]

MAX_KL_WEIGHT = 10.0


def learning_rate(step: int, steps: int, peak: float, warmup_steps: int, decay: Decay) -> float:
    """Return the rate at a step from 1 to `steps`: a linear rise to `peak`, then level or falling to 0."""
    if step <= warmup_steps:
        return peak * step / warmup_steps
    if decay == "constant":
        return peak
    if decay == "linear":
        return peak * (steps - step + 1) / (steps - warmup_steps)
    return peak * (1 + math.cos(math.pi * (step - warmup_steps - 1) / (steps - warmup_steps))) / 2


def adapted_kl(weight: float, kl: float, target: float, least: float) -> float:
    """Return the next step's KL weight: doubled if `kl` is over 1.5 × `target`, halved under `target` / 1.5.

    The rule is from Schulman et al. (2017). A run starts with no KL at all, so the weight has the floor
    `least`.
    """
    factor = 2 if kl > 1.5 * target else 0.5 if kl < target / 1.5 else 1
    return max(least, min(weight * factor, MAX_KL_WEIGHT))


class DataOrder:
    """An endless stream of row numbers: every row once in each epoch, in a new random order.

    `groups` names each row's problem group: related rows, not a rollout group. They stay next to each other.
    A claim and its twin then meet in one update, where the
    pull of each towards its own verdict cancels and only the difference between them is left to learn.
    """

    def __init__(self, groups: Sequence[str], per_step: int, seed: int) -> None:
        numbers = {group: number for number, group in enumerate(sorted(set(groups)))}
        self._group_of_row = np.array([numbers[group] for group in groups], np.int64)
        self._per_step, self._seed = per_step, seed
        self._latest_epoch: tuple[int, np.ndarray] | None = None

    def batch(self, step: int) -> list[int]:
        """Return the rows of a step, counted from 1. A batch runs on from one epoch's end into the next."""
        epoch, start = divmod((step - 1) * self._per_step, len(self._group_of_row))
        rows: list[int] = []
        while len(rows) < self._per_step:
            rows += self._order_of(epoch)[start : start + self._per_step - len(rows)].tolist()
            epoch, start = epoch + 1, 0
        return rows

    def _order_of(self, epoch: int) -> np.ndarray:
        """Return every row in the order of this epoch, which is kept until another is asked for."""
        latest = self._latest_epoch
        if latest is None or latest[0] != epoch:
            generator = np.random.default_rng(derive_seed(self._seed, "epoch", epoch))
            ranks = generator.permutation(self._group_of_row.max() + 1)
            latest = self._latest_epoch = epoch, np.argsort(ranks[self._group_of_row], kind="stable")
        return latest[1]
