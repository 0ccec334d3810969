"""Reports of taught runs, whose files are written here and whose figures are worked out by hand."""

import json
import re
from types import SimpleNamespace

import pyarrow as pa
import pytest

from benchmarks.data.samples.files import READ_SCHEMA
from benchmarks.data.samples.grades import GradingOptions
from benchmarks.data.samples.run_records import LessonRecord, TaughtRun
from benchmarks.report.figures.teaching import teaching_figures
from benchmarks.report.options import Options
from benchmarks.report.page.grids import split_grids
from benchmarks.report.tables.teaching import teaching_tables
from cluster.jobs.report import compare_inputs, report_inputs
from sampling.run.samples import SCHEMA, read_samples, write_samples

GOLD, WRONG = '{"n":1,"s":"x"}', '{"n":1,"s":"<img src=x>|*"}'
LESSONS = [("sums", 0, 4), ("echo", 4, 8), ("sums", 8, 12)]
# Two of echo's updates pass to a new adapter. One of the returning sums' is dropped.
ADAPTERS, UNDONE = "111111222111", {7: 2, 10: 1}
# For each step, a character per row: 1 right, 0 wrong, ? cut off. Then each row's adapter.
READINGS = {
    "sums": {0: ("1???", "----"), 4: ("1100", "1111"), 8: ("1100", "111-"), 12: ("1110", "1111")},
    "echo": {0: ("????", "----"), 4: ("????", "---1"), 8: ("1110", "2222"), 12: ("0011", "1222")},
    "sentinel": {0: ("1100", "----"), 4: ("0000", "11--"), 8: ("1100", "----"), 12: ("1?00", "-2--")},
    "control": {0: ("10", "--"), 12: ("??", "--")},
}
LOSSES = {"sums": {0: 4.0, 4: 2.5, 8: 2.5, 12: 2.0}, "echo": {0: 3.0, 4: 3.0, 6: 2.0, 8: 1.6, 12: 1.0}}


def write_run(folder, method="bank", until=12, unread=()):
    def adapter(number):
        return None if number == "-" or method == "finetune" else f"adapter-{number}"

    (folder / "samples").mkdir(parents=True)
    for name, readings in READINGS.items():
        for step, reading in readings.items():
            rows = [
                {"benchmark": name, "problem_id": f"p{row}", "run": folder.name, "step": step, "sample": 0}
                | dict.fromkeys(["completion", "answer"], {"1": GOLD, "0": WRONG, "?": "Well,"}[mark])
                | {"gold": GOLD, "grader": "json" if name == "echo" else "exact", "correct": mark == "1"}
                | {"truncated": mark == "?", "adapter": adapter(number), "status": "ok"}
                for row, (mark, number) in enumerate(zip(*reading, strict=True))
            ]
            if step <= until and (name, step) not in unread:
                file = folder / "samples" / f"{name}-step-{step}.parquet"
                write_samples(file, pa.Table.from_pylist(rows, SCHEMA))
    logs = {
        "metrics": [
            {"step": step, "loss": 1 / step, "grad_norm": None if step == 2 else 1.0, "seconds": step**2}
            | {"tokens": step, "model_tokens": 10 + step, "adapter": adapter(number)}
            | {"undone": UNDONE.get(step, 0) * (method == "bank")}
            for step, number in enumerate(ADAPTERS, start=1)
        ],
        "panel-losses": [
            {"step": step, "lesson": name, "loss": loss}
            for name, curve in LOSSES.items()
            for step, loss in curve.items()
        ],
    }
    for log, lines in logs.items():
        text = "".join(json.dumps(line) + "\n" for line in lines if line["step"] <= until)
        (folder / f"{log}.jsonl").write_text(text)
    digests = {4: {"adapter-1": "a"}, 8: {"adapter-1": "a", "adapter-2": "b"}}
    digests[12] = {"adapter-1": "c", "adapter-2": "b"}
    info = {
        "format": 1,
        "kind": "teach",
        "name": folder.name,
        "status": "finished" if until == 12 else "stopped",
        "method": method,
        "adapters": 3 if method == "bank" else None,
        "trainable": 6000,
        "lessons": [{"name": name, "skill": None, "start": a, "end": b} for name, a, b in LESSONS],
        "lineage": [
            {"step": step, "digest": f"d{step}", "parent": f"d{step - 4}", "trainable": 6000}
            | {"adapters": {} if method == "finetune" else adapters}
            for step, adapters in digests.items()
            if step <= until
        ],
    }
    (folder / "run.json").write_text(json.dumps(info))
    return folder


def reported(out, *runs):
    summary = report_inputs(runs, out, Options(), GradingOptions())
    data = json.loads((out / "report.json").read_text(), parse_constant=pytest.fail)
    texts = {key: (out / f"report.{key}").read_text(encoding="utf-8") for key in ("md", "html")}
    return SimpleNamespace(summary=summary, json=data, teaching=data.get("teaching"), **texts)


def counts(*numbers):
    keys = ("problems", "before", "own_end", "final", "lost_count", "gained_count")
    return dict(zip(keys, numbers, strict=True))


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("runs") / "bank")
    return reported(run, run)


def test_retention_counts_from_the_first_lesson_of_each_name(bank):
    assert bank.json["retention"] == {"sums": counts(4, 1, 2, 3, 0, 1), "echo": counts(4, 0, 3, 2, 2, 1)}
    assert bank.teaching["totals"] == {"panels": 2} | counts(8, 1, 5, 5, 2, 2)
    panels, sentinel = (re.findall(r"\d+", sentence) for sentence in bank.json["headline"].split(". "))
    assert (panels, sentinel) == (["8", "1", "5", "5", "2", "2"], ["2", "1", "4"])
    assert ["echo", "4", "0", "3", "2", "2", "1"] in map(str.split, bank.summary.splitlines())


def test_the_matrix_has_every_state_and_marks_own_ends(bank):
    matrix = bank.teaching["matrix"]
    assert [state["after"] for state in matrix["states"]] == [None, "sums", "echo", "sums"]
    assert (matrix["total"], matrix["right"]["control"]) == ([1, 2, 5, 5], [1, None, None, 0])
    assert "| sums | 1 | **2** | 2 | 3 |\n| echo | 0 | 0 | **3** | 2 |\n" in bank.md


def test_the_sentinel_moves_in_rows_and_in_answers(bank):
    flips = {"lost_count": 1, "gained_count": 0, "net": -1}
    assert bank.teaching["sentinel"] == {"problems": 4, "step": 12, "before": 2, "final": 1} | flips | {
        "furthest": -2,
        "changed_count": 1,
    }
    assert bank.teaching["controls"]["control"].items() >= (flips | {"changed_count": 2}).items()


def test_undone_updates_count_for_their_lesson_and_not_for_the_adapter_that_gave_them_back(bank):
    keys = ("updates", "tokens", "model_tokens", "undone", "not_finite", "median_seconds", "adapters")
    assert [
        [lesson[key] for key in (*keys, "first_loss", "end_loss")] for lesson in bank.teaching["lessons"]
    ] == [
        [4, 10, 50, 0, 1, 6.5, ["adapter-1"], 4.0, 2.5],
        [4, 26, 66, 2, 0, 42.5, ["adapter-2"], 3.0, 1.6],
        [4, 42, 82, 1, 0, 110.5, ["adapter-1"], 4.0, 2.0],
    ]
    assert [checkpoint["changed"] for checkpoint in bank.teaching["lineage"]] == [
        [f"adapter-{n}"] for n in "121"
    ]
    assert re.search(r"3 adapters.*\b2\b.*6,000", bank.summary)


def test_the_router_is_right_where_a_row_goes_to_its_lessons_adapter_or_else_to_the_base_model(bank):
    found = {
        when: [(count["right"], count["rows"]) for count in kinds.values()]
        for when, kinds in bank.teaching["router"].items()
    }
    assert found == {"all": [(18, 20), (3, 4), (11, 14)], "final": [(7, 8), (0, 0), (5, 6)]}
    assert re.search(r"90\.0%.*taught.*77\.8%.*others", bank.summary)


def test_structured_answers_are_scored_part_by_part(bank):
    scores = {"parses": (4, 4), "n": (4, 4), "s": (3, 2)}
    assert bank.teaching["components"] == {
        "echo": {part: {"problems": 4, "own_end": a, "final": b} for part, (a, b) in scores.items()}
    }


def test_flipped_rows_have_both_answers_as_text(bank):
    flipped = bank.teaching["flipped"]
    assert [(flip["problem_id"], flip["change"]) for flip in flipped] == [
        ("p2", "gained"),
        ("p0", "lost"),
        ("p1", "lost"),
        ("p3", "gained"),
    ]
    assert flipped[1]["own_end"] == {"answer": GOLD, "adapter": "adapter-2"}
    assert flipped[1]["final"] == {"answer": WRONG, "adapter": "adapter-1"}
    assert r"\<img src=x\>\|\*" in bank.md
    assert "&lt;img src=x&gt;" in bank.html
    assert "<img src=x" not in bank.html
    assert 'href="#run=bank&amp;benchmark=echo&amp;problem=p0"' in bank.html


def test_few_flipped_rows_are_shown_with_lost_ones_first_and_cut_to_where_they_differ(bank):
    states = {key: {"answer": "a" * 500 + key + "z" * 500, "adapter": None} for key in ("own_end", "final")}
    flipped = [
        {"panel": panel, "problem_id": f"p{row}", "change": change, **states}
        for panel, change, rows in [("sums", "gained", 5), ("sums", "lost", 30), ("echo", "lost", 1)]
        for row in range(rows)
    ]
    tables = teaching_tables("bank", bank.json | {"teaching": bank.teaching | {"flipped": flipped}})
    [table] = [table for table in tables if table.title == "Rows that flipped"]
    assert [row[0].detail for row in table.rows] == ["sums, lost", "echo, lost", *["sums, lost"] * 18]
    assert table.rows[0][2].text == f"…{'a' * 50}final{'z' * 45}…"
    assert "20 of 36" in table.note


def test_warnings_are_of_teaching_and_leave_cut_off_panels_alone(bank):
    lost, unlearned, gradients, *others = bank.json["warnings"]
    assert re.search(r"echo \(2\).*router.*\b1\b.*adapter.*\b1\b", lost)
    assert "did not halve: echo (3 to 1.6). " in unlearned
    assert "not finite: sums (1 of 4 updates). " in gradients
    assert [warning.split(": ")[:2] for warning in others] == [["control", "Heavy truncation"]]


def test_lesson_checkpoints_are_not_worded_as_a_pool(bank):
    assert bank.json["benchmarks"]["sums"]["temporal"]
    assert "Pass@" not in json.dumps(bank.json) + bank.md + bank.summary
    assert "<h3>Pass@" not in bank.html


def test_the_explorer_counts_a_panels_losses_from_its_own_end():
    rows = [
        {"run": "bank", "benchmark": "echo", "problem_id": f"p{row}", "step": step, "correct": mark == "1"}
        for step, (marks, _) in READINGS["echo"].items()
        for row, mark in enumerate(marks)
    ]
    [grid] = split_grids(pa.Table.from_pylist(rows), {("bank", "echo"): 8})
    assert (grid.kinds["lost"].tolist(), grid.kinds["gained"].tolist()) == ([1, 1, 0, 0], [0, 0, 0, 1])


def test_an_unfinished_run_has_nulls_for_what_it_has_not_reached(tmp_path):
    run = write_run(tmp_path / "bank", until=10)
    report = reported(run, run)
    assert report.json["retention"] == {
        "sums": counts(4, 1, 2, 2, 0, 0),
        "echo": counts(4, 0, 3, 3, 0, 0),
    }
    assert re.match(r"2 of 3 lessons.*8 panel rows", report.json["headline"])
    assert [lesson["end_loss"] for lesson in report.teaching["lessons"]] == [2.5, 1.6, None]


def test_a_run_that_stopped_before_reading_anything_has_a_report(tmp_path):
    run = write_run(tmp_path / "bank", until=-1)
    report = reported(run, run)
    assert report.json["retention"]["sums"] == counts(*[None] * 6)
    assert report.summary.startswith("No lesson has ended yet")


def test_several_runs_stand_side_by_side_and_compare(tmp_path):
    unread = {("echo", 4), ("sums", 8), *(("sentinel", step) for step in READINGS["sentinel"])}
    runs = [write_run(tmp_path / "bank"), write_run(tmp_path / "whole", "finetune", unread=unread)]
    report = reported(tmp_path, *runs)
    whole = report.json["runs"]["whole"]
    assert whole["retention"] == report.json["runs"]["bank"]["retention"] == report.json["retention"]
    assert whole["teaching"]["matrix"]["total"] == [1, None, None, 5]
    assert (whole["teaching"]["router"], whole["teaching"]["sentinel"]) == (None, None)
    assert "| All panels | 5 → 5 (2 lost) | 5 → 5 (2 lost) |\n" in report.md
    assert re.search(r"whole: .*lost.*echo \(2\).*teach\.method=bank", report.summary)

    summary = compare_inputs(f"{runs[0]}:step-4", str(runs[1]), tmp_path, Options(), GradingOptions())
    compared = json.loads((tmp_path / "compare.json").read_text())["benchmarks"]
    assert compared["echo"]["accuracy"]["difference"] == 0.5
    assert "max_new_tokens" not in summary


def test_long_logs_are_thinned():
    steps = range(1, 2001)
    same = {"grad_norm": None, "tokens": 1, "model_tokens": 2, "adapter": None, "undone": 0, "seconds": 1}
    updates = [{"step": step, "loss": step} | same for step in steps]
    heldout = [{"step": step, "lesson": "sums", "loss": 1.0} for step in steps]
    lineage = [{"step": 2000, "digest": "b", "parent": "a", "trainable": 1, "adapters": {}}]
    taught = TaughtRun("finetune", None, 1, [LessonRecord("sums", None, 0, 2000)], lineage, updates, heldout)
    curve = taught.curve()
    assert (len(curve), curve[1]) == (500, {"step": 8, "averaged": 4, "loss": 6.5, "grad_norm": None})
    curves = teaching_figures(taught, [], READ_SCHEMA.empty_table())["teaching"]["heldout"]
    assert curves["sums"]["steps"] == [*range(1, 2000, 4), 2000]


def test_a_corrected_row_is_not_lost_and_facts_are_read_under_both_graders(tmp_path):
    info = json.loads((file := write_run(run := tmp_path / "facts") / "run.json").read_text())
    tokens = {"direct": 9, "bm25": 45, "bm25_ratio": 5, "bm25_found": 3, "document": 90, "document_ratio": 10}
    facts = {
        "facts": 1,
        "questions": 80,
        "kinds": {"quiz": ["p0", "p3"]},
        "in_training": ["p2"],
        "tokens": tokens,
    }
    info["lessons"][1]["facts"] = facts | {"corrects": []}
    info["lessons"][2]["facts"] = facts | {
        "corrects": [{"panel": "echo", "problem_id": "p0", "value": "img"}]
    }
    file.write_text(json.dumps(info))
    rows = read_samples(last := run / "samples/echo-step-12.parquet").to_pylist()
    rows[1] |= dict.fromkeys(["completion", "answer"], f"{GOLD}s")
    write_samples(last, pa.Table.from_pylist(rows, SCHEMA))

    report = reported(run, run)
    assert report.json["retention"]["echo"] == counts(4, 0, 3, 2, 1, 1)
    assert report.teaching["facts"]["echo"]["corrected"] == {"problems": 1, "ids": ["p0"], "new_value": 1}
    assert "| echo, all | 4 | 0 | 0 | 3 | 2 (lenient 3) |\n| echo, quiz | 2 | 0 | 0 | 1 | 1 |\n" in report.md
    assert "| echo, not in training | 3 | 0 | 0 | 2 | 1 (lenient 2) |" in report.md
    assert "| echo | 1 | 80 | 1 (id p2) | 9 | 45 (5.0 times) | 3 | 90 (10.0 times) |" in report.md
