import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards import Grade, grade
from rewards.grading import choose_grader, equivalent

# Model-labelled.
CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"])
def test_each_worked_case_gets_its_grade(case):
    for grader in (case["kind"], "auto")[: 1 + (case["kind"] != "choice")]:
        result = grade(case["completion"], case["gold"], grader)
        assert (result.correct, result.reward, result.status) == (case["correct"], case["correct"], "ok")


@pytest.mark.parametrize(
    ("answer", "gold", "correct"),
    [
        ("0.333333", r"\frac13", True),
        ("0.33", r"\frac13", False),
        ("0.0000001", "0.0000002", False),
        ("2^{-100}", "2^{-101}", False),
        (r"(\sqrt2+1)(\sqrt2-1)-1", "0", True),
        (r"5\text{ cm}^2", "5", True),
        (r"\sin^2 x+\cos^2 x", "1", True),
        ("(x+1)^2", "x^2+2x+1", True),
        ("(0, 1]", r"0 < x \le 1", True),
        ("18 dollars", "18", True),
        (r"5\text{ million}", "5", False),
        (r"4\text{ p.m.}", r"4\text{ a.m.}", False),
        ("2m", "2", False),
        ("3 1/2", "31/2", False),
        ("2 3", "5", False),
        (r"12\,000", "12000", True),
        ("1+x", "x\u00a0+\u00a01", True),
        (r"50\%", "0.5", True),
        (r"\frac{\sqrt3}{2}", r"\( \frac{\sqrt{3}}{2} \)", True),
        (r"\text{East}", "east", True),
        ("seat", "east", False),
        ("1+" * 600 + "1", "601", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_maths_is_graded_by_value(answer, gold, correct):
    assert grade(rf"\boxed{{{answer}}}", gold) == Grade(answer, correct, float(correct), "ok")


def test_a_completion_with_no_box_has_no_answer():
    assert grade("True", "True") == Grade(None, False, 0.0, "ok")


def test_auto_takes_verdict_for_verdict_words_only():
    golds = ["True", "false", r"\text{Yes}", "0", "x"]
    assert [choose_grader(gold) for gold in golds] == ["verdict"] * 3 + ["math"] * 2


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
