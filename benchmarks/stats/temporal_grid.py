"""Pass@k|t and Maj@k|t of one evaluation, for every k and t that its samples can estimate."""

from functools import partial

from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.intervals import SEED, Figure
from rewards.grading import equivalent
from sampling.temporal.allocation import can_estimate
from sampling.temporal.maj_at_k import Ballots, maj_at_k
from sampling.temporal.pass_at_k import pass_at_k
from sampling.temporal.voting import answer_classes


def temporal_grid(evaluation: Evaluation) -> dict[tuple[int, int], dict[str, Figure]]:
    """`pass` and `maj` by (k, t): k in powers of two, t in powers of two and the size of the pool.

    The pool is the trained checkpoints, newest first, so the base model alone has no cells.
    """
    pool = list(reversed(range(evaluation.has_base, len(evaluation.checkpoints))))
    if not pool:
        return {}
    samples, correct = evaluation.count()[:, pool], evaluation.count(evaluation.correct)[:, pool]
    ballots = [_ballots(evaluation, problem, pool) for problem in range(len(samples))]

    cells: dict[tuple[int, int], dict[str, Figure]] = {}
    for k in _powers_of_two(int(samples.sum(axis=1).min())):
        for t in sorted({*_powers_of_two(len(pool)), len(pool)}):
            if t > k:  # k draws reach only the k newest checkpoints
                cells[k, t] = cells[k, k]
            elif can_estimate(samples[:, :t], k):
                passes = pass_at_k(samples[:, :t], correct[:, :t], k)
                majorities = maj_at_k([own[:t] for own in ballots], k, SEED)
                cells[k, t] = {"pass": Figure.mean(passes), "maj": Figure.mean(majorities)}
    return cells


def _powers_of_two(limit: int) -> list[int]:
    return [2**power for power in range(limit.bit_length())]


def _ballots(evaluation: Evaluation, problem: int, pool: list[int]) -> list[Ballots]:
    rows = [evaluation.rows(problem, checkpoint) for checkpoint in pool]
    graded = [(evaluation.answer[own].tolist(), evaluation.correct[own].tolist()) for own in rows]
    cast = {vote for own in graded for vote in zip(*own, strict=True) if vote[0] is not None}
    answers = {answer for answer, _ in cast}
    if len({right for _, right in cast}) > 1:
        classes = answer_classes(answers, partial(equivalent, grader=evaluation.graders[problem]))
    else:  # whichever answer wins has the same grade, and comparing mathematics is slow
        classes = dict.fromkeys(answers, 0)
    return [Ballots.count(*own, classes) for own in graded]
