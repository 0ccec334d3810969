import json
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.data.problems import read_problems
from rewards import grade
from rewards.graders import equivalent, vote_key
from rewards.math.grader import compare_in_process


def read_kinds():
    kind = gold = None
    for line in Path(__file__).with_name("kinds.txt").read_text("utf-8").splitlines()[2:]:
        if line.startswith("  "):
            yield pytest.param(line[4:], gold, line[2] == "+", id=f"{kind} {line[2:]} for {gold}")
        elif line[1:-1].replace(" ", "").replace(",", "").replace("-", "").isalpha() and line[0] == "[":
            kind = line
        else:
            gold = line


KINDS = list(read_kinds())


def accepts(answer, gold):
    result = grade(rf"\boxed{{{answer}}}", gold, "math")
    assert result.status == "ok"
    return result.correct


@pytest.mark.parametrize(("answer", "gold", "correct"), KINDS)
def test_each_kind_of_answer_is_graded_by_its_meaning(answer, gold, correct):
    assert accepts(answer, gold) == correct


def test_answers_that_vote_together_are_never_a_right_and_a_wrong_one():
    wrong = [case.values[:2] for case in KINDS if not case.values[2]]
    assert [(answer, gold) for answer, gold in wrong if equivalent(answer, gold, "math")] == []


@pytest.mark.parametrize(
    "answers",
    [
        ["0.5", r"\frac12", "2/4", r"\sin\frac{\pi}{6}", r"50\%", "x=0.5", r"\frac{1}{2}\text{ cm}"],
        [r"\frac13", "0.333333", r"\frac{\sqrt4}{6}"],
        [r"2\sqrt2", r"\sqrt{8}", "2^{3/2}"],
        ["(x+1)^2", "x^2+2x+1"],
        ["(1,2]", r"1<x\le2"],
        ["1,2", r"\{2, 1\}", r"x=2 \text{ or } x=1"],
        ["x+y=1", "2x+2y-2=0"],
        [r"\text{East}", "east"],
        [r"\text{odd}", "Odd"],
        ["9^{9^{9^9}}", "9^{9^{9^9 }}"],
    ],
    ids=lambda answers: answers[0],
)
def test_spellings_of_one_value_vote_together(answers):
    assert [answer for answer in answers if not equivalent(answers[0], answer, "math")] == []
    assert len({vote_key(answer, "math") for answer in answers} - {None}) <= 1


def test_an_answer_with_two_readings_votes_under_only_one():
    assert accepts(r"50\%", "50")
    assert not equivalent(r"50\%", "50", "math")
    assert not equivalent(r"5\text{ cm}", r"5\text{ m}", "math")


@pytest.mark.parametrize("brackets", ["{}", "()"])
def test_deep_nesting_is_refused_without_a_worker(brackets):
    assert compare_in_process(brackets[0] * 10 + "2" + brackets[1] * 10, "2") is True
    assert compare_in_process(brackets[0] * 400 + "2" + brackets[1] * 400, "2") is False


def combined(inner):
    def combine(a, b, sign):
        (left, x), (right, y) = a, b
        if sign == "/" and y:
            return rf"\frac{{{left}}}{{{right}}}", x / y
        return (f"({left})-({right})", x - y) if sign == "-" else (rf"({left})\left({right}\right)", x * y)

    return st.builds(combine, inner, inner, st.sampled_from("-*/"))


@given(st.recursive(st.integers(-99, 99).map(lambda n: (str(n), Fraction(n))), combined, max_leaves=8))
def test_arithmetic_agrees_with_python_exactly(expression):
    latex, exact = expression
    assert accepts(latex, str(exact))
    assert not accepts(latex, str(exact + Fraction(1, 10**30)))


PIECES = [
    *"{}()[]_^,:;=<>|&%$-+/!.' 012xfCe\n\0\ud800é²±°∪§",
    "2.5",
    "\\",
    "\\\\",
    r"\{",
    r"\}",
    " or ",
    " cm",
]
PIECES += [r"\frac", r"\sqrt", r"\text", r"\infty", r"\sin", r"\log", r"\in", r"\binom", r"\approx", r"\max"]
PIECES += [r"\begin{pmatrix}", r"\end{pmatrix}"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), min_size=2, max_size=12))
def test_no_text_makes_reading_or_voting_raise(texts):
    for a, b in pairwise(texts):
        assert compare_in_process(a, b) in (True, False, None)
        assert equivalent(a, b, "math") == equivalent(b, a, "math")


def test_hardverify_is_graded_within_the_stated_rates(public_data):
    rows = json.loads((public_data / "grading" / "hardverify_sample.json").read_text("utf-8"))
    right, wrong = (
        sum(accepts(row[key], row["ground_truth"]) for row in rows) for key in ("fn_output", "tn_output")
    )
    assert right > 0.82 * len(rows)
    assert wrong <= 1


def test_published_golds_accept_themselves_even_when_restyled(public_data):
    golds = {problem.gold for file in (public_data / "math").iterdir() for problem in read_problems(file)}
    assert len(golds) > 1000
    assert [
        gold for gold in golds if not accepts(gold, gold) or not accepts(rf"\displaystyle {gold}\,", gold)
    ] == []
