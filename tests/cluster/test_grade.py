import json
import subprocess
import sys

import pytest

from benchmarks.data.rows import read_rows
from cluster.grading import grade_file
from sampling.records.errors import UsageError


@pytest.fixture
def run(tmp_path):
    def run(rows, grader="auto", **columns):
        file, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        summary = grade_file(str(file), out, grader, columns)
        return [row.values for row in read_rows(out)], summary

    return run


def test_rows_keep_their_order_and_columns_and_a_grader_column_wins(run):
    rows = [
        {"id": "007", "completion": r"\boxed{1/2}", "gold": 0.5, "note": {"a": [1]}},
        {"completion": "It is Paris.", "gold": "paris", "grader": "word"},
        {"completion": None, "gold": 0},
        {"completion": [{"role": "assistant", "content": r"\boxed{False}"}], "gold": False},
    ]
    grades = [("1/2", True), ("It is Paris.", True), (None, False), ("False", True)]
    graded, summary = run(rows, "math")
    assert graded == [row | {"answer": a, "correct": c} for row, (a, c) in zip(rows, grades, strict=True)]
    assert summary.startswith("3 of 4 correct (75.0%), 1 with no answer.")


def test_a_gold_in_the_answer_column_is_not_overwritten(run):
    graded, _ = run([{"output": r"\boxed{3}", "answer": "4"}], gold="answer")
    assert graded == [{"output": r"\boxed{3}", "gold": "4", "answer": "3", "correct": False}]


def test_a_doubtful_gold_is_graded_with_a_warning(run, caplog, monkeypatch):
    monkeypatch.setattr("cluster.grading._log.handlers", [caplog.handler])
    graded, _ = run([{"completion": r"\boxed{0.5}", "gold": "\frac{1}{2}"}])
    assert graded[0]["correct"]
    assert "line 1" in caplog.text
    assert "one backslash" in caplog.text


def test_timeouts_are_counted_and_placed(run):
    _, summary = run([{"completion": r"\boxed{9^{9^{9^9}}}", "gold": "1"}])
    assert "timed out on 1, which count as wrong: line 1." in summary


def test_a_users_function_gives_the_reward(run, tmp_path):
    (tmp_path / "mine.py").write_text("def compute_score(solution_str, **_): return len(solution_str) / 2")
    graded, _ = run([{"completion": "a"}, {"completion": "ab"}], str(tmp_path / "mine.py"))
    assert [(row["reward"], row["correct"]) for row in graded] == [(0.5, False), (1, True)]


@pytest.mark.parametrize(
    ("row", "grader", "message"),
    [
        ({"completion": "a", "answer": "1"}, "auto", "no column gold. It has completion, answer"),
        ({"completion": "a", "gold": None}, "auto", "line 1: the gold is missing"),
        ({"completion": ["a", "b"], "gold": "1"}, "auto", "line 1: .* a row of its own"),
        ({"completion": "a", "gold": "1", "grader": "evil.py:f"}, "auto", "line 1: there is no grader"),
        ({"completion": "a", "gold": "1"}, "maths", "--grader: there is no grader"),
        ({"completion": "a", "gold": "1"}, "absent.py:f", "absent.py cannot be read"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, tmp_path, row, grader, message):
    with pytest.raises(UsageError, match=message):
        run([row], grader)
    assert not (tmp_path / "out.jsonl").exists()


def test_the_command_grades_a_spreadsheet_without_model_libraries(tmp_path):
    (tmp_path / "in.csv").write_text("\ufeffCompletion;Gold\r\n\\boxed{True};TRUE\r\n", encoding="utf-8")
    script = "import sys, cluster.cli; cluster.cli.main(); print({'torch', 'ray', 'sympy'} & {*sys.modules})"
    command = [sys.executable, "-c", script, "grade", tmp_path / "in.csv", "--out", tmp_path / "out.parquet"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr[:14]) == ("set()\n", "1 of 1 correct")
    assert read_rows(tmp_path / "out.parquet")[0].values["correct"] is True
