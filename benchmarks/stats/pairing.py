"""Matching the evaluations of several runs, benchmark by benchmark and problem by problem."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from benchmarks.stats.evaluations import Evaluation


def ending_at(evaluation: Evaluation, step: int) -> Evaluation | None:
    """The problems sampled at `step`, with the checkpoints up to it that were sampled on all of them."""
    steps = np.array([checkpoint.step for checkpoint in evaluation.checkpoints])
    if step not in steps:
        return None
    sampled = evaluation.samples > 0
    problems = sampled[:, steps == step].ravel()
    return evaluation.select(problems, (steps <= step) & sampled[problems].all(axis=0))


def counterpart(
    evaluation: Evaluation, peers: Sequence[Evaluation], others: Sequence[Evaluation]
) -> Evaluation | None:
    """The one of another run's evaluations that answers to this one of `peers`, its own run's."""
    if len(peers) == len(others) == 1 and "default" in (evaluation.benchmark, others[0].benchmark):
        return others[0]
    own, theirs = ([one for one in run if one.benchmark == evaluation.benchmark] for run in (peers, others))
    if len(own) == len(theirs) == 1:
        return theirs[0]
    return next((other for other in theirs if other.settings == evaluation.settings), None)


def unshared(evaluations: Sequence[Evaluation]) -> list[str]:
    """The problems that some of the evaluations lack."""
    ids = [set(own.problems.id) for own in evaluations]
    return sorted(set.union(*ids) - set.intersection(*ids))


def aligned(evaluations: Sequence[Evaluation], without: Collection[str] = ()) -> list[Evaluation]:
    """The evaluations on their common problems but for `without`, with the same groups and the same metric.

    The list is empty if that leaves no problem.
    """
    common = set.intersection(*(set(own.problems.id) for own in evaluations)) - set(without)
    if not common:
        return []
    if not all(evaluation.has_accuracy for evaluation in evaluations):
        evaluations = [evaluation.without_accuracy() for evaluation in evaluations]
    parts = [
        own.select([id_ in common for id_ in own.problems.id], [True] * len(own.checkpoints))
        for own in evaluations
    ]
    groups = reduce(_joined, (own.problems.group for own in parts))
    return [replace(own, problems=replace(own.problems, group=groups)) for own in parts]


def _joined(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Groups in which problems stay together if either side keeps them together."""
    if (a == b).all():
        return a
    from scipy.sparse import coo_array, csgraph

    (names, left), (_, right) = np.unique(a, return_inverse=True), np.unique(b, return_inverse=True)
    size = len(names) + len(b)
    links = coo_array((np.ones(len(a)), (left, len(names) + right)), shape=(size, size))
    component = csgraph.connected_components(links, directed=False)[1][left]
    # Named for its first problem, so that swapping the sides changes nothing.
    _, first, inverse = np.unique(component, return_index=True, return_inverse=True)
    return first[inverse].astype(object)
