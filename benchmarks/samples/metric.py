"""Deciding whether a benchmark has an accuracy, or only a mean reward."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.samples.coded import combinations, with_columns
from benchmarks.samples.columns import EVALUATION_KEY
from rewards.graders import GRADERS
from sampling.run.samples import JUDGED

METRIC_COLUMNS = (*EVALUATION_KEY, "grader", "correct", "reward")


def with_metric_settled(table: pa.Table) -> pa.Table:
    """Return the table with `correct` on all of a benchmark's rows, or on none of them.

    A row's reward is its only grade if it has no `correct`, or if a user's function graded it. A benchmark
    with such rows is right-or-wrong only if its rewards are all 0 or 1, or all −1 or 1. Otherwise no
    threshold is guessed: `correct` becomes null, and every row has a `reward`.
    """
    grader, correct = table["grader"].fill_null("auto"), table["correct"]
    by_function = pc.invert(pc.is_in(grader, pa.array(["auto", *GRADERS])))
    by_reward = pc.and_(table["reward"].is_valid(), pc.or_(correct.is_null(), by_function))
    by_reward = pc.and_(by_reward, pc.not_equal(grader, JUDGED))
    if not pc.any(by_reward).as_py():
        return table
    reward = pc.coalesce(table["reward"], correct.cast(pa.float64()))
    _, evaluation = combinations(table, EVALUATION_KEY)

    def anywhere(rows: pa.ChunkedArray) -> np.ndarray:
        """For each row, whether some row of its benchmark is marked."""
        return (np.bincount(evaluation, rows.cast(pa.float64()).fill_null(0).to_numpy()) > 0)[evaluation]

    outside = [pc.invert(pc.is_in(reward, pa.array([1.0, *wrong]))) for wrong in ([0.0, -0.0], [-1.0])]
    no_accuracy = anywhere(by_reward) & anywhere(outside[0]) & anywhere(outside[1])
    correct = pc.if_else(by_reward, pc.coalesce(correct, pc.equal(reward, 1)), correct)
    return with_columns(
        table,
        correct=pc.if_else(no_accuracy, None, correct),
        reward=pc.if_else(no_accuracy, reward, table["reward"]),
    )
