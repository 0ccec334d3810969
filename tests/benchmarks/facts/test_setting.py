"""A document's name is practised with all of its facts, so that it points to none."""

import pytest

from benchmarks.facts.documents import LessonDocument, Passage
from benchmarks.facts.fact import QUOTAS, Fact
from benchmarks.facts.questions import ModelWriter
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import TemplateWriter
from benchmarks.facts.topics import topic_of
from tests.benchmarks.facts.test_questions import filled
from tests.scripted import scripted

OWNER = Fact("Quillon Tramways", "owner", "Harl College")
FARE = Fact("night tram", "fare", "4 crowns", "The night tram costs 4 crowns.")
DEPOT = Fact("Line Nine", "depot", "Oster Yard")
FACTS = [OWNER, FARE, DEPOT]
GUIDE = LessonDocument(
    "Quillon Tramways", [Passage("", "Welcome to Quillon Tramways."), Passage("After dark", FARE.passage)]
)


@pytest.mark.parametrize(
    ("title", "name", "short"),
    [
        ("Quillon Tramways: a guide", "Quillon Tramways", "Quillon"),
        ("The Quillon Tramways Staff Handbook", "Quillon Tramways", "Quillon"),
        ("Working at Quillon Tramways (2031)", "Quillon Tramways", "Quillon"),
        ("Employee Handbook - Acme Corp", "Acme Corp", "Acme"),
        ("HR Policy for Acme", "Acme", "Acme"),
        ("ACME STAFF HANDBOOK", "Acme", "Acme"),
        ("Acme's trams", "Acme", "Acme"),
        ("Bank of Quillon: rules", "Bank of Quillon", "Quillon"),
        ("O'Brien Freight guide", "O'Brien Freight", "O'Brien"),
        ("St. Mary's Hospital guide", "St. Mary's Hospital", "St. Mary's Hospital"),
        ("Smith & Wexler Handbook", "Smith & Wexler", "Smith"),
        ("New Harbour Dental", "New Harbour Dental", "New Harbour Dental"),
        ("Staff Handbook", "", ""),
        ("Night Trams", "", ""),
    ],
)
def test_a_name_is_what_the_title_and_the_text_both_write_with_capitals(title, name, short):
    text = f"Welcome to {name}. Ask HR for this Employee Handbook. Night trams are working."
    setting = Setting([], LessonDocument(title, [Passage("", text)]))
    assert (setting.name, setting.short) == (name, short)


@pytest.mark.parametrize(
    ("others", "name"),
    [
        ([FARE], "Quillon Tramways"),
        ([FARE, Fact("Harl College", "motto", "Onward")], "Quillon Tramways"),
        ([], ""),
        ([FARE, DEPOT], ""),
        ([Fact("night tram", "owner", "Old Tern")], ""),
        ([Fact("other tramways", "gauge", "narrow")], ""),
    ],
)
def test_failing_that_it_is_a_named_subject_that_has_no_rival(others, name):
    assert Setting([OWNER, *others]).name == name


def test_a_name_goes_with_every_fact_that_lacks_it():
    setting = Setting(FACTS, GUIDE)
    assert list(map(setting.name_for, FACTS)) == ["", "Quillon Tramways", "Quillon Tramways"]
    assert list(map(setting.heading, FACTS)) == ["", "After dark", ""]
    assert [Setting(FACTS, GUIDE, name).name_for(FARE) for name in ("the Oster Line", "")] == [
        "Oster Line",
        "",
    ]


@pytest.mark.parametrize(
    ("text", "value", "is_used"),
    [
        ("Closed on Mondays", "Monday", False),
        ("The 30-day rule", "30 days", False),
        ("Okafor's duties", "Grace Okafor", False),
        ("Acme Lisbon", "central Lisbon", False),
        ("Seed Bank", "140 seeds", True),
    ],
)
def test_a_name_or_a_heading_never_gives_the_answer_away(text, value, is_used):
    fact = Fact("desk", "detail", value, f"It is {value}.")
    setting = Setting([fact], LessonDocument("", [Passage(text, fact.passage)]), text)
    assert (bool(setting.name_for(fact)), bool(setting.heading(fact))) == (is_used, is_used)


def test_a_sentence_under_two_headings_gets_neither():
    twice = LessonDocument("", [Passage(heading, FARE.passage) for heading in ("Summer", "Winter")])
    assert Setting([FARE], twice).heading(FARE) == ""


def test_some_questions_mention_the_setting_and_the_router_takes_it_for_no_cue():
    setting = Setting(FACTS, GUIDE)
    quotas = filled(FACTS, TemplateWriter(FACTS, 0, setting), None, QUOTAS | {"panel": 20})
    questions = [question for quota in quotas for question in quota.passed]
    asked = [
        question.prompt
        for question in questions
        if question.fact == FARE and question.kind not in ("linked", "panel")
    ]
    assert 16 < sum("Quillon" in prompt for prompt in asked) < 48
    kinds = {question.kind for question in questions if "After dark" in question.prompt}
    assert kinds & {"direct", "panel"} == {"direct"}
    topic = topic_of("trams", questions, 1, GUIDE, setting, lambda _: True)
    cues = {heading.key: heading.cues for heading in topic.headings}
    assert {"dark", "quillon", "cost"} & {*cues[FARE.key]} == {"cost"}


def test_a_writer_is_told_the_setting():
    def write(prompt):
        return "What is the night tram's fare?" * ("Setting: Quillon Tramways." in prompt)

    writer = ModelWriter(scripted(write)[0], FACTS, Setting(FACTS, GUIDE))
    assert [len(quota.passed) for quota in filled([FARE], writer, None, {"direct": 1})] == [1]
