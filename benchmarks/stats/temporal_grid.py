"""Pass@k|t, Maj@k|t and Best@k|t of one evaluation, and the samples that temporal sampling saves."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.intervals import Figure
from benchmarks.stats.resampling import SEED
from rewards.grading import GRADERS, choose_grader
from sampling.temporal.allocation import can_estimate
from sampling.temporal.best_at_k import Ranking, best_at_k
from sampling.temporal.maj_at_k import Ballots, maj_at_k
from sampling.temporal.pass_at_k import pass_at_k
from sampling.temporal.voting import graded_classes

Cell = tuple[int, int]
SELECTIONS = ("pass", "maj", "best")


@dataclass(frozen=True)
class Saving:
    """Over t checkpoints, k draws pass as often as `matches_k` from the last. None if it takes more."""

    t: int
    k: int | None
    matches_k: int
    rate: float


def estimable(evaluation: Evaluation, ks: Sequence[int] = (), ts: Sequence[int] = ()) -> list[Cell]:
    """The cells (k, t) that the samples can estimate, among those asked for.

    By default k runs over powers of two, and t over powers of two and the size of the pool.
    """
    samples = evaluation.samples[:, evaluation.pool]
    size, fewest = samples.shape[1], samples.min(axis=0)
    ks = ks or powers_of_two(int(fewest.sum()))
    ts = ts or [*powers_of_two(size), size]
    cells = product(sorted(set(ks)), sorted(set(ts)))
    return [(k, t) for k, t in cells if t <= size and k <= fewest.sum() and can_estimate(samples[:, :t], k)]


def temporal_grid(evaluation: Evaluation, cells: Sequence[Cell]) -> dict[tuple[int, int, str], Figure]:
    """The figure of each cell and selection. Maj needs the answers, and Best a score for every sample."""
    if not cells:
        return {}
    reached = sorted({(k, min(k, t)) for k, t in cells})  # k draws reach only the k newest checkpoints
    pool = evaluation.pool[: max(t for _, t in reached)]
    own = evaluation.select(evaluation.samples.any(axis=1), np.isin(range(len(evaluation.checkpoints)), pool))
    samples, right, draws = own.samples[:, ::-1], own.right[:, ::-1], own.draws
    ballots = list(_ballots(own)) if np.isfinite(draws.answered).all() else None
    problem, oldest_first = np.divmod(own.cell, len(pool))
    ranking = None
    if not np.isnan(draws.score).any():
        ranking = Ranking.of(problem, len(pool) - 1 - oldest_first, draws.score, draws.correct)

    undefined = np.full(len(samples), np.nan)
    rates = {}
    for k, t in reached:
        rates[k, t, "pass"] = pass_at_k(samples[:, :t], right[:, :t], k)
        rates[k, t, "maj"] = maj_at_k([cast[:t] for cast in ballots], k, SEED) if ballots else undefined
        rates[k, t, "best"] = best_at_k(ranking, k, t) if ranking else undefined
    return {(k, t, name): Figure.mean(rates[k, min(k, t), name]) for k, t in cells for name in SELECTIONS}


def samples_saved(evaluation: Evaluation, t: int) -> Saving:
    """The fewest draws over t checkpoints that pass as often as all the last checkpoint's samples."""
    pool = evaluation.pool[:t]
    samples, right = evaluation.samples[:, pool], evaluation.right[:, pool]
    most = int(samples[:, 0].min())
    rate = float(pass_at_k(samples[:, :1], right[:, :1], most).mean())
    ks = [k for k in range(1, most + 1) if can_estimate(samples.min(axis=0, keepdims=True), k)]
    first = bisect_left(ks, rate - 1e-12, key=lambda k: pass_at_k(samples, right, k).mean())
    return Saving(t, ks[first] if first < len(ks) else None, most, rate)


def powers_of_two(limit: int) -> list[int]:
    return [2**power for power in range(limit.bit_length())]


def _ballots(evaluation: Evaluation) -> Iterator[list[Ballots]]:
    """Each problem's ballots, newest checkpoint first."""
    problems, draws, size = evaluation.problems, evaluation.draws, len(evaluation.checkpoints)
    edges = np.append(0, evaluation.samples.cumsum())
    for problem, (grader, gold) in enumerate(zip(problems.grader, problems.gold, strict=True)):
        bounds = pairwise(edges[problem * size : (problem + 1) * size + 1])
        graded = [(draws.answer[a:b].tolist(), draws.correct[a:b].tolist()) for a, b in bounds]
        cast = {vote for own in graded for vote in zip(*own, strict=True) if vote[0] is not None}
        answers = {answer for answer, _ in cast}
        if len({right for _, right in cast}) > 1:
            # The gold tells only what kind of answer is wanted, where no grader of ours is named.
            classes = graded_classes(answers, grader if grader in GRADERS else choose_grader(gold or ""))
        else:  # whichever answer wins has the same grade, and comparing mathematics is slow
            classes = dict.fromkeys(answers, 0)
        yield [Ballots.count(said, right, classes) for said, right in reversed(graded)]
