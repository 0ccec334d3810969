import io
import json
from types import SimpleNamespace

import pyarrow.json
import pytest

from benchmarks.report.writing import write_report
from sampling.records.samples import SCHEMA


@pytest.fixture
def sampled():
    """Rows of the samples table in which problem i has `golds[i]` and gave the answers `answers[i]`."""

    def rows(step, golds, answers, **columns):
        return [
            {
                "benchmark": "bench",
                "problem_id": f"p{problem}",
                "group": f"p{problem}",
                "run": "run",
                "checkpoint": f"step-{step}",
                "step": step,
                "settings": "t0.6",
                "sample": sample,
                "answer": answer,
                "gold": gold,
                "grader": "verdict" if gold in ("True", "False") else "math",
                "correct": answer == gold,
                "reward": float(answer == gold),
                "status": "ok",
                "truncated": False,
            }
            | columns
            for problem, (gold, own) in enumerate(zip(golds, answers, strict=True))
            for sample, answer in enumerate(own)
        ]

    return rows


@pytest.fixture
def claims(sampled):
    """Rows for pairs of claims. Each of `verdicts` is like "TF": what its true and its false claim got."""

    def rows(step, verdicts, samples=1, **columns):
        words = {"T": "True", "F": "False", "-": None}
        answers = [[words[letter]] * samples for pair in verdicts for letter in pair]
        made = sampled(step, ["True", "False"] * len(verdicts), answers, **columns)
        return [row | dict.fromkeys(["group", "pair"], f"g{i // samples // 2}") for i, row in enumerate(made)]

    return rows


@pytest.fixture
def report(tmp_path):
    """Writes a report from rows, and reads it back."""

    def write(rows, title="A run", **arguments):
        lines = io.BytesIO("\n".join(map(json.dumps, rows or [{}])).encode())
        table = pyarrow.json.read_json(lines, parse_options=pyarrow.json.ParseOptions(explicit_schema=SCHEMA))
        table = table.drop_columns(["prompt", "completion"]).slice(0, len(rows))
        summary = write_report(table, tmp_path, title=title, **arguments)
        data = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
        return SimpleNamespace(
            summary=summary,
            json=data,
            bench=data["benchmarks"].get("bench"),
            warnings="\n".join(data["warnings"]),
            markdown=(tmp_path / "report.md").read_text(encoding="utf-8"),
            page=tmp_path / "report.html",
        )

    return write
