import json
import shutil
from pathlib import Path

import pytest

from cluster.cli import app
from sampling.records.errors import UsageError

FORMAT_1 = Path(__file__).parents[1] / "sampling" / "records" / "format-1"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT_1, "run")


def test_a_run_holds_its_own_report_with_the_cells_asked_for():
    app(["report", "run", "-k", "1,2", "-t", "2"])
    report = json.loads(Path("run/report.json").read_text())
    assert [(cell["k"], cell["t"]) for cell in report["benchmarks"]["heldout"]["temporal"]] == [
        (1, 2),
        (2, 2),
    ]
    assert [line["step"] for line in report["training"]["format-1"]] == [1, 2, 3, 4]


def test_comparing_a_run_with_its_base_gives_the_reports_change():
    app(["report", "example", "--out", "example"])
    app(["compare", "example:step-0", "example", "--out", "example"])
    report, comparison = (
        json.loads(Path(f"example/{name}.json").read_text()) for name in ("report", "compare")
    )
    assert (
        comparison["benchmarks"]["heldout"]["accuracy"]
        == report["benchmarks"]["heldout"]["change"]["accuracy"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report", "Name a run"),
        ("report run/samples", "Give --out"),
        ("report run -k 0", "-k cannot be '0'"),
        ("report run -t two", "-t cannot be 'two'"),
        ("report run --base-rate 5", "0.05 for 5%"),
        ("report run --grader maths", "no grader 'maths'"),
        ("report absent.jsonl --out o", "absent.jsonl does not exist"),
        ("compare run absent:step-2 --out o", "absent does not exist"),
        ("compare run run,run:step-2 --out o", "one run twice"),
        ("compare run run --out run/run.json/o", "Give --out a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(arguments, message):
    with pytest.raises(UsageError, match=message):
        app(arguments.split())
    assert not [*Path().rglob("report.*"), *Path().rglob("compare.*")]
