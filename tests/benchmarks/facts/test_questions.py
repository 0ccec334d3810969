"""The template writer, and a writer and a reviewer with scripted replies."""

import asyncio
from collections import Counter
from itertools import count

import pytest

from benchmarks.facts.fact import Fact, question_key
from benchmarks.facts.questions import ModelWriter, QuestionQuota, fill_quotas
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import TemplateWriter
from rewards.text import contains_words
from tests.scripted import scripted

QUOTAS = {"direct": 40, "situation": 16, "linked": 16, "description": 8}
FARE = Fact("night ferry", "fare", "4 crowns", "A seat on the night ferry costs 4 crowns.")
MASTER = Fact("night ferry", "master", "Old Tern")
LESSONS = {
    "usual": [FARE, MASTER, Fact("Old Tern", "home", "Pier 9"), Fact("day ferry", "fare", "4 crowns")],
    "alone": [Fact("X", "y", "z")],
    "awkward": [
        Fact("{s} unit", "max_{a}", "{0} (.*", "The {s} unit: {0} (.*"),
        Fact("Pier 9", "number", "9"),
        Fact("Pier 9", "open", "what"),
        Fact("渡船", "颜色", "红色", "渡船是红色的。"),
    ],
}


def filled(facts, writer, reviewer=None, counts=QUOTAS):
    quotas = [QuestionQuota(fact, kind, size) for fact in facts for kind, size in counts.items()]
    asyncio.run(fill_quotas(quotas, writer, reviewer, set()))
    return quotas


@pytest.mark.parametrize("facts", LESSONS.values(), ids=LESSONS)
def test_templates_give_every_fact_80_different_questions_that_hide_its_value(facts):
    quotas, again = (filled(facts, TemplateWriter(facts, 0, Setting())) for _ in "12")
    questions = [question for quota in quotas for question in quota.passed]
    assert Counter((question.fact, question.kind) for question in questions) == {
        (fact, kind): quota for fact in facts for kind, quota in QUOTAS.items()
    }
    assert len({question_key(question.prompt) for question in questions}) == 80 * len(facts)
    for question in questions:
        assert not contains_words(question.prompt.replace(question.fact.subject, ""), question.fact.value)
    assert quotas == again


def test_templates_reach_a_fact_through_another_and_vary_its_words():
    facts = LESSONS["usual"]
    asked = {
        (quota.fact, quota.kind): " ".join(q.prompt for q in quota.passed)
        for quota in filled(facts, TemplateWriter(facts, 0, Setting()))
    }
    assert "is Old Tern" in asked[FARE, "linked"]
    assert "master of the night ferry" in asked[facts[2], "linked"]
    assert all(words in asked[FARE, "direct"].lower() for words in ("how much", "seat on the", "price"))


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("head count", "12", "who"),
        ("opening time", "9:30", "how long"),
        ("mayor", "May Lee", "month"),
        ("serial number", "1984", "year"),
    ],
)
def test_templates_do_not_ask_for_another_kind_of_thing(attribute, value, words):
    facts = [Fact("Alice Johnson", attribute, value)]
    asked = " ".join(
        question.prompt
        for quota in filled(facts, TemplateWriter(facts, 0, Setting()))
        for question in quota.passed
    )
    assert not contains_words(asked, words)
    assert "the Alice" not in asked


def test_rejected_questions_are_written_again_and_every_one_that_passes_was_reviewed():
    numbers = count()

    def write(prompt):
        if "were rejected" in prompt:
            return "\n".join(f"{n + 1}. Good ferry question {next(numbers)}?" for n in range(8))
        return "- Is the ferry 4 crowns?\nWhat is it?\nBad ferry?\nbad ferry ?\nGood ferry?\nGood ferry, cu"

    (writer, written), (reviewer, reviewed) = (
        scripted(write),
        scripted(lambda q: "Yes" if "Good" in q else "No"),
    )
    [quota] = filled([FARE], ModelWriter(writer, [FARE], Setting()), reviewer, {"direct": 3})
    assert [question.prompt for question in quota.passed] == [
        "Good ferry?",
        *(f"Good ferry question {n}?" for n in (0, 1)),
    ]
    assert quota.rejected == {
        "Is the ferry 4 crowns?": "gave the answer away",
        "What is it?": "named no subject",
        "Bad ferry?": "failed review",
        "bad ferry ?": "repeated",
    }
    assert (len(written), len(reviewed)) == (2, 4)
    assert "Bad ferry? (failed review)" in written[1][0]


@pytest.mark.parametrize("verdict", ["No", "Not yes", "", "<think>yes", None])
def test_writing_stops_after_three_rounds_if_nothing_gets_a_yes(verdict):
    numbers = count()
    writer, written = scripted(lambda _: f"Ferry {next(numbers)}?")
    [quota] = filled(
        [FARE], ModelWriter(writer, [FARE, MASTER], Setting()), scripted(lambda _: verdict)[0], {"linked": 2}
    )
    assert (quota.lacking, len(quota.rejected), len({seed for *_, seed in written})) == (2, 3, 3)
    assert all("is Old Tern" in prompt for prompt, *_ in written)


@pytest.mark.parametrize(
    "mark", ["- ", "1. ", "12) ", "Question 1: ", "Q2. ", "Q: ", "**question 1)** ", "1. Question: "]
)
def test_a_writers_numbering_is_no_part_of_its_question(mark):
    writer, _ = scripted(lambda _: f"{mark}What does the night ferry cost?")
    [quota] = filled([FARE], ModelWriter(writer, [FARE], Setting()), None, {"direct": 1})
    assert [question.prompt for question in quota.passed] == ["What does the night ferry cost?"]


@pytest.mark.parametrize(
    ("attribute", "value", "word", "is_used"),
    [
        ("assembly point", "Dovecote Lawn", "where", True),
        ("boiling point", "very low", "where", False),
        ("address", "Oster", "where", True),
        ("email address", "desk@example.org", "where", False),
        ("governing body", "Furrow Council", "who", True),
        ("body", "steel", "who", False),
    ],
)
def test_an_attribute_may_say_what_kind_of_value_to_ask_for(attribute, value, word, is_used):
    facts = [Fact("van", attribute, value)]
    [quota] = filled(facts, TemplateWriter(facts, 0, Setting()), None, {"direct": 200})
    assert any(f"{word} would the" in question.prompt.lower() for question in quota.passed) == is_used
