"""What a run's training metrics say went wrong, with cause and remedy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from benchmarks.report.benchmark_warnings import FEW_ANSWERS, HEAVY_TRUNCATION, missing_answers
from benchmarks.report.wording import counted, percent

Metrics = Sequence[Mapping[str, Any]]

_WEAK_SIGNAL = 0.2
_RARELY = 0.05
_FEW_STEPS = 30
_LOGPROB_GAP = 0.1  # per token; rounding in bf16 gives a few hundredths
_REWARD_RISE = 0.05


def training_faults(metrics: Metrics) -> Iterator[str]:
    """Faults that deserve a warning whether or not the run learned."""
    if (truncated := _mean(metrics, "truncated") or 0) >= HEAVY_TRUNCATION:
        yield (
            f"{percent(truncated)} of training completions were cut off at the token limit, which "
            "usually loses the answer and its reward. Raise rollout.max_new_tokens."
        )
    if skipped := sum(_values(metrics, "skipped")):
        yield (
            f"The update was skipped at {skipped:,.0f} of {counted(len(metrics), 'step')}, as its gradient "
            "was not finite. Lower train.lr."
        )
    fresh = [line for line in metrics if not line.get("staleness")]
    if (gap := max(_values(fresh, "logprob_gap"), default=0)) > _LOGPROB_GAP:
        yield (
            f"The engine's and the learner's log-probabilities differed by as much as {gap:.2f} a token, "
            "so the learner was not training the model that was sampled. Check that rollout.vllm and "
            "model_args give both the same model and precision."
        )


def why_no_gain(metrics: Metrics, steps: int) -> list[str]:
    """The likely reasons why a run of `steps` steps shows no gain."""
    reasons = [*_signal(metrics), *_rewards(metrics)]
    if _mean(metrics, "lr") == 0:
        reasons.append("The learning rate was 0, so the weights never changed. Raise train.lr.")
    if steps < _FEW_STEPS:
        reasons.append(
            f"The run had only {counted(steps, 'step')}, which is usually too few to tell. Raise train.steps."
        )
    return reasons


def _signal(metrics: Metrics) -> Iterator[str]:
    mixed, reward = _mean(metrics, "mixed"), _mean(metrics, "reward")
    if mixed is None or mixed >= _WEAK_SIGNAL:
        return
    if mixed:
        cause = f"Only {percent(mixed)} of rollouts had differing rewards, so training had little signal"
    else:
        cause = "No rollout had differing rewards, so training had no signal"
    if reward is not None and _is_accuracy(metrics) and not _RARELY <= reward <= 1 - _RARELY:
        remedy = "Train on problems that the model gets right some of the time."
    else:
        remedy = "Raise rollout.temperature or rollout.samples."
    yield f"{cause}: it learns only where a prompt's completions score differently. {remedy}"


def _rewards(metrics: Metrics) -> Iterator[str]:
    if not _is_accuracy(metrics):
        return
    answered, reward = _mean(metrics, "answered"), _mean(metrics, "reward")
    if answered is not None and answered < FEW_ANSWERS:
        yield missing_answers("training completions", answered, _mean(metrics, "truncated") or 0)
    if reward is None or answered == 0:  # with no answers, nothing is known of the problems' difficulty
        return
    if reward < _RARELY * (answered or 1):
        how_often = (
            f"was right on only {percent(reward)} of completions" if reward else "never answered right"
        )
        yield (
            f"In training the model {how_often}, so the problems are too hard for it. Use easier "
            "problems (data.train) or a stronger model."
        )
    elif reward > 1 - _RARELY:
        yield (
            f"In training the model was right on {percent(reward)} of completions, so there was little "
            "to learn. Use harder problems (data.train)."
        )


def _is_accuracy(metrics: Metrics) -> bool:
    """Whether the training reward is a built-in grader's alone. A user's function has a scale of its own."""
    return not any(line.get("rewards") for line in metrics)


def reward_trend(metrics: Metrics) -> str:
    """What is left to say of a run without gain when nothing else explains it."""
    rewards = _values(metrics, "reward")
    if not rewards:
        return "There are no training rewards to explain the lack of gain. Look in the run's metrics.jsonl."
    quarter = math.ceil(len(rewards) / 4)
    early, late = fmean(rewards[:quarter]), fmean(rewards[-quarter:])
    course = f"{early:.2f} in the first quarter of the run and {late:.2f} in the last"
    if late - early >= _REWARD_RISE:
        return (
            f"The training reward rose ({course}), but the benchmarks did not follow. Check that they "
            "ask what data.train teaches, or train on more varied problems."
        )
    return f"The training reward did not rise ({course}). Try another train.lr, or more train.steps."


def _values(metrics: Metrics, key: str) -> list[float]:
    return [line[key] for line in metrics if line.get(key) is not None and math.isfinite(line[key])]


def _mean(metrics: Metrics, key: str) -> float | None:
    values = _values(metrics, key)
    return fmean(values) if values else None
