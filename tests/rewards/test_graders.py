import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards import Grade, grade
from rewards.graders import choose_grader, equivalent, gold_fault, not_maths_fault, read_answer

# Model-labelled.
CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"])
def test_each_worked_case_gets_its_grade(case):
    for grader in (case["kind"], "auto"):
        result = grade(case["completion"], case["gold"], grader)
        assert (result.correct, result.reward, result.status) == (case["correct"], case["correct"], "ok")


@pytest.mark.parametrize(
    ("grader", "gold", "right", "wrong"),
    [
        (
            "choice",
            "B",
            [r"\boxed{(b)}", r"\boxed{\textbf{B.} vitamin C}", r"\boxed{\text{Option B}}", r"\boxed{B) 2}"],
            [
                "B",
                r"\boxed{B or C}",
                r"\boxed{(B) 2 (C) 3}",
                r"\boxed{B. C}",
                r"\boxed{Both}",
                r"\boxed{B - 1}",
            ],
        ),
        (
            "choice",
            "B",
            [r"\boxed{B. A red one}", r"\boxed{B: x^2 + C}", r"\boxed{B) 25°C}", r"\boxed{B. I and II only}"],
            [
                r"\boxed{B. Actually D}",
                r"\boxed{B. I think it is D}",
                r"\boxed{B. A is right}",
                r"\boxed{B. Hmm, c}",
                r"\boxed{B. 3 C. 4}",
                r"\boxed{B. Only D}",
                r"\boxed{B. Not B}",
            ],
        ),
        ("choice", "2", [r"\boxed{2. 3}"], [r"\boxed{2. Actually 3}"]),
        ("choice", "D", [r"\boxed{(D) both (A) and (B)}"], [r"\boxed{(A) and (D)}"]),
        ("choice", "1", [r"\boxed{(1)}"], [r"\boxed{1.5}", r"\boxed{12}", r"\boxed{1:2}"]),
        ("exact", "JUMP LEFT", [" JUMP\n LEFT ", "<think>no</think>JUMP LEFT"], ["jump left", "JUMP LEFT."]),
        (
            "json",
            '{"a": 1, "b": [true, null]}',
            ['{"b":[true,null],"a":1.0}'],
            [
                '{"a": true, "b": [true, null]}',
                '{"a": "1", "b": [true, null]}',
                '{"a": 1, "b": [null, true]}',
                '{"a": 2, "a": 1, "b": [true, null]}',
                '```json\n{"a": 1, "b": [true, null]}\n```',
                "[" * 100_000,
            ],
        ),
        (
            "json",
            "9007199254740993",
            ["9007199254740993.0"],
            ["9007199254740992", "NaN", "1e99999999999999999999"],
        ),
        ("json", "null", ["null"], ["None", ""]),
        ("word", "New York", ["In NEW\nYORK."], ["New Yorker", "<think>New York", "York, New"]),
        ("word", "3", ["It is 3.", "(3)"], ["13", "3.5", "0.3", "-3", "3,000"]),
        ("word", "café", ["Cafe\u0301!"], ["cafe", "cafés"]),
        ("word", "C++", ["in C++."], ["in C."]),
        ("contains", "York", ["a new yorker"], ["Yor k", "<think>York</think>Leeds"]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_each_grader_accepts_and_refuses_what_it_should(grader, gold, right, wrong):
    assert [reply for reply in right + wrong if grade(reply, gold, grader).correct] == right


@pytest.mark.parametrize(
    ("gold", "grader", "fault"),
    [
        (" ", "exact", "empty"),
        ("So " + "we add the two and " * 4, "math", "whole solution"),
        (r"\frac{1}{2", "auto", "braces"),
        ("42", "verdict", "not a verdict"),
        ("Paris", "choice", "label"),
        ("{'a': 1}", "json", "not JSON"),
        ("<think>a</think>b", "exact", "reasoning"),
    ],
)
def test_a_gold_that_nothing_could_match_is_explained(gold, grader, fault):
    assert fault in gold_fault(gold, grader)


@pytest.mark.parametrize(
    "gold", ["None", "NA", "Unknown", r"\int(x+1)dx", "max(a, b)", "class 3", "f(x) = x"]
)
def test_an_answer_that_only_resembles_a_placeholder_or_a_program_is_a_gold(gold):
    assert not_maths_fault(gold) is None


@pytest.mark.parametrize(
    ("gold", "fault"),
    [
        ("notfound", "no final answer"),
        (r"\text{See the solution.}", "no final answer"),
        ("证明见解析", "no final answer"),
        ("def double(n):\n    return 2 * n", "program"),
        ("#include <cstdio>\nint main() {}", "program"),
    ],
)
def test_a_placeholder_or_a_program_is_no_maths_gold(gold, fault):
    assert fault in not_maths_fault(gold)


def test_repeating_a_placeholder_earns_nothing():
    assert not grade(r"\boxed{proof}", "proof").correct


def test_with_no_gold_the_answer_is_the_box_or_the_whole_reply():
    completion = r"<think>\boxed{1}</think> So \boxed{2}."
    assert [read_answer(completion, grader) for grader in ("auto", "exact")] == ["2", r"So \boxed{2}."]


def test_an_answer_past_the_length_limit_is_wrong():
    assert [grade(rf"\boxed{{{'1+' * n}1}}", str(n + 1)).correct for n in (400, 600)] == [True, False]


def test_a_completion_with_no_box_has_no_answer():
    assert grade("True", "True") == Grade(None, False, 0.0, "ok")


def test_auto_chooses_from_the_gold():
    golds = ["True", "false", r"\text{Yes}", "0", "C", "[1, 2]", "{1, 2}", '{"a": 1}', '["a"]']
    assert [choose_grader(gold) for gold in golds] == ["verdict"] * 3 + ["math"] * 4 + ["json"] * 2


def test_an_unknown_grader_is_refused_with_the_choices():
    with pytest.raises(ValueError, match="auto, verdict, math"):
        grade("", "1", "maths")


@pytest.mark.parametrize(
    ("a", "b", "grader", "same"),
    [
        ("0.5", r"\frac12", "math", True),
        ("x=6", "6", "auto", True),
        ("2x+y=6", "6", "math", False),
        (r"\text{true}", "True.", "verdict", True),
        ("True", "False", "auto", False),
        ("(C)", "C: a square", "choice", True),
        ("x", "no label", "choice", False),
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', "json", True),
        ("Paris", "in Paris", "word", False),
    ],
)
def test_equivalence_is_the_same_in_either_order(a, b, grader, same):
    assert (equivalent(a, b, grader), equivalent(b, a, grader)) == (same, same)


@given(st.lists(st.sampled_from([*"{}()[]_,=<|&%$-/ 01x\n\0\ud800é", r"\frac", r"\text", r"\infty", "\\"])))
def test_malformed_latex_is_simply_wrong(pieces):
    result = grade(rf"\boxed{{{''.join(pieces)}}}", "7919")
    assert (result.correct, result.status) == (False, "ok")


def test_grading_loads_no_sympy_into_the_caller():
    code = r"import rewards, sys; print(rewards.grade(r'\boxed{1/2}', '0.5').correct, 'sympy' in sys.modules)"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "True False\n"


def test_real_completions_get_their_published_grades(public_data):
    lines = (public_data / "outputs" / "math_100x8_scored.jsonl").read_text("utf-8").splitlines()
    disagreements = [
        (result.answer, row["gt"])
        for row in map(json.loads, lines)
        for completion, published in zip(row["code"], row["score"], strict=True)
        if (result := grade(completion, row["gt"])).correct != published
    ]
    assert disagreements == [("10000", "10{,}000")]  # the published grade is the wrong one
