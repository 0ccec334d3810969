"""The samples table, arranged as one grid of problems by checkpoints for each run and benchmark."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from benchmarks.samples.coded import Coded
from benchmarks.stats.intervals import Floats
from benchmarks.stats.regressions import Scores
from sampling.records.errors import UsageError
from sampling.run.samples import JUDGED

Counts = NDArray[np.int64]
Texts = NDArray[np.object_]

_DETERMINISTIC = re.compile(r"^(greedy|likelihood)\b|\b(T|t|temp|temperature)=0(\.0*)?(?![\d.])")
_NEARLY_ALL = 0.9
_MOST_EMPTY_CELLS = 10**7


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int
    digest: str | None


@dataclass(frozen=True)
class Problems:
    """An entry per problem, in order of id."""

    id: Texts
    group: Texts
    pair: Texts
    gold: Texts
    grader: Texts


@dataclass(frozen=True)
class Draws:
    """An entry per sample, with `row` its place in the table. NaN is a value that the table lacks."""

    row: Counts
    answer: Texts
    status: Texts
    correct: NDArray[np.bool_]
    answered: Floats
    truncated: Floats
    reward: Floats
    score: Floats


@dataclass(frozen=True)
class Evaluation:
    """One run on one benchmark under one set of settings. Checkpoints are oldest first.

    The draws are in order of `cell`, which is `problem × len(checkpoints) + checkpoint`. A cell may be
    empty until `whole` or `select` has been through it. Without `has_accuracy`, the samples are not
    right or wrong, and only their rewards count.
    """

    run: str
    name: str
    benchmark: str
    settings: str | None
    checkpoints: list[Checkpoint]
    problems: Problems
    draws: Draws
    cell: Counts
    has_accuracy: bool

    @property
    def metric(self) -> Literal["accuracy", "reward"]:
        """The figure that says how good a checkpoint is."""
        return "accuracy" if self.has_accuracy else "reward"

    @property
    def is_deterministic(self) -> bool:
        """Whether the settings say that answers were greedy, or chosen by likelihood."""
        return bool(_DETERMINISTIC.search(self.settings or ""))

    @property
    def has_base(self) -> bool:
        return self.checkpoints[0].step == 0

    @property
    def is_judged(self) -> bool:
        return bool((self.problems.grader == JUDGED).any())

    @property
    def pool(self) -> list[int]:
        """The trained checkpoints, newest first; or the base model, where there is nothing else."""
        return list(reversed(range(self.has_base, len(self.checkpoints)))) or [0]

    @cached_property
    def samples(self) -> Counts:
        """The number of samples, with shape [problems, checkpoints]."""
        return self._total(None)

    @cached_property
    def right(self) -> Counts:
        return self.count(self.draws.correct)

    @cached_property
    def first_rows(self) -> Counts:
        """The row in the table of each cell's first sample, with shape [problems, checkpoints]."""
        return self.draws.row[np.searchsorted(self.cell, np.arange(self.samples.size))].reshape(
            self.samples.shape
        )

    def scores(self, checkpoint: int) -> Scores:
        """One checkpoint's samples as 0 and 1, or as rewards where there is no accuracy."""
        problem, column = np.divmod(self.cell, len(self.checkpoints))
        values = self.draws.correct if self.has_accuracy else self.draws.reward
        rows = np.flatnonzero((column == checkpoint % len(self.checkpoints)) & np.isfinite(values))
        return Scores(values[rows].astype(np.float64), problem[rows], len(self.problems.id))

    def without_accuracy(self) -> "Evaluation":
        """The same samples, scored by their rewards. One that has none gets 1 if right and 0 if wrong."""
        if not self.has_accuracy:
            return self
        reward = np.where(np.isnan(self.draws.reward), self.draws.correct, self.draws.reward)
        return replace(self, draws=replace(self.draws, reward=reward), has_accuracy=False)

    def count(self, where: NDArray[np.bool_]) -> Counts:
        return self._total(where).astype(np.int64)

    def mean(self, values: NDArray[Any]) -> Floats:
        """The mean of each cell's values other than NaN, and NaN where it has none."""
        known = np.isfinite(values)
        with np.errstate(invalid="ignore"):
            return self._total(np.where(known, values, 0)) / self._total(known)

    def select(self, problems: ArrayLike, checkpoints: ArrayLike) -> "Evaluation":
        """The part that two masks mark."""
        problems, checkpoints = np.asarray(problems), np.asarray(checkpoints)
        if problems.all() and checkpoints.all():
            return self
        cells = np.outer(problems, checkpoints).ravel()
        kept = cells[self.cell]
        return replace(
            self,
            checkpoints=[own for own, wanted in zip(self.checkpoints, checkpoints, strict=True) if wanted],
            problems=Problems(*(getattr(self.problems, own.name)[problems] for own in fields(Problems))),
            draws=Draws(*(getattr(self.draws, own.name)[kept] for own in fields(Draws))),
            cell=(cells.cumsum() - 1)[self.cell[kept]],
        )

    def whole(self, *, common: bool = False) -> "Evaluation":
        """The part with no empty cell, since figures compare checkpoints problem by problem.

        A checkpoint that lacks more than a tenth of the best-covered one's problems goes, unless
        `common` keeps it. Then the problems go that some remaining checkpoint lacks.
        """
        sampled = self.samples > 0
        wanted = sampled[sampled[:, sampled.sum(axis=0).argmax()]]
        checkpoints = common | (wanted.mean(axis=0) >= _NEARLY_ALL)
        return self.select(sampled[:, checkpoints].all(axis=1), checkpoints)

    def _total(self, values: NDArray[Any] | None) -> NDArray[Any]:
        shape = len(self.problems.id), len(self.checkpoints)
        return np.bincount(self.cell, weights=values, minlength=shape[0] * shape[1]).reshape(shape)


_KEY = ("run", "benchmark", "settings", "problem_id", "step", "sample")
_CODED = (*_KEY, "checkpoint", "digest", "group", "pair", "gold", "grader", "answer", "status")
_NUMBERS = ("correct", "answered", "truncated", "reward", "score")


def split_evaluations(samples: pa.Table) -> list[Evaluation]:
    """The evaluations in a table from `read_samples`, by run and name. The order of rows plays no part.

    A benchmark that a run sampled under several settings gives one evaluation for each, named
    `BENCHMARK (SETTINGS)`.
    """
    if not samples.num_rows:
        return []
    columns: dict[str, Any] = {name: Coded(samples[name]) for name in _CODED}
    columns |= {name: samples[name].cast(pa.float64()).to_numpy() for name in _NUMBERS}
    order = np.lexsort([columns[key].codes for key in reversed(_KEY)])
    changes = np.any([np.diff(columns[key].codes[order]) for key in _KEY[:3]], axis=0)
    parts = np.split(order, np.flatnonzero(changes) + 1)
    variants = Counter((columns["run"][rows[0]], columns["benchmark"][rows[0]]) for rows in parts)
    return [_arrange(columns, rows, variants) for rows in parts]


def _arrange(columns: dict[str, Any], rows: Counts, variants: Counter[tuple[str, str]]) -> Evaluation:
    run, benchmark, settings = (columns[key][rows[0]] for key in _KEY[:3])
    ids, problem = np.unique(columns["problem_id"].codes[rows], return_inverse=True)
    steps, checkpoint = np.unique(columns["step"].codes[rows], return_inverse=True)
    if len(ids) * len(steps) > max(_MOST_EMPTY_CELLS, 10 * len(rows)):
        raise UsageError(
            f"{benchmark} has {len(ids):,} problems and {len(steps):,} steps, but only {len(rows):,} "
            "samples. Give samples of the same problems at each step, such as validation outputs and not "
            "training's."
        )

    def of_each(names: Sequence[str], owner: Counts) -> list[Texts]:
        return [columns[name].greatest(rows, owner) for name in names]

    id_, group, pair, gold, grader = of_each(("problem_id", "group", "pair", "gold", "grader"), problem)
    # A pair is one source, and the prefixes keep a problem out of a group that happens to bear its id.
    groups = [
        f"group {g}" if g else f"pair {p}" if p else f"problem {i}"
        for g, p, i in zip(group, pair, id_, strict=True)
    ]
    return Evaluation(
        run=run,
        name=f"{benchmark} ({settings or 'no settings'})" if variants[run, benchmark] > 1 else benchmark,
        benchmark=benchmark,
        settings=settings,
        checkpoints=list(map(Checkpoint, *of_each(("checkpoint", "step", "digest"), checkpoint))),
        problems=Problems(id_, np.array(groups, dtype=object), pair, gold, grader),
        draws=Draws(
            rows,
            columns["answer"][rows],
            columns["status"][rows],
            columns["correct"][rows] == 1,
            *(columns[name][rows] for name in _NUMBERS[1:]),
        ),
        cell=problem * len(steps) + checkpoint,
        has_accuracy=bool(np.isfinite(columns["correct"][rows]).all() and (grader != JUDGED).all()),
    )
