import re
import shutil
from pathlib import Path

import pytest

from sampling.records.errors import UsageError

FORMAT_1 = Path(__file__).parents[3] / "sampling" / "records" / "format-1"
ROW = {"problem_id": "p", "correct": True}


def test_a_duplicate_row_counts_once_and_is_named(read, saved):
    samples = read(saved([ROW | {"sample": 0}, ROW | {"sample": 1, "correct": False}, ROW | {"sample": 0}]))
    assert samples.correct == [True, False]
    assert re.search(r" 1 .*sample 0 of problem p", samples.notes)


def test_duplicate_rows_that_disagree_are_refused(read, saved):
    with pytest.raises(UsageError, match=r"samples.jsonl: .*sample 0 of problem p .* correct"):
        read(saved([ROW | {"sample": 0}, ROW | {"sample": 0, "correct": False}]))


def test_one_id_with_two_golds_is_named(read, saved):
    assert re.search("problem p .*gold", read(saved([ROW | {"gold": gold} for gold in "12"])).notes)


def test_steps_come_from_the_names_of_checkpoints(read, saved):
    names = ["global_step_100", "checkpoint-20", "base", "7", "epoch1/global_step_30/actor", "step=9.ckpt"]
    assert read(saved([ROW | {"checkpoint": name} for name in names])).step == [100, 20, 0, 7, 30, 9]


def test_checkpoints_that_differ_only_in_a_final_number_are_ordered_by_it(read, saved):
    samples = read(saved([ROW | {"checkpoint": name} for name in ["model-100", "model-0", "model-20"]]))
    assert samples.step == [3, 1, 2]
    assert "model-0, model-20, model-100" in samples.notes


def test_checkpoints_with_no_number_are_taken_as_they_appear_and_that_is_said(read, saved):
    samples = read(saved([ROW | {"checkpoint": name} for name in ["sft", "Qwen-7", "base"]]))
    assert samples.step == [1, 2, 0]
    assert "sft, Qwen-7" in samples.notes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"checkpoint": "a", "step": 5}, {"checkpoint": "b", "step": 5}],
            "step 5 .*checkpoint.* a .* b",
        ),
        ([{"digest": "a"}, {"digest": "b"}], "digest.* a .* b"),
        ([{"checkpoint": "step-5"}, {"checkpoint": "final"}], "final .*step"),
    ],
)
def test_models_that_cannot_be_told_apart_or_ordered_are_refused(read, saved, rows, message):
    with pytest.raises(UsageError, match=message):
        read(saved([ROW | row for row in rows]))


def test_files_are_one_run_only_where_they_hold_different_checkpoints_or_benchmarks(read, saved):
    base, later, rival = (
        saved([ROW | {"step": step}], f"mine/{name}.jsonl")
        for name, step in zip("cba", (0, 5, 5), strict=True)
    )
    assert read(base, later).runs == ["mine"]
    assert read(later, rival, later).runs == ["b", "a"]


def test_runs_of_one_name_in_different_places_stay_apart(read, tmp_path):
    seeds = [shutil.copytree(FORMAT_1, tmp_path / seed / "run") for seed in ("b", "a")]
    samples = read(*seeds)
    assert samples.runs == list(samples.training) == ["format-1 (b/run)", "format-1 (a/run)"]
    assert samples.run.count(samples.runs[1]) == len(read(FORMAT_1).run)
    assert not samples.notes


def test_a_folder_with_no_samples_is_refused(read, tmp_path):
    with pytest.raises(UsageError, match=r"no run\.json"):
        read(tmp_path)


def test_the_tables_of_a_folder_that_were_not_read_are_named(read, saved):
    saved([ROW], "out/mine.jsonl")
    samples = read(saved([ROW], "out/samples_a.jsonl").parent)
    assert len(samples.correct) == 1
    assert "mine.jsonl" in samples.notes
