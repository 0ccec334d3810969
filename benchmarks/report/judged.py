"""The figures of a benchmark that a judge marked. Its score is the mean reward, and it has no accuracy."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from benchmarks.report.wording import Json
from benchmarks.samples.judges import JudgeLabel
from benchmarks.stats.evaluations import Evaluation
from sampling.run.samples import JUDGED

_POINTS = (0, 1, 2)


def judged_block(evaluation: Evaluation, peers: Sequence[Evaluation]) -> Json | None:
    """`balanced` names the peer that asks for verdicts on the same pairs, sampled alike if one is."""
    if not evaluation.is_judged:
        return None
    name, _, variant = evaluation.benchmark.rpartition("-")
    same = [
        own
        for own in peers
        if own.benchmark == name and set(own.problems.pair) == set(evaluation.problems.pair)
    ]
    alike = [own for own in same if _sampling(own) == _sampling(evaluation)]
    judge = asdict(JudgeLabel.of(evaluation.settings))
    return {
        "protocol": JUDGED,
        "variant": variant,
        "official": judge.pop("official"),
        "judge": judge,
        "balanced": next((own.name for own in alike or same), None),
    }


def mark_counts(evaluation: Evaluation) -> list[Json]:
    """For each checkpoint, the samples that got 0, 1 and 2 points, and those that got none."""
    reward = evaluation.draws.reward
    points = np.stack([evaluation.count(reward == own / _POINTS[-1]).sum(axis=0) for own in _POINTS], axis=1)
    missing = evaluation.count(np.isnan(reward)).sum(axis=0)
    return [{"points": own, "missing": n} for own, n in zip(points.tolist(), missing.tolist(), strict=True)]


def other_judges(evaluations: Sequence[Evaluation]) -> str | None:
    """Why these cannot be compared, if they cannot."""
    labels = [JudgeLabel.of(own.settings) if own.is_judged else None for own in evaluations]
    names = {own and own.digest: f"{own.name}@{own.digest}" if own else "no judge" for own in labels}
    if len(names) == 1:
        return None
    return (
        f"It is not compared, as it was marked by different judges ({' and '.join(names.values())}). "
        "Run `retainrl eval` on each with the same judge: nothing is generated again."
    )


def _sampling(evaluation: Evaluation) -> str:
    return (evaluation.settings or "").partition(" prompt=")[0]
