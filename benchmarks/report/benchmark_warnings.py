"""What in a benchmark's samples should make a reader doubt its figures, with cause and remedy."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from benchmarks.report.headlines import outcome
from benchmarks.report.wording import (
    Json,
    amount,
    counted,
    direction,
    label,
    listed,
    percent,
    points,
    points_range,
    size,
)
from benchmarks.stats.intervals import SIGNIFICANCE
from benchmarks.stats.significance import FEWEST_GROUPS

HEAVY_TRUNCATION = 0.2
FEW_ANSWERS = 0.5
_CONSTANT_VERDICT = 0.95
_GAIN_WORTH_SEEING = 0.05


def benchmark_warnings(benchmark: Json, last_step: int, *, trained: bool) -> Iterator[str]:
    """`last_step` is the newest that the run reached. A `trained` run has a recipe to mend."""
    checkpoints, change = benchmark["checkpoints"], benchmark["change"]
    first, last = checkpoints[0], checkpoints[-1]
    yield from model_warnings(last, label(last), trained=trained and last["step"] > 0)
    yield from _samples(checkpoints)
    if change:
        yield from _format(change, [first], [last], label(first))
        if outcome(change) == -1 and not benchmark["mixture"]:
            remedy = ", or train again with a lower train.lr or a higher train.kl" if trained else ""
            yield f"Training made the model worse here. Use an earlier checkpoint{remedy}."
        yield from _evidence(benchmark, change, checkpoints)
    yield from unsampled(benchmark, last_step, trained)


def comparison_warnings(benchmark: Json, change: Json) -> Iterator[str]:
    a, b = benchmark["sides"]["a"], benchmark["sides"]["b"]
    for name, side in [("A", a), ("B", b)]:
        for own in side:
            yield from model_warnings(
                own, name if len(side) == 1 else f"{name} ({own['run']})", trained=False
            )
    yield from _samples(a + b)
    yield from _format(change, a, b, None)
    if outcome(change) == -1:
        yield "This is a regression: B is significantly worse than A."
    yield from _evidence(benchmark, change, a + b)
    settings = benchmark["settings"]
    if settings["a"] and settings["b"] and settings["a"] != settings["b"]:
        yield f"The sides differ in their settings as well: A has {settings['a']}, and B has {settings['b']}."


def missing_answers(completions: str, answered: float, truncated: float) -> str:
    """The warning that few of some completions held an answer, blaming truncation where it can be."""
    share = f"Only {percent(answered)} of" if answered else "None of the"
    if truncated >= 0.8 * (1 - answered):
        remedy = "Most were cut off first, so raise the token limit."
    else:
        remedy = (
            "Check that the prompt asks for the form that it reads, such as \\boxed{} (prompt.instruction), "
            "or use a model that can follow that instruction."
        )
        if truncated >= HEAVY_TRUNCATION:
            remedy = f"Truncation explains only part of that. {remedy}"
    return f"{share} {completions} held an answer that the grader could read. {remedy}"


def model_warnings(checkpoint: Json, who: str, *, trained: bool) -> Iterator[str]:
    truncated, answered, verdicts = (
        checkpoint["truncated"] or 0,
        checkpoint["answered"],
        checkpoint["verdicts"],
    )
    if truncated >= HEAVY_TRUNCATION:
        yield (
            f"Heavy truncation: {percent(truncated)} of completions from {who} were cut off at the token "
            "limit, which usually loses the answer. Raise eval.max_new_tokens."
        )
    if answered is not None and answered < FEW_ANSWERS:
        yield missing_answers(f"completions from {who}", answered, truncated)
    if not (verdicts and verdicts["gap"]) or (coverage := verdicts["coverage"]["value"]) < FEW_ANSWERS:
        return
    false = verdicts["says_false"] / coverage
    share, commonest = max((false, "False"), (1 - false, "True"))
    # Where nearly all the claims are of one kind, so are a good judge's verdicts.
    if share >= _CONSTANT_VERDICT and verdicts["gap"]["value"] < 2 * (1 - _CONSTANT_VERDICT):
        meaning = (
            "Only the format was learned. Train for longer (train.steps) on as many true claims as false "
            "ones, or begin with easier claims."
        )
        yield (
            f"A constant verdict: {percent(share)} of the verdicts from {who} are {commonest}, whatever the "
            f"claim. {meaning if trained else 'It does not judge the claims.'}"
        )


def _samples(checkpoints: Sequence[Json]) -> Iterator[str]:
    if (verdicts := checkpoints[-1]["verdicts"]) and verdicts["balanced_accuracy"] is None:
        kind = "True" if verdicts["true_claims"] else "False"
        yield (
            f"Every claim is {kind.lower()}, so always saying {kind} scores 100% and there is no gap to "
            "measure. Add claims of the other kind."
        )
    if _never_right(checkpoints) and checkpoints[-1]["answered"] != 0:
        yield (
            "No sample was right at any checkpoint: the problems may be too hard for this model, and no "
            "change can show. Check the golds, or use an easier benchmark or a stronger model."
        )
    fewest, most = (
        min(own["fewest_samples"] for own in checkpoints),
        max(own["most_samples"] for own in checkpoints),
    )
    if fewest != most:
        yield (
            f"Sample counts are unequal, from {fewest:,} to {most:,} for a problem. Each problem still has "
            "the same weight, and Pass@k goes only as far as the fewest allow."
        )
    yield from grader_faults(checkpoints)


def grader_faults(checkpoints: Sequence[Json]) -> Iterator[str]:
    timeouts, errors, samples = (
        sum(own[key] for own in checkpoints) for key in ("timeouts", "errors", "samples")
    )
    for number, status, what in [(timeouts, "timeout", "ran out of time"), (errors, "error", "failed")]:
        if number:
            yield (
                f"The grader {what} on {number:,} of {counted(samples, 'sample')}, counted as wrong. "
                f"Read the answer and the gold of the samples whose status is {status}."
            )


def _never_right(checkpoints: Sequence[Json]) -> bool:
    return all(row["accuracy"] and not row["accuracy"]["value"] for row in checkpoints)


def _format(change: Json, before: Sequence[Json], after: Sequence[Json], who: str | None) -> Iterator[str]:
    """Whether a gain is only in giving answers. `who` names the earlier side, if it has had no warnings."""
    cut_before, cut_after = (fmean(own["truncated"] or 0 for own in side) for side in (before, after))
    if who and cut_before >= HEAVY_TRUNCATION > cut_after:
        yield (
            f"{percent(cut_before)} of completions from {who} were cut off at the token limit, against "
            f"{percent(cut_after)} from {label(after[0])}, so part of any gain is from finishing "
            "in time. Raise eval.max_new_tokens to tell the two apart."
        )
    accuracy = change["accuracy"]
    if direction(accuracy) <= 0:
        return
    from_format = change["format_gain"]
    if change["gap"] is None and all(own["answered"] for own in [*before, *after]):
        answered_before, answered_after = (fmean(own["answered"] for own in side) for side in (before, after))
        from_format = (answered_after / answered_before - 1) * accuracy["a"]
    if from_format is not None and from_format > accuracy["difference"] / 2:
        yield (
            "The gain is mostly format: answering more often, and no better, would give "
            f"{points(from_format)} points, against the {points(accuracy['difference'])} observed."
        )
    if outcome(change) == 0:
        yield (
            "Accuracy rose but the gap did not rise significantly, so the model may have learned only "
            "the format. Go by the gap."
        )


def _evidence(benchmark: Json, change: Json, checkpoints: Sequence[Json]) -> Iterator[str]:
    if outcome(change) != 0:
        return
    metric = benchmark["metric"]
    if (moved := change[metric]["difference"]) < 0 and change[metric]["p"] < SIGNIFICANCE:
        how_far = f"{points(moved)} points" if metric == "accuracy" else amount(moved)
        yield (
            f"A possible regression: {metric} changed by {how_far}, which is significant alone but not "
            "among all the benchmarks. Sample it again, on more problems."
        )
    name = "gap" if change["gap"] else "accuracy"
    remedy = "Evaluate on more problems (eval.benchmarks, eval.limit)."
    if benchmark["groups"] < FEWEST_GROUPS:
        yield f"Too few problems to tell: with {size(benchmark)}, no change can be significant. {remedy}"
    elif (
        change[name]
        and change[name]["high"] - change[name]["low"] > 2 * _GAIN_WORTH_SEEING
        and not _never_right(checkpoints)
    ):
        seeds = "sides" in benchmark and len(checkpoints) > 2
        yield (
            f"Too few problems{' or seeds' * seeds} to see a small change: with {size(benchmark)}, the "
            f"change in {name} could be anything from {points_range(change[name])} points. {remedy}"
        )


def unsampled(benchmark: Json, last_step: int, trained: bool) -> Iterator[str]:
    first, last = benchmark["checkpoints"][0], benchmark["checkpoints"][-1]
    resume = "Run the same command again to sample what is missing."
    if benchmark["left_out"]:
        remedy = (
            resume if trained else "Sample the rest, or give --common to keep to the problems that all have."
        )
        yield f"Left out, as not sampled on every problem: {listed(benchmark['left_out'])}. {remedy}"
    elif last["step"] < last_step:
        remedy = resume if trained else "Sample it there too."
        yield f"The figures end at {label(last)}, but the run has reached step {last_step}. {remedy}"
    if missing := benchmark["left_out_problems"]:
        yield (
            f"Left out, as missing from some checkpoint: {counted(len(missing), 'problem')} "
            f"({listed(missing)})."
        )
    if first["step"] and (trained or (benchmark["change"] and not benchmark["mixture"])):
        remedy = resume if trained else "Give `retainrl eval` --base MODEL, or add its samples as step 0."
        yield (
            f"There are no figures for the base model, so they begin at {first['name']} and cannot show what "
            f"it lost. {remedy}"
        )
