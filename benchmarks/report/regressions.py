"""Whether anything got worse: a benchmark's `regressions` and `regression_summary`, and their wording."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from benchmarks.report.wording import Json, counted, direction, label, listed, p_value
from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.intervals import SIGNIFICANCE, Figure, sign_flip_test
from benchmarks.stats.rates import reward_range
from benchmarks.stats.regressions import Scores, drop_test, drops, suspects
from benchmarks.stats.significance import holm

# The worst single problem is tested at a tenth of the level, so it adds at most 0.5% of false alarms.
_WORST_PROBLEM_SHARE = 0.1


def run_regressions(evaluation: Evaluation, *, mixture: bool) -> Json:
    """Test a run's last checkpoint against each earlier one, or a mixture's last model against its first."""
    earlier = evaluation.checkpoints[:-1][: 1 if mixture else None]
    if not earlier:
        return {"regressions": _field(None, None, []), "regression_summary": None}
    scores = {checkpoint.name: evaluation.scores(j) for j, checkpoint in enumerate(earlier)}
    last = evaluation.scores(-1)
    sampled = not evaluation.is_deterministic and any(_has_repeats([last, side]) for side in scores.values())
    return _tested(scores, last, evaluation, sampled)


def side_regressions(a: Sequence[Evaluation], b: Sequence[Evaluation]) -> Json:
    """Test side B's last checkpoints against side A's. A side's seeds pool their samples."""
    before, after = ([seed.scores(-1) for seed in side] for side in (a, b))
    sampled = not any(seed.is_deterministic for seed in (*a, *b)) and _has_repeats([*before, *after])
    return _tested({a[0].checkpoints[-1].name: Scores.pooled(before)}, Scores.pooled(after), a[0], sampled)


def correct_regressions(benchmarks: Iterable[Json]) -> None:
    """Give each summary its `p_holm`. The tests of all the benchmarks are one family."""
    family = [summary for benchmark in benchmarks if (summary := benchmark["regression_summary"])]
    family = [summary for summary in family if summary["p"] is not None]
    for summary, p in zip(family, holm([summary["p"] for summary in family]), strict=True):
        summary["p_holm"] = p


def regression_findings(benchmark: Json, change: Json | None) -> Iterator[str]:
    """Say whether any problem got worse, and which to read. `change` has the net differences."""
    found, summary = benchmark["regressions"], benchmark["regression_summary"]
    if not summary or not change:
        return
    before, after = _places(benchmark)
    to_read = f" Suspects to read first: {listed(found['suspects'])}." if found["suspects"] else ""
    if not summary["testable"]:
        yield _untested(benchmark, before, after) + to_read
    elif is_significant(summary):
        never = ""
        if benchmark["metric"] == "accuracy" and summary["never_right"]:
            when = ", at some checkpoint," if len(benchmark.get("checkpoints", ())) > 2 else ""
            never = f" {summary['never_right']:,} went from sometimes right{when} to never right."
        yield (
            f"Some problems got worse: they score lower {after} than {before}, by more than sampling can "
            f"explain ({p_value(summary['p'])}).{never}{to_read}"
        )
    elif summary["p"] < SIGNIFICANCE:
        yield (
            f"Some problems may score lower {after} than {before}: that is significant alone "
            f"({p_value(summary['p'])}), but not among all the benchmarks.{to_read}"
        )
    elif _net_loss(benchmark, change):
        yield f"The loss cannot be pinned on particular problems ({p_value(summary['p'])}).{to_read}"
    else:
        yield f"There is no sign that any problem got worse ({p_value(summary['p'])})."


def regression_headline(benchmarks: Mapping[str, Json], changes: Mapping[str, Json]) -> str:
    """The end of a headline, with a space before it: what got worse that the net changes do not show."""
    fell = [name for name, change in changes.items() if direction(change[benchmarks[name]["metric"]]) < 0]
    rest = {name: benchmarks[name] for name in changes if name not in fell}
    worse = [
        name
        for name, benchmark in rest.items()
        if is_significant(benchmark["regression_summary"]) or _net_loss(benchmark, changes[name])
    ]
    if worse:
        where = "" if list(changes) == ["default"] else f" on {', '.join(worse)}"
        return f" {'Also,' if fell else 'But'} some problems got worse{where}."
    if fell or not rest:
        return ""
    if doubtful := [
        name for name, row in rest.items() if (row["regression_summary"]["p"] or 1) < SIGNIFICANCE
    ]:
        return f" Whether some problems got worse on {', '.join(doubtful)} is in doubt."
    untested = [name for name, benchmark in rest.items() if not benchmark["regression_summary"]["testable"]]
    if flipped := sum(rest[name]["regression_summary"]["fell"] for name in untested):
        return f" Nothing got significantly worse overall, though {counted(flipped, 'problem')} scored lower."
    return " There is no sign that any problem got worse."


def _tested(earlier: Mapping[str, Scores], last: Scores, evaluation: Evaluation, sampled: bool) -> Json:
    """Test the `last` checkpoint against each `earlier` one, and return the two fields of the report.

    `p` is that of the summed drops, with Holm's correction over the checkpoints. The headline goes by
    `headline_p`, which also heeds the worst single problem, or a net loss where problems cannot be tested.
    """
    p: float | None
    headline_p: float | None
    testable = sampled and any(_can_tell(before, last) for before in earlier.values())
    if testable:
        tests = {name: drop_test(before, last) for name, before in earlier.items()}
        source = min(tests, key=lambda name: (tests[name].p, -tests[name].z))
        p = min(1.0, tests[source].p * len(tests))
        worst = min(tests, key=lambda name: tests[name].p_worst)
        headline_p = min(p, tests[worst].p_worst * len(tests) / _WORST_PROBLEM_SHARE)
        if headline_p < SIGNIFICANCE <= p:
            source = worst
    else:
        p = 1.0 if sampled else None
        source, headline_p = _strongest_net_loss(earlier, last, evaluation)
    before = earlier[source]
    to_read = suspects(before, last).tolist()
    # A problem may have been lost before the checkpoint with the strongest evidence.
    ever = Scores.pooled(list(earlier.values())).means
    never_right = np.flatnonzero((ever > 0) & (last.means == 0) & evaluation.has_accuracy)
    if testable and headline_p is not None and headline_p < SIGNIFICANCE:
        to_read += never_right[np.argsort(-ever[never_right], kind="stable")].tolist()
    summary = {
        "p": headline_p,
        "p_holm": None,
        "testable": testable,
        "fell": int(np.count_nonzero(drops(before, last))),
        "rose": int(np.count_nonzero(drops(last, before))),
        "never_right": len(never_right) if evaluation.has_accuracy else None,
    }
    ids = evaluation.problems.id[list(dict.fromkeys(to_read))].tolist()
    return {"regressions": _field(p, source, ids), "regression_summary": summary}


def _strongest_net_loss(
    earlier: Mapping[str, Scores], last: Scores, evaluation: Evaluation
) -> tuple[str, float | None]:
    """With no test of single problems: the checkpoint to list flips from, and p for a net loss since one.

    The first checkpoint is left out of the test, since the benchmark's `change` is that test.
    """
    scale = None if evaluation.has_accuracy else reward_range(evaluation)
    _, *between = earlier
    changes = {name: Figure.mean(last.means - earlier[name].means, scale) for name in between}
    losses = {name: change for name, change in changes.items() if change.defined and change.value < 0}
    tests = sign_flip_test(losses, evaluation.problems.group)
    p = min(1.0, min(tests.values(), default=1.0) * len(earlier)) if between else None
    if p is not None and p < SIGNIFICANCE:
        return min(tests, key=lambda name: (tests[name], losses[name].value)), p
    return max(earlier, key=lambda name: drops(earlier[name], last).sum()), p


def _has_repeats(models: Sequence[Scores]) -> bool:
    """Whether some problem has two samples from every model. With one, it can fall in only one way."""
    return bool((np.min([model.counts for model in models], axis=0) > 1).any())


def _can_tell(before: Scores, after: Scores) -> bool:
    """Of two right-or-wrong samples a side, the number right fixes the size of a drop, so p is always 1."""
    return not (before.is_binary and after.is_binary) or max(before.counts.max(), after.counts.max()) > 2


def _field(p: float | None, source: str | None, ids: list[str]) -> Json:
    return {"p": p, "from": source, "suspects": ids, "confirmed": None, "slices": []}


def is_significant(summary: Json) -> bool:
    """Whether a `regression_summary` shows a loss, after the correction over the benchmarks."""
    return summary["p_holm"] is not None and summary["p_holm"] < SIGNIFICANCE


def _net_loss(benchmark: Json, change: Json) -> bool:
    """Whether the mean fell significantly, or Pass@k at the largest k did. Either way, some problem did."""
    if "sides" in benchmark:
        passes = [cell["pass"] for cell in benchmark["temporal"] if cell["t"] == 1]
    else:
        passes = [cell["change"] for cell in benchmark["pass_at_k"]]
    return any(direction(difference) < 0 for difference in [change[benchmark["metric"]], *passes[-1:]])


def _places(benchmark: Json) -> tuple[str, str]:
    if "sides" in benchmark:
        return "in A", "in these runs of B" if len(benchmark["sides"]["b"]) > 1 else "in B"
    checkpoints = benchmark["checkpoints"]
    source = next(row for row in checkpoints if row["name"] == benchmark["regressions"]["from"])
    return f"at {label(source)}", f"at {label(checkpoints[-1])}"


def _untested(benchmark: Json, before: str, after: str) -> str:
    summary = benchmark["regression_summary"]
    if not summary["fell"]:
        return "No problem got worse."
    counts = (
        f"{counted(summary['fell'], 'problem')} scored lower {after} than {before}, and "
        f"{summary['rose']:,} higher."
    )
    if is_significant(summary):
        return f"{counts} That is a significant net loss ({p_value(summary['p'])})."
    return f"{counts} Single problems cannot be tested with greedy answers or under three samples each."
