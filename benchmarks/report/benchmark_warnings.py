"""What in a benchmark's samples should make a reader doubt its figures, with cause and remedy."""

from collections.abc import Iterator

from benchmarks.report.figures import Json
from benchmarks.report.findings import outcome, size
from benchmarks.report.wording import counted, direction, label, percent, points_range

HEAVY_TRUNCATION = 0.2
FEW_ANSWERS = 0.5
_CONSTANT_VERDICT = 0.95
_FEWEST_GROUPS = 6  # with n groups the least possible p is 2 / 2^n
_GAIN_WORTH_SEEING = 0.05


def benchmark_warnings(benchmark: Json, last_step: int) -> Iterator[str]:
    """`last_step` is the newest step at which any of the run's benchmarks was sampled."""
    yield from _answers(benchmark)
    yield from _verdicts(benchmark)
    yield from _evidence(benchmark)
    yield from _grading(benchmark)
    yield from _unsampled(benchmark, last_step)


def _answers(benchmark: Json) -> Iterator[str]:
    first, last = benchmark["checkpoints"][0], benchmark["checkpoints"][-1]
    if last["truncated"] >= HEAVY_TRUNCATION:
        yield (
            f"{percent(last['truncated'])} of completions from {label(last)} were cut off at the token "
            "limit, which usually loses the answer. Raise eval.max_new_tokens."
        )
    elif first["truncated"] >= HEAVY_TRUNCATION:
        yield (
            f"{percent(first['truncated'])} of completions from {label(first)} were cut off at the token "
            f"limit, against {percent(last['truncated'])} from {label(last)}, so part of any gain in "
            "accuracy is from finishing in time. Raise eval.max_new_tokens to tell the two apart."
        )
    if last["answered"] < FEW_ANSWERS:
        yield missing_answers(f"completions from {label(last)}", last["answered"], last["truncated"])
    if last["answered"] and _never_right(benchmark):
        yield (
            "No sample was right at any checkpoint: the problems are too hard for this model, and no "
            "change can show. Use an easier benchmark or a stronger model."
        )


def _never_right(benchmark: Json) -> bool:
    return not any(own["accuracy"]["value"] for own in benchmark["checkpoints"])


def missing_answers(completions: str, answered: float, truncated: float) -> str:
    """The warning that few of some completions held an answer, blaming truncation where it can be."""
    share = f"Only {percent(answered)} of" if answered else "None of the"
    if truncated >= 0.8 * (1 - answered):
        remedy = "Most were cut off first, so raise the token limit."
    else:
        remedy = (
            "Check that the prompt asks for \\boxed{} (prompt.instruction), or use a model that can "
            "follow that instruction."
        )
        if truncated >= HEAVY_TRUNCATION:
            remedy = f"Truncation explains only part of that. {remedy}"
    return f"{share} {completions} held a boxed answer, which the grader needs. {remedy}"


def _verdicts(benchmark: Json) -> Iterator[str]:
    last, change = benchmark["checkpoints"][-1], benchmark["change"]
    if (verdicts := last["verdicts"]) is None:
        return
    if verdicts["gap"] is None:
        kind = "True" if verdicts["true_rejected"] else "False"
        yield (
            f"Every claim is {kind.lower()}, so always saying {kind} scores 100% and there is no gap to "
            "measure. Add claims of the other kind."
        )
        return
    coverage = verdicts["coverage"]["value"]
    false = verdicts["says_false"] / coverage if coverage else 0.5
    share, commonest = max((false, "False"), (1 - false, "True"))
    if share >= _CONSTANT_VERDICT and coverage >= FEW_ANSWERS:
        learned = "Only the format was learned" if last["step"] else "It does not judge the claims"
        yield (
            f"{percent(share)} of the verdicts from {label(last)} are {commonest}, "
            f"whatever the claim. {learned}. Train for longer (train.steps) on as many true claims as "
            "false ones, or begin with easier claims."
        )
    elif outcome(benchmark) == 0 and direction(change["accuracy"]) > 0:
        yield (
            "Accuracy rose but the gap did not rise significantly, so the model may have learned only "
            "the format. Go by the gap, and train for longer (train.steps)."
        )


def _evidence(benchmark: Json) -> Iterator[str]:
    if outcome(benchmark) == -1:
        yield (
            "Training made the model worse here. Use an earlier checkpoint, or train again with a lower "
            "train.lr or a higher train.kl."
        )
    if outcome(benchmark) != 0:
        return
    name = "gap" if benchmark["change"]["gap"] else "accuracy"
    change = benchmark["change"][name]
    remedy = "Evaluate on more problems (eval.benchmarks, eval.limit)."
    if benchmark["groups"] < _FEWEST_GROUPS:
        yield f"Too few problems to tell: with {size(benchmark)}, no change can be significant. {remedy}"
    elif change["high"] - change["low"] > 2 * _GAIN_WORTH_SEEING and not _never_right(benchmark):
        yield (
            f"Too few problems to see a small change: with {size(benchmark)}, the change in {name} could "
            f"be anything from {points_range(change)} points. {remedy}"
        )


def _grading(benchmark: Json) -> Iterator[str]:
    timeouts, errors, samples = (
        sum(own[key] for own in benchmark["checkpoints"]) for key in ("timeouts", "errors", "samples")
    )
    for number, status, what in [(timeouts, "timeout", "ran out of time"), (errors, "error", "failed")]:
        if number:
            yield (
                f"The grader {what} on {number:,} of {counted(samples, 'sample')}, counted as wrong. "
                f"Read the answer and the gold of the samples whose status is {status}."
            )


def _unsampled(benchmark: Json, last_step: int) -> Iterator[str]:
    first, last = benchmark["checkpoints"][0], benchmark["checkpoints"][-1]
    remedy = "Run the same command again to sample what is missing."
    if benchmark["left_out"]:
        yield f"Left out, as not sampled on every problem: {', '.join(benchmark['left_out'])}. {remedy}"
    elif last["step"] < last_step:
        yield f"The figures end at {label(last)}, but the run has reached step {last_step}. {remedy}"
    if first["step"]:
        yield f"There are no figures for the base model, so they begin at {first['name']}. {remedy}"
