"""From samples to the three files of a report or a comparison."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.report.compare_document import compare_document
from benchmarks.report.markdown import render_markdown
from benchmarks.report.options import Options
from benchmarks.report.page import Evidence, render_page
from benchmarks.report.report_document import report_document
from benchmarks.report.seals import report_outputs, sealed
from benchmarks.report.summary import render_summary
from benchmarks.report.tables import METHOD
from benchmarks.report.wording import Json
from benchmarks.samples.coded import with_columns
from benchmarks.samples.inputs import Samples
from benchmarks.samples.sides import Side
from benchmarks.samples.texts import fetch_texts
from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.intervals import SIGNIFICANCE
from benchmarks.stats.resampling import RESAMPLES, SEED
from sampling.run.files import write_whole
from sampling.run.samples import JUDGED, SCHEMA

FORMAT = 1


def write_report(samples: Samples, out: Path, title: str, options: Options) -> str:
    """Write report.json, report.md and report.html into the folder `out`, and give a summary."""
    report_outputs("report", out).check()
    body, evaluations = report_document(samples, options)
    shown = [samples.table.slice(0, 0), *(_rows(samples, own, own.draws.row) for own in evaluations)]
    return _write(out, _document("report", title, body, {"": samples}), pa.concat_tables(shown))


def write_comparison(a: Side, b: Side, out: Path, options: Options) -> str:
    """Write compare.json, compare.md and compare.html into the folder `out`, and give a summary."""
    report_outputs("compare", out).check()
    body, pairings = compare_document(a, b, options)
    shown = []
    for pairing in pairings:
        for name, side, evaluations in [("a", a, pairing.a), ("b", b, pairing.b)]:
            for seed, own in zip(side.seeds, evaluations, strict=True):
                size = len(own.checkpoints)
                rows = _rows(seed.samples, own, own.draws.row[own.cell % size == size - 1])
                shown.append(rows.append_column("side", pa.repeat(name, len(rows))))
    sources: dict[int, tuple[str, Samples]] = {}
    for name, side in [("A", a), ("B", b)]:
        for number, seed in enumerate(side.seeds, start=1):
            sources.setdefault(
                id(seed.samples), (f"{name}{number if len(side.seeds) > 1 else ''}: ", seed.samples)
            )
    document = _document("compare", f"{b.label} against {a.label}", body, dict(sources.values()))
    return _write(out, document, pa.concat_tables(shown))


def _document(kind: str, title: str, body: Json, sources: Mapping[str, Samples]) -> Json:
    digests = {label + name: digest for label, own in sources.items() for name, digest in own.digests.items()}
    training = {label + run: lines for label, own in sources.items() for run, lines in own.training.items()}
    return {
        "format": FORMAT,
        "kind": kind,
        "title": title,
        **body,
        "method": {"text": METHOD, "resamples": RESAMPLES, "seed": SEED, "significance": SIGNIFICANCE},
        "digests": digests,
        "training": json.loads(json.dumps(training), parse_constant=lambda _: None),  # JSON has no NaN
    }


def _rows(samples: Samples, evaluation: Evaluation, rows: Sequence[int] | np.ndarray) -> pa.Table:
    names = {"benchmark": evaluation.name, "run": evaluation.run}
    table = samples.table.take(rows)
    # A sample needs a mark or a reward to be shown. The page would show one that awaits its judge as wrong.
    table = with_columns(table, reward=pc.coalesce(table["reward"], table["correct"].cast(pa.float64())))
    is_judged = pc.equal(table["grader"].cast(pa.string()), JUDGED).fill_null(False)
    has_reward = pc.and_not(pc.is_finite(table["reward"]).fill_null(False), is_judged)
    table = table.filter(pc.or_(table["correct"].is_valid(), has_reward))
    return with_columns(table, **{key: pa.repeat(own, len(table)) for key, own in names.items()})


def _write(out: Path, document: Json, shown: pa.Table) -> str:
    columns = [name for name in shown.column_names if name in (*SCHEMA.names, "side")]
    evidence = Evidence(shown.select(columns), partial(fetch_texts, shown.select(["text_file", "text_row"])))
    files = {
        ".json": json.dumps(document, indent=1, allow_nan=False) + "\n",
        ".md": render_markdown(document),
        ".html": render_page(document, evidence),
    }
    # A title taken from a file name may hold bytes that are not UTF-8.
    encoded = {suffix: text.encode(errors="replace") for suffix, text in files.items()}
    with report_outputs(document["kind"], out).writing() as staging:
        for suffix, contents in sealed(encoded).items():
            write_whole(staging / f"{document['kind']}{suffix}", contents)
    return render_summary(document)
