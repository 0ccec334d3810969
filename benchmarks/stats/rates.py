"""The rates of each checkpoint of an evaluation, as figures that can be estimated or compared."""

from dataclasses import dataclass

import numpy as np

from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.intervals import Figure, Floats
from benchmarks.stats.verdicts import Verdicts
from rewards.verdict import read_verdict


@dataclass(frozen=True)
class Rates:
    """One checkpoint's rate on each problem. `verdicts` is None unless every gold is True or False."""

    accuracy: Floats
    accuracy_finished: Floats
    reward: Floats
    verdicts: Verdicts | None

    def figures(self) -> dict[str, Figure]:
        return {
            name: Figure.mean(getattr(self, name)) for name in ("accuracy", "accuracy_finished", "reward")
        }

    def verdict_figures(self) -> dict[str, Figure]:
        if self.verdicts is None:
            return {}
        return {
            "balanced_accuracy": self.verdicts.balanced(self.accuracy),
            "gap": self.verdicts.gap(),
            "coverage": self.verdicts.coverage(),
            "true_rejected": self.verdicts.true_rejected(),
        }


def checkpoint_rates(evaluation: Evaluation) -> list[Rates]:
    draws = evaluation.draws
    if evaluation.is_judged:
        undefined = np.full(len(evaluation.problems.id), np.nan)
        return [Rates(undefined, undefined, own, None) for own in evaluation.mean(draws.reward).T]
    accuracy = evaluation.right / evaluation.samples
    finished = evaluation.mean(np.where(draws.truncated == 0, draws.correct, np.nan))
    return list(map(Rates, accuracy.T, finished.T, evaluation.mean(draws.reward).T, _verdicts(evaluation)))


def _verdicts(evaluation: Evaluation) -> list[Verdicts | None]:
    truths = [read_verdict(gold) for gold in evaluation.problems.gold]
    if None in truths:
        return [None] * len(evaluation.checkpoints)
    draws = evaluation.draws
    read = {answer: read_verdict(answer) for answer in set(draws.answer)}
    said = np.array([read[answer] for answer in draws.answer], dtype=np.float64)
    says_true, says_false = (
        evaluation.mean(np.where(np.isnan(draws.answered), np.nan, said == verdict)) for verdict in (1, 0)
    )
    # A group of just a true and a false claim is a pair, whether or not it is named as one.
    named = zip(evaluation.problems.pair, evaluation.problems.group, strict=True)
    pairs = [f"pair {pair}" if pair else str(group) for pair, group in named]
    return [Verdicts(np.array(truths), pairs, *own) for own in zip(says_true.T, says_false.T, strict=True)]
