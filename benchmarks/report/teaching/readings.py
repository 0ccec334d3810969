"""A benchmark of a taught run, which has one greedy answer to each problem at each step that it was read."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.samples.coded import Coded
from benchmarks.stats.evaluations import Evaluation, Problems, Texts


@dataclass(frozen=True)
class Reading:
    """An entry per problem. An `adapter` of None is the base model, or a model that has no adapters."""

    problems: Problems
    correct: NDArray[np.bool_]
    answer: Texts
    adapter: Texts

    @property
    def right(self) -> int:
        return int(self.correct.sum())

    def among(self, ids: Collection[str]) -> NDArray[np.bool_]:
        wanted = set(ids)
        return np.array([own in wanted for own in self.problems.id], dtype=bool)


# By step, oldest first.
Readings = dict[int, Reading]


def readings_of(evaluation: Evaluation, samples: pa.Table) -> Readings:
    """`evaluation` has no gaps, and was split from `samples`."""
    draws, shape = evaluation.draws, evaluation.samples.shape
    first = np.searchsorted(evaluation.cell, np.arange(shape[0] * shape[1])).reshape(shape)
    adapters = Coded(samples["adapter"].take(draws.row))
    return {
        own.step: Reading(evaluation.problems, draws.correct[at], draws.answer[at], adapters[at])
        for own, at in zip(evaluation.checkpoints, first.T, strict=True)
    }
