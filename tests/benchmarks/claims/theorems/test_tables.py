import json

import pytest

from benchmarks.claims.theorems.extraction import theorems_in
from benchmarks.claims.theorems.sources import read_sources
from benchmarks.claims.theorems.types import Theorem

CLAIM, OTHER = "All $x$ are even.", "All $x$ are odd."
LEAN = "theorem a (x : ℕ) : x = x :="


@pytest.fixture
def table(write):
    return lambda *rows: write({"t.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}) / "t.jsonl"


def test_a_row_keeps_its_id_paper_title_and_field(write, read):
    text = f"ID;arXiv ID;Title;Subject;Statement\na;arXiv:2504.01234v2;On sets;Algebra;{CLAIM}\n;;;;{OTHER}\n"
    assert read(write({"t.csv": text}))[0] == [
        Theorem("a", CLAIM, "2504.01234", "2504.01234", "On sets", "Algebra"),
        Theorem("2", OTHER),
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"formal_statement": LEAN, "nl_statement": CLAIM},
        {"statement": LEAN, "informal_prefix": f"/-- {CLAIM} -/"},
        {"theorem": "Fermat", "text": CLAIM},
        {"question": OTHER, "original_problem": CLAIM, "answer": False},
        {"prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": CLAIM}]},
        {"problem": CLAIM, "answer": 42},
    ],
)
def test_the_statement_is_found_by_its_usual_names(table, read, row):
    assert [theorem.statement for theorem in read(table(row))[0]] == [CLAIM]


def test_a_column_can_be_named(table, read):
    path = table({"statement": OTHER, "Satz": CLAIM})
    assert read(path, column="satz")[0][0].statement == CLAIM
    assert "statement, Satz" in read(path, column="body")[1][0].reason


def test_a_table_with_no_statements_in_words_is_named_once(table, read):
    theorems, [skipped] = read(table(*[{"statement": LEAN}] * 200))
    assert not theorems
    assert "--column" in skipped.reason


@pytest.mark.parametrize(
    ("column", "true", "false"),
    [("gold", "True", "False"), ("answer", True, False), ("label", 1, 0), ("Truth value", "TRUE", None)],
)
def test_only_true_rows_are_theorems(table, column, true, false):
    path = table({"claim": OTHER, column: false}, {"claim": f"Prove or disprove: {CLAIM}", column: true})
    result = theorems_in(next(read_sources([str(path)])))
    assert (result.theorems, result.left_out) == ([Theorem("2", CLAIM)], {"not labelled true": 1})


def test_rows_come_64_at_a_time_and_those_before_a_fault_are_kept(table):
    path = table(*({"claim": f"{number} is a number."} for number in range(130)))
    path.write_text(path.read_text() + "{broken\n")
    *sources, skipped = read_sources([str(path)])
    assert [len(theorems_in(source).theorems) for source in sources] == [64, 64, 2]
    assert theorems_in(sources[2]).theorems[0].id == "129"
    assert "line 131" in skipped.reason


def test_a_built_in_set_gives_its_true_half(read):
    theorems, skipped = read("comparisons-heldout")
    assert (len(theorems), skipped) == (100, [])
