"""The samples table, arranged as one grid of problems by checkpoints for each benchmark."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.stats.intervals import Floats
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int
    digest: str | None


@dataclass(frozen=True)
class Evaluation:
    """One benchmark under one set of settings, at the checkpoints that were sampled on all of it.

    Problems are in order of id, checkpoints oldest first. `left_out` names the other checkpoints
    that have samples.
    """

    name: str
    settings: str | None
    checkpoints: list[Checkpoint]
    left_out: list[str]
    # An entry per problem.
    groups: list[str]
    pairs: list[str | None]
    golds: list[str | None]
    graders: list[str]
    # An entry per sample, in order of cell: `problem × len(checkpoints) + checkpoint`.
    cell: NDArray[np.int64]
    answer: NDArray[np.object_]
    correct: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    reward: Floats
    status: NDArray[np.object_]

    @property
    def has_base(self) -> bool:
        return self.checkpoints[0].step == 0

    def count(self, where: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """The number of samples, or of those marked, with shape [problems, checkpoints]."""
        return self._total(where).astype(np.int64)

    def mean(self, values: NDArray[Any], among: NDArray[np.bool_] | None = None) -> Floats:
        """The mean of a value of each sample, with shape [problems, checkpoints]; NaN where none counts."""
        with np.errstate(invalid="ignore"):
            return self._total(values if among is None else np.where(among, values, 0)) / self._total(among)

    def rows(self, problem: int, checkpoint: int) -> slice:
        """Where the samples of one problem at one checkpoint lie."""
        cell = problem * len(self.checkpoints) + checkpoint
        return slice(*np.searchsorted(self.cell, [cell, cell + 1]))

    def _total(self, values: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(self.cell, weights=values).reshape(len(self.groups), len(self.checkpoints))


class _Column:
    """A column as its distinct values, in order, and each row's index into them."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        values = encoded.dictionary.to_pylist()
        order = sorted(range(len(values)), key=lambda i: (values[i] is not None, values[i]))
        self.values = np.array(values, dtype=object)[order]
        # pyarrow's own `to_numpy` imports pandas, which takes longer than a small report.
        self.codes = np.argsort(order)[np.from_dlpack(encoded.indices).astype(np.intp)]

    def __getitem__(self, rows: Any) -> Any:
        return self.values[self.codes[rows]]


_UNUSED = {"prompt", "completion", "tokens", "score"}


def split_evaluations(samples: pa.Table) -> Iterator[Evaluation]:
    """The evaluations in one run's samples, in order of name. The order of rows makes no difference.

    A benchmark that was sampled under several settings gives one evaluation for each, named
    `BENCHMARK (SETTINGS)`.
    """
    if not samples.num_rows:
        return
    columns = {name: _Column(samples[name]) for name in samples.column_names if name not in _UNUSED}
    if len(runs := columns["run"].values) > 1:
        raise UsageError(
            f"The samples come from {len(runs)} runs ({', '.join(map(str, runs))}). Report one run at a time."
        )
    benchmark, settings = columns["benchmark"], columns["settings"]
    keys = ["benchmark", "settings", "problem_id", "step", "sample"]
    order = np.lexsort([columns[key].codes for key in reversed(keys)])
    starts = np.flatnonzero(np.diff(benchmark.codes[order]) | np.diff(settings.codes[order])) + 1
    parts = np.split(order, starts)
    variants = Counter(benchmark[rows[0]] for rows in parts)
    for rows in parts:
        name = benchmark[rows[0]]
        yield _arrange(f"{name} ({settings[rows[0]]})" if variants[name] > 1 else name, columns, rows)


def _arrange(name: str, columns: dict[str, _Column], rows: NDArray[np.intp]) -> Evaluation:
    _, problem = np.unique(columns["problem_id"].codes[rows], return_inverse=True)
    _, first, checkpoint = np.unique(columns["step"].codes[rows], return_index=True, return_inverse=True)
    sampled = np.zeros((problem.max() + 1, len(first)), dtype=bool)
    sampled[problem, checkpoint] = True
    # Figures compare checkpoints, so all must share their problems: those of the best-covered one.
    wanted = sampled[:, sampled.sum(axis=0).argmax()]
    whole = sampled[wanted].sum(axis=0) == wanted.sum()
    checkpoints = [
        Checkpoint(columns["checkpoint"][row], columns["step"][row], columns["digest"][row])
        for row in rows[first[whole]]
    ]
    left_out = columns["checkpoint"][rows[first[~whole]]].tolist()

    kept = wanted[problem] & whole[checkpoint]
    rows = rows[kept]
    _, cell = np.unique((problem * len(first) + checkpoint)[kept], return_inverse=True)
    heads = rows[np.unique(problem[kept], return_index=True)[1]]
    return Evaluation(
        name=name,
        settings=columns["settings"][rows[0]],
        checkpoints=checkpoints,
        left_out=left_out,
        groups=[columns["group"][row] or columns["problem_id"][row] for row in heads],
        pairs=columns["pair"][heads].tolist(),
        golds=columns["gold"][heads].tolist(),
        graders=[grader or "auto" for grader in columns["grader"][heads]],
        cell=cell,
        answer=columns["answer"][rows],
        correct=columns["correct"][rows].astype(bool),
        truncated=columns["truncated"][rows].astype(bool),
        reward=columns["reward"][rows].astype(np.float64),
        status=columns["status"][rows],
    )
