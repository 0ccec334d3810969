import base64
import json
import random
import zlib

import pyarrow as pa
import pytest

from benchmarks.report.page import excerpts, explorer
from benchmarks.report.page.embedding import embed
from benchmarks.report.page.excerpts import ExplorerSamples, PromptFrame
from benchmarks.report.page.grids import split_grids


def rows_of(problems, completion="", **columns):
    """Each problem is like "RW RC": a word for each checkpoint, of Right, Wrong and Cut-off samples."""
    return [
        {
            "problem_id": name,
            "step": step,
            "sample": sample,
            "correct": letter == "R",
            "truncated": letter == "C",
            "prompt": f"Think.\nWhat is {name}?\nBox it.",
            "completion": f"{name} {step} {sample}{completion}",
        }
        | columns
        for name, history in problems.items()
        for step, word in enumerate(history.split())
        for sample, letter in enumerate(word)
    ]


def explore(rows, room=10**7, asked=None):
    table = pa.Table.from_pylist(rows)
    names = [name for name in ("prompt", "completion") if name in table.column_names]

    def texts(positions):
        if asked is not None:
            asked.append(len(positions))
        return table.take(positions).select(names)

    samples = table.drop_columns(names)
    return explorer.explorer_data(list(split_grids(samples)), ExplorerSamples(samples, texts), room)


def completions(problem):
    if problem["packed"] is None:
        return []
    contents = json.loads(zlib.decompress(base64.b64decode(problem["packed"])))
    return ["".join(sample["completion"] or []) for sample in contents["samples"]]


HISTORIES = {
    "lost": "WRRR WWWW RWWW",
    "gained": "RWWW RRWW WRRR",
    "cut": "RRRR RRCR RRRR",
    "peaked": "WWWW RRRR WWWW",
    "solved": "RRRR RRRR RRRR",
    "unsolved": "WWWW WWWW WWWW",
}


def test_each_problem_meets_the_filters_that_describe_it():
    (grid,), left_out = explore(rows_of(HISTORIES))
    problems = {problem["id"]: problem for problem in grid["problems"]}
    assert {name: set(problem["kinds"]) - {"mixed"} for name, problem in problems.items()} == {
        "lost": {"lost"},
        "gained": {"gained"},
        "cut": {"truncated"},
        "peaked": {"peaked"},
        "solved": set(),
        "unsolved": {"unsolved"},
    }
    assert (problems["cut"]["right"], problems["cut"]["cut"]) == ([4, 3, 4], [0, 1, 0])
    assert problems["lost"]["preview"] == "What is lost?"
    assert all(len(completions(problem)) == 12 for problem in problems.values())
    assert left_out == []


def test_an_opening_that_every_prompt_shares_is_folded_away():
    opening = "<|start|>system\n" + "Be careful. " * 20 + "<|end|>\n<|start|>user\n"
    frame = PromptFrame.of(f"{opening}Is {n} prime?<|end|>\n" for n in (7, 77))
    assert frame.preview(f"{opening}Is 7 prime?<|end|>\n") == "Is 7 prime?"
    assert frame.fold(f"{opening}Is 7 prime?") == (opening, "Is 7 prime?")
    assert frame.fold("Another prompt") == ("", "Another prompt")


def test_a_small_change_among_many_samples_is_no_loss():
    (grid,), _ = explore(rows_of({"noise": f"{'R' * 33}{'W' * 31} {'R' * 31}{'W' * 33}"}))
    assert grid["totals"]["lost"] == 0


def test_the_order_of_rows_makes_no_difference():
    rows = rows_of(HISTORIES)
    assert explore(random.Random(0).sample(rows, len(rows))) == explore(rows)


def test_the_samples_that_show_a_loss_a_gain_or_a_cut_are_kept_first(monkeypatch):
    monkeypatch.setattr(explorer, "SAMPLES", 7)
    (grid,), left_out = explore(rows_of(HISTORIES))
    assert {text for problem in grid["problems"] for text in completions(problem)} == {
        *("lost 0 1", "lost 2 1"),
        *("gained 0 1", "gained 2 1"),
        *("cut 0 0", "cut 1 2", "cut 2 0"),
    }
    assert left_out == ["65 of 72 samples"]


def test_a_peak_is_kept_and_the_strongest_case_gets_the_most_samples(monkeypatch):
    monkeypatch.setattr(explorer, "SAMPLES", 150)
    histories = {"lost": "RRRR WWWW WWWW WWWW", "peaked": "WWWW WWWW WWRW WWWW"}
    (grid,), _ = explore(rows_of(histories | {f"p{i}": "RRRR RRRR RRRR RRRC" for i in range(40)}))
    kept = {problem["id"]: completions(problem) for problem in grid["problems"]}
    assert "peaked 2 2" in kept["peaked"]
    assert len(kept["lost"]) > len(kept["p39"]) == 3


def test_a_large_benchmark_does_not_crowd_out_a_small_one(monkeypatch):
    monkeypatch.setattr(explorer, "PROBLEMS", 4)
    large = {f"lost-{i}": "R W" for i in range(50)} | {"same": "R R", "up": "W R"}
    grids, left_out = explore(rows_of(large, benchmark="a") + rows_of({"down": "R W"}, benchmark="b"))
    assert [[problem["id"] for problem in grid["problems"]] for grid in grids] == [
        ["up", "lost-0", "lost-1"],
        ["down"],
    ]
    assert left_out == ["49 of 53 problems", "98 of 106 samples"]


def test_long_texts_keep_both_ends_and_few_are_read(monkeypatch):
    monkeypatch.setattr(excerpts, "TEXT", 100_000)
    asked = []
    rows = rows_of({f"p{i}": "RRRR WWWW" for i in range(50)}, completion="x" * 60_000 + "the end")
    (grid,), left_out = explore(rows, asked=asked)
    first = completions(grid["problems"][0])[0]
    assert first.startswith("p0 0 0x")
    assert first.endswith("xthe end")
    assert "48,013 characters left out" in first
    assert left_out == ["392 of 400 samples", "the middle of the text in 8 of the samples shown"]
    assert len(asked) == 2
    assert sum(asked) < 80


@pytest.mark.parametrize("room", [0, 700, 2000])
def test_the_data_never_outgrows_its_room(room):
    grids, left_out = explore(rows_of(HISTORIES), room)
    assert len(embed(grids).encode()) <= max(room, len("[]"))
    assert left_out[0] == f"{6 - sum(len(grid['problems']) for grid in grids)} of 6 problems"


def test_two_columns_are_enough():
    (grid,), _ = explore([{"problem_id": "a", "correct": True}, {"problem_id": "a", "correct": False}])
    assert (grid["benchmark"], grid["problems"][0]["right"], grid["problems"][0]["samples"]) == (
        "default",
        [1],
        [2],
    )


def test_the_seeds_of_a_side_share_its_column():
    rows = [
        *rows_of({"p": "RR"}, side="a", run="one", step=9),
        *rows_of({"p": "RW"}, side="a", run="two", step=9),
        *rows_of({"p": "WW"}, side="b", run="three", step=3),
    ]
    (grid,), _ = explore(rows)
    assert (grid["columns"], grid["problems"][0]["right"]) == (["A", "B"], [3, 0])
    assert grid["totals"]["lost"] == 1


def test_a_suspect_and_the_samples_that_show_its_fall_are_kept_first(monkeypatch):
    monkeypatch.setattr(explorer, "PROBLEMS", 1)
    monkeypatch.setattr(explorer, "SAMPLES", 4)
    table = pa.Table.from_pylist(rows_of({"lost": "RRRR RRRR RRRR WWWW", "fell": "WWWW RRRR WRRR RWWW"}))
    grids = [grid.with_suspects({"from": "step-2", "suspects": ["fell"]}) for grid in split_grids(table)]
    (grid,), _ = explorer.explorer_data(grids, ExplorerSamples(table, table.take), 10**7)
    assert {"fell 2 1", "fell 3 1"} <= set(completions(grid["problems"][0]))
