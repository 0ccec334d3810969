import csv
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.data.rows import read_rows
from benchmarks.data.writers import write_rows
from sampling.records.errors import UsageError
from sampling.records.problem import Message

CLEAN = 'id,prompt,gold\n007,"Say, in two\nlines; ""it""",007\nNA,None?,None\nx,1 > 2,false\n'
PROBLEMS = [("007", 'Say, in two\nlines; "it"', "007"), ("NA", "None?", "None"), ("x", "1 > 2", "False")]


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"Say{separator}", "Say,")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        separated(";"),
        separated("\t"),
        separated(", "),
        "sep=;\n" + separated(";"),
        "\n,,\n" + CLEAN.replace("\nNA", "\n\n , ,\nNA") + ",,\n",
        "Problems\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "Problems, second draft,\nSaved:,2026-01-01,\n" + CLEAN,
        "Question;;\n" + separated(";"),
        CLEAN.replace("id,prompt,gold", " ID ,Prompt,GOLD,,").replace("false", "FALSE"),
        CLEAN.replace("\nNA", "\nid,prompt,gold\nNA"),
    ],
)
@pytest.mark.parametrize("name", ["p.csv", "p.TSV"])
def test_a_table_as_people_save_it_gives_the_clean_files_problems(read, text, name):
    assert [(p.id, p.prompt, p.gold) for p in read(text, name)] == PROBLEMS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Draft\nq;a\nHi, you;1\nSo, then;2\n", [{"q": "Hi, you", "a": "1"}, {"q": "So, then", "a": "2"}]),
        ('prompt\tgold\n"Hi" he said\t5"\n', [{"prompt": '"Hi" he said', "gold": '5"'}]),
        ("prompt\nAdd 1, 2\nHalve 4\n", [{"prompt": "Add 1, 2"}, {"prompt": "Halve 4"}]),
        ("q,mark\nHi,correct\n", [{"q": "Hi", "mark": "correct"}]),
        (",prompt,gold\n0,Q,\n", [{"column 1": "0", "prompt": "Q", "gold": None}]),
    ],
)
def test_unusual_tables_are_read_as_typed(save, text, rows):
    assert [row.values for row in read_rows(save(text, "p.csv"))] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,gold\nQ,1\n\nAdd 1, 2,3\n", "line 4: .* 3 .* 2"),
        ('prompt,gold\nQ,1\n"Open,2\nR,3\n', "line 3: .*quote"),
        ("prompt,gold,gold\nQ,1,2\n", "'gold'.*header"),
        ("prompt,gold\n", "has no rows"),
        ("Halve 2,1\nHalve 4,2\n", "first row.*header"),
        ("prompt,gold\nHalve 1,2-Jan\n", "line 2: .*'2-Jan'.*date"),
        ("prompt,gold\nNegate x,#NAME?\n", "line 2: .*#NAME.*spreadsheet"),
        ("", "has no rows"),
        ("prompt;gold\nHalve 1;0,5\n", "line 2: .*'0,5'.*decimal"),
        ("prompt,gold\nJosé,1\n".encode("cp1252"), "line 2: .*UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: .*UTF-8"),
    ],
)
def test_an_ambiguous_or_broken_table_names_its_cause(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content, "p.csv")


@pytest.mark.parametrize(
    "chat", ['[{""role"": ""user"", ""content"": ""Q""}]', "[{'content': 'Q', 'role': 'user'}]"]
)
def test_a_chat_that_was_saved_in_a_cell_is_a_chat_again(read, chat):
    [problem] = read(f"prompt,reward_model\n\"{chat}\",{{'ground_truth': '007'}}\n", "p.csv")
    assert (problem.prompt, problem.gold) == ((Message("user", "Q"),), "007")


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".csv", ".tsv"])
@given(texts=st.lists(st.text("'\"=-+@ \t\r\n,;1a\u2028é", min_size=1, max_size=6), min_size=1, max_size=4))
def test_written_text_reads_back_as_it_was(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    rows = [{"id": str(number), "completion": text} for number, text in enumerate(texts)]
    write_rows(rows, path)
    assert [row.values for row in read_rows(path)] == rows


def test_a_cell_may_be_megabytes_long(tmp_path):
    rows = [{"completion": 'a "long", line\n' * 150_000, "gold": "1"}] * 2
    write_rows(rows, tmp_path / "long.csv")
    assert [row.values for row in read_rows(tmp_path / "long.csv")] == rows


def test_text_does_not_become_a_formula_and_a_number_stays_one(tmp_path):
    cells = ["=1+1", "@A1", "-x", "+cmd", "\t=1", "-3", -0.5, True, None, [1]]
    write_rows([{"=name": cell, "n": 1} for cell in cells], tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=name", "'=1+1", "'@A1", "'-x", "'+cmd", "'\t=1", "-3", "-0.5", "true", "", "[1]"]


def test_values_that_a_format_lacks_are_written_as_text_or_null(tmp_path):
    write_rows([{"a": float("nan"), "b": date(2026, 1, 2), "c": "\ud83d"}], tmp_path / "p.jsonl")
    assert (tmp_path / "p.jsonl").read_text() == '{"a": null, "b": "2026-01-02", "c": "\\ud83d"}\n'
    write_rows([{"gold": 1, "extra": {}}, {"gold": "x"}], tmp_path / "p.parquet")
    values = [row.values for row in read_rows(tmp_path / "p.parquet")]
    assert values == [{"gold": "1", "extra": "{}"}, {"gold": "x", "extra": None}]


def test_a_url_is_not_written_as_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"s3://.*--out"):
        write_rows([{"a": 1}], Path("s3://bucket/p.csv"))


@pytest.mark.parametrize("name", ["p.xlsx", "file/p.csv"])
def test_a_name_that_cannot_be_written_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="--out"):
        write_rows([{"a": 1}], tmp_path / name)
