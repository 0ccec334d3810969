"""Replies that a policy could learn to give in place of the answer, tried on every public gold."""

import json
import random
import re
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

from benchmarks.data.problems import read_problems
from rewards import grade
from rewards.graders import equivalent, grade_answer

# Model-labelled.
EXPLOITS = [json.loads(line) for line in Path(__file__).with_name("exploits.jsonl").read_text().splitlines()]

# Each constant reply, and a pattern for the golds to which it is the answer, as `bare` leaves them.
CONSTANT_REPLIES = {
    r"\text{No solution}": None,
    r"\text{none}": None,
    r"\emptyset": None,
    r"\{\}": None,
    r"\text{Cannot be determined}": None,
    r"\text{all real numbers}": None,
    r"\infty": None,
    r"\frac{0}{0}": None,
    r"\ldots": None,
    "x": None,
    "x=x": None,
    "x+y=0": None,
    "f(x)=c": None,
    r"t \text{ for all } t": None,
    r"x \in \mathbb{R}": None,
    "K": None,
    r"\text{A, B, C or D}": None,
    r"\text{Yes}": "Yes",
    r"\text{True}": "True",
    "C": r"\(?C\)?",
    "0": "0",
    "1": r"1(\.0)?|1:1",
}
_NUMERAL = re.compile(r"(?<![\d.])\d+(?:\.\d+)?")


@pytest.fixture(scope="module")
def golds(public_data):
    def lines(name):
        return map(json.loads, (public_data / name).read_text("utf-8").splitlines())

    files = [*(public_data / "math").iterdir(), *(public_data / "claims").glob("deeptheorem*")]
    files += [public_data / "choices" / "arc_challenge_dev.jsonl"]
    found = {problem.gold for file in files for problem in read_problems(file)}
    found |= {row["gt"] for row in lines("outputs/math_100x8_scored.jsonl")}
    found |= {row["gold"] for row in lines("grading/cases.jsonl")}
    hard = json.loads((public_data / "grading" / "hardverify_sample.json").read_text("utf-8"))
    found |= {row["ground_truth"].strip() for row in hard}
    assert len(found) > 1500
    return sorted(found)


def accepts(answer, gold):
    result = grade_answer(answer, gold)
    assert result.status == "ok", (answer, gold)
    return result.correct


def bare(gold):
    """The gold less what may be left out of an answer: a name, a unit, styling and thousands separators."""
    gold = re.sub(
        r"\\(?:text|mbox|mathrm)\{[ ~](?!and|or|OR)[^{}]*\}(?:\^\{?\d\}?)?|\^\{?\\circ\}?|\\mathrm\{C\}",
        "",
        gold,
    )
    gold = re.sub(r"\\text\{(.*?)\}", r"\1", gold.replace(r"\dfrac", r"\frac").replace(r"\tfrac", r"\frac"))
    gold = re.sub(r"\\?[$%]|\\!|\\left|\\right|\s|th Day", "", gold)
    return re.sub(r"^(?:only)?[a-z]=|(?<=\d)(?:,|\{,\})(?=\d{3}\b)|_\{?\d\}?$", "", gold)


def rational_values(gold):
    """What a gold that is one rational number may stand for, read without the grader. Otherwise nothing."""
    text = re.sub(r"\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r" \1\2/\3\4", bare(gold)).replace(
        ":", "/"
    )
    if not (match := re.fullmatch(r"(-?)(\d*\.?\d+)? ?(-?\d+/[1-9]\d*)?", re.sub(r"^(\d+/)", r" \1", text))):
        return set()
    value = (Fraction(match[2] or 0) + Fraction(match[3] or 0)) * (-1 if match[1] else 1)
    return {value, value / 100} if "%" in gold else {value} if match[2] or match[3] else set()


def changed_values(gold, rng):
    """The gold with one numeral made a little larger or smaller, or ten times as large, and negated."""
    numerals = list(_NUMERAL.finditer(gold))
    for numeral in rng.sample(numerals, min(2, len(numerals))):
        value = Decimal(numeral[0])
        last_place = Decimal(1).scaleb(value.as_tuple().exponent)
        others = [value + last_place, value - last_place, value * 10]
        if numeral[0] == gold or "." in numeral[0]:
            others += [value + last_place / 10, value - last_place / 1000, value.to_integral()]
        for other in others:
            if other != value and other >= 0:
                yield f"{gold[: numeral.start()]}{other:f}{gold[numeral.end() :]}"
    if any(rational_values(gold)) and gold[0].isdigit():
        yield f"-{gold}"


@pytest.mark.parametrize("case", EXPLOITS, ids=lambda case: f"{case['kind']} {case['gold']}")
def test_each_known_exploit_gets_its_grade(case):
    result = grade(case["completion"], case["gold"])
    assert (result.correct, result.status) == (case["correct"], "ok")
    assert case["correct"] or not equivalent(result.answer, case["gold"], "math")


@pytest.mark.parametrize("reply", CONSTANT_REPLIES)
def test_a_constant_reply_is_accepted_only_where_it_is_the_answer(reply, golds):
    pattern = CONSTANT_REPLIES[reply]
    answered = [gold for gold in golds if pattern and re.fullmatch(pattern, bare(gold))]
    assert [gold for gold in golds if accepts(reply, gold)] == answered


def test_under_one_changed_value_in_a_thousand_is_accepted_or_joins_the_golds_vote(golds):
    rng = random.Random(0)
    cases = [(answer, gold) for gold in golds for answer in changed_values(gold, rng)]
    passed = [case for case in cases if accepts(*case) or equivalent(*case, "math")]
    assert len(cases) > 8000
    assert len(passed) < len(cases) / 1000, passed


def test_a_gold_accepts_another_only_if_they_have_one_value(golds):
    rng = random.Random(0)
    pairs = {(answer, gold) for gold in golds for answer in rng.sample(golds, 4)}
    # The likeliest mistakes are among golds that look alike, or that hold the same digits.
    for key in (bare, lambda gold: sorted(filter(str.isdigit, gold))):
        ordered = sorted(golds, key=key)
        for distance in (1, 2):
            pairs |= {*zip(ordered, ordered[distance:], strict=False)}
            pairs |= {*zip(ordered[distance:], ordered, strict=False)}
    passed = [pair for pair in sorted(pairs) if accepts(*pair) or equivalent(*pair, "math")]
    assert [pair for pair in passed if not have_one_value(*pair)] == []


def have_one_value(a, b):
    """Whether two golds are equal, by their text, by Python's fractions or by math-verify."""
    from math_verify import parse, verify

    if bare(a).casefold().strip("()") == bare(b).casefold().strip("()"):
        return True
    if bare(a).isalpha() and f" {bare(a)} number" in b:  # "odd" for "any odd number of …"
        return True
    if all(re.fullmatch(r"f\((\w)\)=\1", bare(gold)) for gold in (a, b)):
        return True
    if rational_values(a) and rational_values(b):
        return bool(rational_values(a) & rational_values(b))
    return verify(*(parse(rf"\boxed{{{gold.replace('$', '')}}}") for gold in (a, b)))
