import json
from types import SimpleNamespace

import pytest

from benchmarks.data.samples.grades import GradingOptions
from benchmarks.data.samples.runs import load_samples
from benchmarks.data.samples.texts import fetch_texts


@pytest.fixture
def saved(tmp_path):
    """Saves rows as JSON lines, or text as it is."""

    def save(rows, name="samples.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
        return path

    return save


@pytest.fixture
def read(tmp_path_factory):
    def read(*paths, **grading):
        samples = load_samples(paths, GradingOptions(**grading), tmp_path_factory.mktemp("texts"))
        return SimpleNamespace(
            **samples.table.to_pydict(),
            runs=samples.runs,
            notes="\n".join(samples.notes),
            training=samples.training,
            texts=lambda rows: fetch_texts(samples.table, rows).to_pydict(),
        )

    return read
