import base64
import random
import re

import pyarrow as pa
import pytest

from benchmarks.report.charts import training_charts
from benchmarks.report.page import html
from benchmarks.report.page.excerpts import ExplorerSamples
from benchmarks.report.page.grids import problem_map, split_grids
from benchmarks.report.page.html import render_page
from benchmarks.report.sections import lay_out


def test_text_that_cannot_be_compressed_leaves_the_page_under_25_mb(report, sampled):
    rows = sampled(0, "1" * 100, ["1111"] * 100) + sampled(1, "1" * 100, ["0000"] * 100)
    noise = random.Random(0)

    def texts(positions):
        return pa.table(
            {"completion": [base64.b64encode(noise.randbytes(40_000)).decode() for _ in positions]}
        )

    page = render_page(lay_out(report(rows).json), ExplorerSamples(pa.Table.from_pylist(rows), texts))
    assert 10e6 < len(page.encode()) < 25e6
    missing, shortened = re.search(
        r"leaves out (\d+) of 800 samples, and the middle .* in (\d+) of", page
    ).groups()
    assert 800 - int(missing) == int(shortened) >= 200


def test_benchmarks_that_do_not_fit_are_counted(report, sampled, monkeypatch):
    document = report([row for name in "abc" for row in sampled(0, "11", "10", benchmark=name)]).json
    whole = render_page(lay_out(document))
    monkeypatch.setattr(html, "FIGURES", whole.index('<section id="benchmark-3">') - whole.index("<main>"))
    page = render_page(lay_out(document))
    assert [f'id="benchmark-{n}"' in page for n in (1, 2, 3)] == [True, True, False]
    assert "leaves out 1 benchmark section." in page


def test_a_large_map_keeps_both_extremes_and_says_so():
    outcomes = {"lost": [True, False], "gained": [False, True]} | {str(i): [True, True] for i in range(3000)}
    rows = [
        {"problem_id": name, "step": step, "correct": correct}
        for name, history in outcomes.items()
        for step, correct in enumerate(history)
    ]
    chart = problem_map(*split_grids(pa.Table.from_pylist(rows)))
    problems = chart.figure["links"]["problems"]
    assert (len(problems), problems[0], problems[-1]) == (1000, "lost", "gained")
    assert "1,000 of the 3,002 problems" in chart.note


def test_a_long_curve_is_averaged_and_skips_what_is_not_a_number():
    metrics = [{"step": step, "reward": step % 2, "kl": 0} for step in range(2000)]
    (chart,) = training_charts({"run": [*metrics, {"step": 2000, "reward": float("nan")}, {"step": 2001}]})
    assert chart.figure["data"][0]["y"] == pytest.approx([0.5] * 500)
    assert "500 points" in chart.note
