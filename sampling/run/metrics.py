"""The figures of one training step, which make a line of metrics.jsonl."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rewards.graders import vote_key
from sampling.types import TrajectoryGroup


@dataclass(frozen=True)
class TrainMetrics:
    """What the learner saw. The means are over all the step's completion tokens."""

    loss: float
    kl: float | None  # None without a reference model
    entropy: float
    grad_norm: float | None  # before clipping; None where it was not finite
    skipped: bool  # the gradient was not finite, so the weights did not move
    logprob_gap: float | None  # mean absolute difference between the engine's and the learner's, if sampled
    tokens: int  # completion tokens
    model_tokens: int  # tokens that went through the model, after sharing or with padding
    replay_loss: float | None = None  # cross-entropy on the replayed rows, if any


@dataclass(frozen=True)
class RolloutMetrics:
    """How a step's rollouts were graded."""

    reward: float
    answered: float  # share of completions with an answer
    truncated: float  # share of completions that hit the token limit
    mixed: float  # share of rollouts whose rewards differ: only those teach anything
    ungraded: int  # completions on which the grader timed out or failed
    timeouts: int = 0  # those of them on which it timed out
    rewards: dict[str, float] = field(default_factory=dict)  # the unweighted mean of each, if several
    commonest_verdict: float | None = None  # its share of the verdicts, where the golds are not all one

    @classmethod
    def of(cls, rollouts: Sequence[TrajectoryGroup]) -> "RolloutMetrics":
        grades = [grade for rollout in rollouts for grade in rollout.grades]
        names = dict.fromkeys(name for grade in grades for name in grade.parts)
        return cls(
            reward=fmean(grade.reward for grade in grades),
            answered=fmean(grade.answer is not None for grade in grades),
            truncated=fmean(
                completion.truncated for rollout in rollouts for completion in rollout.completions
            ),
            mixed=fmean(rollout.has_reward_variance for rollout in rollouts),
            ungraded=sum(grade.status != "ok" for grade in grades),
            timeouts=sum(grade.status == "timeout" for grade in grades),
            rewards={name: fmean(g.parts[name] for g in grades if name in g.parts) for name in names},
            commonest_verdict=_commonest_verdict(rollouts),
        )


def _commonest_verdict(rollouts: Sequence[TrajectoryGroup]) -> float | None:
    claims = [rollout for rollout in rollouts if rollout.prompt.problem.grader == "verdict"]
    said = Counter(
        vote_key(g.answer, "verdict") for own in claims for g in own.grades if g.answer is not None
    )
    if not said or len({rollout.prompt.problem.gold for rollout in claims}) < 2:
        return None
    return max(said.values()) / said.total()
