import csv
import json
from collections import Counter

import pytest

from benchmarks.data import read_problems
from sampling.records.errors import UsageError
from sampling.records.problem import Message

ASKED = "Which is red?\n\nA. Coal\nB. Blood\nC. None"
TEXTS = ["Coal", "Blood", "None"]


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("original_statement", "perturbed_statement"),
        ("original_problem", "problem"),
        ("Original Problem", "Question"),
    ],
)
def test_a_row_with_both_statements_is_a_matched_pair(read, true, false):
    problems = read([{true: "2 is prime.", false: "4 is prime.", "solution": r"\boxed{7}"}])
    assert [(p.id, p.prompt, p.gold, p.grader, p.group, p.pair) for p in problems] == [
        ("1:original", "2 is prime.", "True", "verdict", "1", "1"),
        ("1:perturbed", "4 is prime.", "False", "verdict", "1", "1"),
    ]


@pytest.mark.parametrize("column", ["paper_id", "source"])
def test_pairs_from_one_paper_share_a_group(read, column):
    rows = [{column: "2501.00001", "original_statement": f"{n}", "perturbed_statement": "0"} for n in (1, 2)]
    assert [(p.group, p.pair) for p in read(rows)] == [("2501.00001", pair) for pair in "1122"]


def test_a_source_that_is_no_paper_is_no_group(read):
    rows = [{"source": "AIME", "original_statement": f"{n}", "perturbed_statement": "0"} for n in (1, 2)]
    assert [p.group for p in read(rows)] == list("1122")


def test_a_reworded_problem_with_an_answer_of_its_own_is_no_pair(read):
    [problem] = read([{"original_problem": "1 + 1?", "problem": "1 + 2?", "answer": 3}])
    assert (problem.prompt, problem.gold) == ("1 + 2?", "3")


@pytest.mark.parametrize(("false", "fault"), [(" ", "missing or empty"), ("It  is.", "not a false twin")])
def test_a_row_that_lacks_a_false_twin_is_named(read, false, fault):
    with pytest.raises(UsageError, match=f"line 1: .*{fault}"):
        read([{"original_statement": "It is.", "perturbed_statement": false}])


def test_deeptheorems_variants_are_a_pair_only_where_they_disagree(read):
    def row(name, second):
        pos, neg = {"question": "P", "truth_value": True}, {"question": "N", "truth_value": second}
        return {"id": name, "informal_theorem_qa": "T", "truth_value": True, "pos": pos, "neg": neg}

    assert [(p.prompt, p.gold, p.group, p.pair) for p in read([row(5, False), row(6, True)])] == [
        ("P", "True", "5", "5"),
        ("N", "False", "5", "5"),
        ("P", "True", "6", None),
        ("N", "True", "6", None),
    ]


@pytest.mark.parametrize(
    ("answers", "gold"),
    [([r"$\frac{1}{2}$"], r"\frac{1}{2}"), (["$1$,$2$."], "1,2"), (["1", r"\$2"], r"1, \$2")],
)
def test_olympiadbench_answers_lose_their_list_and_their_dollars(read, answers, gold):
    row = {
        "question": "Q",
        "context": "C",
        "solution": ["S"],
        "final_answer": answers,
        "is_multiple_answer": True,
    }
    assert [(p.prompt, p.gold) for p in read([row])] == [("C\n\nQ", gold)]


@pytest.mark.parametrize(
    ("table", "golds"),
    [
        ("Question,Final Answer\nQ,['$\\\\frac12$']\nR,\"[1, 2]\"\n", [r"\frac12", "[1, 2]"]),
        (
            "pos\tneg\n{'question': 'P', 'truth_value': True}\t{'question': 'N', 'truth_value': False}\n",
            ["True", "False"],
        ),
    ],
    ids=["OlympiadBench", "DeepTheorem"],
)
def test_a_layout_with_lists_or_objects_survives_being_saved_as_a_table(read, table, golds):
    assert [problem.gold for problem in read(table, "p.csv")] == golds


def test_a_finished_chat_beside_the_problem_is_no_ambiguity(read):
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": r"So \boxed{4}."}]
    [problem] = read([{"messages": chat, "problem": "Q", "solution": chat[1]["content"]}])
    assert (problem.prompt, problem.gold) == ("Q", "4")


def test_trls_supervised_layouts_give_the_answer_in_the_reply(read):
    user, reply = {"role": "user", "content": "Q"}, {"role": "assistant", "content": r"So \boxed{4}."}
    for row in ({"messages": [user, reply]}, {"prompt": [user], "completion": [reply]}):
        assert [(p.prompt, p.gold) for p in read([row])] == [((Message("user", "Q"),), "4")]
    assert read([{"messages": [user, reply]}])[0].meta == {"completion": reply["content"]}


@pytest.mark.parametrize(
    "row",
    [
        {"choices": TEXTS, "answer": 1},
        {"options": TEXTS, "answer": "(b)", "answer_index": 1},
        {"options": TEXTS, "answer": "Blood"},
        {"options": TEXTS, "answer": "B. Blood"},
        {"options": ["A)Coal", "B)Blood", "C)None"], "Correct Option": "B"},
        {"options": ["A) Coal", "B) Blood", "C) None"], "answer": "B"},
        {"options": dict(zip("ABC", TEXTS, strict=True)), "answer": "B"},
        {"choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": "['Coal' 'Blood'\n 'None']", "answer": "1"},
        {"A": "Coal", "B": "Blood", "C": "None", "D": None, "answer": "B"},
        {"option1": "Coal", "option2": "Blood", "option3": "None", "answer": "2"},
        {"question": ASKED, "choices": TEXTS, "answer": "B"},
    ],
)
def test_options_join_the_prompt_and_the_gold_is_their_letter(read, row):
    [problem] = read([{"question": "Which is red?"} | row])
    assert (problem.prompt, problem.gold, problem.grader) == (ASKED, "B", "choice")


def test_the_whole_file_decides_where_positions_start(read, caplog):
    def golds(*answers):
        return [p.gold for p in read([{"question": "Q", "choices": TEXTS, "answer": n} for n in answers])]

    assert (golds(1, 0), golds(1, 3), caplog.text) == (["B", "A"], ["A", "C"], "")
    assert golds(1, 2) == ["B", "C"]


@pytest.mark.parametrize(
    ("row", "rival"),
    [
        ({"options": TEXTS, "answer": 1}, "a position from 1"),
        ({"choices": ["2", "4", "8"], "answer": "2"}, "an option's text"),
    ],
)
def test_golds_that_could_be_read_in_two_ways_are_refused(read, row, rival):
    with pytest.raises(UsageError, match=f"from 0.*{rival}"):
        read([{"question": "Q"} | row])


@pytest.mark.parametrize(
    ("gold", "listed"), [("y", "- x\n- y"), ("B", "A. x\nB. y"), (0, "0. x\n1. y"), (2, "1. x\n2. y")]
)
def test_under_another_grader_the_options_are_listed_to_suit_the_gold(read, gold, listed):
    rows = [{"question": "Q", "options": ["x", "y"], "answer": gold}]
    [problem] = read(rows, grader="exact")
    assert (problem.prompt, problem.gold, problem.grader) == (f"Q\n\n{listed}", str(gold), "exact")
    assert read(rows, grader="exact", columns={"context": None})[0].prompt == "Q"


def test_a_gold_that_is_no_option_is_named(read):
    with pytest.raises(UsageError, match=r"line 2: .*'E'.* 3"):
        read([{"question": "Q", "choices": TEXTS, "answer": gold} for gold in "AE"])


def test_a_row_that_names_another_grader_keeps_its_gold(read):
    [problem] = read([{"question": "Q", "choices": TEXTS, "answer": "Blood", "grader": "exact"}])
    assert (problem.prompt, problem.gold, problem.grader) == (
        "Q\n\n- Coal\n- Blood\n- None",
        "Blood",
        "exact",
    )


def test_columns_called_a_and_b_need_not_be_options(read):
    [problem] = read([{"question": "a - b?", "a": 5, "b": 4, "answer": 1}])
    assert (problem.prompt, problem.gold, problem.grader) == ("a - b?", "1", "math")


def test_gpqas_options_are_shuffled_by_the_row_alone(read):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [
        {"Question": f"Q{n}", "Correct Answer": "right\n", **wrong, "Record ID": f"r{n}"} for n in range(200)
    ]
    problems = read(rows)
    assert all(f"\n{p.gold}. right" in p.prompt and p.prompt.count("wrong") == 3 for p in problems)
    assert min(Counter(p.gold for p in problems)[letter] for letter in "ABCD") > 30
    assert read(rows[:100:-1]) == problems[:100:-1]


@pytest.mark.parametrize(
    ("name", "pairs"), [("brokenarxiv_example.jsonl", 2), ("brokenmath_first120.json", 120)]
)
def test_published_pairs_load_with_no_options(public_data, name, pairs):
    problems = read_problems(public_data / "claims" / name)
    assert ([p.gold for p in problems], len({p.pair for p in problems})) == (["True", "False"] * pairs, pairs)


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("winogrande_dev", lambda row: row[f"option{row['answer']}"]),
        ("hellaswag_first300", lambda row: row["endings"][row["label"]]),
        (
            "arc_challenge_dev",
            lambda row: next(c["text"] for c in row["question"]["choices"] if c["label"] == row["answerKey"]),
        ),
    ],
)
def test_published_choices_keep_their_right_option(public_data, name, right):
    path = public_data / "choices" / f"{name}.jsonl"
    for line, problem in zip(path.read_text("utf-8").splitlines(), read_problems(path), strict=True):
        assert f"{problem.gold}. {right(json.loads(line)).strip()}" in problem.prompt.split("\n")


def test_mmlus_files_load_though_they_have_no_header(public_data):
    paths = list((public_data / "choices" / "mmlu").glob("val/*.csv"))
    assert paths
    for path in paths:
        with path.open(newline="", encoding="utf-8") as file:
            assert [p.gold for p in read_problems(path)] == [row[5] for row in csv.reader(file)], path
