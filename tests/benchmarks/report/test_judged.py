"""Reports and comparisons of samples that a judge marked."""

import json

import numpy as np
import pytest

from benchmarks.claims.brokenarxiv import judged_columns
from benchmarks.data.samples.grades import GradingOptions
from benchmarks.report.options import Options
from cluster.jobs.report import compare_inputs, report_inputs
from sampling.records.errors import UsageError

PAIRS = 12


def rows(run, step, points, judge="big@abc unofficial", verdicts=True):
    """`points` has a mark for each sample of a pair's number. The model calls every claim False."""
    for n in range(PAIRS):
        common = {"run": run, "step": step, "pair": str(n), "truncated": False}
        for mark in points(n):
            row = {"benchmark": "set-prove", "problem_id": f"{n}:False", "grader": "brokenarxiv"}
            yield common | row | {"settings": f"judge={judge}", "completion": "x"} | judged_columns(mark, "")
        for gold in ("True", "False") * verdicts:
            row = {"benchmark": "set", "problem_id": f"{n}:{gold}", "gold": gold}
            yield common | row | {"completion": r"\boxed{False}"}


@pytest.fixture
def write(tmp_path):
    def written(name, *parts):
        (tmp_path / name).write_text("\n".join(json.dumps(row) for part in parts for row in part))
        return str(tmp_path / name)

    return written


def read(folder, kind):
    return json.loads((folder / f"{kind}.json").read_text())


def gappy(n):
    return [None, None] if n < 3 else [2, None] if n < 6 else [2, 1]


def test_missing_marks_are_counted_and_the_score_stands_beside_the_balanced_split(write, tmp_path):
    file = write("a.jsonl", rows("a", 0, lambda _: [0, 0]), rows("a", 5, gappy))
    summary = report_inputs([file], tmp_path, Options(ks=(1,)), GradingOptions(regrade=True))
    document = read(tmp_path, "report")
    entry = document["benchmarks"]["set-prove"]
    last = entry["checkpoints"][-1]
    assert last["reward"]["value"] == pytest.approx(np.mean([1] * 3 + [0.75] * 6))
    assert (entry["problems"], last["points"], last["missing"], last["accuracy"]) == (12, [0, 6, 9], 9, None)
    assert last["balanced"]["balanced_accuracy"]["value"] == 0.5
    assert entry["judged"]["official"] is False
    assert "better on set-prove" in document["headline"]
    for text in (summary, *((tmp_path / f"report.{kind}").read_text() for kind in ("md", "html"))):
        assert all(words in text for words in ("unofficial BrokenArXiv", "9 of 48", "suspicion", "is 50.0%"))
        assert "counted as wrong" not in text


def test_a_judged_benchmark_has_the_same_overview_rows_as_a_graded_one(write, tmp_path):
    file = write("a.jsonl", rows("a", 0, lambda _: [2] * 4), rows("a", 5, lambda _: [1] * 4))
    report_inputs([file], tmp_path, Options(), GradingOptions())
    overview = (tmp_path / "report.md").read_text().partition("### Runs by benchmarks")[2].partition("#")[0]
    table = [line.strip("| ").split(" | ") for line in overview.splitlines() if line.startswith("|")]
    judged = {row[0]: row[-1].split()[0] for row in table}
    titles = ("Figure", "Base model", "Score (unofficial)", "Change", "Problems got worse")
    assert [judged[title] for title in titles] == ["set-prove", "100.0%", "50.0%", "**-50.0**", "**yes**"]


def test_a_judge_that_marked_nothing_gives_no_score(write, tmp_path):
    none = [rows(run, step, lambda _: [None], "big@abc", verdicts=False) for run in "ab" for step in (0, 1)]
    file = write("a.jsonl", *none)
    summaries = report_inputs([file], tmp_path, Options(), GradingOptions())
    summaries += compare_inputs(f"{file}:a", f"{file}:b", tmp_path, Options(), GradingOptions())
    assert read(tmp_path, "report")["benchmarks"]["set-prove"]["checkpoints"][0]["reward"] is None
    assert read(tmp_path, "compare")["benchmarks"]["set-prove"]["reward"] is None
    assert "nofficial" not in summaries


def test_scores_are_compared_on_the_problems_that_both_sides_have_a_mark_for(write, tmp_path):
    a, b = write("a.jsonl", rows("a", 1, lambda n: [2 * (n < 3)])), write("b.jsonl", rows("b", 1, gappy))
    summary = compare_inputs(a, b, tmp_path, Options(), GradingOptions())
    report_inputs([a, b], tmp_path, Options(), GradingOptions())
    entry = read(tmp_path, "compare")["benchmarks"]["set-prove"]
    for difference in (entry["reward"], read(tmp_path, "report")["rivals"]["b"]["set-prove"]):
        assert (difference["a"], difference["b"]) == pytest.approx((0, 7.5 / 9))
    assert (entry["sides"]["b"][0]["missing"], entry["lost"], entry["lost_by_chance"]) == (9, None, None)
    assert all(words in summary for words in ("better on set-prove", "unofficial", "is 50.0%", "suspicion"))


def test_two_judges_are_never_compared(write, tmp_path):
    a, b = write("a.jsonl", rows("a", 1, gappy)), write("b.jsonl", rows("b", 1, gappy, "big@def"))
    assert "different judges" in compare_inputs(a, b, tmp_path, Options(), GradingOptions())
    assert "different judges" in report_inputs([a, b], tmp_path, Options(), GradingOptions())
    assert [*read(tmp_path, "compare")["benchmarks"], *read(tmp_path, "report")["rivals"]["b"]] == ["set"] * 2
    with pytest.raises(UsageError, match="different judges"):
        compare_inputs(
            a, write("c.jsonl", rows("c", 1, gappy, "x@1", False)), tmp_path, Options(), GradingOptions()
        )
