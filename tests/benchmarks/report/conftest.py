import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.data.samples.files import READ_SCHEMA
from benchmarks.data.samples.grades import GradingOptions
from benchmarks.data.samples.runs import LoadedSamples, load_samples
from benchmarks.report.files import write_report
from benchmarks.report.options import Options
from cluster.jobs.report import compare_inputs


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
            for problem, (gold, given) in enumerate(zip(golds, answers, strict=True))
            for sample, answer in enumerate(given)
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
def saved(tmp_path_factory):
    """Saves rows as a samples file."""
    folder = tmp_path_factory.mktemp("samples")

    def save(rows, name="samples.jsonl"):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder / name

    return save


@pytest.fixture
def report(tmp_path, saved):
    """Writes a report from rows, and reads it back."""

    def write(rows, title="A run", metrics=(), notes=(), **options):
        samples = LoadedSamples(READ_SCHEMA.empty_table(), ["run"])
        if rows:
            samples = load_samples([saved(rows)], GradingOptions(), saved(rows).parent)
        training = {samples.runs[0]: list(metrics)} if metrics else {}
        samples = replace(samples, training=training, notes=[*samples.notes, *notes])
        return written(tmp_path, "report", write_report(samples, tmp_path, title, Options(**options)))

    return write


@pytest.fixture
def comparison(tmp_path, saved):
    """Compares two sides, each of which is rows or what a user would type, and reads the result back."""

    def write(a, b, **options):
        sides = [
            side if isinstance(side, str) else str(saved(side, name))
            for side, name in [(a, "a.jsonl"), (b, "b.jsonl")]
        ]
        return written(
            tmp_path, "compare", compare_inputs(*sides, tmp_path, Options(**options), GradingOptions())
        )

    return write


def written(folder, kind, summary):
    data = json.loads((folder / f"{kind}.json").read_text(), parse_constant=pytest.fail)
    return SimpleNamespace(
        summary=summary,
        json=data,
        bench=data["benchmarks"].get("bench"),
        warnings="\n".join(data["warnings"]),
        markdown=(folder / f"{kind}.md").read_text(encoding="utf-8"),
        page=folder / f"{kind}.html",
    )
