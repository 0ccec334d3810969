"""From a run's samples and metrics to report.json, report.md and report.html."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.report.benchmark_warnings import benchmark_warnings
from benchmarks.report.figures import Json, benchmark_figures
from benchmarks.report.findings import accuracy_moved, findings, headline, outcome
from benchmarks.report.markdown import render_markdown
from benchmarks.report.page import render_page
from benchmarks.report.summary import render_summary
from benchmarks.report.training_warnings import Metrics, reward_trend, training_faults, why_no_gain
from benchmarks.stats.evaluations import split_evaluations
from sampling.records.files import write_whole

FORMAT = 1


def write_report(
    samples: pa.Table,
    out: Path,
    *,
    title: str,
    metrics: Sequence[Mapping[str, Any]] = (),
    notes: Sequence[str] = (),
) -> str:
    """Write the three report files into the folder `out`, and return a summary for the terminal.

    `samples` is one run's samples table, with or without `prompt` and `completion`. `metrics` are the
    lines of metrics.jsonl, in order, and `notes` are further warnings.
    """
    benchmarks = {own.name: benchmark_figures(own) for own in split_evaluations(samples)}
    report = {
        "format": FORMAT,
        "title": title,
        "headline": headline(benchmarks),
        "warnings": [*_warnings(benchmarks, metrics), *notes],
        "benchmarks": {name: {"findings": findings(own), **own} for name, own in benchmarks.items()},
    }
    files = {
        "report.json": json.dumps(report, indent=1, allow_nan=False) + "\n",
        "report.md": render_markdown(report),
        "report.html": render_page(report),
    }
    for name, text in files.items():
        # A title taken from a file name may hold bytes that are not UTF-8.
        write_whole(out / name, text.encode(errors="replace"))
    return render_summary(report)


def _warnings(benchmarks: Mapping[str, Json], metrics: Metrics) -> Iterator[str]:
    yield from training_faults(metrics)
    last_step = max((own["checkpoints"][-1]["step"] for own in benchmarks.values()), default=0)
    outcomes = {outcome(own) for own in benchmarks.values()} - {None}
    if outcomes and 1 not in outcomes:
        reasons = why_no_gain(metrics, last_step)
        yield from reasons
        # Where accuracy moved, that benchmark's own warning says why it is no gain.
        if not reasons and not any(map(accuracy_moved, benchmarks.values())):
            yield reward_trend(metrics)
    for name, benchmark in benchmarks.items():
        yield from (f"{name}: {sentence}" for sentence in benchmark_warnings(benchmark, last_step))
